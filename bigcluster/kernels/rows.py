"""Float64 arithmetic on single rows, and the scratch arrays that kernels share."""

from typing import Any

import numpy as np

from bigcluster.kernels.jit import helper, inlined
from bigcluster.kernels.simd import lane_sum, load, load_first, multiply_add, store, zeros

# A row is walked WIDE values at a time, unless all of it fits in NARROW.
NARROW, WIDE, WIDEST = 4, 16, 32


@inlined
def round_up(value: int, step: int) -> int:
    return (value + step - 1) // step * step


@helper
def aligned(size: int, dtype: Any) -> np.ndarray:
    """An uninitialised array that starts on a cache line, so that no vector straddles two."""
    array = np.empty(size + 16, dtype)
    skip = np.int64(-array.ctypes.data % np.uint64(64)) // array.itemsize
    return array[skip : skip + size]


@inlined
def _difference(like: Any, a: np.ndarray, i: int, b: np.ndarray, j: int, column: int) -> Any:
    width = a.shape[1]
    left = width - column
    return load_first(like, a, i * width + column, left) - load_first(like, b, j * width + column, left)


@inlined
def squared_distance(a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    """Between `a[i]` and `b[j]`."""
    if a.shape[1] <= NARROW:
        gap = _difference(zeros(np.float64, NARROW), a, i, b, j, 0)
        return lane_sum(gap * gap)
    total = other = zeros(np.float64, WIDE)
    for column in range(0, a.shape[1], WIDE):
        gaps = _difference(total, a, i, b, j, column)
        total, other = other, multiply_add(gaps, gaps, total)  # In turns, so that neither waits.
    return lane_sum(total + other)


@inlined
def rough_distance(a: np.ndarray, i: int, b: np.ndarray, j: int, scale: float) -> float:
    """The squared distance times `scale` squared, in the rows' own precision: quicker for float32."""
    total = zeros(a.dtype.type, WIDEST)
    for column in range(0, a.shape[1], WIDEST):
        gaps = _difference(total, a, i, b, j, column) * scale
        total = multiply_add(gaps, gaps, total)
    return lane_sum(total)


@inlined
def _add(sums: np.ndarray, offset: int, gap: Any, weight: float) -> None:
    store(sums, offset, multiply_add(gap, weight, load(gap, sums, offset)))


@inlined
def add_difference(a: np.ndarray, i: int, b: np.ndarray, j: int, weight: float, sums: np.ndarray) -> float:
    """Add `weight * (a[i] - b[j])` to `sums[j]`, padded to whole vectors. Return the squared distance."""
    if a.shape[1] <= NARROW:
        gap = _difference(zeros(np.float64, NARROW), a, i, b, j, 0)
        _add(sums, j * NARROW, gap, weight)
        return lane_sum(gap * gap)
    total = other = zeros(np.float64, WIDE)
    for column in range(0, a.shape[1], WIDE):
        gaps = _difference(total, a, i, b, j, column)
        _add(sums, j * sums.shape[1] + column, gaps, weight)
        total, other = other, multiply_add(gaps, gaps, total)
    return lane_sum(total + other)


@inlined
def is_finite(rows: np.ndarray, i: int) -> bool:
    # x - x is zero for every finite x, and NaN otherwise.
    return squared_distance(rows, i, rows, i) == 0


@inlined
def member(members: np.ndarray, position: int) -> int:
    """Kernels work on the rows listed in `members`, or on all rows if it is empty."""
    return members[position] if len(members) else position


@inlined
def weight_of(weights: np.ndarray, row: int) -> float:
    """Empty `weights` stand for ones."""
    return weights[row] if len(weights) else 1.0


@inlined
def uniform(seed: int, draw: int) -> float:
    """The `draw`-th number in [0, 1) of a seed's sequence (SplitMix64). Threads share no state."""
    bits = np.uint64(seed) + np.uint64(draw + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
