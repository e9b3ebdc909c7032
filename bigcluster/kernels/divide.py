"""One level of divide and conquer: split parts by k-means, and share out their quotas of cells."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from bigcluster.kernels.jit import inlined, kernel, reads
from bigcluster.kernels.lloyd import Rule, converge
from bigcluster.kernels.rows import squared_distance, uniform
from bigcluster.kernels.search import COUNT, ERROR, WEIGHT
from bigcluster.kernels.seeding import spread_out

START, STOP, QUOTA = range(3)
MOST_WAYS = 16


class Parts(NamedTuple):
    """A part is the rows `order[START:STOP]`, and will become QUOTA cells.

    It is described in the first of those cells' slots, so parts are split independently and in place.
    """

    order: np.ndarray
    spans: np.ndarray
    centers: np.ndarray
    weights: np.ndarray
    scatters: np.ndarray


def _parts_type(real: Any) -> Any:
    floats = types.float64[::1]
    return types.NamedTuple((types.int64[::1], types.int64[:, ::1], real[:, ::1], floats, floats), Parts)


@kernel(lambda _: (reads(types.int64), types.intp, types.intp))
def _thin(members: np.ndarray, size: int, seed: int) -> np.ndarray:
    """One member from each of `size` equal stretches, so that sorted rows are covered evenly."""
    chosen = np.empty(size, np.int64)
    for i in range(size):
        first, last = i * len(members) // size, (i + 1) * len(members) // size
        chosen[i] = members[first + int(uniform(~seed, i) * (last - first))]
    return chosen


@kernel(lambda _: (types.float64[:, ::1], types.intp, types.float64))
def _share(stats: np.ndarray, quota: int, exponent: float) -> np.ndarray:
    """Hand out cells one by one, each to the child with the greatest claim for the cells it has."""
    quotas, claims = np.zeros(len(stats), np.int64), np.zeros(len(stats))
    for child in range(len(stats)):
        quotas[child] = stats[child, WEIGHT] > 0
        claims[child] = stats[child, ERROR] ** exponent
        quota -= quotas[child]
    for _ in range(quota):
        greatest, winner = 0.0, -1
        for child in range(len(stats)):
            if quotas[child] < stats[child, COUNT] and claims[child] > greatest * (quotas[child] + 0.5):
                greatest, winner = claims[child] / (quotas[child] + 0.5), child
        if winner < 0:
            break
        quotas[winner] += 1
    return quotas


@kernel(lambda _: (types.int64[::1], types.int32[::1], types.float64[:, ::1]))
def _group(members: np.ndarray, labels: np.ndarray, stats: np.ndarray) -> None:
    """Sort `members` by label, stably."""
    slots, before = np.zeros(len(stats), np.int64), members.copy()
    for child in range(1, len(stats)):
        slots[child] = slots[child - 1] + stats[child - 1, COUNT]
    for position in range(len(members)):
        members[slots[labels[position]]] = before[position]
        slots[labels[position]] += 1


@inlined
def _share_left(centers: np.ndarray, stats: np.ndarray) -> float:
    """The share of a part's scatter that is still within its children."""
    within = between = total = 0.0
    for child in range(len(centers)):
        within, total = within + stats[child, ERROR], total + stats[child, WEIGHT]
    for child in range(len(centers)):
        for other in range(child):
            pair_weight = stats[child, WEIGHT] * (stats[other, WEIGHT] / total)
            between += pair_weight * squared_distance(centers, child, centers, other)
    return within / (within + between) if between > 0 else 0.0


@kernel(
    lambda real: (
        reads(real, 2),
        reads(types.float64),
        _parts_type(real),
        reads(types.int64),
        *[types.intp] * 3,
    )
)
def split_parts(
    rows: np.ndarray,
    weights: np.ndarray,
    parts: Parts,
    slots: np.ndarray,
    trained: int,
    steps: int,
    seed: int,
) -> None:
    """Split the parts in `slots` by `steps` of k-means on `trained` rows a centre. Rows must be finite."""
    for slot in slots:
        start, quota = parts.spans[slot, START], parts.spans[slot, QUOTA]
        members, part_seed = parts.order[start : parts.spans[slot, STOP]], seed + slot
        # Equally many ways at each level to come; a few more than the most where that saves a level.
        levels = max(1, math.ceil(math.log(quota / 1.5) / math.log(MOST_WAYS)))
        ways = max(2, round(quota ** (1 / levels)))
        seeded = _thin(members, min(len(members), 8 * ways), part_seed)
        centers = spread_out(rows, weights, seeded, ways, 1, part_seed)
        rule = Rule(steps, 1e-3, 0.0)
        if len(members) > 1.5 * trained * ways:
            converge(rows, weights, _thin(members, trained * ways, part_seed), centers, rule)
            rule = Rule(0, 0.0, 0.0)
        labels, _, stats, _ = converge(rows, weights, members, centers, rule)
        _group(members, labels, stats)
        left = _share_left(centers, stats)
        # In D dimensions the error falls as cells^(-2/D), and is least with cells in proportion to
        # error^(D/(D+2)). This split shows what 2/D is here.
        exponent = max(0.5, 1 / (1 - math.log(left) / math.log(ways))) if left > 0 else 0.0
        quotas = _share(stats, quota if left > 0 else 0, exponent)
        for child in range(ways):
            stop = start + int(stats[child, COUNT])
            if quotas[child]:
                parts.spans[slot, START], parts.spans[slot, STOP] = start, stop
                parts.spans[slot, QUOTA] = min(quotas[child], max(quota - 1, 1))
                parts.weights[slot], parts.scatters[slot] = stats[child, WEIGHT], stats[child, ERROR]
                for f in range(rows.shape[1]):
                    parts.centers[slot, f] = centers[child, f]
            start, slot = stop, slot + quotas[child]
