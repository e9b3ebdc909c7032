"""Bounded, mergeable stand-ins for the rows: by divide and conquer, by leaders, or by sampling."""
