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


def divide(summary: Summary, size: int, seed: int, care: float = 1.0) -> Summary:
    """Reduce to at most `size` cells by splitting recursively, with more cells where there is more error.

    Each split runs k-means on a sample, whose size and steps grow with `care`, and then routes all rows.
    Cells that are close in the tree are close in the result's order.
    """
    rows, weights, scatter = summary
    if summary.size <= size:
        return summary
    spans, centers = np.zeros((size, 3), np.int64), np.empty((size, rows.shape[1]), rows.dtype)
    parts = Parts(np.arange(len(rows)), spans, centers, np.zeros(size), np.zeros(size))
    # A mean needs more rows to stand out from the noise when there are more dimensions.
    trained, steps = round(care * min(32 + rows.shape[1] / 4, 128)), round(1 + 4 * care)
    spans[0] = 0, len(rows), size
    slots, level_seed = np.zeros(1, np.int64), seed % 2**62
    while len(slots):
        values = np.cumsum(spans[slots, STOP] - spans[slots, START]) * (rows.shape[1] + 16)
        n_tasks = min(int(values[-1]) // VALUES_PER_TASK, len(slots), MOST_TASKS)
        split = partial(_split, rows, weights, parts, trained, steps, level_seed)
        if n_tasks > 1:
            parallel_map(
                split, np.split(slots, np.searchsorted(values, np.arange(1, n_tasks) * values[-1] / n_tasks))
            )
        else:
            split(slots)
        slots, level_seed = np.flatnonzero(spans[:, QUOTA] > 1), level_seed + size
    used = spans[:, QUOTA] > 0
    if not used.all():
        centers = centers[used]
    return Summary(centers, parts.weights[used], scatter + float(parts.scatters.sum()))


def _split(
    rows: np.ndarray,
    weights: np.ndarray,
    parts: Parts,
    trained: int,
    steps: int,
    seed: int,
    slots: np.ndarray,
) -> None:
    split_parts(rows, weights, parts, slots, trained, steps, seed)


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
