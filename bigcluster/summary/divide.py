"""Divide and conquer: cluster each block into cells, then the weighted cells of neighbouring blocks."""

from functools import partial

import numpy as np

from bigcluster.kernels.divide import QUOTA, START, STOP, Parts, split_parts
from bigcluster.options import NanPolicy
from bigcluster.runtime import Block, Dataset, parallel_map
from bigcluster.spaces.screening import check_range, usable
from bigcluster.summary.cells import Summary

VALUES_PER_TASK = 2**16
MOST_TASKS = 32
RESERVE = 10
"""One cell in this many is kept for the starved."""
STARVED = 8
"""A cell is starved if its scatter is this many times the mean."""


def divide(summary: Summary, size: int, seed: int, care: float = 1.0) -> Summary:
    """Reduce to at most `size` cells by splitting recursively, with more cells where there is more error.

    Each split runs k-means on a sample, whose size and steps grow with `care`, and then routes all rows.
    Cells that are close in the tree are close in the result's order.
    """
    rows, _, scatter = summary
    if summary.size <= size:
        return summary
    # A mean needs more rows to stand out from the noise when there are more dimensions.
    training = round(care * min(32 + rows.shape[1] / 4, 128)), round(1 + 4 * care)
    whole = Parts(np.arange(len(rows)), np.array([[0, len(rows), 0]]), rows[:1], np.zeros(1), np.zeros(1))
    parts = _grow(summary, whole, np.array([size - size // RESERVE]), training, seed % 2**60)
    # Quotas are guessed from the top, and can starve a branch. The reserve goes to such cells.
    for attempt in range(1, 3):
        excess = np.where(parts.scatters > STARVED * parts.scatters.mean(), np.sqrt(parts.scatters), 0)
        if not excess.any():
            break
        extra = np.diff(np.floor(np.cumsum(excess) / excess.sum() * (size - len(excess))), prepend=0)
        parts = _grow(summary, parts, 1 + extra.astype(np.int64), training, seed % 2**60 + (attempt << 60))
    return Summary(parts.centers, parts.weights, scatter + float(parts.scatters.sum()))


def _grow(summary: Summary, cells: Parts, quotas: np.ndarray, training: tuple[int, int], seed: int) -> Parts:
    """Split each cell into at most its quota of cells."""
    order, (spans, *others) = cells.order, (np.repeat(column, quotas, axis=0) for column in cells[1:])
    spans[:, QUOTA] = 0
    spans[np.cumsum(quotas) - quotas, QUOTA] = quotas
    parts = Parts(order, spans, *others)

    def split(slots: np.ndarray) -> None:
        split_parts(summary.centers, summary.weights, parts, slots, *training, seed)

    while len(slots := np.flatnonzero(spans[:, QUOTA] > 1)):
        values = np.cumsum(spans[slots, STOP] - spans[slots, START]) * (summary.centers.shape[1] + 16)
        if (n_tasks := min(int(values[-1]) // VALUES_PER_TASK, len(slots), MOST_TASKS)) > 1:
            ends = np.searchsorted(values, np.arange(1, n_tasks) * values[-1] / n_tasks)
            parallel_map(split, np.split(slots, ends))
        else:
            split(slots)
        seed += len(spans)
    used = spans[:, QUOTA] > 0
    return parts if used.all() else Parts(order, *(column[used] for column in parts[1:]))


def block_cells(block: Block, nan_policy: NanPolicy) -> Summary:
    """A block's usable rows, one to a cell."""
    numbers = range(block.start, block.start + len(block.rows))
    rows, weights = usable(block.rows, block.weights, numbers, nan_policy)
    check_range(rows)
    return Summary(rows, weights)


def _divide_block(size: int, seed: int, nan_policy: NanPolicy, block: Block) -> Summary:
    return divide(block_cells(block, nan_policy), size, seed + (block.start << 24), care=0.4)


def _merge(most: int, seed: int, left: Summary, right: Summary) -> Summary:
    both = left.join(right)
    return both if both.size <= most else divide(both, most * 2 // 3, seed)


def divide_dataset(data: Dataset, per_block: int, most: int, seed: int, nan_policy: NanPolicy) -> Summary:
    """One pass into at most `most` cells."""
    return data.reduce(
        "Summarising", partial(_divide_block, per_block, seed, nan_policy), partial(_merge, most, seed)
    )
