import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from bigcluster.errors import InputError
from bigcluster.runtime import Dataset, Demand
from bigcluster.sources import open_source, open_weights
from bigcluster.summary.cells import Summary
from bigcluster.summary.divide import divide, divide_dataset
from bigcluster.summary.leader import Leaders, lead_dataset
from bigcluster.summary.sample import sample_dataset


def in_blocks(rows, weights=None):
    source = open_source(rows)
    data = Dataset(source, open_weights(weights, source), Demand(10**6, 0, 0, 0))
    assert data.n_blocks > 4
    return data


def assert_stands_for(summary, rows, weights):
    """Weight, mean and total scatter are all kept."""
    mean = np.average(rows, axis=0, weights=weights)
    assert (summary.weights > 0).all()
    assert summary.weights.sum() == pytest.approx(weights.sum())
    np.testing.assert_allclose(np.average(summary.centers, axis=0, weights=summary.weights), mean, atol=1e-9)
    between = summary.weights @ np.square(summary.centers - mean).sum(axis=1)
    assert between + summary.scatter == pytest.approx(weights @ np.square(rows - mean).sum(axis=1))


@pytest.mark.parametrize("seed", range(30))
def test_dividing_keeps_the_moments(seed):
    rng = np.random.default_rng(seed)
    n, d, size = rng.integers(2, 5000), rng.choice([1, 2, 7, 40]), rng.choice([2, 3, 24, 25, 400])
    rows = rng.integers(0, rng.choice([2, 5, 1000]), (n, d)).astype(float)
    weights = rng.lognormal(size=n)
    cells = divide(Summary(rows, weights), size, seed)
    assert cells.size <= size
    assert_stands_for(cells, rows, weights)


@pytest.mark.parametrize("method", ["divide", "leader"])
@pytest.mark.parametrize("d", [2, 128])
def test_a_pass_is_bounded_and_keeps_a_rare_far_group(method, d):
    rng = np.random.default_rng(d)
    rows, weights = rng.normal(size=(20_000, d)), rng.random(20_000)
    rows[-5:] += 100
    data = in_blocks(rows, weights)
    summary = (
        divide_dataset(data, 100, 300, 0, "raise")
        if method == "divide"
        else lead_dataset(data, 100, 300, "raise")
    )
    assert 20 < summary.size <= 300
    assert data.passes == 1
    assert_stands_for(summary, rows, weights)
    assert summary.weights[summary.centers[:, 0] > 90].sum() == pytest.approx(weights[-5:].sum())


def test_a_sample_covers_sorted_rows_evenly():
    rows = np.repeat(np.arange(10.0), 1000)[:, None]
    sample = sample_dataset(in_blocks(rows), 100, np.random.default_rng(0), "raise")
    assert np.bincount(sample.centers[:, 0].astype(int), sample.weights).tolist() == [1000] * 10


def row_by_row(rows, radius):
    leaders = rows[:1]
    for row in rows:
        if cdist(row[None], leaders).min() > radius:
            leaders = np.vstack([leaders, row])
    return leaders


@pytest.mark.parametrize(
    ("n", "d", "radius"), [(1, 2, 1), (300, 1, 0), (9000, 2, 2), (5000, 8, 25), (700, 70, 110)]
)
def test_leaders_are_those_of_a_row_by_row_run(n, d, radius):
    rows = np.random.default_rng(n).integers(0, 40, (n, d)).astype(float)
    found = Leaders(rows[:0], radius, n, grows=False).extend(rows)
    np.testing.assert_array_equal(found.rows, row_by_row(rows, radius))


def test_the_radius_grows_only_if_it_may():
    rows = np.random.default_rng(0).normal(size=(3000, 128))
    found = Leaders(rows[:0], 1.0, 200, grows=True).extend(rows)
    assert 50 < len(found.rows) <= 200
    assert pdist(found.rows).min() > found.radius > 1
    with pytest.raises(InputError, match="radius of 1 gives more than 200 leaders"):
        Leaders(rows[:0], 1.0, 200, grows=False).extend(rows)
