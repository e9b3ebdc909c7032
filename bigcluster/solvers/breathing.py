"""Escape local optima: add centres where the error is high, then merge where that is cheapest."""

import numpy as np

from bigcluster.kernels.lloyd import Rule
from bigcluster.lloyd.loop import Clusters, settle, work_per_row
from bigcluster.solvers.ward import merge_cells
from bigcluster.spaces.euclidean import Centers
from bigcluster.summary.cells import Summary


def _new_centers(cells: Summary, clusters: Clusters, count: int, rng: np.random.Generator) -> np.ndarray:
    """A cell from each of `count` clusters of high error, drawn by its share of that error."""
    labels, distances, _ = Centers(clusters.centers, cells.size).total(cells.centers, cells.weights)
    draws = cells.weights * distances / rng.exponential(size=cells.size)
    best = np.zeros(len(clusters.centers))
    np.maximum.at(best, labels, draws)
    winners = np.flatnonzero(draws == best[labels])
    urgency = clusters.errors[labels[winners]] * rng.uniform(0.5, 1, len(winners))
    return cells.centers[winners[np.argsort(-urgency)[:count]]]


def breathe(
    cells: Summary, best: Clusters, rule: Rule, patience: int, work: float, rng: np.random.Generator
) -> Clusters:
    """Improve on `best` until `patience` breaths have failed, or `work` multiply-adds are spent."""
    k, d = best.centers.shape
    depth = max(2.0, k / 10)
    step_work = cells.size * work_per_row(k, d)
    shrink = depth ** (-1 / patience)
    while patience > 0 and work > 10 * step_work and best.error > 0:
        more = np.concatenate([best.centers, _new_centers(cells, best, round(depth), rng)])
        full = settle(cells.centers, cells.weights, more, rule._replace(max_iter=4))
        if not full.weights.all():
            break
        merged = merge_cells(Summary(full.centers, full.weights), k)
        trial = settle(cells.centers, cells.weights, merged.centers, rule)
        work -= (full.steps + trial.steps + 4) * step_work
        if trial.error > best.error - 1e-4 * (best.error + cells.scatter):
            patience, depth = patience - 1, depth * shrink
        if trial.error < best.error:
            best = trial
    return best
