"""The compiled core. Arrays in, arrays out; every kernel is serial and releases the GIL.

Kernels check no bounds. Their callers pass C-ordered float32 or float64 rows, and centres of that type.
"""

from importlib import import_module

from bigcluster.kernels import cache

cache.fill()
for _module in ("divide", "lloyd", "neighbors", "search", "seeding", "survey", "tree_search", "ward"):
    import_module(f"{__name__}.{_module}")
