"""Give centres to rare, far groups of rows that a sample missed."""

import numpy as np

from bigcluster.solvers.ward import merge_cells
from bigcluster.spaces.euclidean import Totals
from bigcluster.summary.cells import Summary


def rescue_strays(centers: np.ndarray, totals: Totals, least_gain: float) -> np.ndarray | None:
    """Better centres, if merging some clusters to free centres for the strays saves that share of error."""
    k, strays = len(centers), totals.strays
    weights = totals.weights - np.bincount(strays.labels, strays.weights, k)
    means, _ = totals.recentered(centers)
    kept = totals.counts > np.bincount(strays.labels, minlength=k)
    kept &= weights > 0
    # All that the strays could save, and what they must save beyond the merges' cost.
    worth = float(
        (strays.weights * np.square(strays.rows - means[strays.labels], dtype=float).sum(axis=1)).sum()
    )
    worth -= least_gain * totals.errors.sum()
    if k < 2 or worth <= 0:
        return None
    cells = Summary(means[kept], weights[kept])
    if kept.all() and merge_cells(cells, k - 1).scatter >= worth:
        return None
    merged = merge_cells(cells.join(Summary(strays.rows, strays.weights)), k)
    return merged.centers if merged.size == k and merged.scatter < worth else None
