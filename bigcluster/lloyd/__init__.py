"""The weighted assign-and-update loop, over arrays in memory and over whole data sets."""
