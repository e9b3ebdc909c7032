"""Sample weights."""

import numpy as np

from bigcluster.errors import InputError


def checked_weights(column: np.ndarray, start: int) -> np.ndarray:
    """The weights of the rows from `start` on, as contiguous float64."""
    weights = np.require(column.reshape(-1), np.float64, ["C", "A"])
    if not (weights.min() >= 0 and weights.max() < np.inf):
        row = int(np.argmin(np.isfinite(weights) & (weights >= 0)))
        raise InputError(f"weights must be finite and not negative, but row {start + row} has {weights[row]}")
    return weights
