import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import zarr

from bigcluster.errors import InputError
from bigcluster.results import load_labels, load_model, new_result, save_model


def refuse(path, cause, snapshot, **options):
    before = snapshot()
    with pytest.raises(InputError, match=cause), new_result(path, **options):
        pytest.fail("the work began")
    assert snapshot() == before


def test_an_existing_result_is_refused(result, snapshot):
    refuse(result, "already exists", snapshot)


def test_overwrite_replaces_a_result_only_at_the_end(result, model, tmp_path):
    with new_result(result, overwrite=True) as draft:
        draft.finish(replace(model, passes=9))
        assert load_model(result).passes == 2
    assert load_model(result).passes == 9
    assert not (result / "labels").exists()
    assert list(tmp_path.iterdir()) == [result]


def test_overwrite_follows_a_link(result, model, tmp_path):
    (tmp_path / "link").symlink_to(result)
    save_model(replace(model, passes=9), tmp_path / "link", overwrite=True)
    assert (tmp_path / "link").is_symlink()
    assert load_model(result).passes == 9


@pytest.mark.parametrize("make", [Path.touch, Path.mkdir, zarr.create_group])
def test_overwrite_spares_what_is_not_a_result(tmp_path, snapshot, make):
    make(tmp_path / "mine")
    refuse(tmp_path / "mine", "not a bigcluster result", snapshot, overwrite=True)


@pytest.mark.parametrize("name", ["notes.txt", "labels/notes.txt", "labels/c/notes.txt", "mine/zarr.json"])
def test_overwrite_spares_a_result_with_the_users_files(result, snapshot, name):
    (result / name).parent.mkdir(exist_ok=True)
    (result / name).write_text("mine")
    refuse(result, "did not write", snapshot, overwrite=True)


def test_overwrite_spares_inputs(result, tmp_path, snapshot):
    (tmp_path / "link").symlink_to(result / "centers")
    refuse(result, "also an input", snapshot, overwrite=True, inputs=[result])
    refuse(result, "holds the input", snapshot, overwrite=True, inputs=[tmp_path / "link"])
    refuse(result / "more", "inside the input", snapshot, overwrite=True, inputs=[result])


@pytest.mark.parametrize(
    ("path", "cause"),
    [("absent/r.zarr", "no folder"), ("r" * 300, "too long"), ("", "empty"), ("ftp://127.0.0.1/b", "URL")],
)
def test_an_impossible_place_is_refused(tmp_path, snapshot, monkeypatch, path, cause):
    monkeypatch.chdir(tmp_path)
    refuse(path, cause, snapshot)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_an_unwritable_folder_is_refused(tmp_path, snapshot):
    (tmp_path / "locked").mkdir(0o555)
    refuse(tmp_path / "locked/r.zarr", "Permission denied", snapshot)


def test_too_little_disk_is_refused(tmp_path, snapshot):
    with pytest.raises(InputError, match="not enough disk"), new_result(tmp_path / "r.zarr") as draft:
        draft.label_sink(shutil.disk_usage(tmp_path).total, 2**20)
    assert not snapshot()


def test_files_added_during_the_run_are_spared(result, model):
    def run():
        with new_result(result, overwrite=True) as draft:
            draft.finish(model)
            (result / "notes.txt").write_text("mine")

    with pytest.raises(InputError, match=r"notes\.txt"):
        run()
    assert (result / "notes.txt").read_text() == "mine"


def test_missing_blocks_are_never_published(model, labels, tmp_path, snapshot):
    def run():
        with new_result(tmp_path / "r.zarr") as draft:
            draft.label_sink(10, 4).write(4, labels[4:8])
            draft.finish(model)

    with pytest.raises(InputError, match="2 of 3 blocks"):
        run()
    assert not snapshot()


def test_a_sink_that_cannot_see_the_result_fails_and_makes_nothing(labels, tmp_path, snapshot):
    with pytest.raises(RuntimeError, match="never finished"), new_result(tmp_path / "r.zarr") as draft:
        sink = draft.label_sink(10, 10)
    with pytest.raises(InputError, match="cannot see"):
        sink.write(0, labels)
    assert not snapshot()


@pytest.mark.parametrize("method", ["mkdir", "write_bytes", "rename"])
def test_an_interrupt_at_any_step_leaves_the_earlier_result(result, write, snapshot, monkeypatch, method):
    before, real = snapshot(), getattr(Path, method)

    def interrupting(*args, **options):
        nonlocal calls_left
        calls_left -= 1
        if calls_left == -1:
            raise KeyboardInterrupt
        return real(*args, **options)

    monkeypatch.setattr(Path, method, interrupting)
    for step in range(100):
        calls_left = step
        try:
            write(result, labels=np.zeros(10, np.int32), overwrite=True)
            break
        except KeyboardInterrupt:
            assert snapshot() == before
    assert step >= 2
    assert not load_labels(result).any()


KILLED_RUN = """
import os, pathlib, signal, sys
from bigcluster.results import load_model, new_result

path, moment = sys.argv[1:]
die = lambda: os.kill(os.getpid(), signal.SIGKILL)
pathlib.Path.rename = lambda self, target: (os.rename(self, target), die())
with new_result(path, overwrite=True) as draft:
    if moment == "working":
        die()
    draft.finish(load_model(path))
"""


def run_killed(result, moment):
    assert subprocess.run([sys.executable, "-c", KILLED_RUN, result, moment]).returncode == -signal.SIGKILL


def test_a_killed_run_leaves_nothing_finished_and_blocks_nobody(result, model, labels, tmp_path):
    run_killed(result, "working")
    np.testing.assert_array_equal(load_labels(result), labels)
    (leftover,) = tmp_path.glob(".*/*/new")
    with pytest.raises(InputError, match="unfinished"):
        load_model(leftover)
    save_model(model, result, overwrite=True)
    assert list(tmp_path.iterdir()) == [result]


def test_the_next_run_puts_back_a_result_that_a_killed_one_had_moved(result, model, snapshot):
    before = snapshot()
    run_killed(result, "between the renames")
    with pytest.raises(InputError, match="already exists"):
        save_model(model, result)
    assert snapshot() == before


def test_a_second_run_is_refused_while_the_first_lives(write, model, labels, tmp_path):
    with new_result(tmp_path / "r[1].zarr", overwrite=True) as draft:
        sink = draft.label_sink(10, 10)
        with pytest.raises(InputError, match=f"another run.*process {os.getpid()}"):
            write(tmp_path / "r[1].zarr")
        sink.write(0, labels[::-1])
        draft.finish(model)
    np.testing.assert_array_equal(load_labels(tmp_path / "r[1].zarr"), labels[::-1])
