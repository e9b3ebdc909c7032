"""Euclidean space: exact nearest centres, and cluster totals that add up from block to block."""

from typing import Any, NamedTuple

import numpy as np

from bigcluster.kernels.codebook import Codebook, make_codebook
from bigcluster.kernels.lloyd import empty_totals, farthest, recenter
from bigcluster.kernels.neighbors import all_distances, nearby
from bigcluster.kernels.search import COUNT, ERROR, FARTHEST, WEIGHT, add_up, assign
from bigcluster.kernels.tree import make_tree
from bigcluster.kernels.tree_search import search_tree
from bigcluster.spaces.screening import OutOfRange, check_range

ALL_ROWS = np.empty(0, np.int64)
UNWEIGHTED = np.empty(0)
_NO_DISTANCES, _NO_TOTALS = np.empty(0), np.empty((0, 0))


class Strays(NamedTuple):
    """The rows farthest from their centres, farthest first: where an empty or misplaced centre could go."""

    rows: np.ndarray
    weights: np.ndarray
    labels: np.ndarray
    distances: np.ndarray
    """Squared."""
    most: int
    distinct: bool
    """Whether rows at the same distance, which are mostly copies, count once."""

    def merge(self, other: "Strays") -> "Strays":
        both = [np.concatenate(pair) for pair in zip(self[:4], other[:4], strict=True)]
        kept = _farthest(both[3], both[1], self.most, self.distinct)
        rows, weights, labels, distances = (column[kept] for column in both)
        return Strays(rows, weights, labels, distances, self.most, self.distinct)


def _farthest(distances: np.ndarray, weights: np.ndarray, count: int, distinct: bool) -> np.ndarray:
    if not distinct:
        return farthest(distances, weights, ALL_ROWS, count)
    values, firsts = np.unique(distances * (weights > 0) if len(weights) else distances, return_index=True)
    return firsts[values > 0][::-1][:count]


class Totals(NamedTuple):
    """What some rows add up to in each cluster."""

    sums: np.ndarray
    """Weighted offsets from the centres, which keep their precision far from the origin."""
    stats: np.ndarray
    skipped: int
    strays: Strays

    def merge(self, other: "Totals") -> "Totals":
        stats = self.stats + other.stats
        stats[:, FARTHEST] = np.maximum(self.stats[:, FARTHEST], other.stats[:, FARTHEST])
        return Totals(
            self.sums + other.sums, stats, self.skipped + other.skipped, self.strays.merge(other.strays)
        )

    @property
    def counts(self) -> np.ndarray:
        return self.stats[:, COUNT].astype(np.int64)

    @property
    def weights(self) -> np.ndarray:
        return self.stats[:, WEIGHT].copy()

    @property
    def errors(self) -> np.ndarray:
        return self.stats[:, ERROR].copy()

    @property
    def radii(self) -> np.ndarray:
        return np.sqrt(self.stats[:, FARTHEST])

    def recentered(self, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The clusters' means, and their errors about those."""
        means, stats = centers.copy(), self.stats.copy()
        recenter(means, self.sums, stats)
        return means, stats[:, ERROR]

    def variance(self, centers: np.ndarray) -> float:
        """The rows' variance, averaged over the columns."""
        weights, sums = self.weights, self.sums[:, : centers.shape[1]]
        weight = max(weights.sum(), np.finfo(float).tiny)
        mean = ((centers * weights[:, None]).sum(axis=0) + sums.sum(axis=0)) / weight
        offsets = centers - mean
        scatter = self.errors.sum() + (offsets * (2 * sums + offsets * weights[:, None])).sum()
        return float(scatter / weight / centers.shape[1])


def _suits_a_tree(book: Codebook, n_rows: int) -> bool:
    """Each dimension takes more centres to beat the scan. In extreme units the tree rules nothing out."""
    k, d = book.centers.shape
    return d <= 12 and k >= 450 * 1.42**d and n_rows >= 4096 and 2.0**-40 < book.scale < 2.0**40


class Centers:
    """Finite centres, ready to be searched by about `n_rows` rows of their own type or a narrower one."""

    def __init__(self, values: np.ndarray, n_rows: int) -> None:
        self.values, self._n_rows = np.array(values, order="C"), n_rows
        check_range(self.values)
        self._book = make_codebook(self.values, n_rows)
        self._tree = make_tree(self.values) if _suits_a_tree(self._book, n_rows) else None

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker prepares them anew, for its own CPU.
        return Centers, (self.values, self._n_rows)

    def nearest(self, rows: np.ndarray) -> tuple[np.ndarray, int]:
        """Each row's label, and how many rows are not finite and got -1."""
        rows, labels = rows.astype(self.values.dtype, copy=False), np.empty(len(rows), np.int32)
        if self._tree is not None:
            return labels, search_tree(rows, self.values, self._tree, labels)
        no_totals = _NO_DISTANCES, _NO_TOTALS, _NO_TOTALS
        return labels, assign(rows, UNWEIGHTED, ALL_ROWS, self._book, labels, *no_totals)

    def distances(self, rows: np.ndarray) -> tuple[np.ndarray, int]:
        """From each row to each centre, and how many rows are not finite and got NaN."""
        found = np.empty((len(rows), len(self.values)), self.values.dtype)
        return found, all_distances(rows.astype(self.values.dtype, copy=False), self._book, found)

    def nearby(self, rows: np.ndarray, count: int) -> np.ndarray:
        """For each row, the labels of the `count` nearest centres as float32 sees them."""
        return nearby(rows, self._book, min(count, len(self.values)))

    def total(
        self, rows: np.ndarray, weights: np.ndarray | None, n_strays: int = 0, distinct: bool = False
    ) -> tuple[np.ndarray, np.ndarray, Totals]:
        """Each row's label and squared distance (-1 and 0 if it is not finite), and the clusters' totals."""
        rows = rows.astype(self.values.dtype, copy=False)
        given = UNWEIGHTED if weights is None else weights
        distances, (sums, stats) = np.empty(len(rows)), empty_totals(*self.values.shape)
        if self._tree is None:
            labels = np.empty(len(rows), np.int32)
            skipped = assign(rows, given, ALL_ROWS, self._book, labels, distances, sums, stats)
        else:
            labels, skipped = self.nearest(rows)
            add_up(rows, given, ALL_ROWS, 0, len(rows), self.values, labels, distances, sums, stats)
        if rows.dtype == np.float64 and stats[:, FARTHEST].max() > 2.0**900:
            raise OutOfRange
        far = _farthest(distances, given, n_strays, distinct)
        far_weights = np.ones(len(far)) if weights is None else weights[far]
        strays = Strays(rows[far], far_weights, labels[far], distances[far], n_strays, distinct)
        return labels, distances, Totals(sums, stats, skipped, strays)
