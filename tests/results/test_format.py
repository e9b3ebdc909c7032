import json
import pickle
import shutil
from dataclasses import asdict, replace

import numpy as np
import pytest
import xarray
import zarr

from bigcluster.errors import InputError
from bigcluster.results import load_labels, load_model, new_result, save_model


def edit_record(result, **changes):
    zarr.open_group(result, mode="r+").attrs.update(changes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_model_comes_back_unchanged(model, tmp_path, dtype):
    model = replace(model, centers=model.centers.astype(dtype))
    save_model(model, tmp_path / "model.zarr")
    loaded = load_model(tmp_path / "model.zarr")
    np.testing.assert_equal(asdict(loaded), asdict(model))
    assert loaded.centers.dtype == dtype
    assert load_labels(tmp_path / "model.zarr") is None


@pytest.mark.parametrize("block_rows", [1, 3, 5, 10, 1000])
def test_labels_come_back_in_blocks_of_any_size(write, labels, tmp_path, block_rows):
    result = write(tmp_path / "result.zarr", block_rows=block_rows)
    assert zarr.open_array(result / "labels", mode="r").chunks == (min(block_rows, 10),)
    np.testing.assert_array_equal(load_labels(result).compute(), labels, strict=True)


@pytest.mark.filterwarnings("error")
def test_plain_zarr_and_xarray_open_it_without_a_warning(write, model, labels, tmp_path):
    result = write(tmp_path / "result.zarr")
    group = zarr.open_group(result, mode="r")
    np.testing.assert_array_equal(group["labels"][:], labels)
    assert group.attrs["inertia"] == 1.75
    assert group.attrs["feature_pipeline"] == []

    dataset = xarray.open_zarr(result)
    assert dict(dataset.sizes) == {"row": 10, "cluster": 3, "feature": 2}
    np.testing.assert_array_equal(dataset["labels"].values, labels, strict=True)
    np.testing.assert_array_equal(dataset["centers"].values, model.centers, strict=True)
    np.testing.assert_array_equal(dataset["counts"].values, model.counts, strict=True)


def test_format_1_as_documented_opens(tmp_path):
    """Written by hand, so that it stays as it is when the writer changes. Every release must pass this."""
    arrays = {
        "labels": np.array([1, 0, -1, 1], np.int32),
        "centers": np.array([[1.0], [5.0]]),
        "counts": np.array([1, 2]),
        "weights": np.array([1.0, 2.0]),
        "errors": np.array([0.0, 2.0]),
        "radii": np.array([0.0, 1.0]),
    }
    record = """{
        "bigcluster_format": 1, "bigcluster_version": "0.1.0", "complete": true,
        "arrays": ["centers", "counts", "errors", "labels", "radii", "weights"],
        "method": "leader", "n_rows": 4, "n_skipped": 1, "n_features": 1, "n_clusters": 2, "inertia": 2.0,
        "passes": 2, "options": {"radius": 2.0}, "details": {"radius": 2.0},
        "feature_names": null, "feature_pipeline": []
    }"""
    group = zarr.create_group(tmp_path, attributes=json.loads(record))
    for name, values in arrays.items():
        group.create_array(name, data=values)

    model = load_model(tmp_path)
    assert (model.method, model.n_rows, model.inertia, model.centers.tolist()) == ("leader", 4, 2, [[1], [5]])
    assert load_labels(tmp_path).compute().tolist() == [1, 0, -1, 1]


def test_added_arrays_and_attributes_do_no_harm(result, model):
    group = zarr.open_group(result, mode="r+", use_consolidated=False)
    group.create_array("bounds", data=np.ones(3))
    group.attrs.update(names=["a", "b", "c"], arrays=[*group.attrs["arrays"], "bounds"])
    np.testing.assert_array_equal(load_model(result).centers, model.centers)


def test_infinite_inertia_leaves_the_json_strict(model, tmp_path):
    save_model(replace(model, errors=np.full(3, np.inf), details={"history": [np.inf]}), tmp_path / "m")
    for file in tmp_path.rglob("zarr.json"):
        json.loads(file.read_text(), parse_constant=pytest.fail)
    assert zarr.open_group(tmp_path / "m", mode="r").attrs["inertia"] is None
    assert load_model(tmp_path / "m").inertia == np.inf


@pytest.mark.parametrize("load", [load_model, load_labels])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (shutil.rmtree, "No such file"),
        (lambda result: (result / "zarr.json").unlink(), "not a bigcluster result"),
        (lambda result: (result / "zarr.json").write_text("[1"), "not a bigcluster result"),
        (lambda result: zarr.create_group(result, overwrite=True), "not a bigcluster result"),
        (lambda result: edit_record(result, complete=False), "unfinished"),
        (lambda result: edit_record(result, bigcluster_format=2), "format 2.*upgrade"),
    ],
)
def test_what_is_no_finished_result_gets_one_line(result, load, spoil, cause):
    spoil(result)
    with pytest.raises(InputError, match=cause) as caught:
        load(result)
    assert "\n" not in str(caught.value)
    assert "result.zarr" in str(caught.value)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda result: shutil.rmtree(result / "counts"),
        lambda result: (result / "centers/c/0/0").unlink(),
        lambda result: (result / "centers/c/0/0").write_bytes(b"junk"),
        lambda result: edit_record(result, n_clusters=4),
        lambda result: zarr.open_array(result / "centers", mode="r+").set_basic_selection((0, 0), np.nan),
    ],
)
def test_a_damaged_model_is_refused(result, spoil):
    spoil(result)
    with pytest.raises(InputError, match="damaged"):
        load_model(result)


def test_a_feature_pipeline_is_never_ignored(result):
    edit_record(result, feature_pipeline=[{"step": "zscore"}])
    with pytest.raises(InputError, match="upgrade"):
        load_model(result)


def test_missing_labels_are_not_read_as_skipped_rows(result):
    (result / "labels/c/1").unlink()
    with pytest.raises(InputError, match="chunks of labels are missing"):
        load_labels(result)


@pytest.mark.parametrize("replaced", [False, True])
def test_lazy_labels_notice_that_their_result_has_gone(result, write, labels, replaced):
    lazy = load_labels(result)
    shutil.rmtree(result)
    if replaced:
        write(result, labels=labels[::-1])
    with pytest.raises(InputError, match="replaced or removed"):
        lazy.compute()


def test_a_sink_travels_and_may_write_a_block_again(model, labels, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with new_result("result.zarr") as draft:
        sink = pickle.loads(pickle.dumps(draft.label_sink(10, 10)))
        monkeypatch.chdir(tmp_path.parent)
        sink.write(0, np.ones(10, np.int32))
        sink.write(0, labels)
        draft.finish(model)
    np.testing.assert_array_equal(load_labels(tmp_path / "result.zarr"), labels)
