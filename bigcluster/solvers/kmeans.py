"""k-means on a summary: cut it into a few cells for each cluster, merge those, and breathe."""

import math

import numpy as np

from bigcluster.kernels.lloyd import Rule
from bigcluster.kernels.seeding import spread_out
from bigcluster.lloyd.loop import Clusters, settle, work_per_row
from bigcluster.options import KMeansOptions
from bigcluster.solvers.breathing import breathe
from bigcluster.solvers.effort import BUDGETS
from bigcluster.solvers.ward import merge_cells
from bigcluster.spaces.euclidean import ALL_ROWS
from bigcluster.summary.cells import Summary
from bigcluster.summary.divide import divide


def _first_centers(cells: Summary, options: KMeansOptions, rng: np.random.Generator) -> np.ndarray:
    k = options.n_clusters
    if options.init == "k-means++":
        return spread_out(
            cells.centers, cells.weights, ALL_ROWS, k, 2 + int(math.log(k)), int(rng.integers(2**62))
        )
    if options.init == "random":
        chosen = cells.centers[np.argsort(rng.exponential(size=cells.size) / cells.weights)[:k]]
    else:
        chosen = merge_cells(cells, k).centers
    # With too few cells some centres repeat, and move to rows of their own later if there are any.
    return chosen if len(chosen) == k else np.resize(chosen, (k, chosen.shape[1]))


def solve(
    summary: Summary, options: KMeansOptions, n_rows: int, most_cells: int, rng: np.random.Generator
) -> Clusters:
    """Centres for the `n_rows` rows that `summary` stands for, from at most `most_cells` cells."""
    k, d, budget = options.n_clusters, summary.centers.shape[1], BUDGETS[options.effort]
    size = min(most_cells, max(budget.cells_per_cluster * k, 64))
    cells = divide(summary, size, int(rng.integers(2**62)), budget.trained)
    rule = Rule(budget.sample_steps, budget.error_tol, 0.0)
    clusters = settle(cells.centers, cells.weights, _first_centers(cells, options, rng), rule)
    if options.init == "auto":
        clusters = breathe(
            cells, clusters, rule, budget.patience, budget.breathing * n_rows * work_per_row(k, d), rng
        )
    return clusters
