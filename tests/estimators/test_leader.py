import numpy as np
import pytest
from scipy.spatial import KDTree

from bigcluster import Leader
from bigcluster.errors import InputError


def assert_covers(model, rows):
    """Leaders are rows, and every row is within the radius of its own, which is the nearest."""
    leaders = KDTree(model.cluster_centers_)
    distances, nearest = leaders.query(rows)
    np.testing.assert_array_equal(model.predict(rows), nearest)
    assert distances.max() <= model.radius_ * (1 + 1e-12)
    assert np.count_nonzero(distances == 0) == len(model.cluster_centers_)
    return leaders.query(model.cluster_centers_, k=2)[0][:, 1].min()


@pytest.mark.parametrize("radius", [0.015, 0.3])
def test_a_given_radius_covers_the_rows_and_parts_the_leaders(radius):
    rows = np.random.default_rng(0).normal(size=(60_000, 2))
    model = Leader(radius).fit(rows)
    assert assert_covers(model, rows) > radius == model.radius_


def test_out_of_core_too(stored):
    rows = np.random.default_rng(0).normal(size=(1_500_000, 3))
    model = Leader(1.0, memory_limit="330MB").fit(stored(rows, 100_000))
    assert model.n_passes_ > 2
    assert assert_covers(model, rows) > 1


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
@pytest.mark.parametrize("d", [2, 64])
def test_the_default_radius_follows_the_data_and_the_cap(unit, d):
    rows = np.random.default_rng(0).normal(size=(10_000, d))
    model = Leader(max_leaders=60).fit(rows * unit)
    assert 15 < len(model.cluster_centers_) <= 60
    assert KDTree(model.cluster_centers_ / unit).query(rows)[0].max() <= model.radius_ / unit * (1 + 1e-9)


def test_too_many_leaders_for_a_given_radius():
    with pytest.raises(InputError, match="radius of 1 gives more than 500 leaders"):
        Leader(1, max_leaders=500).fit(np.random.default_rng(0).normal(size=(20_000, 128)))


def test_a_stream_gives_the_leaders_of_one_fit():
    rows, model = np.random.default_rng(0).normal(size=(5000, 3)), Leader(0.7)
    for batch in np.array_split(rows, 37):
        model.partial_fit(batch)
    np.testing.assert_array_equal(model.cluster_centers_, Leader(0.7).fit(rows).cluster_centers_)


def test_an_endless_stream_keeps_to_the_cap():
    rng, model = np.random.default_rng(0), Leader(max_leaders=30)
    for step in range(40):
        model.partial_fit(rng.normal(step, 1, (100, 2)))
        assert len(model.cluster_centers_) <= 30
        assert model.radii_.max() <= model.radius_
