"""Escape local optima: add centres where the error is high, then merge where that is cheapest."""

import numpy as np

from bigcluster.kernels.lloyd import Rule
from bigcluster.lloyd.loop import Clusters, settle
from bigcluster.solvers.ward import BENEFIT_OF_DOUBT, merge_cells
from bigcluster.spaces.euclidean import Centers
from bigcluster.summary.cells import Summary

STEPS_WHILE_FULL = 3
LEAST_STEPS = 10
"""What one breath takes."""


def _shares(cells: Summary, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's label and error."""
    labels, distances, _ = Centers(centers, cells.size).total(cells.centers, cells.weights)
    return labels, cells.weights * distances


def _far_cells(
    labels: np.ndarray, shares: np.ndarray, errors: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """A cell from each of `count` clusters of high error, drawn by its share of that error."""
    draws, best = shares / rng.exponential(size=len(shares)), np.zeros(len(errors))
    np.maximum.at(best, labels, draws)
    winners = np.flatnonzero(draws == best[labels])
    urgency = errors[labels[winners]] * rng.uniform(0.3, 1, len(winners))
    return winners[np.argsort(-urgency)[:count]]


def _are_far_apart(clusters: Clusters) -> bool:
    """Whether any merge would cost far more than the error of any cluster, which is all a split can save."""
    if not clusters.weights.all():
        return False
    merged = merge_cells(Summary(clusters.centers, clusters.weights), len(clusters.centers) - 1)
    return merged.scatter > BENEFIT_OF_DOUBT * clusters.errors.max()


def breathe(
    cells: Summary, best: Clusters, rule: Rule, patience: int, steps: float, rng: np.random.Generator
) -> Clusters:
    """Improve on `best` until `patience` breaths have failed, or about `steps` iterations are spent."""
    k, shares = len(best.centers), None
    deepest = depth = max(3.0, k / 10)
    failures = 0
    if k < 2 or steps < LEAST_STEPS or _are_far_apart(best):
        return best
    while failures < patience and steps >= LEAST_STEPS and best.error > 0:
        shares = shares or _shares(cells, best.centers)
        added = cells.centers[_far_cells(*shares, best.errors, round(depth), rng)]
        full = settle(
            cells.centers, cells.weights, np.concatenate([best.centers, added]), Rule(STEPS_WHILE_FULL)
        )
        if not full.weights.all():
            break
        merged = merge_cells(Summary(full.centers, full.weights), k)
        trial = settle(cells.centers, cells.weights, merged.centers, rule)
        steps -= full.steps + trial.steps + 4
        if trial.error > best.error - 1e-4 * (best.error + cells.scatter):
            failures += 1
            depth = deepest ** (1 - failures / patience)
        if trial.error < best.error:
            best, shares = trial, None
    return best
