"""Find each row's nearest centre, exactly, and total up the clusters.

Fast scores only rule centres out. Where more than one is left, float64 differences decide, and ties
go to the lowest number. So labels do not depend on the CPU, or on which kind of score was used.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from bigcluster.kernels.along import multiply
from bigcluster.kernels.codebook import REACH, TINY, Codebook, codebook_type
from bigcluster.kernels.cpu import GROUP, TILE
from bigcluster.kernels.jit import helper, inlined, kernel, reads
from bigcluster.kernels.rows import (
    add_difference,
    aligned,
    is_finite,
    member,
    rough_distance,
    squared_distance,
    weight_of,
)
from bigcluster.kernels.simd import (
    first_lane,
    full,
    lane_sum,
    lanes_at_most,
    load,
    minimum,
    multiply_add,
    store,
    where_at_most,
    zeros,
)
from bigcluster.kernels.tile import (
    ROUNDOFF,
    Tile,
    fill,
    float_slack,
    locate,
    make_tile,
    quantise,
    scores_from_bytes,
    scores_from_floats,
    scores_from_products,
)

COUNT, WEIGHT, ERROR, FARTHEST = range(4)
"""The columns of `stats`. ERROR and FARTHEST are squared distances."""

LARGEST_NORM = 1e15
"""Beyond this, in the codebook's frame, a row's float32 scores could overflow."""

ROW_BY_ROW = 12
"""Checking one candidate costs about as much as this many float32 scores."""


class Shortlist(NamedTuple):
    """The groups of centres that may hold the nearest for some row of a tile."""

    groups: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    distances: np.ndarray


@helper
def _make_shortlist(book: Codebook) -> Shortlist:
    groups, scores = np.empty(len(book.terms) // GROUP, np.int64), aligned(len(book.terms) * TILE, np.float32)
    return Shortlist(groups, scores, np.empty(TILE, np.int32), np.empty(TILE))


@inlined
def _widened(score: Any, slack: Any, book: Codebook, j: int) -> Any:
    """Raised by the most that a score in centre `j`'s group can be off."""
    return multiply_add(slack, book.terms[np.uint64(j), REACH], score)


@inlined
def _scan(tile: Tile, book: Codebook, slack: Any, steps: Any, use_bytes: bool, shortlist: Shortlist) -> Any:
    """Fill the shortlist. Return its length, and an upper bound on each row's best score."""
    length, upper = 0, full(slack, np.inf)
    for group in range(len(book.terms) // GROUP):
        j = group * GROUP
        if use_bytes:
            scores = scores_from_bytes(tile, book, j, steps)
        elif book.along:
            scores = scores_from_products(shortlist.scores, book, j)
        else:
            scores = scores_from_floats(tile, book, j)
        # Always written, and kept only if it matters: a branch here would often be mispredicted.
        shortlist.groups[np.uint64(length)] = j
        for i in range(GROUP):
            store(shortlist.scores, (length * GROUP + i) * TILE, scores[i])
        least = minimum(minimum(scores[0], scores[1]), minimum(scores[2], scores[3]))
        upper = minimum(_widened(least, slack, book, j), upper)
        length += lanes_at_most(least, _widened(upper, slack, book, j)) != 0
    return length, upper


@inlined
def _count_candidates(book: Codebook, shortlist: Shortlist, length: int, upper: Any, slack: Any) -> Any:
    """Count the centres that each row cannot rule out, and label the row with one of them."""
    counts = labels = zeros(np.float32, TILE)
    for entry in range(length):
        limit = _widened(upper, slack, book, shortlist.groups[entry])
        for i in range(GROUP):
            score = load(upper, shortlist.scores, (entry * GROUP + i) * TILE)
            counts = where_at_most(score, limit, counts + 1, counts)
            labels = where_at_most(score, limit, shortlist.groups[entry] + i, labels)
    store(shortlist.labels, 0, labels)
    return counts


@inlined
def _offer(rows: np.ndarray, row: int, book: Codebook, j: int, shortlist: Shortlist, lane: int) -> None:
    distance, best = rough_distance(rows, row, book.centers, j, book.scale), shortlist.distances[lane]
    nearer = distance < best
    if not abs(distance - best) > min(distance, best) * ROUNDOFF * (rows.shape[1] + 32) + TINY**2:
        exact = squared_distance(rows, row, book.centers, j)
        nearer = exact < squared_distance(rows, row, book.centers, shortlist.labels[lane])
    shortlist.labels[lane] = j if nearer else shortlist.labels[lane]
    shortlist.distances[lane] = distance if nearer else shortlist.distances[lane]


@inlined
def _settle(
    rows: np.ndarray, members: np.ndarray, first: int, book: Codebook, shortlist: Shortlist,
    length: int, upper: Any, slack: Any, undecided: int, unscored: int,
) -> None:  # fmt: skip
    """Label the rows in the lanes `undecided` from their candidates, and those in `unscored` from all."""
    store(shortlist.distances, 0, full(upper, np.inf))
    for entry in range(length * GROUP):
        j = shortlist.groups[entry // GROUP] + entry % GROUP
        score = load(upper, shortlist.scores, entry * TILE)
        lanes = undecided & lanes_at_most(score, _widened(upper, slack, book, j))
        while lanes:
            lane = first_lane(lanes)
            _offer(rows, member(members, first + lane), book, j, shortlist, lane)
            lanes &= lanes - 1
    while unscored:
        lane = first_lane(unscored)
        row = member(members, first + lane)
        finite = is_finite(rows, row)
        shortlist.labels[lane] = 0 if finite else -1
        for j in range(len(book.centers) if finite else 0):
            distance = squared_distance(rows, row, book.centers, j)
            if distance < shortlist.distances[lane]:
                shortlist.labels[lane], shortlist.distances[lane] = j, distance
        unscored &= unscored - 1


@inlined
def _label_tile(
    rows: np.ndarray, members: np.ndarray, first: int, count: int, book: Codebook,
    tile: Tile, shortlist: Shortlist, use_bytes: bool,
) -> bool:  # fmt: skip
    """Fill `shortlist.labels`. Return whether bytes served."""
    locate(tile, rows, members, first)
    if book.along:
        norms = largest = multiply(tile, rows, book, shortlist.scores)
    else:
        norms, largest = fill(tile, rows, book)
    while True:
        steps, slack = (
            quantise(tile, norms, largest, book) if use_bytes else (norms, float_slack(norms, book))
        )
        length, upper = _scan(tile, book, slack, steps, use_bytes, shortlist)
        counts = _count_candidates(book, shortlist, length, upper, slack)
        if not use_bytes or (lane_sum(counts) - TILE) * ROW_BY_ROW < TILE * len(book.centers):
            break
        use_bytes = False
    present = -1 if count == 64 else (1 << count) - 1
    scored = lanes_at_most(norms, LARGEST_NORM)
    undecided, unscored = present & scored & ~lanes_at_most(counts, 1), present & ~scored
    if undecided | unscored:
        _settle(rows, members, first, book, shortlist, length, upper, slack, undecided, unscored)
    return use_bytes


_ROWS = reads(types.float64), reads(types.int64)
_TOTALS = types.int32[::1], types.float64[::1], types.float64[:, ::1], types.float64[:, ::1]


@kernel(
    lambda real: (reads(real, 2), *_ROWS, types.intp, types.intp, reads(real, 2), *_TOTALS), allocates=False
)
def add_up(
    rows: np.ndarray, weights: np.ndarray, members: np.ndarray, first: int, stop: int, centers: np.ndarray,
    labels: np.ndarray, distances: np.ndarray, sums: np.ndarray, stats: np.ndarray,
) -> None:  # fmt: skip
    """Write the squared distances of the labelled members from `first` to `stop`, and total them up."""
    for position in range(first, stop):
        label, distance = labels[np.uint64(position)], 0.0
        if label >= 0:
            row = member(members, position)
            weight = weight_of(weights, row)
            distance = add_difference(rows, row, centers, label, weight, sums)
            stats[label, COUNT] += 1
            stats[label, WEIGHT] += weight
            stats[label, ERROR] += weight * distance
            stats[label, FARTHEST] = max(stats[label, FARTHEST], distance)
        distances[np.uint64(position)] = distance


@kernel(lambda real: (reads(real, 2), *_ROWS, codebook_type(real), *_TOTALS))
def assign(
    rows: np.ndarray, weights: np.ndarray, members: np.ndarray, book: Codebook,
    labels: np.ndarray, distances: np.ndarray, sums: np.ndarray, stats: np.ndarray,
) -> int:  # fmt: skip
    """Write each member's label, or -1 if it is not finite, and return how many were not.

    Unless `distances` is empty, also write squared distances there, and add the rows to `stats` and
    their weighted offsets from their centres to `sums`.
    """
    tile, shortlist = make_tile(book), _make_shortlist(book)
    skipped, pause, resume = 0, 4 * TILE, 0
    for first in range(0, len(labels), TILE):
        count = min(TILE, len(labels) - first)
        use_bytes = book.words.size > 0 and first >= resume
        if _label_tile(rows, members, first, count, book, tile, shortlist, use_bytes) != use_bytes:
            # Bytes left too many candidates here. Try them again later, and ever more rarely.
            resume, pause = first + pause, 2 * pause
        for lane in range(count):
            labels[np.uint64(first + lane)] = shortlist.labels[lane]
            skipped += shortlist.labels[lane] < 0
        if len(distances):  # While the tile's rows are still in the cache.
            add_up(rows, weights, members, first, first + count, book.centers, labels, distances, sums, stats)
    return skipped
