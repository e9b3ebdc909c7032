"""The estimators as scikit-learn users meet them."""

import doctest
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from bigcluster import KMeans, Leader, load
from bigcluster.errors import InputError
from bigcluster.estimators import kmeans, leader

ESTIMATORS = [KMeans(3, random_state=0), Leader()]
LIKE_SCIKIT_LEARNS_KMEANS = {"check_sample_weight_equivalence_on_dense_data": "row order and seeds matter"}


@pytest.fixture(
    params=[lambda: KMeans(4, random_state=0), lambda: Leader(radius=6)], ids=["kmeans", "leader"]
)
def estimator(request):
    return request.param()


@estimator_checks.parametrize_with_checks(
    ESTIMATORS, expected_failed_checks=lambda _: LIKE_SCIKIT_LEARNS_KMEANS
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_dataframe_column_names_consistency,
    ],
)
@pytest.mark.parametrize("checked", ESTIMATORS, ids=str)
def test_feature_names_and_output(checked, check):
    check(type(checked).__name__, checked)


@pytest.mark.parametrize("module", [kmeans, leader])
def test_docstring_examples(module):
    failed, tried = doctest.testmod(module)
    assert (failed, tried > 0) == (0, True)


def test_predict_transform_and_score_agree_with_scipy(estimator, blobs):
    rows, weights = blobs(900, 3, 4)[0], np.arange(900.0)
    distances = cdist(rows, estimator.fit(rows[::2]).cluster_centers_)
    np.testing.assert_array_equal(estimator.predict(rows), distances.argmin(axis=1))
    np.testing.assert_allclose(estimator.transform(rows), distances)
    assert estimator.score(rows, sample_weight=weights) == pytest.approx(
        -weights @ distances.min(axis=1) ** 2
    )


@pytest.mark.parametrize(("fitted", "given"), [("f4", "f8"), ("f8", "f4")])
def test_predicting_in_another_precision_loses_nothing(fitted, given):
    model = KMeans(2, random_state=0).fit(np.array([[1], [1 + 3e-7]], fitted))
    rows = (1 + np.linspace(0, 3e-7, 50)).astype(given)[:, None]
    np.testing.assert_array_equal(model.predict(rows), cdist(rows, model.cluster_centers_).argmin(axis=1))


def test_stored_and_dask_data_give_lazy_results(estimator, blobs, stored):
    rows = blobs(3000, 3, 4)[0]
    expected, path = estimator.fit_predict(rows), stored(rows, 700)
    for data in (path, str(path), zarr.open_array(path), da.from_array(rows, (1100, 2))):
        estimator.fit(data)
        for labels in (estimator.labels_, estimator.predict(data), estimator.transform(data).argmin(axis=1)):
            assert isinstance(labels, da.Array)
            np.testing.assert_array_equal(labels.compute(), expected)


def test_a_memory_map_gives_numpy_results(estimator, blobs, tmp_path):
    np.save(tmp_path / "rows.npy", rows := blobs(3000, 3, 4)[0])
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    for labels in (estimator.fit(mapped).labels_, estimator.predict(mapped)):
        assert type(labels) is np.ndarray
        np.testing.assert_array_equal(labels, estimator.predict(rows))


def test_lazy_labels_notice_changed_data(estimator, blobs, stored):
    path = stored(blobs(3000, 3, 4)[0])
    estimator.fit(path)
    zarr.open_array(path)[0] = 5
    with pytest.raises(InputError, match="has changed"):
        estimator.labels_.compute()


def test_saving_and_pickling_keep_the_model(estimator, blobs, tmp_path):
    frame = pd.DataFrame(blobs(500, 2, 4)[0], columns=["a", "b"])
    estimator.fit(frame).save(tmp_path / "model.zarr")
    for copy in (load(tmp_path / "model.zarr"), pickle.loads(pickle.dumps(estimator))):
        assert (type(copy), copy.inertia_) == (type(estimator), estimator.inertia_)
        assert copy.feature_names_in_.tolist() == ["a", "b"]
        np.testing.assert_array_equal(copy.counts_, estimator.counts_)
        np.testing.assert_array_equal(copy.predict(frame), estimator.labels_)
        np.testing.assert_array_equal(copy.fit(frame).cluster_centers_, estimator.cluster_centers_)
    assert not hasattr(load(tmp_path / "model.zarr"), "labels_")


def test_pipelines_and_searches(blobs):
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    rows = np.random.default_rng(0).permutation(blobs(600, 2, 4)[0])
    assert GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 4]}).fit(rows).best_params_ == {
        "kmeans__n_clusters": 4
    }


def test_centres_may_be_replaced():
    model = KMeans(2).fit([[0.0], [1.0]])
    model.cluster_centers_ = [[10], [0], [5]]
    assert model.predict([[1], [6], [9]]).tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 0}, "n_clusters must be a whole number of at least 1, not 0"),
        ({"n_clusters": 11}, "cannot make 11 clusters"),
        ({"effort": "hard"}, "effort must be one of fast, balanced, best, not 'hard'"),
        ({"init": "magic"}, "init must be one of"),
        ({"init": np.zeros((8, 3))}, r"init must have the shape .* \(8, 2\), not \(8, 3\)"),
        ({"init": np.full((8, 2), np.nan)}, "init contains NaN"),
        ({"tol": -1}, "tol must be a finite number"),
        ({"memory_limit": "1MB"}, "too small"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**options).fit(np.arange(20.0).reshape(10, 2))


def test_misuse_is_named(stored):
    with pytest.raises(NotFittedError):
        KMeans().predict([[1.0]])
    with pytest.raises(InputError, match="has 3 features, but the model has 2"):
        KMeans(2).fit(np.eye(2)).predict(stored(np.eye(3)))
