"""Rows that a distance cannot be taken from: those that are not finite, or too large or small to square."""

import numpy as np

from bigcluster.errors import InputError
from bigcluster.kernels.survey import all_within
from bigcluster.options import NanPolicy

LARGEST = 2.0**400
"""Float64 holds any sum of squares of values between this and its inverse. Float32 data always qualifies."""


class OutOfRange(Exception):
    """Squares of these values would overflow: start again with them rescaled."""


def check_range(rows: np.ndarray) -> None:
    """For finite rows."""
    if rows.dtype == np.float64 and not all_within(rows, LARGEST):
        raise OutOfRange


def are_vanishing(rows: np.ndarray) -> bool:
    """Whether all values are too small to square, or zero."""
    return rows.dtype == np.float64 and all_within(np.ascontiguousarray(rows), 1 / LARGEST)


def magnitude(centers: np.ndarray) -> float:
    return float(max(centers.max(), -centers.min()))


def refuse_missing(rows: np.ndarray, numbers: np.ndarray | range) -> None:
    """Name the first value that is not finite. `numbers` are the rows' places in the input."""
    row, column = np.argwhere(~np.isfinite(rows))[0]
    value = "NaN" if np.isnan(rows[row, column]) else "infinity"
    raise InputError(
        f"the input has {value} in row {numbers[row]}, column {column} (counting from 0); "
        "set nan_policy to omit to give such rows the label -1"
    )


def usable(
    rows: np.ndarray, weights: np.ndarray | None, numbers: np.ndarray | range, nan_policy: NanPolicy
) -> tuple[np.ndarray, np.ndarray]:
    """The finite rows that have weight, and their weights. The rows are copied only if some must go."""
    keep = None if weights is None or weights.all() else weights > 0
    if not all_within(rows, np.finfo(rows.dtype).max):
        if nan_policy == "raise":
            refuse_missing(rows, numbers)
        finite = np.isfinite(rows).all(axis=1)
        keep = finite if keep is None else keep & finite
    if weights is None:
        weights = np.ones(len(rows))
    return (rows, weights) if keep is None else (rows[keep], weights[keep])
