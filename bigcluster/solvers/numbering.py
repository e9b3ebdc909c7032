"""Keep cluster numbers from one solution to the next."""

import numpy as np

from bigcluster.spaces.euclidean import Centers


def renumber(centers: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Reorder `centers` so that each takes the number of a near one of the `earlier`, closest first."""
    ordered = np.empty_like(centers)
    waiting, free = np.arange(len(centers)), np.arange(len(earlier))
    while len(waiting):
        nearest, distances, _ = Centers(earlier[free], 0).total(centers[waiting], None)
        by_distance = np.argsort(distances, kind="stable")
        taken, first = np.unique(nearest[by_distance], return_index=True)
        ordered[free[taken]] = centers[waiting[by_distance[first]]]
        waiting, free = np.delete(waiting, by_distance[first]), np.delete(free, taken)
    return ordered
