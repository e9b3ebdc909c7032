"""Real `dask scheduler` and `dask worker` processes on loopback."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest
import zarr
from distributed import Client

from bigcluster.runtime import shares


class Cluster:
    def __init__(self, folder):
        self.file, self.started, self.workers = folder / "scheduler.json", [], {}
        self.scheduler = self._start("scheduler", "--port", "0")
        self.client = Client(scheduler_file=self.file, set_as_default=False, timeout=120)

    def _start(self, *arguments, **environment):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *local, "--scheduler-file", self.file]
        self.started.append(
            subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.DEVNULL)
        )
        return self.started[-1]

    def add(self, memory="4GB", **environment):
        """Start a worker, and give its name without waiting for it."""
        name = f"worker-{len(self.started)}"
        arguments = "--no-nanny", "--nthreads", "1", "--memory-limit", memory, "--name", name
        self.workers[name] = self._start("worker", *arguments, **environment)
        return name

    def kill(self, *names):
        for name in names:
            process = self.workers.pop(name)
            process.kill()
            process.wait()

    def addresses(self):
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        return {worker["name"]: address for address, worker in workers.items()}

    def resize(self, count):
        self.kill(*list(self.workers)[count:])
        while len(self.workers) < count:
            self.add()
        self.settle()

    def settle(self):
        self.until(lambda: self.addresses().keys() == self.workers.keys())

    @staticmethod
    def until(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def close(self):
        self.client.close()
        for process in self.started:
            process.kill()
            process.wait()


@pytest.fixture(scope="package")
def processes(tmp_path_factory):
    started = Cluster(tmp_path_factory.mktemp("cluster"))
    yield started
    started.close()


@pytest.fixture
def cluster(processes, monkeypatch):
    """In use, and with as many tasks to a small pass as to a long one."""
    monkeypatch.setattr(shares, "TASK_WORK", 1)
    with Client(scheduler_file=processes.file):
        yield processes


@pytest.fixture
def own_cluster(tmp_path):
    started = Cluster(tmp_path)
    yield started
    started.close()


@pytest.fixture(scope="package")
def store(tmp_path_factory):
    """38 MB with no clusters in it, so that every pass changes some labels."""
    path = tmp_path_factory.mktemp("data") / "rows.zarr"
    rows = np.random.default_rng(0).random((600_000, 16), np.float32)
    zarr.create_array(path, data=rows, chunks=(10_000, 16), compressors=None)
    return path
