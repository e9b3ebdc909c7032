import pickle
import shutil
import threading
import time
import traceback
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zarr
from zarr.codecs import GzipCodec

from bigcluster.errors import DataWarning, InputError, Outage
from bigcluster.sources import open_source, read_ahead, requests, shown

VALUES = np.random.default_rng(0).integers(1, 1000, (500, 7)).astype(np.float32)


@pytest.fixture(params=["s3", "web"])
def publish(request):
    """From a name in the test's folder to its URL."""
    if request.param == "s3":
        return request.getfixturevalue("bucket").upload
    url = request.getfixturevalue("web").url
    return lambda name: f"{url}/{name}"


def read_all(source, step=170):
    return np.concatenate(
        [source.read(top, min(top + step, source.n_rows)) for top in range(0, source.n_rows, step)]
    )


@pytest.mark.filterwarnings("error::bigcluster.errors.DataWarning")
@pytest.mark.parametrize(
    "layout",
    [
        {"chunks": (128, 4)},
        {"chunks": (200, 7), "compressors": None},
        {"chunks": (200, 7), "zarr_format": 2},
        {"chunks": (64, 7), "shards": (256, 7)},
        {"chunks": (64, 7), "shards": (256, 7), "compressors": GzipCodec()},
    ],
)
def test_zarr_layouts(publish, layout):
    zarr.create_array("x.zarr", data=VALUES, **layout)
    source = pickle.loads(pickle.dumps(open_source(publish("x.zarr"))))
    np.testing.assert_array_equal(read_all(source), VALUES, strict=True)
    source.check_unchanged()


@pytest.mark.parametrize("values", [VALUES, np.asfortranarray(VALUES), VALUES.astype(">i2"), VALUES[:, 0]])
def test_npy_layouts(publish, values):
    np.save("a b.npy", values)
    source = pickle.loads(pickle.dumps(open_source(publish("a b.npy"))))
    np.testing.assert_array_equal(read_all(source), values.reshape(500, -1))


def test_an_array_of_a_group_is_unpacked(publish):
    group = zarr.create_group("g.zarr")
    group.create_array("a", data=VALUES, attributes={"scale_factor": 2})
    group.create_array("b", data=VALUES)
    np.testing.assert_array_equal(read_all(open_source(publish("g.zarr"), array="a")), 2 * VALUES)


@pytest.mark.parametrize("shards", [None, (200, 7)])
def test_absent_chunks_are_counted_and_filled(publish, shards):
    expected = np.where(np.arange(500)[:, None] // 100 % 4 == 0, VALUES, 0)
    zarr.create_array("x.zarr", data=expected, chunks=(100, 7), shards=shards)
    with pytest.warns(DataWarning, match="3 of 5 chunks"):
        source = open_source(publish("x.zarr"))
    np.testing.assert_array_equal(read_all(source), expected)


@pytest.mark.parametrize("name", ["x.zarr", "x.npy"])
def test_a_rewrite_of_the_same_size_is_noticed(publish, name):
    def store(values):
        zarr.create_array("x.zarr", data=values, compressors=None, overwrite=True)
        np.save("x.npy", values)
        return publish(name)

    source = open_source(store(VALUES))
    store(VALUES + 1)
    with pytest.raises(InputError, match="has changed"):
        source.check_unchanged()


def test_what_is_missing_or_damaged_gets_one_line(publish):
    np.save("x.npy", VALUES)
    Path("x.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    zarr.create_array("x.zarr", data=VALUES, chunks=(100, 7))
    Path("x.zarr/c/3/0").write_bytes(b"junk")
    store, file = publish("x.zarr"), publish("x.npy")
    for url, cause in {
        store: "chunk c/3/0 .* is corrupt",
        file: "not a whole .npy",
        f"{store}2": "not a zarr store",
        f"{store}.npy": "does not exist",
    }.items():
        with pytest.raises(InputError, match=cause):
            read_all(open_source(url))


@pytest.mark.parametrize("compressors", ["auto", GzipCodec()])
@pytest.mark.parametrize("fault", [403, 404, 204, 500, "cut"])
def test_a_failed_read_is_never_an_absent_chunk(web, monkeypatch, fault, compressors):
    monkeypatch.setattr(requests, "PATIENCE_SECONDS", 0)
    zarr.create_array("x.zarr", data=VALUES, chunks=(100, 7), compressors=compressors)
    source = open_source(f"{web.url}/x.zarr")
    web.fault = lambda method, path: fault if path.endswith("c/3/0") else None
    with pytest.raises(Outage, match="cannot read rows"):
        read_all(source)


def test_a_denied_chunk_is_not_counted_as_absent(web, proxy, bucket):
    zarr.create_array("x.zarr", data=VALUES, chunks=(100, 7))
    web.fault = proxy.fault = lambda method, path: 403 if path.endswith("c/3/0") else None
    for url in (f"{web.url}/x.zarr", bucket.upload("x.zarr")):
        with pytest.raises(Outage, match="403"):
            read_all(open_source(url))


@pytest.mark.filterwarnings("ignore::bigcluster.errors.DataWarning")
def test_a_store_with_gaps_that_has_gone_is_not_read_as_fill_values(web):
    zarr.create_array("x.zarr", shape=(500, 7), chunks=(100, 7), dtype="f4")[:100] = 1
    source = open_source(f"{web.url}/x.zarr")
    shutil.rmtree("x.zarr")
    with pytest.raises(Outage, match="cannot see"):
        source.read(0, 100)


def test_a_server_without_ranges_is_refused(web):
    np.save("x.npy", VALUES)
    web.has_ranges = False
    with pytest.raises(InputError, match="does not serve ranges"):
        open_source(f"{web.url}/x.npy")


def test_the_next_rows_are_fetched_unasked_and_none_twice(web):
    zarr.create_array("x.zarr", data=VALUES, chunks=(50, 7))
    source, asked = open_source(f"{web.url}/x.zarr"), threading.Event()
    web.seen.clear()
    web.fault = lambda method, path: asked.set() if path.endswith("c/3/0") else None
    source.read(0, 100)
    assert asked.wait(10)
    with ThreadPoolExecutor(1) as other:
        for top in range(100, 500, 200):
            np.testing.assert_array_equal(
                other.submit(source.read, top, top + 100).result(), VALUES[top:][:100]
            )
            source.read(top + 100, top + 200)
    assert sorted(web.seen) == [("GET", f"/x.zarr/c/{number}/0") for number in range(10)]


def test_reading_ahead_keeps_to_the_stated_buffer(bucket, monkeypatch):
    monkeypatch.setattr(read_ahead, "WINDOW_BYTES", 2**21)
    values = np.random.default_rng(0).random((2**16, 32))
    zarr.create_array("x.zarr", data=values, chunks=(2**11, 32))
    source, out = open_source(bucket.upload("x.zarr")), np.empty((2**12, 32))
    assert source.buffer_bytes <= values.nbytes / 4
    tracemalloc.start()
    try:
        for top in range(0, len(values), len(out)):
            source.read_into(out, top)
            time.sleep(0.02)  # computing
        assert tracemalloc.get_traced_memory()[1] <= source.buffer_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("fault", [403, 500, "drop"])
@pytest.mark.parametrize("name", ["x.zarr", "x.npy"])
def test_no_error_holds_a_urls_secrets(web, rows, monkeypatch, name, fault):
    monkeypatch.setattr(requests, "PATIENCE_SECONDS", 0)
    url = f"{web.url}/{name}?sig=hush%2B".replace("//", "//me:hush@")
    source = open_source(url)
    assert all(path.endswith("?sig=hush%2B") for _, path in web.seen)
    web.fault = lambda method, path: fault
    for attempt in (lambda: open_source(url), lambda: source.read(0, 10), source.check_unchanged):
        with pytest.raises(Outage, match=name) as caught:
            attempt()
        error = caught.value
        while error:
            assert "hush" not in "".join(traceback.format_exception(error))
            error = error.__context__


@pytest.mark.parametrize(
    ("url", "safe"),
    [
        ("https://me:p%40ss@host:8443/a.npy?sig=1#key", "https://host:8443/a.npy"),
        ("https://token@host/a", "https://host/a"),
        ("s3://key:se/c?ret@bucket/a", "s3://bucket/a"),
        ("https://host:8443/a@b?to=c@d", "https://host:8443/a@b"),
        ("https://[::1]:80/a@b", "https://[::1]:80/a@b"),
        ("what?.npy", "what?.npy"),
    ],
)
def test_a_url_is_shown_without_secrets(url, safe):
    assert shown(url) == safe


@pytest.mark.parametrize(
    ("url", "cause"),
    [("ftp://me:hush@127.0.0.1/x", "not known"), ("s3://me:hush@b/x", "no password"), ("s3://", "no bucket")],
)
def test_an_impossible_url_is_refused(url, cause):
    with pytest.raises(InputError, match=cause) as caught:
        open_source(url)
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_missing_package_is_named(monkeypatch, scheme):
    def missing(name):
        raise ImportError(name)

    monkeypatch.setattr("fsspec.get_filesystem_class", missing)
    with pytest.raises(InputError, match=rf"pip install 'bigcluster\[{scheme}\]'"):
        open_source(f"{scheme}://bucket/x.zarr")
