import dask
import numpy as np
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from bigcluster import KMeans
from bigcluster.errors import DataWarning, InputError

EFFORTS = ["fast", "balanced", "best"]
SMALL_LIMIT = "330MB"


def assert_consistent(model, rows, weights=None):
    """The labels, inertia, counts and radii are those of the returned centres."""
    distances = cdist(rows, model.cluster_centers_)
    labels, nearest, k = distances.argmin(axis=1), distances.min(axis=1), model.n_clusters
    np.testing.assert_array_equal(model.labels_, labels)
    np.testing.assert_array_equal(model.counts_, np.bincount(labels, minlength=k))
    np.testing.assert_allclose(model.radii_, [nearest[labels == j].max(initial=0) for j in range(k)])
    assert model.inertia_ == pytest.approx((nearest**2 * (1 if weights is None else weights)).sum(), rel=1e-9)


@pytest.mark.parametrize("seed", range(24))
def test_from_given_centres_it_is_scikit_learns_lloyd(seed):
    rng = np.random.default_rng(seed)
    n, d, k = rng.choice([50, 3000, 40_000]), rng.choice([1, 3, 40]), rng.choice([2, 9, 40])
    rows, weights = rng.normal(size=(n, d)), rng.random(n) if seed % 2 else None
    options = {
        "init": rows[:k].copy(),
        "max_iter": rng.choice([1, 7, 60]),
        "tol": rng.choice([0, 1e-4, 1e-2]),
    }
    if seed % 3 == 0:
        options["init"][1] = 1000  # No row is near, so this centre has to be moved.
    ours = KMeans(k, **options).fit(rows, sample_weight=weights)
    theirs = sklearn.cluster.KMeans(k, n_init=1, **options).fit(rows, sample_weight=weights)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    assert (ours.n_iter_, ours.inertia_) == (theirs.n_iter_, pytest.approx(theirs.inertia_))


@pytest.mark.parametrize("precluster", ["auto", "divide", "leader"])
@pytest.mark.parametrize("effort", EFFORTS)
def test_it_finds_unequal_sorted_clusters(effort, precluster, blobs):
    rows, truth = blobs(60_000, 6, 25)
    model = KMeans(25, effort=effort, precluster=precluster, random_state=0).fit(rows)
    assert adjusted_rand_score(truth, model.labels_) == 1
    assert_consistent(model, rows)


@pytest.mark.parametrize("init", ["auto", "k-means++", "random", lambda X, k, random_state: X[:k]])
def test_every_start_gives_k_sound_clusters(init):
    rows = np.random.default_rng(0).lognormal(size=(4000, 5))
    model = KMeans(12, init=init, random_state=0).fit(rows)
    assert_consistent(model, rows)
    assert model.inertia_ < 1.2 * sklearn.cluster.KMeans(12, random_state=0).fit(rows).inertia_


def test_more_effort_gives_less_error_than_scikit_learn():
    rows = np.random.default_rng(0).lognormal(size=(30_000, 2))
    fast, balanced, best = (
        KMeans(100, effort=effort, random_state=0).fit(rows).inertia_ for effort in EFFORTS
    )
    assert best < balanced < min(fast, sklearn.cluster.KMeans(100, random_state=0).fit(rows).inertia_)


@pytest.mark.parametrize("precluster", ["auto", "divide", "leader"])
def test_results_repeat_on_any_number_of_threads(precluster):
    rows = np.random.default_rng(0).normal(size=(100_000, 20)).astype("f4")
    fits = []
    for threads in (1, 2, 5):
        with dask.config.set(num_workers=threads):
            fits.append(KMeans(50, precluster=precluster, max_iter=3, random_state=1).fit(rows))
    assert len({(fit.cluster_centers_.tobytes(), fit.labels_.tobytes(), fit.inertia_) for fit in fits}) == 1


@pytest.mark.parametrize("precluster", ["auto", "leader"])
def test_out_of_core_takes_two_passes_on_clear_clusters(precluster, blobs, stored):
    rows, truth = blobs(400_000, 16, 20)
    model = KMeans(20, precluster=precluster, memory_limit=SMALL_LIMIT, random_state=0).fit(stored(rows))
    assert (model.n_passes_, adjusted_rand_score(truth, model.labels_.compute())) == (2, 1)


def test_out_of_core_is_as_good_as_in_memory(stored):
    rows = np.random.default_rng(0).lognormal(size=(500_000, 8))
    streamed = KMeans(30, memory_limit=SMALL_LIMIT, random_state=0).fit(stored(rows))
    assert streamed.inertia_ < 1.01 * KMeans(30, random_state=0).fit(rows).inertia_


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"tol": 0}, "no_change"),
        ({"tol": 1e-2}, "tol"),
        ({"tol": 0, "error_tol": 1e-2}, "error_tol"),
        ({"max_iter": 2}, "max_iter"),
        ({"max_passes": 3}, "max_passes"),
    ],
)
def test_it_says_why_it_stopped(options, reason):
    rows = np.random.default_rng(0).random((3000, 2))
    model = KMeans(10, init=rows[:10], **options).fit(rows)
    assert model.stop_reason_ == reason
    assert model.n_passes_ <= options.get("max_passes", 301)
    assert_consistent(model, rows)


@pytest.mark.parametrize("effort", EFFORTS)
@pytest.mark.parametrize("seed", range(3))
def test_a_rare_far_cluster_is_found(effort, seed):
    rows = np.random.default_rng(seed).normal(size=(1_000_050, 4)).astype("f4")
    rows[-50:] += 60
    labels = KMeans(8, effort=effort, random_state=seed).fit_predict(rows)
    assert np.flatnonzero(labels == labels[-1]).tolist() == list(range(1_000_000, 1_000_050))


@pytest.mark.parametrize("seed", range(5))
def test_several_rare_clusters_are_found(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(500_000, 8))
    rows[-60:] += np.repeat(rng.normal(size=(12, 8)), 5, axis=0) * 300
    assert sorted(KMeans(16, random_state=0).fit(rows).counts_)[:12] == [5] * 12


@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_heavy_tails_cost_no_more_error_than_in_scikit_learn(effort):
    rows = np.random.default_rng(0).lognormal(0, 3, (100_000, 1))
    theirs = sklearn.cluster.KMeans(100, random_state=0).fit(rows).inertia_
    assert KMeans(100, effort=effort, random_state=0).fit(rows).inertia_ < 1.1 * theirs


@pytest.mark.parametrize("precluster", ["auto", "divide"])
def test_many_far_groups_in_the_last_block(precluster):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1_000_000, 2))
    rows[-2000:] += np.repeat(rng.uniform(-3000, 3000, (200, 2)), 10, axis=0)
    assert KMeans(220, precluster=precluster, random_state=0).fit(rows).inertia_ < 0.19 * len(rows)


def test_one_far_row_does_not_end_the_fit_early():
    rows = np.random.default_rng(0).normal(size=(20_000, 8)).astype("f4")
    rows[0] = 1e6
    default, thorough = (KMeans(200, tol=tol, random_state=0).fit(rows).inertia_ for tol in (1e-4, 0))
    assert default < 1.002 * thorough


def test_copies_of_a_few_rows_do_not_take_a_pass_for_each_empty_cluster():
    rows = np.repeat(np.random.default_rng(0).normal(size=(500, 3)), 200, axis=0)
    model = KMeans(500, init=rows[:500], max_passes=3).fit(rows)
    assert model.counts_.all()
    assert model.n_passes_ <= 8


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_weights_of_any_size(dtype):
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(size=(2000, 2)).astype(dtype), np.exp(-rng.uniform(0, 745, 2000))
    assert_consistent(KMeans(100, random_state=0).fit(rows, sample_weight=weights), rows, weights)
    with pytest.raises(InputError, match=r"at most 1e\+50"):
        KMeans(2).fit(rows, sample_weight=np.full(2000, 1e305))


def test_the_largest_values_of_a_type(blobs):
    rows = blobs(1000, 2, 4)[0]
    rows[0] = np.finfo("f8").min
    with pytest.raises(InputError, match="if they mark missing data, make them NaN"):
        KMeans(5).fit(rows)
    rows[:2] = [[3.4e38], [-3.4e38]]
    for k in 1, 6:
        assert np.isfinite(KMeans(k, random_state=0).fit(rows.astype("f4")).inertia_)


@pytest.mark.parametrize("n", [30, 300_000])
def test_weights_count_in_seeding(n):
    rows = np.repeat([[0.0], [10], [1000]], n // 3, axis=0)
    model = KMeans(2, random_state=0).fit(rows, sample_weight=np.repeat([1, 1, 1e-12], n // 3))
    np.testing.assert_allclose(sorted(model.cluster_centers_[:, 0]), [0, 10], atol=1e-6)


def test_one_heavy_row_among_many_gets_a_centre():
    rows, weights = np.random.default_rng(0).random((300_000, 2)), np.ones(300_000)
    weights[123_456], weights[:1000] = 1e9, 0
    model = KMeans(5, random_state=0).fit(rows, sample_weight=weights)
    assert cdist(rows[[123_456]], model.cluster_centers_).min() < 1e-4
    assert_consistent(model, rows, weights)


def test_tight_float32_clusters():
    rng = np.random.default_rng(0)
    rows = (rng.choice([-3, 3], (50_000, 1)) + rng.normal(0, 1e-4, (50_000, 3))).astype("f4")
    assert_consistent(KMeans(6, random_state=0).fit(rows), rows)


def test_more_than_two_to_the_24_rows_in_a_cluster():
    rows = np.ones((2**24 + 1001, 1), "u1")
    rows[::2] = 2
    model = KMeans(1, random_state=0).fit(rows)
    assert (model.counts_.tolist(), model.cluster_centers_.tolist()) == ([len(rows)], [[1.5]])


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f2", ">f4", "i8", ">f8"])
def test_any_type_and_order_gives_the_clean_copys_result(dtype):
    values = np.random.default_rng(0).integers(0, 100, (70_000, 5))
    odd = np.asfortranarray(values.astype(dtype))
    odd.flags.writeable = False
    model = KMeans(7, random_state=0).fit(odd)
    clean = KMeans(7, random_state=0).fit(values.astype(model.cluster_centers_.dtype))
    np.testing.assert_array_equal(model.cluster_centers_, clean.cluster_centers_)


@pytest.mark.parametrize(
    ("dtype", "unit"), [("f4", 1e-35), ("f4", 1e35), ("f8", 1e-300), ("f8", 1e-30), ("f8", 1e300)]
)
@pytest.mark.parametrize("n", [500, 100_000])
def test_any_unit_gives_the_same_clusters(dtype, unit, n, blobs):
    rows, truth = blobs(n, 3, 5)
    scaled = (rows * unit).astype(dtype)
    model = KMeans(5, random_state=0).fit(scaled)
    assert adjusted_rand_score(truth, model.labels_) == 1
    np.testing.assert_array_equal(model.predict(scaled), model.labels_)
    distances = cdist(rows, model.cluster_centers_.astype(float) / unit)
    np.testing.assert_allclose(model.transform(scaled).astype(float) / unit, distances, atol=1e-3)
    assert model.radii_.max() / unit == pytest.approx(distances.min(axis=1).max(), rel=1e-3)


def test_one_enormous_row_leaves_the_others_their_clusters(blobs):
    rows, truth = blobs(200_000, 2, 3)
    rows[777], truth[777] = 1e200, 3
    assert adjusted_rand_score(truth, KMeans(4, random_state=0).fit_predict(rows)) == 1


@pytest.mark.parametrize("n", [40, 200_000])
@pytest.mark.parametrize("distinct", [1, 5])
def test_too_few_distinct_rows_are_counted(n, distinct):
    rows = np.resize(0.1 * np.arange(2 * distinct), (n, 2))
    with pytest.warns(DataWarning, match=f"only {distinct} distinct rows"):
        model = KMeans(8, random_state=0).fit(rows)
    assert (model.inertia_, np.count_nonzero(model.counts_)) == (0, distinct)
    assert np.isfinite(model.cluster_centers_).all()


@pytest.mark.parametrize("options", [{}, {"effort": "fast"}, {"max_iter": 1}, {"init": np.zeros((200, 1))}])
def test_just_enough_distinct_rows_fill_every_cluster(options):
    rows = np.zeros((200_000, 1))
    rows[np.arange(1, 200) * 1000, 0] = np.arange(1, 200)
    assert KMeans(200, random_state=0, **options).fit(rows).counts_.all()


@pytest.mark.parametrize("n", [100, 200_000])
@pytest.mark.parametrize("precluster", ["auto", "divide", "leader"])
def test_missing_values_are_named_or_skipped(n, precluster, blobs):
    rows, truth = blobs(n, 3, 3)
    rows[17, 2] = np.inf
    with pytest.raises(InputError, match="infinity in row 17, column 2"):
        KMeans(3, precluster=precluster).fit(rows)
    rows[np.arange(n) % 10 > 0, 1] = np.nan
    model = KMeans(3, precluster=precluster, nan_policy="omit", random_state=0).fit(rows)
    assert model.n_skipped_ == np.count_nonzero(model.labels_ < 0) == n * 0.9
    assert adjusted_rand_score(truth[::10], model.labels_[::10]) == 1


@pytest.mark.parametrize(("finite", "message"), [(0, "every row holds NaN"), (2, "3 clusters of the 2 rows")])
def test_too_few_finite_rows(finite, message):
    rows = np.arange(10.0)[:, None]
    rows[finite:] = np.nan
    with pytest.raises(InputError, match=message):
        KMeans(3, nan_policy="omit").fit(rows)


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_stream_ends_with_the_right_clusters_in_bounded_memory(shuffled, blobs):
    rows, truth = blobs(60_000, 4, 10)
    model = KMeans(10, random_state=0)
    for batch in np.array_split(np.random.default_rng(0).permutation(rows) if shuffled else rows, 100):
        earlier = model.predict(batch) if hasattr(model, "cluster_centers_") else None
        model.partial_fit(batch)
    assert adjusted_rand_score(truth, model.predict(rows)) == 1
    assert model._stream.summary.size < 2000
    np.testing.assert_array_equal(model.labels_, earlier)


def test_a_narrower_batch_leaves_the_stream_its_precision(blobs):
    model = KMeans(4, random_state=0).partial_fit(blobs(1000, 2, 4)[0] + 1e9)
    before = model.cluster_centers_.copy()
    model.partial_fit(np.zeros((1, 2), "u1"), sample_weight=[0])
    np.testing.assert_allclose(model.cluster_centers_, before, rtol=1e-12)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_stream_refuses_extreme_units(unit, blobs):
    with pytest.raises(InputError, match="too large or too small to square"):
        KMeans(4).partial_fit(blobs(1000, 2, 4)[0] * unit)


def test_a_stream_goes_on_from_a_fit_one_row_at_a_time():
    model = KMeans(2, random_state=0).fit([[0.0], [2], [100]])
    model.partial_fit([[4.0]])
    assert sorted(model.cluster_centers_[:, 0]) == [2, 100]
