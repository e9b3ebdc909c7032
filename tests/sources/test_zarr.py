import os
import pickle
import shutil
import warnings

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec, TransposeCodec

from bigcluster.errors import DataWarning, InputError
from bigcluster.sources import open_source

VALUES = np.random.default_rng(0).normal(size=(103, 7)).astype("f4")
DIRECT = {
    "zstd": {"chunks": (10, 7)},
    "split columns": {"chunks": (25, 2)},
    "tiny": {"chunks": (1, 3)},
    "one chunk": {"chunks": (200, 9)},
    "raw": {"chunks": (10, 7), "compressors": None},
    "blosc": {"chunks": (10, 7), "compressors": BloscCodec()},
    "big-endian": {"chunks": (10, 7), "serializer": BytesCodec(endian="big")},
    "dotted keys": {"chunks": (10, 4), "chunk_key_encoding": {"name": "default", "separator": "."}},
    "shards": {"chunks": (10, 2), "shards": (30, 4)},
    "format 2": {"chunks": (10, 4), "zarr_format": 2},
    "format 2 blosc": {"chunks": (10, 7), "zarr_format": 2, "compressors": numcodecs.Blosc()},
}
LAYOUTS = DIRECT | {
    "gzip": {"chunks": (10, 4), "compressors": GzipCodec()},
    "transposed": {"chunks": (7, 7), "filters": [TransposeCodec(order=(1, 0))]},
    "gzip shards": {"chunks": (10, 7), "shards": (30, 7), "compressors": GzipCodec()},
    "index first": {"chunks": (10, 7), "shards": {"shape": (30, 7), "index_location": "start"}},
    "format 2 by columns": {"chunks": (10, 4), "zarr_format": 2, "order": "F"},
}

pytestmark = pytest.mark.filterwarnings("error::bigcluster.errors.DataWarning")


def store(path, values=VALUES, **layout):
    array = zarr.create_array(path, shape=values.shape, dtype=values.dtype, **layout)
    array[:] = values
    return array


def chunk_key(array, *position):
    return array.metadata.encode_chunk_key(position)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_rows_of_any_layout(tmp_path, monkeypatch, layout):
    store(tmp_path, **LAYOUTS[layout])
    source = pickle.loads(pickle.dumps(open_source(tmp_path)))
    if layout in DIRECT:
        monkeypatch.delattr(zarr.Array, "__getitem__")
    for start, stop in [(0, 103), (10, 20), (9, 61), (102, 103)]:
        np.testing.assert_array_equal(source.read(start, stop), VALUES[start:stop])


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "f2", ">f8", "u8"])
def test_types_and_one_dimension(tmp_path, dtype, zarr_format):
    values = (np.arange(50) % 7).astype(dtype)
    store(tmp_path, values, chunks=(8,), zarr_format=zarr_format, shards=(16,) if zarr_format == 3 else None)
    np.testing.assert_array_equal(open_source(tmp_path).read(3, 50), values[3:, None])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_arrays_in_a_group(tmp_path, zarr_format):
    group = zarr.open_group(tmp_path, mode="w", zarr_format=zarr_format)
    inner = group.create_array("deep/x", data=VALUES)
    group.create_array("ids", data=np.arange(103))
    for source in (
        open_source(tmp_path),
        open_source(tmp_path / "deep/x"),
        open_source(tmp_path, array="deep/x"),
        open_source(group),
        open_source(inner),
    ):
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(source)).read(0, 103), VALUES)
    group.create_array("y", data=VALUES)
    with pytest.raises(InputError, match=r"name one of its arrays.*deep/x \(103, 7\)"):
        open_source(tmp_path)
    with pytest.raises(InputError, match="has no array 'z'"):
        open_source(tmp_path, array="z")


def test_folders_that_are_not_arrays_of_numbers(tmp_path):
    with pytest.raises(InputError, match="not a zarr store"):
        open_source(tmp_path)
    assert not list(tmp_path.iterdir())
    zarr.create_array(tmp_path / "text", shape=(2, 2), dtype=str)
    with pytest.raises(InputError, match="real numbers"):
        open_source(tmp_path / "text")
    for metadata in ("{", "[]", '{"zarr_format": 3, "node_type": "array"}'):
        (tmp_path / "zarr.json").write_text(metadata)
        with pytest.raises(InputError, match="metadata"):
            open_source(tmp_path)


@pytest.mark.parametrize("layout", [{}, {"zarr_format": 2}, {"shards": (30, 7)}])
def test_absent_chunks_are_fill_values_and_reported_once(tmp_path, layout):
    array = zarr.create_array(tmp_path, shape=(103, 7), chunks=(10, 7), dtype="f4", fill_value=5, **layout)
    array[:40] = VALUES[:40]
    with warnings.catch_warnings(record=True, action="always", category=DataWarning) as caught:
        rows = pickle.loads(pickle.dumps(open_source(tmp_path))).read(0, 103)
    assert [str(warning.message)[:14] for warning in caught] == ["7 of 11 chunks"]
    np.testing.assert_array_equal(rows, np.vstack([VALUES[:40], np.full((63, 7), 5)]))


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: b"nonsense" * 5, lambda data: b""])
@pytest.mark.parametrize("layout", ["zstd", "raw", "blosc", "gzip", "shards", "format 2 blosc"])
def test_a_corrupt_chunk_is_named(tmp_path, layout, damage):
    key = chunk_key(store(tmp_path, **LAYOUTS[layout]), 2, 0)
    (tmp_path / key).write_bytes(damage((tmp_path / key).read_bytes()))
    with pytest.raises(InputError, match=f"chunk {key} of .* corrupt"):
        open_source(tmp_path).read(0, 103)


def test_a_valid_chunk_of_too_few_rows_is_corrupt(tmp_path):
    store(tmp_path, chunks=(10, 7))
    (tmp_path / "c/1/0").write_bytes(numcodecs.Zstd().encode(VALUES[:5]))
    with pytest.raises(InputError, match="chunk c/1/0"):
        open_source(tmp_path).read(0, 103)


@pytest.mark.parametrize("on_disk", [True, False])
def test_a_rewritten_chunk_is_noticed(tmp_path, on_disk):
    array = store(tmp_path if on_disk else {}, chunks=(10, 7), compressors=None)
    if on_disk:
        os.utime(tmp_path / "c/5/0", (0, 0))
    source = open_source(array)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(source)).read(5, 50), VALUES[5:50])
    array.attrs["note"] = "harmless"
    source.check_unchanged()
    array[55, 0] = 1
    with pytest.raises(InputError, match="has changed"):
        source.check_unchanged()


def test_a_store_that_is_gone_never_reads_as_fill_values(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = open_source(store("x.zarr", chunks=(10, 7)))
    sent = pickle.dumps(source)
    shutil.rmtree("x.zarr")
    for each in (source, pickle.loads(sent)):
        with pytest.raises(InputError, match=f"cannot see {tmp_path}"):
            each.read(0, 10)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {},
        {"_FillValue": -9999.0},
        {"dtype": "i2", "_FillValue": -99, "scale_factor": 0.01, "add_offset": 7.0},
    ],
)
def test_packed_values_and_no_data_read_as_in_xarray(tmp_path, zarr_format, encoding):
    xarray = pytest.importorskip("xarray")
    values = np.where(VALUES > 1, np.nan, VALUES)
    cube = xarray.Dataset({"x": (("row", "band"), values)})
    cube.to_zarr(tmp_path / "x", zarr_format=zarr_format, encoding={"x": {**encoding, "chunks": (10, 7)}})
    expected = xarray.open_zarr(tmp_path / "x")["x"].to_numpy()
    assert np.isnan(expected).any()
    np.testing.assert_allclose(open_source(tmp_path / "x").read(5, 103), expected[5:], atol=1e-6)
