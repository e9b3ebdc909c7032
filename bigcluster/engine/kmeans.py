"""k-means from end to end: summarise, solve the summary, then refine over the real rows."""

from functools import partial
from typing import NamedTuple

import numpy as np

from bigcluster.engine.outcome import Outcome, no_usable_rows
from bigcluster.errors import InputError
from bigcluster.kernels.lloyd import Rule
from bigcluster.lloyd.loop import refine, settle, work_per_row
from bigcluster.lloyd.passes import N_STRAYS, pass_demand, total_dataset
from bigcluster.options import KMeansOptions
from bigcluster.runtime import Block, Dataset, Demand, LabelSink, phase
from bigcluster.solvers.effort import BUDGETS, MOMENTUM
from bigcluster.solvers.kmeans import solve
from bigcluster.solvers.rescue import rescue_strays
from bigcluster.sources import Source
from bigcluster.spaces.euclidean import Centers, Totals
from bigcluster.summary.cells import Summary
from bigcluster.summary.divide import divide_dataset
from bigcluster.summary.leader import lead_dataset
from bigcluster.summary.sample import sample_dataset

CHEAP_PASS = 2e7
"""Multiply-adds. Passes this cheap go on until no row moves."""
LEAST_SAMPLE_VALUES = 2**18
MOST_RESCUES = 8


def cell_bytes(source: Source) -> int:
    """What a summary's cell, or a sampled row, needs while it is divided."""
    return source.n_features * source.dtype.itemsize + 56


def most_cells(source: Source, options: KMeansOptions, memory_limit: int) -> int:
    """The cap on a summary. Several wait in a merge tree at once, so each gets a small share of the memory."""
    k = options.n_clusters
    wanted = max(4 * BUDGETS[options.effort].cells_per_cluster * k, 16384)
    return min(wanted, max(2 * k, 64, memory_limit // 256 // cell_bytes(source)))


def check(source: Source, options: KMeansOptions) -> None:
    if (k := options.n_clusters) > source.n_rows:
        raise InputError(f"cannot make {k:,} clusters from too few rows: n_samples={source.n_rows}")


def demand(source: Source, options: KMeansOptions, memory_limit: int) -> Demand:
    k = options.n_clusters
    summary_bytes = min(most_cells(source, options, memory_limit), source.n_rows) * cell_bytes(source)
    work, row_bytes, result_bytes, driver_bytes = pass_demand(k, source.n_features)
    return Demand(work, row_bytes + 40, max(result_bytes, summary_bytes), driver_bytes + 4 * summary_bytes)


class _Start(NamedTuple):
    centers: np.ndarray
    n_strays: int = 0
    """How many of the farthest rows to look at for groups that the summary may have missed."""


def _sample_size(data: Dataset, options: KMeansOptions) -> int:
    """How many rows to sample, or 0 if the summary must come from all of them."""
    k, n, budget = options.n_clusters, data.n_rows, BUDGETS[options.effort]
    if options.precluster != "auto" or not data.resident:
        return 0
    least, most = (k * rows for rows in budget.sample_per_cluster)
    size = max(least, min(int(n * budget.sample_share), most), LEAST_SAMPLE_VALUES // (data.n_features + 64))
    room = data.spare_bytes // 2 // cell_bytes(data.source)
    if 2 * size > n and n <= room:
        return n
    # A sample would miss the few rows that may carry most of the weight.
    return min(size, room) if data.weights is None and room >= least // 4 else 0


def summarise(
    data: Dataset, options: KMeansOptions, rng: np.random.Generator, may_sample: bool = True
) -> tuple[Summary, bool]:
    """A summary, and whether every row went into it."""
    size = _sample_size(data, options)
    if size == data.n_rows or (size and may_sample):
        sample = sample_dataset(data, size, rng, options.nan_policy)
        if size == data.n_rows or sample.size >= size // 4:
            return sample, size == data.n_rows
    most = most_cells(data.source, options, data.memory_limit)
    per_block = min(most, max(BUDGETS[options.effort].cells_per_cluster * options.n_clusters, 256))
    if options.precluster == "leader":
        return lead_dataset(data, per_block, most, options.nan_policy), True
    return divide_dataset(data, per_block, most, int(rng.integers(2**62)), options.nan_policy), True


def _is_cheap(n_rows: int, centers: np.ndarray) -> bool:
    return n_rows * work_per_row(*centers.shape) < CHEAP_PASS


def _error_tol(data: Dataset, options: KMeansOptions, centers: np.ndarray) -> float:
    if options.error_tol is not None:
        return options.error_tol
    return 0.0 if _is_cheap(data.n_rows, centers) else BUDGETS[options.effort].error_tol


def _precluster(data: Dataset, options: KMeansOptions) -> _Start:
    k, budget, rng = options.n_clusters, BUDGETS[options.effort], np.random.default_rng(options.seed)
    summary, complete = summarise(data, options, rng)
    if not summary.size:
        raise no_usable_rows(data)
    most = most_cells(data.source, options, data.memory_limit)
    with phase("Solving"):
        tries = []
        for _ in range(options.n_init):
            clusters = solve(summary, options, data.n_rows, most, rng)
            cheap = _is_cheap(data.n_rows, clusters.centers)
            # If the summary is the rows themselves, the passes to come do this anyway.
            if cheap or summary.size < data.n_rows or options.n_init > 1:
                rule = Rule(
                    300 if cheap else budget.sample_steps,
                    _error_tol(data, options, clusters.centers),
                    MOMENTUM,
                )
                clusters = settle(summary.centers, summary.weights, clusters.centers, rule)
            tries = [min([*tries, clusters], key=lambda found: found.error)]
    # A group much larger than this many rows is all but sure to be in the sample.
    unseen = 0 if complete else min(4 * data.n_rows // summary.size + k // 4, 4096)
    return _Start(tries[0].centers, n_strays=unseen and max(unseen, N_STRAYS))


def _unweighted_totals(centers: Centers, block: Block) -> Totals:
    return centers.total(block.rows, None)[2]


def _variance(data: Dataset, centers: np.ndarray, totals: Totals) -> float:
    """scikit-learn measures `tol` against the rows' unweighted variance."""
    if data.weights is not None:
        centers = centers[:1]
        totals = data.reduce("Measuring", partial(_unweighted_totals, Centers(centers, 0)), Totals.merge)
    return totals.variance(centers)


def run(
    data: Dataset, options: KMeansOptions, labels: LabelSink | None, start: np.ndarray | None, _: float
) -> Outcome:
    centers, n_strays = _precluster(data, options) if start is None else _Start(start.astype(data.dtype))

    def total(centers: np.ndarray, n_strays: int) -> Totals:
        return total_dataset(data, f"Pass {data.passes + 1}", options.nan_policy, labels, centers, n_strays)

    def passes_left() -> int:
        return options.max_iter if options.max_passes is None else max(0, options.max_passes - data.passes)

    totals = total(centers, n_strays or N_STRAYS)
    if not totals.weights.any():
        raise no_usable_rows(data)
    if (usable := int(totals.counts.sum())) < len(centers):
        raise InputError(
            f"cannot make {len(centers):,} clusters of the {usable:,} rows without NaN or infinity"
        )
    for _ in range(min(MOST_RESCUES, passes_left()) if n_strays else 0):
        if (better := rescue_strays(centers, totals)) is None:
            break
        centers, totals = better, total(better, n_strays)

    if start is None:
        variance, steps = totals.variance(centers), BUDGETS[options.effort].steps
        if _is_cheap(data.n_rows, centers) or options.max_passes is not None or options.error_tol is not None:
            steps = options.max_iter
        rule = Rule(min(options.max_iter, passes_left(), steps), _error_tol(data, options, centers), MOMENTUM)
    else:
        variance = (
            _variance(data, centers, totals)
            if options.tol and passes_left() > 1
            else totals.variance(centers)
        )
        rule = Rule(min(options.max_iter, passes_left()), options.error_tol or 0.0)
    centers, totals, steps, reason = refine(total, centers, rule, options.tol * variance, totals)
    if reason == "max_iter" and rule.max_iter < options.max_iter:
        reason = "max_passes"
    # scikit-learn counts the iteration that finds nothing to change.
    n_iter = min(max(steps + (reason == "no_change"), 1), options.max_iter)
    return Outcome(centers, totals, {"n_iter": n_iter, "stop_reason": reason})
