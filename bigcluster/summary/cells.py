"""The summary type."""

from typing import NamedTuple

import numpy as np


class Summary(NamedTuple):
    """Weighted cells, each standing for some rows. A row on its own is a cell without scatter."""

    centers: np.ndarray
    """(m, d), finite: the mean of each cell's rows."""
    weights: np.ndarray
    """(m,), above zero."""
    scatter: float = 0.0
    """The rows' weighted squared distances to their cells' centres, summed."""

    @property
    def size(self) -> int:
        return len(self.centers)

    def join(self, other: "Summary") -> "Summary":
        centers, weights = (
            np.concatenate([self.centers, other.centers]),
            np.concatenate([self.weights, other.weights]),
        )
        return Summary(centers, weights, self.scatter + other.scatter)
