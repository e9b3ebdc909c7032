"""Search very many centres in few dimensions through a k-d tree, in place of a scan."""

from collections.abc import Callable

import numpy as np


def is_worthwhile(k: int, d: int, n_rows: int) -> bool:
    """A query grows dearer with each dimension, and building costs about one query for each centre."""
    return d <= 12 and k >= 8000 * 1.6 ** (d - 1) and n_rows * 8 >= k


class Tree:
    def __init__(self, centers: np.ndarray) -> None:
        from scipy.spatial import KDTree

        self._tree = KDTree(centers, balanced_tree=False)

    def nearest(self, rows: np.ndarray, scan: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Each row's label. `scan` labels those that are not finite, or too close to a tie to call."""
        finite = np.isfinite(rows).all(axis=1)
        distances, found = self._tree.query(np.where(finite[:, None], rows, 0), k=2)
        labels = found[:, 0].astype(np.int32)
        unsure = ~(finite & (distances[:, 0] < distances[:, 1] * (1 - 1e-12)))
        labels[unsure] = scan(rows[unsure])
        return labels
