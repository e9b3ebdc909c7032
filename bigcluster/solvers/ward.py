"""Reduce cells to fewer by Ward's criterion, in time and memory that suit any number of them."""

import numpy as np

from bigcluster.kernels.ward import merge_neighbors
from bigcluster.runtime import parallel_map
from bigcluster.spaces.euclidean import Centers
from bigcluster.summary.cells import Summary

NEIGHBORS = 8
SHRINK = 3
"""The graph is drawn anew whenever the cells have become this many times fewer."""
WINDOW = 4096
"""Neighbours are sought among this many cells that follow one another, as cells of one branch do."""
ROWS_PER_TASK = 256


def _neighbor_graph(centers: np.ndarray) -> np.ndarray:
    if centers.size * len(centers) < 1e7:
        return Centers(centers, 0).nearby(centers, NEIGHBORS + 1)
    graphs, first = [], 0
    for window in np.array_split(centers, -(-len(centers) // WINDOW)):
        prepared = Centers(window, 0)
        tasks = [(prepared, window[at : at + ROWS_PER_TASK]) for at in range(0, len(window), ROWS_PER_TASK)]
        graphs += parallel_map(
            lambda task, first=first: task[0].nearby(task[1], NEIGHBORS + 1) + first, tasks
        )
        first += len(window)
    return np.concatenate(graphs)


def merge_cells(summary: Summary, size: int) -> Summary:
    """Merge the cheapest pairs of cells until at most `size` are left. Scatter grows by what that costs."""
    centers, weights, scatter = summary.centers.copy(), summary.weights.copy(), summary.scatter
    while len(centers) > size:
        merges = len(centers) - max(size, len(centers) // SHRINK)
        scatter += merge_neighbors(centers, weights, _neighbor_graph(centers), merges)
        left = weights > 0
        centers, weights = centers[left], weights[left]
    return Summary(centers, weights, scatter)
