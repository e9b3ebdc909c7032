"""Labelling rows in memory with given centres."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from bench_fit import Table
from bench_peers import median_seconds

COLUMNS, CLUSTERS = (2, 4, 8, 16, 32, 128, 768, 1536), (8, 64, 256, 1024, 4096)


def _fitted(kind: Any, d: int, k: int) -> tuple[Any, np.ndarray]:
    """A model, and shapeless rows for it: these leave the most near ties."""
    n = int(min(4e6, 6e7 / d, 3e10 / (k * (d + 8))))
    rows = np.random.default_rng(0).standard_normal((max(n, 4 * k), d), "f4")
    return kind(k, init=rows[:k].copy(), n_init=1, max_iter=1).fit(rows[: 4 * k]), rows[:n]


def _seconds(function: Any) -> float:
    time.sleep(0.15)  # The threads of the last library spin for a while before they rest.
    return median_seconds(function, 3)


def _read(rows: np.ndarray) -> None:
    import dask.system

    with ThreadPoolExecutor(dask.system.CPU_COUNT) as pool:
        list(pool.map(np.max, np.array_split(rows.view("i4"), dask.system.CPU_COUNT)))


def _lead(d: int, k: int) -> str:
    import faiss
    import sklearn.cluster
    import sklearnex.cluster

    import bigcluster

    ours, rows = _fitted(bigcluster.KMeans, d, k)
    index = faiss.IndexFlatL2(d)
    index.add(ours.cluster_centers_)
    peers = [_fitted(library.KMeans, d, k)[0].predict for library in (sklearn.cluster, sklearnex.cluster)]
    fastest = min(_seconds(partial(peer, rows)) for peer in [*peers, partial(index.search, k=1)])
    seconds = _seconds(partial(ours.predict, rows))
    reads = seconds / _seconds(partial(_read, rows))
    return f"{fastest / seconds:.1f}" + (f" ({reads:.1f} reads)" if reads < 3 else "")


def predict(_: Path) -> Table:
    yield "times faster than the fastest peer", *(f"k={k}" for k in CLUSTERS)
    for d in COLUMNS:
        yield f"d={d}", *(_lead(d, k) for k in CLUSTERS)


def threads(_: Path) -> Table:
    import dask

    from bigcluster import KMeans

    yield "predict", "one thread (s)", "two threads (s)", "ratio"
    for d, k in (2, 4096), (16, 1024), (128, 1024), (768, 1024):
        model, rows = _fitted(KMeans, d, k)
        rows, seconds = np.tile(rows, (4, 1)), []
        for count in 1, 2:
            with dask.config.set(num_workers=count):
                seconds.append(_seconds(partial(model.predict, rows)))
        yield f"d={d}, k={k}", *(f"{each:.3f}" for each in seconds), f"{seconds[0] / seconds[1]:.2f}"
