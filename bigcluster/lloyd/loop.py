"""Iterate to convergence. The rule for each step is `kernels.lloyd.advance`, whatever holds the rows."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bigcluster.kernels import lloyd
from bigcluster.kernels.lloyd import Rule
from bigcluster.kernels.search import ERROR, WEIGHT
from bigcluster.lloyd.passes import N_STRAYS, total_rows
from bigcluster.spaces.euclidean import ALL_ROWS, Totals

WORTH_THREADS = 5e7
"""Multiply-adds in one iteration, beyond which it is spread over the cores."""

Total = Callable[[np.ndarray, int, bool], Totals]
"""Totals up all rows for these centres, keeping this many strays, and distinct ones or not."""

_REASONS = {lloyd.NO_CHANGE: "no_change", lloyd.ERROR_TOL: "error_tol", lloyd.MAX_ITER: "max_iter"}


class Refined(NamedTuple):
    centers: np.ndarray
    totals: Totals
    """Of these very centres."""
    steps: int
    reason: str


def refine(
    total: Total,
    centers: np.ndarray,
    rule: Rule,
    least_shift: float = 0.0,
    totals: Totals | None = None,
    must_step: bool = False,
) -> Refined:
    """Alternate `total` and a step, starting from `totals` if they are known.

    Beside the rule's own reasons, a step whose squared length is at most `least_shift` is the last.
    With `must_step`, a small gain is no reason to leave out the first step.
    """
    centers, means, course = centers.copy(), centers.copy(), np.zeros(4)
    reasons, n_empty = _REASONS, 0
    while True:
        # If clusters are still empty after a step that filled them, it gave them copies of one row.
        totals = totals or total(centers, min(max(N_STRAYS, n_empty), len(centers)), n_empty > 0)
        sums, stats, _, strays = totals
        n_empty = int(np.count_nonzero(stats[:, WEIGHT] == 0))
        candidates = strays.rows, strays.weights, ALL_ROWS, strays.labels, strays.distances
        # Filling an empty cluster edits the totals, which may be a worker's read-only buffers.
        sums, stats = np.require(sums, requirements="W"), np.require(stats, requirements="W")
        now = rule._replace(error_tol=0.0) if must_step and not course[lloyd.STEPS] else rule
        if stop := lloyd.advance(*candidates, centers, means, sums, stats, course, now):
            return Refined(centers, totals, int(course[lloyd.STEPS]), reasons[stop])
        if course[lloyd.SHIFT] <= least_shift:
            centers[:] = means
            rule = rule._replace(max_iter=int(course[lloyd.STEPS]))
            reasons = dict.fromkeys(_REASONS, "tol")
        totals = None


class Clusters(NamedTuple):
    centers: np.ndarray
    weights: np.ndarray
    errors: np.ndarray
    error: float
    steps: int


def work_per_row(k: int, d: int) -> int:
    """What assigning one row costs, in multiply-adds."""
    return k * (d + 3) + 30 * d + 500


def settle(rows: np.ndarray, weights: np.ndarray, centers: np.ndarray, rule: Rule) -> Clusters:
    """Run k-means on finite rows that this process holds, up to the means of its last clusters."""
    if len(rows) * work_per_row(*centers.shape) < WORTH_THREADS:
        means = centers.copy()
        *_, stats, steps = lloyd.converge(rows, weights, ALL_ROWS, means, rule)
        errors = stats[:, ERROR]
    else:
        centers, totals, steps, _ = refine(partial(total_rows, rows, weights), centers, rule)
        (means, errors), stats = totals.recentered(centers), totals.stats
    return Clusters(means, stats[:, WEIGHT].copy(), errors, float(errors.sum()), steps)
