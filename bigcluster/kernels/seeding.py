"""Choose rows that lie apart: by k-means++, or as leaders."""

import math

import numpy as np
from numba import types

from bigcluster.kernels.jit import inlined, kernel, reads
from bigcluster.kernels.rows import member, squared_distance, uniform, weight_of


@inlined
def _draw(shares: np.ndarray, target: float) -> int:
    for position in range(len(shares)):
        target -= shares[position]
        if target < 0:
            return position
    return 0


@kernel(lambda real: (reads(real, 2), reads(types.float64), reads(types.int64), *[types.intp] * 3))
def spread_out(
    rows: np.ndarray, weights: np.ndarray, members: np.ndarray, k: int, trials: int, seed: int
) -> np.ndarray:
    """Draw `k` centres by weight times squared distance from the earlier ones, each the best of `trials`.

    They repeat only if too few rows differ.
    """
    n = len(members) or len(rows)
    centers = np.empty((k, rows.shape[1]), rows.dtype)
    shares, trial, best, total = np.empty(n), np.empty(n), np.empty(n), 0.0
    for position in range(n):
        shares[position] = weight_of(weights, member(members, position))
        total += shares[position]
    for j in range(k):
        least, chosen = np.inf, 0
        for attempt in range(trials if j else 1):
            candidate = member(members, _draw(shares, total * uniform(seed, j * trials + attempt)))
            error = 0.0
            for position in range(n):
                row = member(members, position)
                share = weight_of(weights, row) * squared_distance(rows, row, rows, candidate)
                trial[position] = min(share, shares[position]) if j else share
                error += trial[position]
            if error < least or attempt == 0:
                least, chosen, best, trial = error, candidate, trial, best
        shares, best, total = best, shares, least
        for f in range(rows.shape[1]):
            centers[j, f] = rows[chosen, f]
    return centers


@kernel(lambda real: (reads(real, 2), types.float64))
def first_leaders(rows: np.ndarray, radius: float) -> np.ndarray:
    """The rows that have no earlier leader within `radius`. Quadratic, and so for a few rows only."""
    leaders, count = np.empty(len(rows), np.int64), 0
    for row in range(len(rows)):
        nearest = np.inf
        for leader in leaders[:count]:
            nearest = min(nearest, squared_distance(rows, row, rows, leader))
        leaders[count] = row
        count += math.sqrt(nearest) > radius
    return leaders[:count]
