"""Measure fits on a cluster of real dask processes, and print a Markdown table.

    python scripts/bench_cluster.py FOLDER [threads] [stock] [dask-ml] [memory] [wide] [scale] [checks]

Makes planted.zarr (2 GB) and planted10.zarr (20 GB) in FOLDER if need be. Peaks come from Linux's /proc.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import bench_data
import dask
import dask.array as da
import numpy as np
import zarr
from distributed import Client, SchedulerPlugin
from sklearn.metrics import pairwise_distances_argmin_min

from bigcluster import engine
from bigcluster.clusters.local import local_cluster
from bigcluster.lloyd.passes import pass_demand, total_dataset
from bigcluster.model import Model
from bigcluster.options import KMeansOptions
from bigcluster.results import new_result
from bigcluster.runtime import Dataset, show_progress
from bigcluster.runtime.cluster import ClusterRows
from bigcluster.runtime.plan import make_plan
from bigcluster.sources import Source, open_source

K, REPEATS = 100, 3
Rows = Iterator[tuple[str, str]]


def planted(folder: Path, times: int = 1) -> Path:
    return bench_data.planted(folder, f"planted{times if times > 1 else ''}", times * 16_000_000)


@contextmanager
def cluster(n_workers: int, memory: str = "auto", n_threads: int = 1) -> Iterator[Client]:
    with ExitStack() as stack:
        file = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "scheduler.json"

        def start(*arguments: Any) -> None:
            local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command = [sys.executable, "-m", "dask", *map(str, arguments), *local, "--scheduler-file", file]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)

        start("scheduler", "--port", 0)
        for _ in range(n_workers):
            start("worker", "--nthreads", n_threads, "--memory-limit", memory)
        client = stack.enter_context(Client(scheduler_file=file))
        client.wait_for_workers(n_workers, timeout=60)
        client.run(exec, "import bigcluster.engine, bigcluster.results, bigcluster.sources.zarr_array")
        yield client


class Phases(Counter):
    """Seconds by phase."""

    def start(self, phase: str, total: int | None) -> None:
        self._name, self._began = phase, time.perf_counter()

    def advance(self, n: int) -> None:
        pass

    def finish(self) -> None:
        self[self._name] += time.perf_counter() - self._began


def fit(path: Path, limit: str | None = None, k: int = K, **options: Any) -> tuple[float, Model]:
    """From opening the input to a stored result with labels."""
    with tempfile.TemporaryDirectory() as folder:
        began, chosen = time.perf_counter(), KMeansOptions(n_clusters=k, **options)
        with new_result(Path(folder) / "result.zarr") as draft:
            data = engine.plan_fit(open_source(path), None, chosen, limit)
            model = engine.fit(data, chosen, draft.label_sink(data.n_rows, data.block_rows))
            draft.finish(model)
        return time.perf_counter() - began, model


def typical_seconds(path: Path, limit: str | None = None) -> float:
    fit(path, limit)
    return statistics.median(fit(path, limit)[0] for _ in range(REPEATS))


def peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def watched_fit(client: Client, path: Path, **options: Any) -> tuple[float, Model, str]:
    Path("/proc/self/clear_refs").write_text("5")  # Forget this process's earlier peak.
    before = client.nthreads()
    seconds, model = fit(path, **options)
    peaks = client.run(peak_bytes)
    events = [event for topic in client.get_events().values() for _, event in topic]
    pauses = sum(isinstance(event, dict) and event.get("status") == "paused" for event in events)
    return (
        seconds,
        model,
        f"{seconds:.1f} s, {model.passes} passes; budget {model.options['memory_limit'] / 1e6:,.0f} MB; "
        f"peaks: worker {max(peaks.values()) / 1e6:,.0f} MB, driver {peak_bytes() / 1e6:,.0f} MB; "
        f"{pauses} pauses, {len(before.keys() - peaks.keys())} restarts",
    )


@contextmanager
def own_cluster(n_workers: int) -> Iterator[Client]:
    """What `--workers` starts, with a thread to each."""
    with dask.config.set(num_workers=n_workers), local_cluster(n_workers, memory_limit="4GB") as client:
        client.wait_for_workers(n_workers, timeout=60)
        yield client


def against_threads(start: Callable[[int], AbstractContextManager], folder: Path) -> Rows:
    path, limits = planted(folder), ("1GB", "4GB")
    with dask.config.set(num_workers=2):
        local = [typical_seconds(path, limit) for limit in limits]
    on_workers = []
    for n_workers in (1, 2):
        with start(n_workers):
            on_workers.append([typical_seconds(path, limit) for limit in limits])
    for limit, threads, one, two in zip(limits, local, *on_workers, strict=True):
        yield (
            f"`planted`, budget {limit}",
            f"two threads {threads:.2f} s; one worker {one:.2f} s; two workers {two:.2f} s: "
            f"{two / threads:.2f} times the threads' time, {one / two:.2f} times as fast as one",
        )


def against_dask_ml(folder: Path) -> Rows:
    from dask_ml.cluster import KMeans

    rows = zarr.open_array(planted(folder), mode="r")[::64]

    def error(centers: np.ndarray) -> float:
        return float((pairwise_distances_argmin_min(rows.astype("f8"), centers.astype("f8"))[1] ** 2).sum())

    with tempfile.TemporaryDirectory() as scratch, cluster(2) as client:
        path = Path(scratch) / "rows.zarr"
        zarr.create_array(path, data=rows, chunks=(len(rows) // 4, rows.shape[1]))
        client.run(exec, "import dask_ml.cluster")
        ours, our_error = typical_seconds(path), error(fit(path)[1].centers)
        began = time.perf_counter()
        centers = KMeans(K, random_state=0).fit(da.from_zarr(path).persist()).cluster_centers_
        theirs = time.perf_counter() - began
    yield (
        f"dask-ml, {len(rows):,} rows of `planted`",
        f"{ours:.2f} s against {theirs:.1f} s: {theirs / ours:.0f} times as fast; "
        f"SSE {our_error:.4g} against {error(centers):.4g}",
    )


def small_workers(folder: Path) -> Rows:
    with cluster(2, "1GB") as client, show_progress(phases := Phases()):
        text = watched_fit(client, planted(folder, 10))[2]
    yield "`planted10`, two workers of 1 GB", f"{text}; solving {phases['Solving']:.2f} s"


def many_wide_clusters(folder: Path) -> Rows:
    n_rows, width, k, rng = 200_000, 768, 20_000, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch, cluster(2, "4GB") as client:
        stored = zarr.create_array(scratch, shape=(n_rows, width), chunks=(4000, width), dtype="f4")
        centers = rng.standard_normal((k, width), np.float32)
        for start in range(0, n_rows, 4000):
            noise = rng.standard_normal((4000, width), np.float32)
            stored[start : start + 4000] = 2 * centers[rng.integers(k, size=4000)] + noise
        del centers
        text = watched_fit(client, Path(scratch), k=k, effort="fast", max_passes=3)[2]
    yield f"{n_rows:,} x {width}, k={k:,}, two workers of 4 GB", text


class Generated(Source):
    def read_into(self, out: np.ndarray, start: int) -> None:
        np.random.default_rng(start).random(dtype=np.float32, out=out)


class Meter(SchedulerPlugin):
    name = "meter"
    n_tasks = n_bytes = 0

    def start(self, scheduler: Any) -> None:
        update_graph = scheduler.stream_handlers["update-graph"]

        async def measured(**message: Any) -> None:
            self.n_bytes += sum(memoryview(frame).nbytes for frame in message["expr_ser"].frames)
            await update_graph(**message)

        scheduler.stream_handlers["update-graph"] = measured

    def update_graph(self, scheduler: Any, *, tasks: list, **others: Any) -> None:
        self.n_tasks += len(tasks)


def scheduler_cost(folder: Path) -> Rows:
    """Blocks are tiny, so that two cores get through them, and 1,000 threads stand for as many workers."""

    def reading(dask_scheduler: Any) -> np.ndarray:
        meter = dask_scheduler.plugins["meter"]
        return np.array([meter.n_tasks, meter.n_bytes, time.process_time()])

    n_blocks, demand = 100_000, pass_demand(K, 32)._replace(row_bytes=10**6)
    centers = np.random.default_rng(0).random((K, 32), np.float32)
    data = Dataset(Generated("generated", (256 * n_blocks, 32), np.dtype("f4")), None, demand, "1GB")
    for n_threads in (2, 1000):
        with cluster(2, "2GB", n_threads // 2) as client:
            client.register_plugin(Meter())
            before, began = client.run_on_scheduler(reading), time.process_time()
            total_dataset(data, "Pass", "raise", None, centers, 64)
            driver = time.process_time() - began
            n_tasks, n_bytes, scheduler = client.run_on_scheduler(reading) - before
        yield (
            f"a pass over {data.n_blocks:,} blocks, {n_threads:,} threads",
            f"{n_tasks:,.0f} tasks, {n_bytes / 1e3:,.0f} kB of graph; "
            f"CPU time: driver {driver:.2f} s, scheduler {scheduler:.2f} s",
        )


def checking_cost(folder: Path) -> Rows:
    yield from input_checks()
    yield from label_checks(folder)


def input_checks() -> Rows:
    """With 64 tasks, which is the most that a check gets."""
    n_files, demand = 2**17, pass_demand(K, 32)
    with tempfile.TemporaryDirectory() as scratch:
        zarr.create_array(scratch, shape=(n_files, 32), chunks=(1, 32), dtype="f4", compressors=None)
        for row in range(n_files):
            Path(scratch, f"c/{row}").mkdir(parents=True)
            Path(scratch, f"c/{row}/0").write_bytes(bytes(128))
        open_source(scratch)
        began = time.perf_counter()
        source = open_source(scratch)
        yield "opening the input", f"{(time.perf_counter() - began) / n_files * 1e6:.1f} µs a file"
        with cluster(2) as client:
            rows = ClusterRows(client, source, None, make_plan(source.layout, None, demand, 10**9), 10**9)
            before, began = client.run_on_scheduler(time.process_time), time.process_time()
            source.check_unchanged(rows.spread)
            driver = time.process_time() - began
            scheduler = client.run_on_scheduler(time.process_time) - before
    yield "checking it on the workers", f"CPU time: driver {driver:.2f} s, scheduler {scheduler:.2f} s"


def label_checks(folder: Path) -> Rows:
    n_blocks, model = 50_000, fit(planted(folder))[1]
    with tempfile.TemporaryDirectory() as scratch, new_result(Path(scratch) / "result.zarr") as draft:
        labels = draft.label_sink(n_blocks, 1)
        for start in range(n_blocks):
            labels.write(start, np.zeros(1, np.int32))
        began = time.perf_counter()
        draft.finish(model)
        each = (time.perf_counter() - began) / n_blocks
    yield "checking that all labels are stored", f"{each * 1e6:.1f} µs a block"


CASES: dict[str, Callable[[Path], Rows]] = {
    "threads": partial(against_threads, own_cluster),
    "stock": partial(against_threads, partial(cluster, memory="6GB")),
    "dask-ml": against_dask_ml,
    "memory": small_workers,
    "wide": many_wide_clusters,
    "scale": scheduler_cost,
    "checks": checking_cost,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", help="all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(unknown)}")
    print("| Case | Measured |\n|---|---|")
    for name in arguments.cases or CASES:
        for case, text in CASES[name](arguments.folder):
            print(f"| {case} | {text} |", flush=True)


if __name__ == "__main__":
    main()
