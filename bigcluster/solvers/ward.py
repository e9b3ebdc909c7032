"""Reduce cells to fewer by Ward's criterion, in time and memory that suit any number of them."""

from functools import partial
from itertools import accumulate

import numpy as np

from bigcluster.kernels.ward import merge_neighbors
from bigcluster.runtime import parallel_map
from bigcluster.spaces.euclidean import Centers
from bigcluster.summary.cells import Summary

BENEFIT_OF_DOUBT = 2.5
"""Merging two clusters can look this many times dearer than it is once their neighbours have adjusted."""

NEIGHBORS = 8
SHRINK = 3
"""The graph is drawn anew whenever the cells have become this many times fewer."""
WINDOW = 4096
"""Neighbours are sought among this many cells that follow one another, as cells of one branch do."""
ROWS_PER_TASK = 256
WORTH_THREADS = 10**7


def _window_graph(window: np.ndarray) -> np.ndarray:
    search = partial(Centers(window, 0).nearby, count=NEIGHBORS + 1)
    if window.size * len(window) < WORTH_THREADS:
        return search(window)
    return np.concatenate(
        parallel_map(search, np.split(window, range(ROWS_PER_TASK, len(window), ROWS_PER_TASK)))
    )


def _neighbor_graph(centers: np.ndarray) -> np.ndarray:
    if len(centers) <= WINDOW:
        return _window_graph(centers)
    windows = np.array_split(centers, -(-len(centers) // WINDOW))
    firsts = accumulate(map(len, windows[:-1]), initial=0)
    return np.concatenate(
        [_window_graph(window) + first for window, first in zip(windows, firsts, strict=True)]
    )


def merge_cells(summary: Summary, size: int) -> Summary:
    """Merge the cheapest pairs of cells until at most `size` are left. Scatter grows by what that costs."""
    centers, weights, scatter = summary.centers.copy(), summary.weights.copy(), summary.scatter
    while len(centers) > size:
        merges = len(centers) - max(size, len(centers) // SHRINK)
        scatter += merge_neighbors(centers, weights, _neighbor_graph(centers), merges)
        left = weights > 0
        if left.all():
            raise FloatingPointError("no two cells can be merged at a finite cost")
        centers, weights = centers[left], weights[left]
    return Summary(centers, weights, scatter)
