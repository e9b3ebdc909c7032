"""numpy arrays, .npy files, memory maps and weights."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
import zarr

from bigcluster.errors import InputError
from bigcluster.sources import checked_weights, mapped, open_source, open_weights

VALUES = np.arange(600).reshape(100, 6) % 113
WORKING_TYPES = {
    **dict.fromkeys(["?", "i1", "u1", "i2", ">u2", "f2", "f4", ">f4"], np.float32),
    **dict.fromkeys(["i4", "u4", ">i8", "f8", ">f8", "g"], np.float64),
}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("stored", "working"), WORKING_TYPES.items())
def test_every_numeric_type_and_order(tmp_path, monkeypatch, stored, working, order):
    monkeypatch.setattr(mapped, "PIECE_BYTES", 64)
    values = VALUES.astype(stored, order=order)
    np.save(tmp_path / "x.npy", values)
    for data in (values, tmp_path / "x.npy"):
        source = pickle.loads(pickle.dumps(open_source(data)))
        assert (source.n_rows, source.n_features, source.dtype) == (100, 6, working)
        assert source.in_memory == (data is values)
        np.testing.assert_array_equal(source.read(7, 93), values[7:93])


@pytest.mark.parametrize("view", [np.s_[:], np.s_[10:], np.s_[::-2, 1:5], np.s_[5:, 3]])
def test_a_view_of_a_memmap_travels_as_its_place_in_the_file(tmp_path, view):
    values = np.memmap(tmp_path / "x.bin", "f8", "w+", offset=5000, shape=VALUES.shape)
    values[:] = VALUES
    source = open_source(values[view])
    sent = pickle.dumps(source)
    assert len(sent) < 1500
    for each in (source, pickle.loads(sent)):
        np.testing.assert_array_equal(each.read(0, each.n_rows), VALUES[view].reshape(each.n_rows, -1))
    np.testing.assert_array_equal(values, VALUES)


def test_private_changes_to_a_memmap_are_read_and_kept(tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    values = np.load(tmp_path / "x.npy", mmap_mode="c")
    values[0] = -1
    assert open_source(values).read(0, 1).tolist() == [[-1] * 6] == values[:1].tolist()
    doubled = np.load(tmp_path / "x.npy", mmap_mode="r") * 2
    np.testing.assert_array_equal(open_source(doubled).read(0, 100), VALUES * 2)


def test_a_file_that_shrank_is_an_error_and_not_a_crash(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((10_000, 4)))
    source = open_source(tmp_path / "x.npy")
    np.save(tmp_path / "x.npy", np.ones((1, 4)))
    with pytest.raises(InputError, match="has changed"):
        source.read(0, 10_000)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones((3, 2), complex), "real numbers"),
        (np.array([["a"]]), "real numbers"),
        (np.array([[None]]), "real numbers"),
        (np.ones((2, 2), "m8[s]"), "real numbers"),
        (np.ones((2, 2, 2)), r"shape \(rows, features\)"),
        (np.ones(3), "Reshape your data"),
        (np.ones((0, 3)), "empty"),
        ([[1, 2], [3]], "not an array of numbers"),
        (np.ma.masked_equal(VALUES, 3), "masked"),
        (scipy.sparse.eye_array(3), "sparse"),
        ("", "does not exist"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(InputError, match=message):
        open_source(data)


def test_bad_files(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[None]]))
    np.save(tmp_path / "whole.npy", VALUES)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "whole.npy").read_bytes()[:-8])
    (tmp_path / "empty.npy").touch()
    (tmp_path / "table.csv").write_text("1,2\n")
    before = sorted(tmp_path.iterdir())
    for name in ("objects.npy", "cut.npy", "empty.npy", "table.csv", "missing.zarr"):
        with pytest.raises(InputError, match=name) as caught:
            open_source(tmp_path / name)
        assert "\n" not in str(caught.value)
    assert sorted(tmp_path.iterdir()) == before


def test_weights():
    source = open_source(VALUES)
    assert open_weights(None, source) is None
    assert open_weights(2, source).read(0, 2).tolist() == [[2], [2]]
    with pytest.raises(InputError, match="99 weights for 100 rows"):
        open_weights(np.ones(99), source)
    with pytest.raises(InputError, match="1-D"):
        open_weights(VALUES, source)
    for bad in (-1, np.nan, np.inf):
        with pytest.raises(InputError, match="row 11 has"):
            checked_weights(np.array([0, bad, 1]), 10)


@pytest.mark.parametrize(("name", "allowed"), [("x.npy", []), ("x.zarr", ["zarr"])])
def test_a_local_pass_imports_no_heavy_library(tmp_path, name, allowed):
    np.save(tmp_path / "x.npy", VALUES)
    zarr.create_array(tmp_path / "x.zarr", data=VALUES)
    script = """
import sys
from bigcluster.runtime import Dataset, Demand
from bigcluster.sources import open_source
Dataset(open_source(sys.argv[1]), None, Demand(10**8, 0, 0, 0)).reduce("Count", len, max)
print(*(name for name in ("zarr", "dask.array", "distributed", "pandas", "scipy") if name in sys.modules))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script, tmp_path / name], text=True).split() == allowed
    )


def test_a_rewritten_file_of_the_same_size_is_noticed(tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    os.utime(tmp_path / "x.npy", (0, 0))
    source = open_source(tmp_path / "x.npy")
    source.check_unchanged()
    np.save(tmp_path / "x.npy", VALUES + 1)
    with pytest.raises(InputError, match="has changed"):
        source.check_unchanged()
