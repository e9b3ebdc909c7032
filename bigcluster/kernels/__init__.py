"""The compiled core. Arrays in, arrays out; every kernel is serial and releases the GIL.

Kernels check no bounds. Their callers pass C-ordered float32 or float64 rows, and centres of that type.
"""

from bigcluster.kernels.jit import compiling

with compiling():
    from bigcluster.kernels import codebook, divide, lloyd, neighbors, search, seeding, survey, ward

__all__ = ["codebook", "divide", "lloyd", "neighbors", "search", "seeding", "survey", "ward"]
