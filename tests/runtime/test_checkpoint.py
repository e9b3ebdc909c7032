"""A run that stops anywhere and starts again gives the bits of one that never stopped."""

import io
import pickle
from collections import namedtuple
from operator import add

import dask
import numpy as np
import pytest

from bigcluster import engine
from bigcluster.kernels import cpu
from bigcluster.options import KMeansOptions, LeaderOptions
from bigcluster.runtime import Block, Checkpoint, Dataset, Demand, checkpoint, show_progress
from bigcluster.runtime.records import decode, encode
from bigcluster.sources import open_source

ROWS = np.random.default_rng(0).random((200_000, 32), np.float32)
KMEANS = KMeansOptions(n_clusters=40, max_passes=5)
STREAMED, RESIDENT = "335MB", "1GB"
DEMAND = Demand(work_per_row=10**4, row_bytes=0, result_bytes=8, driver_bytes=0)


class Store(dict):
    put = dict.__setitem__

    def delete(self, key):
        self.pop(key, None)

    def list(self):
        return list(self)


class Labels(dict):
    def write(self, start, labels):
        self[start] = labels.tobytes()


class Killed(Exception):
    pass


class Fuse:
    """Counts blocks, and stops the run after so many."""

    def __init__(self, most=None):
        self.most, self.n_blocks = most, 0

    def start(self, phase, total):
        self.fresh = True

    def advance(self, n):
        self.n_blocks += not self.fresh  # The first call tells what was resumed.
        self.fresh = False
        if self.n_blocks == self.most:
            raise Killed

    def finish(self):
        pass


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    np.save(path := tmp_path_factory.mktemp("data") / "rows.npy", ROWS)
    return path


@pytest.fixture
def eager():
    with dask.config.set({"bigcluster.checkpoint-seconds": 0}):
        yield


def fit(path, store, labels, fuse=None, options=KMEANS, limit=STREAMED):
    source = open_source(path)
    saved = Checkpoint(store, vars(options), source, None, limit)
    data = engine.plan_fit(source, None, options, saved.memory_limit)
    assert data.resident == (limit == RESIDENT)
    data.checkpoint = saved
    with show_progress(fuse or Fuse()):
        model = engine.fit(data, options, labels)
    return model.centers.tobytes(), model.errors.tobytes(), model.passes, dict(labels)


def summed(path, store, job="sum", weights=None, limit=None, n_passes=1):
    source = open_source(path)
    saved = Checkpoint(store, job, source, weights, limit)
    data = Dataset(source, weights, DEMAND, saved.memory_limit)
    data.checkpoint = saved
    return saved, [data.reduce("Sum", lambda block: block.rows.sum(0), add) for _ in range(n_passes)]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"limit": RESIDENT},
        {"options": KMeansOptions(n_clusters=5, max_passes=3, precluster="leader")},
        {"options": LeaderOptions(max_leaders=50)},
    ],
)
def test_stopping_anywhere_changes_nothing(path, eager, settings):
    calm = fit(path, Store(), Labels(), whole := Fuse(), **settings)
    for most in np.random.default_rng(0).integers(1, whole.n_blocks, 4):
        store, labels = Store(), Labels()
        with pytest.raises(Killed):
            fit(path, store, labels, Fuse(most), **settings)
        assert fit(path, store, labels, **settings) == calm


def test_finished_blocks_are_not_done_again(path, eager):
    with dask.config.set(num_workers=1):
        fit(path, Store(), Labels(), whole := Fuse())
        for most in (3, whole.n_blocks // 2, whole.n_blocks - 2):
            store, labels = Store(), Labels()
            with pytest.raises(Killed):
                fit(path, store, labels, Fuse(most))
            fit(path, store, labels, rest := Fuse())
            assert rest.n_blocks == whole.n_blocks - most + 1


def test_any_damaged_record_only_costs_time(path, eager):
    calm = fit(path, whole := Store(), labels := Labels())
    assert len(whole) == 7
    for key, record in whole.items():
        middle = len(record) // 2
        store = Store(whole, **{key: record[:middle] + bytes(200) + record[middle + 200 :]})
        assert fit(path, store, Labels(labels)) == calm


def test_a_method_that_starts_again_after_a_failed_pass(tmp_path, eager):
    np.save(path := tmp_path / "huge.npy", ROWS[:5000].astype("f8") * 2.0**450)
    arguments = path, Store(), Labels(), None, KMeansOptions(n_clusters=3, precluster="divide"), RESIDENT
    assert fit(*arguments) == fit(*arguments)


def test_a_short_job_writes_nothing(path):
    with dask.config.set({"bigcluster.checkpoint-seconds": 3600}):
        fit(path, store := Store(), Labels())
    assert not store


def test_a_result_that_the_method_edits_is_recorded_as_it_was(path, eager):
    saved = Checkpoint(store := Store(), "job", source := open_source(path), None, None)
    saved._due = np.inf
    data = Dataset(source, None, DEMAND)
    data.checkpoint = saved
    data.reduce("First", lambda block: np.ones(1), add)[:] = 0
    saved._due = 0
    data.reduce("Second", lambda block: np.ones(1), add)
    assert summed(path, store, "job")[1] == [data.n_blocks]


@pytest.mark.parametrize("change", [None, "input", "job", "weights", "limit", "version", "cpu"])
def test_only_the_same_job_is_resumed(tmp_path, eager, monkeypatch, change):
    np.save(path := tmp_path / "rows.npy", ROWS[:1000])
    np.save(tmp_path / "weights.npy", np.ones(1000))
    summed(path, store := Store())
    given = {"job": "other", "weights": open_source(tmp_path / "weights.npy"), "limit": "1GB"}
    if change == "input":
        np.save(path, ROWS[1000:2001])
    elif change == "version":
        monkeypatch.setattr(checkpoint, "version", lambda name: "0.0.1")
    elif change == "cpu":
        monkeypatch.setattr(cpu, "FEATURES", "+other")
    saved, _ = summed(path, store, n_passes=0, **{key: given[key] for key in given if key == change})
    assert saved.resumed == bool(store) == (not saved.discarded) == (change is None)


def test_data_without_a_fingerprint_is_never_resumed(eager):
    summed(ROWS, store := Store())
    assert not summed(ROWS, store)[0].resumed


def test_the_default_budget_is_the_recorded_one(path, eager, monkeypatch):
    monkeypatch.setattr("bigcluster.runtime.budget.default_budget", lambda: 10**9)
    summed(path, store := Store())
    monkeypatch.setattr("bigcluster.runtime.budget.default_budget", lambda: 2 * 10**9)
    assert [summed(path, each)[0].memory_limit for each in (store, Store())] == [10**9, 2 * 10**9]


def test_disk_use_is_bounded(path, eager, monkeypatch):
    monkeypatch.setattr(checkpoint, "LEAST_ROOM", 2000)
    monkeypatch.setattr(checkpoint, "INPUT_SHARE", 0)
    _, first = summed(path, store := Store(), n_passes=12)
    keys = set(store)
    assert 3 < len(keys) < 8
    np.testing.assert_array_equal(summed(path, store, n_passes=12)[1], first)
    assert set(store) <= keys


def test_records_keep_types_and_bits():
    block = Block(2**70, np.array([[np.nan, -0.0]], "f4"), None)
    value = [block, (0.1, float("inf"), True, "text", np.float32(0.1), np.array(3), np.empty((0, 2))), []]
    assert repr(decode(encode(value))) == repr(value)


def test_records_hold_no_objects():
    for value in (np.array([print]), {1}, namedtuple("Foreign", "field")(1)):
        with pytest.raises((TypeError, ValueError), match=r"allow_pickle|cannot hold"):
            encode(value)
    np.savez(file := io.BytesIO(), outline=np.frombuffer(b'{"named": ["os", "getcwd"], "fields": []}', "u1"))
    for record in (None, b"", pickle.dumps([1]), file.getvalue(), encode([1])[:-9]):
        assert decode(record) is None
