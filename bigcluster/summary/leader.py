"""The leader algorithm: a row joins a leader within the radius, or becomes one."""

from functools import partial
from typing import NamedTuple

import numpy as np

from bigcluster.errors import InputError
from bigcluster.kernels.seeding import first_leaders
from bigcluster.options import NanPolicy
from bigcluster.runtime import Block, Dataset, reduce_rows
from bigcluster.spaces.euclidean import Centers
from bigcluster.summary.cells import Summary
from bigcluster.summary.divide import block_cells

FEW_ROWS = 128
LEAST_BATCH = 4096
LEAST_GROWTH = 1.02
GAPS_SAMPLED = 512


def uncovered(rows: np.ndarray, leaders: np.ndarray, radius: float) -> np.ndarray:
    """The rows that are farther than `radius` from every leader."""
    if not len(leaders) or not len(rows):
        return rows
    centers = Centers(leaders, len(rows))

    def beyond(block: Block) -> list[np.ndarray]:
        return [block.rows[np.sqrt(centers.total(block.rows, None)[1]) > radius]]

    return np.concatenate(reduce_rows(rows, None, leaders.size, beyond, list.__add__))


def _lead(rows: np.ndarray, radius: float) -> np.ndarray:
    """The leaders that a row-by-row run would give. Halving turns that run into a few large searches."""
    if len(rows) <= FEW_ROWS:
        return rows[first_leaders(rows, radius)]
    early = _lead(rows[: len(rows) // 2], radius)
    return np.concatenate([early, _lead(uncovered(rows[len(rows) // 2 :], early, radius), radius)])


def _typical_gap(leaders: np.ndarray) -> float:
    """The median distance from a leader to the next: as a radius, it removes about a third of them."""
    probes = leaders[:: -(-len(leaders) // GAPS_SAMPLED)].copy()
    offsets = leaders[Centers(leaders, 0).nearby(probes, 2)].astype(np.float64) - probes[:, None]
    return float(np.median(np.linalg.norm(offsets, axis=2).max(axis=1)))


class Leaders(NamedTuple):
    rows: np.ndarray
    radius: float
    most: int
    grows: bool
    """Whether the radius may grow to keep to `most` leaders."""

    def extend(self, rows: np.ndarray) -> "Leaders":
        """Go on with more finite rows, in their order."""
        leaders, radius, done = self.rows, self.radius, 0
        while done < len(rows):
            # Batches double while they bring few leaders, and stay small while they could bring too many.
            size = max(LEAST_BATCH, min(done, self.most))
            leaders = np.concatenate(
                [leaders, _lead(uncovered(rows[done : done + size], leaders, radius), radius)]
            )
            done += size
            while len(leaders) > self.most:
                if not self.grows:
                    raise InputError(
                        f"a radius of {radius:g} gives more than {self.most:,} leaders: "
                        "use a larger radius or max_leaders, or leave the radius out"
                    )
                radius = max(radius, _typical_gap(leaders)) * LEAST_GROWTH
                leaders = _lead(leaders, radius)
        return self._replace(rows=leaders, radius=radius)

    def merge(self, other: "Leaders") -> "Leaders":
        """Rows of a leader that joins another may then be up to twice the radius from it."""
        return self._replace(radius=max(self.radius, other.radius)).extend(other.rows)


def _pool(summary: Summary, most: int) -> Summary:
    """Pool the cells around at most `most` leaders.

    The radius starts from zero each time: in many dimensions, means lie far closer together than rows.
    """
    if summary.size <= most:
        return summary
    leaders = Leaders(summary.centers[:0], 0.0, most, grows=True).extend(summary.centers).rows
    *_, totals = Centers(leaders, summary.size).total(summary.centers, summary.weights)
    means, errors = totals.recentered(leaders)
    return Summary(means, totals.weights, summary.scatter + float(errors.sum()))


def _pool_block(most: int, nan_policy: NanPolicy, block: Block) -> Summary:
    return _pool(block_cells(block, nan_policy), most)


def _merge(most: int, left: Summary, right: Summary) -> Summary:
    return _pool(left.join(right), most)


def lead_dataset(data: Dataset, per_block: int, most: int, nan_policy: NanPolicy) -> Summary:
    """One pass into at most `most` cells."""
    return data.reduce("Summarising", partial(_pool_block, per_block, nan_policy), partial(_merge, most))
