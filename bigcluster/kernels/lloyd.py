"""Lloyd's iteration: one rule for moving the centres and stopping, however the rows were totalled."""

import heapq
from typing import Any, NamedTuple

import numpy as np
from numba import types

from bigcluster.kernels.codebook import make_codebook
from bigcluster.kernels.jit import helper, inlined, kernel, reads
from bigcluster.kernels.rows import NARROW, WIDE, aligned, member, round_up, weight_of
from bigcluster.kernels.search import COUNT, ERROR, WEIGHT, assign
from bigcluster.kernels.simd import lane_sum, load, multiply_add, zeros

GO_ON, NO_CHANGE, ERROR_TOL, MAX_ITER = range(4)

STEPS, LAST_ERROR, SHIFT, RUN = range(4)
"""A course's entries: steps taken, the error before the last, its squared length, steps since a setback."""


class Rule(NamedTuple):
    max_iter: int
    error_tol: float = 0.0
    """Stop when a step saves at most this share of the error."""
    momentum: float = 0.0
    """Carry on past each mean by up to this share of that mean's last move."""


_RULE = types.NamedTuple((types.intp, types.float64, types.float64), Rule)
_TABLE, _FLOATS = types.float64[:, ::1], types.float64[::1]
_ASSIGNED = reads(types.int32), reads(types.float64)


def _rows_type(real: Any) -> tuple[Any, ...]:
    return reads(real, 2), reads(types.float64), reads(types.int64)


@kernel(lambda _: (types.intp, types.intp))
def empty_totals(k: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    """Zeroed `sums` and `stats` for `assign`."""
    width = NARROW if d <= NARROW else round_up(d, WIDE)
    sums = aligned(k * width, np.float64)
    for at in range(len(sums)):
        sums[at] = 0
    return sums.reshape((k, width)), np.zeros((k, 4))


@kernel(lambda _: (reads(types.float64), reads(types.float64), reads(types.int64), types.intp))
def farthest(distances: np.ndarray, weights: np.ndarray, members: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` greatest distances above zero among rows with weight, greatest first."""
    heap = [(0.0, 0)]
    least = 0.0
    for position in range(len(distances)):
        if distances[position] > least and weight_of(weights, member(members, position)) > 0:
            heapq.heappush(heap, (distances[position], -position))
            if len(heap) > count:
                least = heapq.heappop(heap)[0]
    while heap and heap[0][0] == 0:
        heapq.heappop(heap)
    positions = np.empty(len(heap), np.int64)
    for rank in range(len(heap) - 1, -1, -1):
        positions[rank] = -heapq.heappop(heap)[1]
    return positions


@helper
def _fill_empty_clusters(
    rows: np.ndarray, weights: np.ndarray, members: np.ndarray, labels: np.ndarray, distances: np.ndarray,
    centers: np.ndarray, sums: np.ndarray, stats: np.ndarray,
) -> bool:  # fmt: skip
    """Give each empty cluster one of the farthest rows. False if none is empty, or no row is off centre."""
    n_empty = 0
    for j in range(len(centers)):
        n_empty += stats[j, WEIGHT] == 0
    if n_empty == 0:
        return False
    strays, empty = farthest(distances, weights, members, n_empty), 0
    for position in strays:
        row, donor = member(members, position), labels[position]
        if stats[donor, COUNT] > 1:
            while stats[empty, WEIGHT] > 0 or empty == donor:
                empty += 1
            stats[empty, WEIGHT] = weight = weight_of(weights, row)
            stats[donor, COUNT] -= 1
            stats[donor, WEIGHT] -= weight
            for f in range(rows.shape[1]):
                sums[donor, f] -= weight * (np.float64(rows[row, f]) - centers[donor, f])
                centers[empty, f], sums[empty, f] = rows[row, f], 0
    return len(strays) > 0


@inlined
def _squared_shift(sums: np.ndarray, stats: np.ndarray, j: int) -> float:
    """From centre `j` to its cluster's mean."""
    total, share = zeros(np.float64, NARROW), 1 / stats[j, WEIGHT] if stats[j, WEIGHT] > 0 else 0.0
    for at in range(j * sums.shape[1], (j + 1) * sums.shape[1], NARROW):
        shift = load(total, sums, at) * share
        total = multiply_add(shift, shift, total)
    return lane_sum(total)


@inlined
def _pull(centers: np.ndarray, sums: np.ndarray, stats: np.ndarray) -> tuple[float, float, float, bool]:
    """The error, what the means would save of it, their squared distance, and whether they are no move."""
    error, gain, shift, settled = 0.0, 0.0, 0.0, True
    for j in range(len(centers)):
        squared, weight = _squared_shift(sums, stats, j), stats[j, WEIGHT]
        error, gain, shift = error + stats[j, ERROR], gain + squared * weight, shift + squared
        # A move of 1e-12 of the cluster's width is the sums' own rounding.
        if settled and squared * weight > 1e-24 * stats[j, ERROR]:
            for f in range(centers.shape[1]):
                settled &= centers.dtype.type(centers[j, f] + sums[j, f] * (1 / weight)) == centers[j, f]
    return error, gain, shift, settled


@kernel(lambda real: (*_rows_type(real), *_ASSIGNED, *[real[:, ::1]] * 2, _TABLE, _TABLE, _FLOATS, _RULE))
def advance(
    rows: np.ndarray, weights: np.ndarray, members: np.ndarray, labels: np.ndarray, distances: np.ndarray,
    centers: np.ndarray, means: np.ndarray, sums: np.ndarray, stats: np.ndarray,
    course: np.ndarray, rule: Rule,
) -> int:  # fmt: skip
    """Given the totals for `centers`, return why to stop and change nothing, or move them and GO_ON.

    The rows need only include the farthest ones. `means` and `course` carry over from step to step.
    """
    # An empty cluster outweighs the budget, by a number of steps that is enough to fill every one.
    may_fill = course[STEPS] < rule.max_iter + len(centers)
    filled = may_fill and _fill_empty_clusters(
        rows, weights, members, labels, distances, centers, sums, stats
    )
    error, gain, shift, settled = _pull(centers, sums, stats)
    if not filled:
        if settled:
            return NO_CHANGE
        # A step saves at least `gain`, and up to about ten times that while the centres keep drifting.
        saved, enough = course[LAST_ERROR] - error, rule.error_tol * error
        if 10 * gain <= enough or (gain <= enough and 0 <= saved <= enough):
            return ERROR_TOL
        if course[STEPS] >= rule.max_iter:
            return MAX_ITER

    course[STEPS] += 1
    course[RUN] = course[RUN] + 1 if error < course[LAST_ERROR] and not filled else 0
    course[LAST_ERROR], course[SHIFT] = (0.0, np.inf) if filled else (error, shift)
    push = min(rule.momentum, course[RUN] / (course[RUN] + 1)) if course[STEPS] < rule.max_iter else 0.0
    for j in range(len(centers)):
        share = 1 / stats[j, WEIGHT] if stats[j, WEIGHT] > 0 else 0.0
        for f in range(centers.shape[1]):
            mean = centers[j, f] + sums[j, f] * share
            centers[j, f], means[j, f] = mean + push * (mean - means[j, f]), mean
    return GO_ON


@kernel(lambda real: (real[:, ::1], reads(types.float64, 2), _TABLE))
def recenter(centers: np.ndarray, sums: np.ndarray, stats: np.ndarray) -> None:
    """Move each centre to its cluster's mean, and make the error in `stats` the one about that."""
    for j in range(len(centers)):
        if stats[j, WEIGHT] > 0:
            share = 1 / stats[j, WEIGHT]
            for f in range(centers.shape[1]):
                centers[j, f] += sums[j, f] * share
            stats[j, ERROR] = max(stats[j, ERROR] - _squared_shift(sums, stats, j) * stats[j, WEIGHT], 0.0)


@kernel(lambda real: (*_rows_type(real), real[:, ::1], _RULE))
def converge(
    rows: np.ndarray, weights: np.ndarray, members: np.ndarray, centers: np.ndarray, rule: Rule
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Iterate until the rule stops, and leave the last clusters' means in `centers`.

    Return the labels, the distances from before that last move, the stats and the number of steps.
    """
    n = len(members) or len(rows)
    labels, distances = np.empty(n, np.int32), np.empty(n)
    means, course = centers.copy(), np.zeros(4)
    while True:
        sums, stats = empty_totals(*centers.shape)
        assign(rows, weights, members, make_codebook(centers, n), labels, distances, sums, stats)
        if advance(rows, weights, members, labels, distances, centers, means, sums, stats, course, rule):
            recenter(centers, sums, stats)
            return labels, distances, stats, int(course[STEPS])
