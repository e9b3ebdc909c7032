"""Sample weights."""

import numpy as np

from bigcluster.errors import InputError

LIGHTEST, HEAVIEST = 1e-290, 1e50
"""Dividing by a smaller weight could overflow, and so could multiplying an error by a larger one."""


def checked_weights(column: np.ndarray, start: int) -> np.ndarray:
    """The weights of the rows from `start` on, as contiguous float64."""
    weights = np.require(column.reshape(-1), np.float64, ["C", "A"])
    least = weights.min()
    if not (least >= 0 and weights.max() <= HEAVIEST):
        row = int(np.argmin((weights <= HEAVIEST) & (weights >= 0)))
        allowed = f"at most {HEAVIEST:g}" if HEAVIEST < weights[row] < np.inf else "finite and not negative"
        raise InputError(f"weights must be {allowed}, but row {start + row} has {weights[row]}")
    return np.where(weights < LIGHTEST, 0.0, weights) if least < LIGHTEST else weights
