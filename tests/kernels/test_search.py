"""The search against float64 differences. test_targets.py runs this file again for other CPUs."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from bigcluster.kernels import cpu
from bigcluster.kernels.codebook import make_codebook
from bigcluster.kernels.tree import make_tree
from bigcluster.kernels.tree_search import search_tree
from bigcluster.spaces.euclidean import Centers

MANY = 10**6  # A promise of rows, which switches on the byte scores and the tree.


def normal(rng, n, d):
    return rng.normal(size=(n, d))


def far_from_the_origin(rng, n, d):
    return 1e5 + rng.random((n, d))


def tight_groups(rng, n, d):
    return rng.choice([-3.0, 3.0], (n, 1)) + 1e-4 * rng.normal(size=(n, d))


def lattice(rng, n, d):
    return rng.integers(0, 3, (n, d)).astype(float)


def heavy_tails(rng, n, d):
    return rng.standard_cauchy((n, d))


def one_loud_column(rng, n, d):
    return rng.normal(size=(n, d)) * np.append(1e3, np.ones(d - 1))


def any_magnitude(rng, n, d):
    return rng.normal(size=(n, d)) * 10.0 ** rng.integers(-30, 30, (n, 1))


def smooth(rng, n, d):
    return 255 * rng.random((n, 1)) + rng.normal(size=(n, d))


KINDS = [
    normal,
    far_from_the_origin,
    tight_groups,
    lattice,
    heavy_tails,
    one_loud_column,
    any_magnitude,
    smooth,
]


def assert_nearest(labels, rows, centers):
    squared = cdist(rows, centers, "sqeuclidean")
    chosen, least = squared[np.arange(len(rows)), labels], squared.min(axis=1)
    assert labels.min() >= 0
    assert (chosen <= least * (1 + 1e-14)).all()  # The oracle sums in another order.


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("kind", KINDS)
def test_labels_and_totals_match_float64(kind, dtype):
    rng = np.random.default_rng(KINDS.index(kind))
    for _ in range(25):
        n, k = rng.integers(1, 300), rng.choice([1, 2, 3, 5, 33, 130, 300])
        d = rng.choice([1, 2, 3, 4, 5, 15, 16, 17, 31, 64, 130, 400])
        both = (kind(rng, n + k, d) * 10.0 ** rng.integers(-5, 5)).astype(dtype)
        rows, centers, weights = both[:n], both[n:], rng.random(n)
        labels, distances, totals = Centers(centers, MANY).total(rows, weights)
        assert_nearest(labels, rows, centers)
        offsets = rows.astype(float) - centers[labels]
        np.testing.assert_allclose(distances, np.square(offsets).sum(axis=1), rtol=1e-13)
        np.testing.assert_array_equal(totals.counts, np.bincount(labels, minlength=k))
        np.testing.assert_allclose(totals.errors, np.bincount(labels, weights * distances, k), rtol=1e-12)
        sums = np.zeros((k, d))
        np.add.at(sums, labels, weights[:, None] * offsets)
        np.testing.assert_allclose(totals.sums[:, :d], sums, rtol=1e-9, atol=1e-12 * np.abs(offsets).max())


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_tree_gives_the_scans_labels(kind, dtype):
    rng = np.random.default_rng(KINDS.index(kind))
    for k, d in (1, 1), (17, 2), (1024, 1), (1030, 3), (5000, 8), (70_000, 2):
        both = kind(rng, 150 + k, d).astype(dtype)
        rows, centers, labels = both[:150], both[150:], np.empty(150, np.int32)
        assert search_tree(rows, centers, make_tree(centers), labels) == 0
        np.testing.assert_array_equal(labels, Centers(centers, 0).nearest(rows)[0])
        assert_nearest(labels[:30], rows[:30], centers)


@pytest.mark.parametrize("d", [2, 24, 48, 200])
def test_rows_next_to_a_boundary(d):
    """Margins from far above a byte's rounding to far below float32's."""
    rng = np.random.default_rng(d)
    centers = rng.normal(size=(256, d))
    squared = cdist(centers, centers) + np.diag(np.full(256, np.inf))
    first = rng.integers(256, size=3000)
    share = 0.5 + rng.choice([-1, 1], (3000, 1)) * 10.0 ** rng.uniform(-12, -1, (3000, 1))
    rows = share * centers[first] + (1 - share) * centers[squared.argmin(axis=1)[first]]
    np.testing.assert_array_equal(
        Centers(centers, MANY).nearest(rows)[0], cdist(rows, centers).argmin(axis=1)
    )


@pytest.mark.parametrize("d", [16, 64])
def test_byte_roundings_that_all_point_the_wrong_way(d):
    """Each value sits almost halfway between two bytes, so the errors add up as Cauchy-Schwarz allows."""
    rng = np.random.default_rng(d)
    signs = rng.choice([-1.0, 1.0], (256, d))
    centers = np.concatenate([signs, -signs])
    rows = signs * rng.uniform(0.3, 0.499, (256, 1)) + np.roll(signs, 1, axis=0) * (
        rng.random((256, d)) < 0.05
    )
    rows[:, 0] = 127
    assert_nearest(Centers(centers, MANY).nearest(rows)[0], rows, centers)


def test_bytes_are_used_where_the_cpu_has_them():
    book = make_codebook(np.random.default_rng(0).normal(size=(256, 32)), MANY)
    assert (book.words.size > 0) == cpu.HAS_BYTE_PRODUCTS


@pytest.mark.parametrize(("k", "d"), [(7, 2), (300, 20), (14000, 2)])
def test_ties_go_to_the_lowest_number(k, d):
    rng = np.random.default_rng(k)
    centers, rows = (rng.integers(0, 4 if d > 2 else 90, (n, d)).astype("f4") for n in (k, 500))
    labels, _, totals = Centers(centers, MANY).total(rows, None)
    np.testing.assert_array_equal(labels, cdist(rows, centers, "sqeuclidean").argmin(axis=1))
    np.testing.assert_array_equal(totals.counts, np.bincount(labels, minlength=k))


def test_float32_far_from_the_origin():
    rows = (1e5 + np.linspace(0, 1, 100)).astype("f4")[:, None]
    centers = np.array([[1e5], [1e5 + 1], [0], [-1e5]], "f4")
    np.testing.assert_array_equal(Centers(centers, 100).nearest(rows)[0], cdist(rows, centers).argmin(axis=1))


@pytest.mark.parametrize(("k", "d"), [(3, 1), (5, 7), (6, 200), (300, 40), (14000, 2)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rows_that_are_not_finite_are_skipped(k, d, dtype):
    rng = np.random.default_rng(0)
    rows, centers = rng.normal(size=(200, d)).astype(dtype), rng.normal(size=(k, d)).astype(dtype)
    bad = [0, 63, 64, 199]
    rows[bad, [0, -1, 0, -1]] = np.nan, np.inf, -np.inf, np.nan
    rows[5] = 3e38
    labels, _, totals = Centers(centers, MANY).total(rows, None)
    assert np.flatnonzero(labels < 0).tolist() == bad
    assert (totals.skipped, totals.counts.sum()) == (4, 196)
    assert np.isfinite(totals.sums).all()
    assert_nearest(np.delete(labels, bad), np.delete(rows, bad, axis=0), centers)


@pytest.mark.parametrize("d", [1, 5, 40])
@pytest.mark.parametrize("kind", [normal, tight_groups, any_magnitude])
def test_distances_to_all_centres(kind, d):
    rows = kind(np.random.default_rng(d), 70, d).astype("f4")
    np.testing.assert_allclose(Centers(rows[:9], 70).distances(rows)[0], cdist(rows, rows[:9]), rtol=1e-6)


@pytest.mark.parametrize(("k", "count"), [(3, 3), (50, 1), (333, 9)])
def test_nearby_centres(k, count):
    rng = np.random.default_rng(k)
    rows, centers = rng.normal(size=(150, 6)), rng.normal(size=(k, 6))
    distances = cdist(rows, centers)
    found = np.take_along_axis(distances, Centers(centers, 0).nearby(rows, count), axis=1)
    np.testing.assert_allclose(found, np.sort(distances)[:, :count], rtol=1e-4)


def test_strays_are_the_farthest_rows_with_weight():
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(size=(900, 3)), rng.integers(0, 2, 900).astype(float)
    centers = Centers(rows[:4], 900)
    halves = [centers.total(rows[part], weights[part], 10)[2] for part in (slice(400), slice(400, None))]
    expected = np.argsort(-cdist(rows, rows[:4]).min(axis=1) * weights)[:10]
    np.testing.assert_array_equal(halves[0].merge(halves[1]).strays.rows, rows[expected])
