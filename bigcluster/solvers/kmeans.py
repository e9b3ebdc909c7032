"""k-means on a summary: cut it into a few cells for each cluster, merge those, breathe, and polish."""

import math

import numpy as np

from bigcluster.kernels.lloyd import Rule
from bigcluster.kernels.seeding import spread_out
from bigcluster.lloyd.loop import Clusters, settle, work_per_row
from bigcluster.options import KMeansOptions
from bigcluster.solvers.breathing import breathe
from bigcluster.solvers.effort import BUDGETS, CHEAP_PASS, MOMENTUM
from bigcluster.solvers.ward import WINDOW, merge_cells
from bigcluster.spaces.euclidean import ALL_ROWS
from bigcluster.summary.cells import Summary
from bigcluster.summary.divide import divide

FEW_ROWS = 2000
"""These are polished until none moves, so dividing them need not be careful."""
ROWS_PER_CELL = 400
STEPS_PER_RESTART = 150
MOST_RESTARTS = 5


def _first_centers(cells: Summary, options: KMeansOptions, rng: np.random.Generator) -> np.ndarray:
    k = options.n_clusters
    if options.init == "k-means++":
        trials = 2 + int(math.log(k))
        return spread_out(cells.centers, cells.weights, ALL_ROWS, k, trials, int(rng.integers(2**62)))
    if options.init == "random":
        chosen = cells.centers[np.argsort(rng.exponential(size=cells.size) / cells.weights)[:k]]
    else:
        chosen = merge_cells(cells, k).centers
    # With too few cells some centres repeat, and move to rows of their own later if there are any.
    return chosen if len(chosen) == k else np.resize(chosen, (k, chosen.shape[1]))


def _cells(
    summary: Summary, options: KMeansOptions, n_rows: int, most: int, rng: np.random.Generator
) -> Summary:
    k, budget = options.n_clusters, BUDGETS[options.effort]
    # A pass costs k and dividing log k, so with many clusters it pays to divide more thoroughly.
    thorough = min(max(math.sqrt(k / 1024), 1), 2)
    size = max(round(thorough * budget.cells_per_cluster * k), min(summary.size // 64, 96), 24)
    # Cells cost nothing beside very many rows, and finer ones show better which solution is best.
    size = max(size, min(int(budget.breathing * n_rows / ROWS_PER_CELL), 32 * k))
    # Dividing also puts neighbours next to each other, which merging needs if they are many.
    size = min(size, most, max(summary.size // 2, WINDOW, k))
    care = min(thorough * budget.care, 2) * (0.5 if summary.size < FEW_ROWS else 1)
    while True:
        cells = divide(summary, size, int(rng.integers(2**62)), care)
        if cells.size >= k or cells.scatter == summary.scatter:
            return cells
        size *= 2  # Duplicate rows used up the quotas.


def seed_centers(
    summary: Summary, options: KMeansOptions, n_rows: int, most_cells: int, rng: np.random.Generator
) -> np.ndarray:
    """Good first centres for the `n_rows` rows that `summary` stands for, from at most `most_cells` cells."""
    budget, cells = BUDGETS[options.effort], _cells(summary, options, n_rows, most_cells, rng)
    centers, rule = _first_centers(cells, options, rng), Rule(30, budget.summary_tol)
    steps = budget.breathing * max(n_rows, CHEAP_PASS / work_per_row(*centers.shape)) / cells.size
    if steps < 3:
        return centers
    best = settle(cells.centers, cells.weights, centers, rule._replace(max_iter=int(steps)))
    if options.init != "auto":
        return best.centers
    best = breathe(cells, best, rule, budget.patience, steps, rng)
    for _ in range(min(int(budget.breathing * n_rows / cells.size / STEPS_PER_RESTART), MOST_RESTARTS)):
        coarser = divide(cells, 3 * options.n_clusters, int(rng.integers(2**62)))
        other = settle(cells.centers, cells.weights, _first_centers(coarser, options, rng), rule)
        other = breathe(cells, other, rule, budget.patience, steps, rng)
        best = other if other.error < best.error else best
    return best.centers


def solve(
    summary: Summary, options: KMeansOptions, n_rows: int, most_cells: int, rng: np.random.Generator
) -> Clusters:
    """The best of several seedings, each polished on the whole summary."""
    k, budget = options.n_clusters, BUDGETS[options.effort]
    row_work = work_per_row(k, summary.centers.shape[1])
    if n_rows * row_work < CHEAP_PASS:
        rule = Rule(300, 0.0, MOMENTUM)
    else:
        rule = Rule(int(budget.polishing * n_rows / summary.size), budget.summary_tol, MOMENTUM)
    # Luck averages out over many clusters, so they need fewer tries.
    tries = max(options.n_init, min(budget.tries, 768 // k))
    seedings = (seed_centers(summary, options, n_rows, most_cells, rng) for _ in range(tries))
    polished = (settle(summary.centers, summary.weights, centers, rule) for centers in seedings)
    best = min(polished, key=lambda clusters: clusters.error)
    affordable_steps = budget.deep_breathing * max(n_rows, CHEAP_PASS / row_work) / summary.size
    return breathe(summary, best, rule, budget.patience, affordable_steps, rng)
