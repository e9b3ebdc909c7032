"""k-means from end to end: summarise, solve the summary, then refine over the real rows."""

from functools import partial

import numpy as np

from bigcluster.engine.outcome import Outcome, no_usable_rows
from bigcluster.engine.preclustering import cell_bytes, most_cells, summarise
from bigcluster.errors import InputError
from bigcluster.kernels.lloyd import Rule
from bigcluster.lloyd.loop import Total, refine, work_per_row
from bigcluster.lloyd.passes import N_STRAYS, pass_demand, total_dataset
from bigcluster.options import KMeansOptions
from bigcluster.runtime import Block, Dataset, Demand, LabelSink, phase
from bigcluster.solvers.effort import BUDGETS, CHEAP_PASS, FEW_ROWS_PER_CLUSTER, MOMENTUM
from bigcluster.solvers.kmeans import seed_centers, solve
from bigcluster.solvers.rescue import rescue_strays
from bigcluster.sources import Source
from bigcluster.spaces.euclidean import Centers, Totals
from bigcluster.summary.cells import Summary

MOST_RESCUES = 8
LEAST_RESCUE = 5e-4
"""As a share of the error: less is not worth another pass."""
MOST_STRAYS = 4096


def check(source: Source, options: KMeansOptions) -> None:
    if (k := options.n_clusters) > source.n_rows:
        raise InputError(f"cannot make {k:,} clusters from too few rows: n_samples={source.n_rows}")


def demand(source: Source, options: KMeansOptions, memory_limit: int) -> Demand:
    summary_bytes = min(most_cells(source, options, memory_limit), source.n_rows) * cell_bytes(source)
    work, row_bytes, result_bytes, driver_bytes = pass_demand(options.n_clusters, source.n_features)
    return Demand(work, row_bytes + 40, max(result_bytes, summary_bytes), driver_bytes + 4 * summary_bytes)


def _is_cheap(data: Dataset, options: KMeansOptions) -> bool:
    return data.n_rows * work_per_row(options.n_clusters, data.n_features) < CHEAP_PASS


def _is_hasty(data: Dataset, options: KMeansOptions) -> bool:
    """Whether to keep the first centres as they are."""
    few_rows = data.n_rows < FEW_ROWS_PER_CLUSTER * options.n_clusters
    return options.effort == "fast" and few_rows and not _is_cheap(data, options)


def _precluster(data: Dataset, options: KMeansOptions) -> tuple[np.ndarray, Summary | None]:
    """First centres, and the sample if they come from one."""
    rng = np.random.default_rng(options.seed)
    summary, complete = summarise(data, options, rng)
    if not summary.size:
        raise no_usable_rows(data)
    arguments = summary, options, data.n_rows, most_cells(data.source, options, data.memory_limit), rng
    with phase("Solving"):
        hasty = _is_hasty(data, options) and options.n_init == 1
        centers = seed_centers(*arguments) if hasty else solve(*arguments).centers
    return centers, None if complete else summary


def _rescue(
    data: Dataset, options: KMeansOptions, total: Total, centers: np.ndarray, sample: Summary
) -> tuple[np.ndarray, Totals]:
    """Make the first pass, and go on for as long as its farthest rows show groups that the sample missed."""
    # A group much larger than the gaps between sampled rows is all but sure to be in the sample.
    n_strays = min(max(4 * data.n_rows // sample.size + len(centers) // 4, 16), MOST_STRAYS)
    least_gain = max(LEAST_RESCUE, BUDGETS[options.effort].error_tol / 10)
    totals = total(centers, n_strays, False)
    for _ in range(min(MOST_RESCUES, _passes_left(data, options))):
        # The strays stay in the sample, or the next rescue would take back the centres of this one.
        strays = Summary(totals.strays.rows, totals.strays.weights)
        if (better := rescue_strays(centers, totals, sample, least_gain)) is None:
            break
        centers, totals, sample = better, total(better, n_strays, False), sample.join(strays)
    return centers, totals


def _unweighted_totals(centers: Centers, block: Block) -> Totals:
    return centers.total(block.rows, None)[2]


def _tol_unit(
    data: Dataset, options: KMeansOptions, centers: np.ndarray, totals: Totals, plain: bool
) -> float:
    """What `tol` is a share of. For plain Lloyd that is scikit-learn's: the columns' unweighted variance."""
    if not plain:  # One far row inflates the variance, and must not end the fit for all the others.
        return min(totals.variance(centers), len(centers) * totals.errors.sum() / totals.weights.sum() / 10)
    if data.weights is not None and _passes_left(data, options) > 1:
        centers = centers[:1]
        totals = data.reduce("Measuring", partial(_unweighted_totals, Centers(centers, 0)), Totals.merge)
    return totals.variance(centers)


def _rule(data: Dataset, options: KMeansOptions, plain: bool) -> Rule:
    """The user's limits, and where there are none the effort's. Plain Lloyd and cheap passes need none."""
    steps, error_tol = options.max_iter, options.error_tol or 0.0
    if not plain and not _is_cheap(data, options) and options.error_tol is None:
        budget = BUDGETS[options.effort]
        error_tol = budget.error_tol
        if options.max_passes is None:
            steps = 0 if _is_hasty(data, options) else min(steps, budget.steps)
    return Rule(min(steps, _passes_left(data, options)), error_tol, 0.0 if plain else MOMENTUM)


def _passes_left(data: Dataset, options: KMeansOptions) -> int:
    return options.max_iter if options.max_passes is None else max(0, options.max_passes - data.passes)


def run(
    data: Dataset, options: KMeansOptions, labels: LabelSink | None, start: np.ndarray | None, _: float
) -> Outcome:
    def total(centers: np.ndarray, n_strays: int, distinct: bool) -> Totals:
        return total_dataset(
            data, f"Pass {data.passes + 1}", options.nan_policy, labels, centers, n_strays, distinct
        )

    centers, sample = _precluster(data, options) if start is None else (start.astype(data.dtype), None)
    if sample is None:
        totals = total(centers, min(N_STRAYS, len(centers)), False)
    else:
        centers, totals = _rescue(data, options, total, centers, sample)
    if not totals.weights.any():
        raise no_usable_rows(data)
    if (usable := int(totals.counts.sum())) < len(centers):
        raise InputError(f"cannot make {len(centers):,} clusters of the {usable:,} rows that are finite")

    least_shift = options.tol and options.tol * _tol_unit(data, options, centers, totals, start is not None)
    rule = _rule(data, options, plain=start is not None)
    # However good a sample's means are, people expect those of the rows.
    must_step = sample is not None and options.effort != "fast"
    centers, totals, steps, reason = refine(total, centers, rule, least_shift, totals, must_step)
    if reason == "max_iter" and rule.max_iter < options.max_iter:
        reason = "max_passes"
    # scikit-learn counts the iteration that finds nothing to change.
    n_iter = min(max(steps + (reason == "no_change"), 1), options.max_iter)
    return Outcome(centers, totals, {"n_iter": n_iter, "stop_reason": reason})
