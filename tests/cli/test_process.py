"""What takes a real process: signals, resource limits, imports and a dask cluster."""

import json
import resource
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
import zarr
from distributed import Client

from bigcluster.cli.signals import Stopped, stop_on_signals

BIGCLUSTER = [sys.executable, "-m", "bigcluster"]


@contextmanager
def started(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def noise():
    rows = np.random.default_rng(0).random((400_000, 16), np.float32)
    zarr.create_array("noise.zarr", data=rows, chunks=(50_000, 16))


@contextmanager
def endless_fit():
    arguments = ["fit", "noise.zarr", "-k", "500", "--n-init", "100000", "-o", "r.zarr", "--overwrite"]
    # A test runner in the background would pass on an ignored SIGINT.
    with started(
        [*BIGCLUSTER, *arguments],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any(line.startswith("[") for line in process.stderr)
        yield process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_only_the_earlier_result(run, points, noise, snapshot, number):
    run("fit points.npy -k 3 -o r.zarr")
    before = snapshot()
    with endless_fit() as process:
        process.send_signal(number)
        process.send_signal(number)
        assert process.wait(60) == 128 + number
        messages = [line for line in process.stderr if not line.startswith("[")]
    assert messages == [f"Stopped by {number.name}.\n"]
    assert snapshot() == before


def test_a_signal_that_lands_in_a_finalizer_is_not_lost():
    class Finalized:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def work():
        Finalized()
        time.sleep(30)

    with stop_on_signals(), pytest.raises(Stopped):
        work()


def test_the_run_after_a_killed_one_works_and_tidies_up(run, noise, tmp_path):
    with endless_fit() as process:
        process.kill()
    assert not (tmp_path / "r.zarr").exists()
    assert run("fit noise.zarr -k 1 -o r.zarr").code == 0
    assert {path.name for path in tmp_path.iterdir()} == {"noise.zarr", "r.zarr"}


def test_a_failed_write_is_one_line_and_leaves_the_earlier_result(run, points, noise, snapshot):
    run("fit points.npy -k 3 -o r.zarr")
    before = snapshot()
    process = subprocess.run(
        [*BIGCLUSTER, "fit", "noise.zarr", "-k", "8", "-o", "r.zarr", "--overwrite", "--quiet"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (2, "error: cannot write r.zarr: File too large\n")
    assert snapshot() == before


@pytest.mark.parametrize(
    ("command", "code", "unneeded"),
    [
        ("fit --help", 0, {"numpy", "rich"}),
        ("fit points.npy -k 0 -o r.zarr", 2, {"numpy"}),
        ("fit points.npy -k 3 -o points.zarr", 2, {"numba"}),
        ("fit points.zarr -k 3 -o r.zarr", 0, {"sklearn", "distributed", "pandas"}),
    ],
)
def test_a_command_imports_only_what_it_needs(points, command, code, unneeded):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "bigcluster", *command.split()],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.returncode == code
    assert "typer" in imported
    assert not imported & unneeded


@pytest.fixture
def cluster(tmp_path_factory):
    """A client of a real scheduler with two workers, whose working folder is not the test's."""
    folder = tmp_path_factory.mktemp("cluster")
    file = folder / "scheduler.json"
    common = [
        "--host=127.0.0.1",
        "--no-dashboard",
        "--dashboard-address=127.0.0.1:0",
        f"--scheduler-file={file}",
    ]
    worker = ["worker", "--nthreads=1", "--no-nanny", "--memory-limit=2GB"]
    with ExitStack() as stack:
        for role in (["scheduler", "--port=0"], worker, worker):
            stack.enter_context(started([sys.executable, "-m", "dask", *role, *common], cwd=folder))
        for _ in range(600):
            if file.exists() and file.stat().st_size:
                break
            time.sleep(0.1)
        client = stack.enter_context(Client(json.loads(file.read_text())["address"], set_as_default=False))
        client.wait_for_workers(2, timeout=60)
        yield client


def test_a_scheduler_gives_the_same_bits(run, noise, cluster, tmp_path):
    def fit(output, *more):
        arguments = [
            "fit",
            "noise.zarr",
            "-k",
            "50",
            "--max-iter",
            "5",
            "--memory",
            "1GB",
            "-o",
            output,
            *more,
        ]
        subprocess.run([*BIGCLUSTER, *arguments], check=True, timeout=120)
        result = tmp_path / output
        return {file.relative_to(result): file.read_bytes() for file in result.rglob("*") if file.is_file()}

    assert fit("remote.zarr", "--scheduler", cluster.scheduler.address) == fit("local.zarr")
    assert sum(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
