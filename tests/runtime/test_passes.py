"""Passes give the same bits on any threads or workers, and the values that numpy gives."""

import os
import signal
import threading
import time
from functools import partial
from operator import add
from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster, get_task_stream

from bigcluster.clusters.existing import use_scheduler
from bigcluster.errors import InputError
from bigcluster.runtime import (
    Checkpoint,
    Dataset,
    Demand,
    LabelArray,
    parallel_map,
    phase,
    reduce_rows,
    shares,
    show_progress,
)
from bigcluster.sources import Source, open_source, open_weights, zarr_survey

ROWS = np.random.default_rng(0).normal(size=(100_003, 40)).astype("f4")
WEIGHTS = np.random.default_rng(1).random(len(ROWS))
DEMAND = Demand(work_per_row=20_000, row_bytes=8, result_bytes=1000, driver_bytes=10_000)
TIGHT = "317MB"  # too little for the rows
CASES = [("numpy", None), ("zarr", None), ("zarr", TIGHT), ("npy", TIGHT), ("dask", None), ("dask", TIGHT)]


def make_chunks():
    """Nested functions travel by value, so workers need not import this file."""

    def sums(block):  # in float32, where the order of merging shows
        assert block.rows.flags.c_contiguous
        return (block.rows * block.weights[:, None].astype("f4")).sum(axis=0)

    def largest(block):
        return block.rows.argmax(axis=1).astype("i4")

    def labelled(block):
        return largest(block), len(block.rows)

    def failing(block):
        if block.start:
            raise InputError(f"bad row {block.start}")
        return 0

    return sums, largest, labelled, failing


sums, largest, labelled, failing = make_chunks()


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    np.save(folder / "x.npy", ROWS)
    zarr.create_array(folder / "x.zarr", data=ROWS, chunks=(17_389, 8))
    zarr.create_array(folder / "w.zarr", data=WEIGHTS, chunks=(999,))
    return {
        "numpy": (np.asfortranarray(ROWS), WEIGHTS),
        "npy": (folder / "x.npy", WEIGHTS),
        "zarr": (folder / "x.zarr", folder / "w.zarr"),
        "dask": (da.from_array(ROWS, (7001, 25)), da.from_zarr(folder / "w.zarr")),
    }


@pytest.fixture(scope="module")
def cluster():
    environment = dict(os.environ)
    with LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as started:
        yield started
    os.environ.clear()
    os.environ.update(environment)


def dataset(data, weights=None, limit=None):
    source = open_source(data)
    return Dataset(source, open_weights(weights, source), DEMAND, limit)


def outcome(data):
    numbers, labels = np.array([0, 5, 5, 60_000, 100_002]), LabelArray(len(ROWS))
    rows, weights = data.take(numbers)
    np.testing.assert_array_equal(rows, ROWS[numbers])
    np.testing.assert_array_equal(weights, WEIGHTS[numbers])
    total = data.reduce("Sum", sums, add)
    np.testing.assert_allclose(total, WEIGHTS @ ROWS, atol=0.01)
    assert data.label("Label", labelled, add, labels) == len(ROWS)
    np.testing.assert_array_equal(labels.values, ROWS.argmax(axis=1))
    mapped = data.map(largest, np.int32)
    assert isinstance(mapped, np.ndarray if data.source.in_memory else da.Array)
    np.testing.assert_array_equal(mapped, labels.values)
    return total.tobytes(), data.passes


@pytest.mark.filterwarnings("ignore:Sending large graph")
@pytest.mark.parametrize(("kind", "limit"), CASES)
def test_the_same_bits_on_any_threads_or_workers(inputs, cluster, kind, limit):
    make = partial(dataset, *inputs[kind], limit)
    assert make().resident == (limit is None)
    assert make().n_blocks > 2
    outcomes = set()
    for n_threads in (1, 2, 5):
        with dask.config.set(num_workers=n_threads):
            outcomes.add(outcome(make()))
    with Client(cluster):
        outcomes.add(outcome(make()))
    assert len(outcomes) == 1


def test_blocks_arrive_whole_and_merge_in_order(inputs):
    data = dataset(inputs["zarr"][0], limit=TIGHT)
    blocks = data.reduce("List", lambda block: [(block.start, len(block.rows))], add)
    starts = range(0, len(ROWS), data.block_rows)
    assert blocks == [(start, min(data.block_rows, len(ROWS) - start)) for start in starts]


def test_an_active_client_does_the_work(inputs, cluster):
    with use_scheduler(cluster.scheduler_address):
        assert os.getpid() not in dataset(inputs["npy"][0]).reduce("Who", lambda _: {os.getpid()}, set.union)
        with pytest.raises(InputError, match=r"^bad row \d+$"):
            dataset(inputs["npy"][0]).reduce("Fail", failing, add)
        with dask.config.set(scheduler="threads"):
            assert dataset(ROWS).reduce("Who", lambda _: {os.getpid()}, set.union) == {os.getpid()}


@pytest.mark.parametrize("wrap", [str, da.from_zarr])
def test_a_worker_that_cannot_see_the_store(tmp_path, cluster, wrap):
    zarr.create_array(tmp_path / "x.zarr", data=ROWS[:100])
    data = dataset(wrap(tmp_path / "x.zarr"))
    (tmp_path / "x.zarr").rename(tmp_path / "elsewhere")
    with Client(cluster), pytest.raises(InputError, match=r"worker tcp://127.* cannot see .*x\.zarr"):
        data.label("Label", labelled, add, LabelArray(100))


@pytest.mark.parametrize("change", ["rewrite", "delete", "append"])
def test_workers_share_the_check_of_a_store_of_many_files(tmp_path, cluster, monkeypatch, change):
    monkeypatch.setattr(zarr_survey, "SHARE_FILES", 4)
    stored = zarr.create_array(tmp_path, data=ROWS[:1000], chunks=(100, 20))
    os.utime(tmp_path / "c/7/1", (0, 0))
    data = dataset(tmp_path)
    with Client(cluster) as client, get_task_stream(client) as stream:
        assert data.reduce("Count", lambda block: len(block.rows), add) == 1000
        if change == "rewrite":
            stored[700:800, 20:] = 1
        elif change == "delete":
            (tmp_path / "c/7/1").unlink()
        else:
            stored.append(ROWS[:1])
        with pytest.raises(InputError, match="has changed since"):
            data.reduce("Count", lambda block: len(block.rows), add)
    assert sum("bigcluster-check" in str(task["key"]) for task in stream.data) > 2


@pytest.mark.parametrize("wrap", [str, da.from_zarr])
def test_lazy_output_fails_once_the_source_has_changed(tmp_path, wrap):
    stored = zarr.create_array(tmp_path, data=ROWS[:1000], chunks=(100, 40))
    lazy = dataset(wrap(tmp_path)).map(lambda block: block.rows[:, :3], np.float64, width=3)
    np.testing.assert_array_equal(lazy.compute(), ROWS[:1000, :3].astype("f8"), strict=True)
    stored[900:] = 1
    with pytest.raises(InputError, match="has changed"):
        lazy[:5].compute()


def test_rows_stay_decoded_as_far_as_the_budget_allows(inputs, monkeypatch):
    def rows_read_in_a_second_pass(limit):
        data, counts = dataset(inputs["npy"][0], limit=limit), []
        data.reduce("First", len, add)
        read_into = data.source.read_into
        monkeypatch.setattr(
            data.source, "read_into", lambda out, at: (counts.append(len(out)), read_into(out, at))
        )
        data.reduce("Second", len, add)
        return sum(counts)

    with dask.config.set(num_workers=1):
        assert rows_read_in_a_second_pass(None) == 0
        assert 0 < rows_read_in_a_second_pass("325MB") < len(ROWS)


@pytest.mark.parametrize(("limit", "all_fit"), [(None, True), ("345MB", False)])
def test_workers_keep_rows_as_far_as_the_budget_allows_and_no_longer(tmp_path, cluster, limit, all_fit):
    class Logged(Source):
        def read_into(self, out, start):
            out[:] = 1
            with (tmp_path / "reads").open("a") as log:
                print(len(out), file=log)

    def kept():
        from bigcluster.runtime import shelf

        return sum(each.n_bytes for each in shelf._shelves.values())

    with Client(cluster) as client:
        data = Dataset(Logged("ones", (10**6, 32), np.dtype("f4")), None, DEMAND, limit)
        data.reduce("First", len, add)
        (tmp_path / "reads").write_text("")
        data.reduce("Second", len, add)
        read_again = sum(map(int, (tmp_path / "reads").read_text().split()))
        assert read_again < 0.5e6 if all_fit else 0.5e6 < read_again < 1e6
        assert sum(client.run(kept).values()) > 0
        del data
        deadline = time.monotonic() + 30
        while any(client.run(kept).values()):
            assert time.monotonic() < deadline


def test_a_pass_on_workers_goes_on_from_its_finished_part(inputs, cluster, monkeypatch):
    monkeypatch.setattr(shares, "TASK_WORK", 1)
    store = {}
    keeper = SimpleNamespace(get=store.get, put=store.__setitem__, delete=lambda key: None, list=list)

    def run(fails):
        def chunk(block):
            if fails(block.start):
                raise InputError("stopped")
            return sums(block)

        data = dataset(*inputs["zarr"], TIGHT)
        data.checkpoint = Checkpoint(keeper, "sum", data.source, data.weights, TIGHT)
        return data.reduce("Sum", chunk, add).tobytes()

    calm = dataset(*inputs["zarr"], TIGHT).reduce("Sum", sums, add).tobytes()
    with Client(cluster), dask.config.set({"bigcluster.checkpoint-seconds": 0}):
        with pytest.raises(InputError, match="stopped"):
            run(lambda start: start > 80_000)
        assert run(lambda start: start < 40_000) == calm


def test_the_error_of_the_lowest_block_reaches_the_caller():
    data = dataset(ROWS)
    with dask.config.set(num_workers=4), pytest.raises(InputError, match=f"^bad row {data.block_rows}$"):
        data.reduce("Fail", failing, add)


def test_a_bad_weight_is_named_by_its_row():
    weights = WEIGHTS.copy()
    weights[77_777] = -1
    with pytest.raises(InputError, match="row 77777"):
        dataset(ROWS, weights).reduce("Sum", sums, add)


@pytest.mark.parametrize("on_workers", [False, True])
def test_nothing_writes_after_ctrl_c(tmp_path, cluster, on_workers):
    driver = os.getpid()

    class SlowSink:
        def write(self, start, labels):
            (tmp_path / f"{start}.begun").touch()
            time.sleep(0.1)
            if start == 0:
                os.kill(driver, signal.SIGINT)
            time.sleep(0.2)
            (tmp_path / f"{start}.done").touch()

    data = Dataset(open_source(ROWS[:, :2]), None, DEMAND._replace(work_per_row=10**6))
    with Client(cluster), dask.config.set(**{} if on_workers else {"scheduler": "threads", "num_workers": 2}):
        with pytest.raises(KeyboardInterrupt):
            data.label("Label", labelled, add, SlowSink())
        begun, done = ({path.stem for path in tmp_path.glob(kind)} for kind in ("*.begun", "*.done"))
        assert begun == done
        time.sleep(0.2)
    assert {path.stem for path in tmp_path.iterdir()} == done
    assert on_workers or len(done) < data.n_blocks


def test_progress_counts_every_row():
    events = []

    class Reporter:
        def start(self, name, total):
            events.append((name, total))

        def advance(self, n):
            events.append(n)

        def finish(self):
            events.append("end")

    with show_progress(Reporter()):
        dataset(ROWS).reduce("Count", len, add)
        with phase("Solve"):
            pass
    dataset(ROWS).reduce("Unseen", len, add)
    assert [events[0], sum(events[1:-3]), *events[-3:]] == [
        ("Count", 100_003),
        100_003,
        "end",
        ("Solve", None),
        "end",
    ]


def test_reduce_rows_repeats_on_any_threads():
    results = set()
    for n_threads in (1, 3):
        with dask.config.set(num_workers=n_threads):
            total = reduce_rows(ROWS, WEIGHTS, 20_000, sums, add)
        np.testing.assert_allclose(total, WEIGHTS @ ROWS, atol=0.01)
        results.add(total.tobytes())
    assert len(results) == 1


def test_parallel_map_runs_at_once_in_order_and_nests_inline():
    together = threading.Barrier(3, timeout=20)

    def task(item):
        together.wait()
        assert set(parallel_map(lambda _: threading.get_ident(), range(50))) == {threading.get_ident()}
        return -item

    with dask.config.set(num_workers=3):
        assert parallel_map(task, range(6)) == [0, -1, -2, -3, -4, -5]
        with pytest.raises(ZeroDivisionError):
            parallel_map(lambda item: 1 / item, range(-5, 5))
