"""Claims, the status, labels across runs and publication: the same on a file system and on S3."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from bigcluster.errors import InputError, Outage
from bigcluster.model import Model
from bigcluster.results import load_labels, load_model, new_result, queueing, read_status, save_model, status
from bigcluster.results.staging import Stage
from bigcluster.sources.folders import open_folder
from bigcluster.sources.remote import RemoteFolder

ONE = np.ones(1)
MODEL = Model(
    method="kmeans",
    options={},
    centers=np.ones((1, 1)),
    counts=np.array([4]),
    weights=ONE,
    errors=ONE,
    radii=ONE,
    n_skipped=0,
    passes=1,
)


@pytest.fixture(params=["local", "s3"])
def output(request, tmp_path):
    return f"{request.getfixturevalue('bucket').url if request.param == 's3' else tmp_path}/r.zarr"


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(status, "LEASE_SECONDS", 1.0)


def leftovers(output):
    return {key.split("/")[0] for key, _ in open_folder(output).parent.files()} - {"r.zarr"}


def label(draft, *values, resumed=False):
    """Write one block of two labels for each value that is not None."""
    sink = draft.label_sink(4, 2, resumed=resumed)
    for number, value in enumerate(values):
        if value is not None:
            sink.write(2 * number, np.full(2, value))
    return sink


def stop(output, *values, error=KeyboardInterrupt, record=True, resumed=False):
    with suppress(error), new_result(output) as draft:
        sink = label(draft, *values, resumed=resumed)
        if record:
            draft.checkpoints.put("job", b"1")
        raise error("the cause")
    return sink


def finish(output, *values, resumed=False, **options):
    with new_result(output, **options) as draft:
        label(draft, *values, resumed=resumed)
        draft.finish(replace(MODEL, passes=values[0] or 0))
    return load_labels(output).compute().tolist()


def claim_from_elsewhere(output, number=1, heartbeat=None):
    work = status.work_folder(open_folder(output))
    work.make()
    theirs = status.Status(state="running", host="elsewhere", pid=7, heartbeat=heartbeat or time.time())
    work.put(status.status_key(number), theirs.encode())


def await_status(output, condition):
    deadline = time.monotonic() + 20
    while not condition(found := read_status(output)):
        assert time.monotonic() < deadline, found
        time.sleep(0.02)


def test_each_block_comes_from_the_latest_run_that_wrote_it(output):
    stale = stop(output, 1, 1)
    stop(output, None, 2, resumed=True)
    stale.write(2, np.full(2, 9))  # a task that outlived its driver
    assert finish(output, None, None, resumed=True) == [1, 1, 2, 2]
    assert not leftovers(output)
    with pytest.raises(Outage, match="cannot see"):
        stale.write(0, np.full(2, 9))


def test_a_fresh_start_uses_no_earlier_labels(output):
    stop(output, 1, 1)
    with pytest.raises(InputError, match="1 of 2 blocks"):
        finish(output, 2, None)
    assert not leftovers(output)


@pytest.mark.parametrize(
    ("error", "record", "failure"),
    [
        (KeyboardInterrupt, True, "stopped by a signal"),
        (Outage, True, "the cause"),
        (RuntimeError, True, "an unexpected RuntimeError: the run's log has the details"),
        (KeyboardInterrupt, False, None),
        (InputError, True, None),
    ],
)
def test_what_a_stopped_run_leaves(output, error, record, failure):
    stop(output, 1, error=error, record=record)
    if failure:
        found = read_status(output)
        assert (found.state, found.failure, found.resumable) == ("failed", failure, True)
    else:
        assert not leftovers(output)
        with pytest.raises(InputError, match="no run is known"):
            read_status(output)


def test_a_mistake_spares_an_earlier_checkpoint(output):
    stop(output, 1, 1)
    with suppress(InputError), new_result(output):
        raise InputError("a wrong option")
    assert finish(output, None, None, resumed=True) == [1] * 4


def test_a_queued_job_keeps_its_id_and_its_failure(output):
    with queueing(output) as note:
        note("41")
    assert (read_status(output).state, read_status(output).job_id) == ("queued", "41")
    stop(output, 1, error=InputError)
    found = read_status(output)
    assert (found.state, found.job_id, found.failure, found.resumable) == ("failed", "41", "the cause", False)


def test_a_job_may_finish_before_its_id_is_noted(output):
    with queueing(output) as note:
        finish(output, 1, 1)
        note("41")
    assert read_status(output).state == "finished"
    assert not leftovers(output)


def test_the_heartbeat_carries_the_progress(output, short_lease):
    with new_result(output) as draft:
        draft.reporter.start("Pass 2", 10)
        draft.reporter.advance(4)
        await_status(
            output, lambda now: (now.state, now.phase, now.done, now.total) == ("running", "Pass 2", 4, 10)
        )
        draft.finish(MODEL)


def test_of_runs_that_start_together_one_wins(output):
    def start():
        barrier.wait()
        with suppress(InputError):
            stages.append(Stage(output, False, (), "running"))

    stages, barrier = [], threading.Barrier(6)
    threads = [threading.Thread(target=start) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    (winner,) = stages
    winner.claim.release()


def test_a_live_run_on_another_host_is_respected_whatever_its_clock_says(output, monkeypatch):
    monkeypatch.setattr(status, "LEASE_SECONDS", 5.0)

    def beat():
        while not ended.wait(0.05):
            claim_from_elsewhere(output, heartbeat=time.time() - 3600)

    ended, heart = threading.Event(), threading.Thread(target=beat)
    claim_from_elsewhere(output, heartbeat=1)
    heart.start()
    try:
        with pytest.raises(InputError, match="process 7 on elsewhere"):
            save_model(MODEL, output)
    finally:
        ended.set()
        heart.join()


def test_a_dead_run_on_another_host_blocks_for_one_lease_at_most(output, short_lease):
    claim_from_elsewhere(output, heartbeat=1)
    assert read_status(output).state == "dead"
    claim_from_elsewhere(output, heartbeat=time.time() + 3600)
    assert finish(output, 1, 1) == [1] * 4


@pytest.mark.parametrize(
    "step", [lambda draft: draft.checkpoints.put("job", b"2"), lambda draft: draft.finish(MODEL), "progress"]
)
def test_a_run_that_lost_its_claim_stops_and_touches_nothing(output, short_lease, step):
    def work():
        with new_result(output) as draft:
            draft.checkpoints.put("job", b"1")
            claim_from_elsewhere(output, number=2, heartbeat=time.time() + 3600)
            for _ in range(2000 if step == "progress" else 0):
                draft.reporter.advance(1)
                time.sleep(0.01)
            step(draft)

    with pytest.raises(Outage, match="taken over"):
        work()
    assert read_status(output).host == "elsewhere"
    assert status.work_folder(open_folder(output)).get("checkpoint/job") == b"1"
    assert not open_folder(output).exists()


def test_overwriting_drops_old_files_and_spares_the_users(output):
    finish(output, 1, 1)
    lazy = load_labels(output)
    save_model(MODEL, output, overwrite=True)
    assert not [key for key, _ in open_folder(output).files() if key.startswith("labels")]
    with pytest.raises(InputError, match="replaced or removed"):
        lazy.compute()
    open_folder(output).put("notes.txt", b"mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        save_model(MODEL, output, overwrite=True)


@pytest.mark.parametrize("replaces", [False, True])
@pytest.mark.parametrize("step", range(6))
def test_a_kill_while_publishing_on_s3_loses_nothing(bucket, monkeypatch, replaces, step):
    """Half of the files of one step get through, and the run has no chance to tidy up."""

    def dying(real, takes_list):
        def method(folder, *arguments):
            if work.stamp("publishing.json") and next(steps) == step:
                keys = list(arguments[1] if takes_list else arguments)
                half = keys[: len(keys) // 2]
                real(folder, *((arguments[0], half) if takes_list else half))
                raise KeyboardInterrupt
            real(folder, *arguments)

        return method

    output, steps = f"{bucket.url}/r.zarr", iter(range(100))
    work = status.work_folder(open_folder(output))
    if replaces:
        finish(output, 1, 1)
    with monkeypatch.context() as patch:
        patch.setattr(Stage, "abandon", lambda stage, error: None)
        patch.setattr(RemoteFolder, "adopt", dying(RemoteFolder.adopt, True))
        patch.setattr(RemoteFolder, "delete", dying(RemoteFolder.delete, False))
        with pytest.raises(KeyboardInterrupt):
            finish(output, 2, 2, overwrite=replaces)

    if record := bucket.files("r.zarr").get("zarr.json"):
        assert load_labels(output).compute().tolist() == [json.loads(record)["attributes"]["passes"]] * 4
    with suppress(InputError), new_result(output, overwrite=True):
        raise InputError("even a run that gets nowhere mends it")
    if replaces or record:
        passes = 1 if step == 0 else 2
        assert (load_model(output).passes, load_labels(output).compute().tolist()) == (passes, [passes] * 4)
    else:
        assert not bucket.files()
        assert finish(output, 3, 3) == [3] * 4
    assert not leftovers(output)
