"""Whole commands on stored data."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import bench_data
import numpy as np
from bench_fit import Table
from bench_peers import median_seconds

PLAIN_READ = (
    "import sys, dask.array as da; da.from_zarr(sys.argv[1]).map_blocks(lambda x: x[:1].copy()).compute()"
)
SQUEEZED = [
    ("pixels", 64, "380MB"),
    ("fashion", 10, "400MB"),
    ("fashion", 256, "400MB"),
    ("tokens", 1024, "600MB"),
]

# A child starts with its parent's peak, so a small process in between does the measuring.
MEASURING = """
import resource, subprocess, sys
subprocess.check_call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


class Process(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def _python(*arguments: Any, **environment: str) -> Process:
    command = [sys.executable, "-S", "-c", MEASURING, sys.executable, *map(str, arguments)]
    began = time.perf_counter()
    *output, peak = subprocess.check_output(command, env=os.environ | environment, text=True).splitlines()
    return Process(time.perf_counter() - began, int(peak), "\n".join(output))


def _fit(data: Path, k: int, *options: str, **environment: str) -> tuple[Process, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        arguments = "fit", data, "-k", k, "-o", Path(folder, "result.zarr"), "--json", "--quiet", *options
        process = _python("-m", "bigcluster", *arguments, **environment)
    return process, json.loads(process.output)


def planted(folder: Path) -> Table:
    yield "k=100, --memory 1GB", "seconds", "plain read", "ratio", "peak (MB)", "passes", "error / (n d)"
    for name, n in ("planted", 16_000_000), ("planted10", 160_000_000):
        store = bench_data.planted(folder, name, n)
        read = min(
            _python("-c", PLAIN_READ, store).seconds for _ in range(2)
        )  # The first fills the page cache.
        (seconds, peak, _), result = _fit(store, 100, "--memory", "1GB")
        times = f"{seconds:.1f}", f"{read:.1f}", f"{seconds / read:.1f}"
        yield (
            f"{n:,} x 32",
            *times,
            f"{peak / 1e6:.0f}",
            result["passes"],
            f"{result['inertia'] / n / 32:.5f}",
        )


def squeezed(folder: Path) -> Table:
    yield "float64 .npy", "in memory (s)", "limit", "peak (MB)", "seconds", "passes", "error beside in memory"
    for name, k, limit in SQUEEZED:
        with tempfile.NamedTemporaryFile(suffix=".npy") as file:
            np.save(file, np.load(bench_data.real(folder, name)).astype("f8"))
            file.flush()
            (roomy, whole), (tight, streamed) = (
                _fit(Path(file.name), k),
                _fit(Path(file.name), k, "--memory", limit),
            )
        costs = f"{tight.peak_bytes / 1e6:.0f}", f"{tight.seconds:.1f}", streamed["passes"]
        yield (
            f"{name}, k={k}",
            f"{roomy.seconds:.1f}",
            limit,
            *costs,
            f"{streamed['inertia'] / whole['inertia'] - 1:+.2%}",
        )


def start(_: Path) -> Table:
    yield "command", "seconds"
    yield "`--help`", f"{median_seconds(partial(_python, '-m', 'bigcluster', '--help'), 5):.2f}"
    with tempfile.TemporaryDirectory() as cache:
        np.save(data := Path(cache, "rows.npy"), bench_data.generated(1000, 4, 8, "f4"))
        for which in "the first ever", "a later":
            yield f"{which} `fit` of 1,000 rows", f"{_fit(data, 8, NUMBA_CACHE_DIR=cache)[0].seconds:.1f}"
