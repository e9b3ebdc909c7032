"""One assignment of every row, as a pass."""

from functools import partial

import numpy as np

from bigcluster.options import NanPolicy
from bigcluster.runtime import Block, Dataset, Demand, LabelSink, reduce_rows
from bigcluster.spaces.euclidean import Centers, Totals
from bigcluster.spaces.screening import refuse_missing

N_STRAYS = 64
"""How many of the farthest rows a pass returns, and so how many empty clusters the next step can fill."""


def pass_demand(k: int, d: int, n_strays: int = N_STRAYS) -> Demand:
    """What it takes to total `k` clusters in `d` dimensions."""
    totals_bytes = (k + n_strays) * (8 * d + 160)
    # The search's shortlist can reach 256 bytes a centre. The driver has centres, means and a codebook.
    return Demand(k * d, 16, totals_bytes + 256 * k, 3 * totals_bytes)


def check_block(block: Block, skipped: int, nan_policy: NanPolicy) -> None:
    if skipped and nan_policy == "raise":
        refuse_missing(block.rows, range(block.start, block.start + len(block.rows)))


def _label_block(
    centers: Centers, strays: tuple[int, bool], nan_policy: NanPolicy, block: Block
) -> tuple[np.ndarray, Totals]:
    labels, _, totals = centers.total(block.rows, block.weights, *strays)
    check_block(block, totals.skipped, nan_policy)
    return labels, totals


def _total_block(centers: Centers, strays: tuple[int, bool], nan_policy: NanPolicy, block: Block) -> Totals:
    return _label_block(centers, strays, nan_policy, block)[1]


def total_dataset(
    data: Dataset,
    phase: str,
    nan_policy: NanPolicy,
    labels: LabelSink | None,
    centers: np.ndarray,
    n_strays: int = 0,
    distinct: bool = False,
) -> Totals:
    """Total the clusters over all rows, and write the labels if there is a place for them."""
    arguments = Centers(centers, data.n_rows), (n_strays, distinct), nan_policy
    if labels is None:
        return data.reduce(phase, partial(_total_block, *arguments), Totals.merge)
    return data.label(phase, partial(_label_block, *arguments), Totals.merge, labels)


def total_rows(
    rows: np.ndarray, weights: np.ndarray, centers: np.ndarray, n_strays: int, distinct: bool = False
) -> Totals:
    """The same over an array that this process holds."""
    total = partial(_total_block, Centers(centers, len(rows)), (n_strays, distinct), "raise")
    return reduce_rows(rows, weights, centers.size, total, Totals.merge)
