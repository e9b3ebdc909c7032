"""The command is killed at random moments, and run again."""

import multiprocessing
import shutil
import time

import numpy as np
import pytest
import zarr

from bigcluster.errors import InputError
from bigcluster.results import load_model

COMMAND = """
import os, sys, dask
from bigcluster.cli import main
from bigcluster.runtime import shares

os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
os.dup2(2, 1)
sys.stdout = sys.stderr = open(2, "w", buffering=1)
dask.config.set({"bigcluster.checkpoint-seconds": 0})
shares.TASK_WORK = 10**8
sys.argv[1:] = arguments
main()
"""


def start(log, *arguments):
    """Forked with its imports done, so that the kills fall in the work."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["bigcluster.cli", "bigcluster.engine", "bigcluster.results", "distributed"]
    )
    variables = {"log": str(log), "arguments": list(map(str, arguments))}
    (process := context.Process(target=exec, args=(COMMAND, variables))).start()
    return process


def contents(path):
    model, labels = load_model(path), zarr.open_array(path / "labels", mode="r")[:]
    return [each.tobytes() for each in (model.centers, model.counts, model.errors, labels)], model.passes


@pytest.mark.parametrize(("on_workers", "n_kills"), [(False, 20), (True, 8)])
def test_the_driver_killed_at_random_moments(processes, store, tmp_path, on_workers, n_kills):
    (tmp_path / "out").mkdir()
    output, log = tmp_path / "out/result.zarr", tmp_path / "log"
    command = [log, "fit", store, "-k", 50, "--max-passes", 5, "--memory", "340MB", "-o", output]

    def finish(*more):
        process, began = start(*command, *more), time.monotonic()
        process.join(120)
        assert process.exitcode == 0, log.read_text()
        return time.monotonic() - began

    def collect():
        found = contents(output)
        shutil.rmtree(output)
        return found

    seconds, calm = finish(), collect()
    if on_workers:
        processes.resize(2)
        command += ["--scheduler", processes.client.scheduler.address]
        finish(), collect()  # The workers load the kernels.
        seconds = finish()
        assert collect() == calm

    rng = np.random.default_rng(0)
    while n_kills:
        process = start(*command)
        process.join(rng.uniform(0, seconds))
        process.kill()
        process.join()
        assert process.exitcode in (0, -9), log.read_text()
        n_kills -= process.exitcode == -9
        try:
            load_model(output)
        except InputError:
            assert process.exitcode
        else:
            assert collect() == calm
    finish()
    assert collect() == calm
    assert "Resuming" in log.read_text()
    assert not list(output.parent.iterdir())
