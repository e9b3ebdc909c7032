"""Give centres to rare, far groups of rows that a sample missed."""

import numpy as np

from bigcluster.kernels.lloyd import Rule
from bigcluster.lloyd.loop import settle
from bigcluster.solvers.effort import MOMENTUM
from bigcluster.solvers.ward import BENEFIT_OF_DOUBT, merge_cells
from bigcluster.spaces.euclidean import Totals
from bigcluster.summary.cells import Summary


def _without_strays(centers: np.ndarray, totals: Totals) -> tuple[Summary, float]:
    """The clusters without their strays, and the error that the strays add to them."""
    k, strays = len(centers), totals.strays
    means = totals.recentered(centers)[0].astype(float)
    offsets, pulls = strays.rows - means[strays.labels], np.zeros_like(means)
    np.add.at(pulls, strays.labels, strays.weights[:, None] * offsets)
    weights = totals.weights - np.bincount(strays.labels, strays.weights, k)
    kept = (totals.counts > np.bincount(strays.labels, minlength=k)) & (weights > 0)
    shifts = pulls[kept] / weights[kept, None]
    added = np.einsum("i,ij,ij", strays.weights, offsets, offsets) + (pulls[kept] * shifts).sum()
    return Summary((means[kept] - shifts).astype(centers.dtype), weights[kept]), float(added)


def rescue_strays(
    centers: np.ndarray, totals: Totals, sample: Summary, least_gain: float
) -> np.ndarray | None:
    """Better centres, if merging some clusters to free centres for the strays saves that share of error."""
    k, strays, enough = len(centers), totals.strays, least_gain * totals.errors.sum()
    if k < 2 or (strays.weights * strays.distances).sum() <= enough:
        return None
    cells, added = _without_strays(centers, totals)
    affordable = BENEFIT_OF_DOUBT * (added - enough)
    if cells.size == k and merge_cells(cells, k - 1).scatter >= affordable:
        return None
    merged = merge_cells(cells.join(Summary(strays.rows, BENEFIT_OF_DOUBT * strays.weights)), k)
    if merged.size < k or merged.scatter >= affordable:
        return None
    rows, weights, _ = sample.join(Summary(strays.rows, strays.weights))
    trial = settle(rows, weights, merged.centers, Rule(10, least_gain, MOMENTUM))
    return trial.centers if trial.error < settle(rows, weights, centers, Rule(0)).error - enough else None
