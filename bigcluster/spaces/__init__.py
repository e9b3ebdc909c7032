"""Distances, and the mergeable statistics of a centre."""
