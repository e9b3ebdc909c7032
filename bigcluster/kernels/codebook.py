"""Centres, prepared for the search."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from bigcluster.kernels.cpu import GROUP, HAS_BYTE_PRODUCTS, LANES
from bigcluster.kernels.jit import helper, inlined, kernel
from bigcluster.kernels.rows import round_up, squared_distance

SQUARED_NORM, REACH, STEP = range(3)
TINY = 2.0**-50
"""The least norm that error bounds assume, which keeps them above anything lost to underflow."""


class Codebook(NamedTuple):
    """The search ranks centres by `|c|^2 - 2 x.c`, with rows and centres moved to `(x - origin) * scale`.

    `terms`, `floats`, `words` and `bias` are padded to whole groups with centres that never win.
    """

    centers: np.ndarray
    origin: np.ndarray
    scale: float
    shortest: float
    """The least norm of a centre."""
    terms: np.ndarray
    """Per centre, SQUARED_NORM. Alike within a group: REACH, at least the norm, and STEP, a byte's unit."""
    floats: np.ndarray
    """-2 c."""
    words: np.ndarray
    """-2 c in signed bytes, four to an int32. It has no columns where bytes would not pay."""
    bias: np.ndarray
    """Cancels the 128 that rows add to make their bytes unsigned."""
    coarseness: float
    """Rounding to bytes moved no centre by more than this times its REACH."""
    along: bool
    """Whether to take products along the rows. `floats` is then padded to whole vectors."""


def codebook_type(real: Any) -> Any:
    f4, f8, i4 = types.float32, types.float64, types.int32
    fields = real[:, ::1], real[:, ::1], f8, f8, f4[:, ::1], f4[:, ::1], i4[:, ::1], i4[::1], f8
    return types.NamedTuple((*fields, types.boolean), Codebook)


@helper
def _mean_within(centers: np.ndarray, gaps: np.ndarray, limit: float) -> np.ndarray:
    """The mean of the centres whose gap is at most `limit`. Then measures all gaps from there."""
    total, count = np.zeros(centers.shape[1]), 0
    for j in range(len(centers)):
        if gaps[j] <= limit:
            count += 1
            for f in range(len(total)):
                total[f] += centers[j, f]
    mean = np.empty((1, len(total)), centers.dtype)
    for f in range(len(total)):
        mean[0, f] = total[f] / count
    for j in range(len(centers)):
        gaps[j] = squared_distance(centers, j, mean, 0)
    return mean


@inlined
def _greatest_in_groups(terms: np.ndarray, column: int) -> None:
    for j in range(0, len(terms), GROUP):
        greatest = max(terms[j, column], terms[j + 1, column], terms[j + 2, column], terms[j + 3, column])
        for i in range(GROUP):
            terms[j + i, column] = greatest


@helper
def _quantise(floats: np.ndarray, k: int, terms: np.ndarray, bias: np.ndarray, codes: np.ndarray) -> float:
    """Round the centres to `codes`, and return the codebook's coarseness."""
    for j in range(k):
        largest = np.float32(TINY)
        for f in range(floats.shape[1]):
            largest = max(largest, abs(floats[j, f]))
        terms[j, STEP] = largest / np.float32(127)
    _greatest_in_groups(terms, STEP)
    losses, coarseness = np.empty(k), TINY
    for j in range(k):
        step, total, lost = terms[j, STEP], 0, 0.0
        for f in range(floats.shape[1]):
            codes[j, f] = code = np.rint(floats[j, f] / step)
            total += codes[j, f]
            lost += (floats[j, f] - np.float64(code) * step) ** 2
        bias[j], losses[j] = -128 * total, math.sqrt(lost) / 2
        coarseness += losses[j] / terms[j, REACH] / k
    for j in range(k):
        terms[j, REACH] = max(terms[j, REACH], losses[j] / coarseness)
    _greatest_in_groups(terms, REACH)
    return coarseness


@kernel(lambda real: (real[:, ::1], types.intp))
def make_codebook(centers: np.ndarray, n_rows: int) -> Codebook:
    """Prepare finite `centers` for a search by about `n_rows` rows."""
    k, d = centers.shape
    # Rounding errors grow with the distance from the origin, so a few far centres must not drag it along.
    gaps = np.zeros(k)
    _mean_within(centers, gaps, 0.0)
    average = 0.0
    for gap in gaps:
        average += gap / k
    origin = _mean_within(centers, gaps, 2 * average)
    nearest, farthest = np.inf, 0.0
    for gap in gaps:
        nearest, farthest = min(nearest, gap), max(farthest, gap)
    scale = math.ldexp(1.0, -math.frexp(farthest)[1] // 2)
    if centers.itemsize == 4:
        scale = min(max(scale, 2.0**-126), 2.0**126)

    padded, along = round_up(k, GROUP), 4 < k <= 24 and d >= 192
    terms = np.zeros((padded, 3), np.float32)
    floats = np.zeros((padded, round_up(d, LANES) if along else d), np.float32)
    for j in range(padded):
        terms[j, SQUARED_NORM] = gaps[j] * scale * scale if j < k else np.inf
    for j in range(k):
        terms[j, REACH] = math.sqrt(gaps[j]) * scale + TINY
        for f in range(d):
            floats[j, f] = (np.float64(centers[j, f]) - origin[0, f]) * (-2 * scale)
    _greatest_in_groups(terms, REACH)

    # Bytes pay once the products outweigh rounding rows and centres. Past 2^16 columns their sums overflow.
    use_bytes = HAS_BYTE_PRODUCTS and 8 <= d <= 2**16 and k >= 32 and k * (d - 6) >= 4096 and n_rows >= 256
    codes = np.zeros((padded, round_up(d, 4) if use_bytes else 0), np.int8)
    bias = np.zeros(padded, np.int32)
    coarseness = _quantise(floats, k, terms, bias, codes) if use_bytes else 0.0
    shortest = math.sqrt(nearest) * scale
    return Codebook(
        centers, origin, scale, shortest, terms, floats, codes.view(np.int32), bias, coarseness, along
    )
