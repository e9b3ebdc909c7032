"""What a fit leaves behind: all that `predict` and the closing table need, and no rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Model:
    method: str
    options: dict[str, Any]
    """The method's options, and `memory_limit` in bytes: what it takes to repeat the fit."""
    centers: np.ndarray
    """(k, d), float32 or float64, in the data's own units."""
    counts: np.ndarray
    """(k,) int64: rows in each cluster."""
    weights: np.ndarray
    """(k,) float64: their total sample weight."""
    errors: np.ndarray
    """(k,) float64: their weighted sum of squared distances to the centre."""
    radii: np.ndarray
    """(k,) float64: the distance to the farthest of them."""
    n_skipped: int
    """Rows labelled -1 because they hold NaN or infinity."""
    passes: int
    details: dict[str, Any] = field(default_factory=dict)
    """The method's own findings, as JSON: `n_iter` and `stop_reason`, or the leaders' `radius`."""
    feature_names: tuple[str, ...] | None = None

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum()) + self.n_skipped

    @property
    def inertia(self) -> float:
        return float(self.errors.sum())
