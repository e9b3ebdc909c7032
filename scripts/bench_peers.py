"""Run one k-means in a process of its own, and measure its time to centres and labels, and its error."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

Fit = Callable[[np.ndarray, int, int], tuple[np.ndarray, np.ndarray]]
SEEDS = 1, 2, 3
REPEAT_BELOW = 5
"""Seconds. A slower fit runs once."""


def _estimator(module: str, name: str, **options: Any) -> Fit:
    def fit(rows: np.ndarray, k: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        model = getattr(import_module(module), name)(n_clusters=k, random_state=seed, **options).fit(rows)
        return model.cluster_centers_, model.labels_ if name != "BKMeans" else model.predict(rows)

    return fit


def _faiss(name: str) -> Fit:
    def fit(rows: np.ndarray, k: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        faiss, rows = import_module("faiss"), rows.astype("f4", copy=False)
        trainer = getattr(faiss, name)(rows.shape[1], k, seed=seed)
        trainer.train(rows)
        return trainer.centroids, faiss.knn(rows, trainer.centroids, 1)[1].ravel()

    return fit


def _superkmeans(labelling: str = "assign_training_points", **options: Any) -> Fit:
    def fit(rows: np.ndarray, k: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        rows = rows.astype("f4", copy=False)
        trainer = import_module("superkmeans").SuperKMeans(k, rows.shape[1], seed=seed, **options)
        centers = trainer.train(rows)
        return centers, getattr(trainer, labelling)(rows, centers)

    return fit


CONTENDERS: dict[str, Fit] = {
    "bigcluster": _estimator("bigcluster", "KMeans"),
    "bigcluster fast": _estimator("bigcluster", "KMeans", effort="fast"),
    "bigcluster best": _estimator("bigcluster", "KMeans", effort="best"),
    "scikit-learn": _estimator("sklearn.cluster", "KMeans"),
    "intelex": _estimator("sklearnex.cluster", "KMeans"),
    "MiniBatchKMeans": _estimator("sklearn.cluster", "MiniBatchKMeans"),
    "bkmeans": _estimator("bkmeans", "BKMeans"),
    "faiss": _faiss("Kmeans"),
    "faiss SuperKmeans": _faiss("SuperKmeans"),
    "SuperKMeans": _superkmeans(),
    "SuperKMeans sq8": _superkmeans(quantizer="sq8"),
    "SuperKMeans flat sq8": _superkmeans(
        quantizer="sq8", hierarchical=False, sampling_fraction=1.0, iters=25
    ),
    "SuperKMeans exact": _superkmeans("assign"),
}


class Run(NamedTuple):
    seconds: float
    error: float


def squared_error(rows: np.ndarray, centers: np.ndarray, labels: np.ndarray) -> float:
    """In float64, trusting nobody's own figure."""
    centers, step = np.asarray(centers, float), max(1, 2**20 // rows.shape[1])
    gaps = (rows[at : at + step] - centers[labels[at : at + step]] for at in range(0, len(rows), step))
    return sum(float(np.einsum("ij,ij", gap, gap)) for gap in gaps)


def _measure(name: str, rows: np.ndarray, k: int, answer: Any) -> None:
    try:
        CONTENDERS[name](rows[:: max(1, len(rows) // 4096)].copy(), min(k, 16), 0)  # Imports and loads code.
        runs = []
        for seed in SEEDS:
            began = time.perf_counter()
            found = CONTENDERS[name](rows, k, seed)
            runs.append(Run(time.perf_counter() - began, squared_error(rows, *found)))
            if runs[0].seconds > REPEAT_BELOW:
                break
        answer.send(Run(*map(statistics.median, zip(*runs, strict=True))))
    except (RuntimeError, ValueError):  # Some peers refuse few dimensions.
        answer.send("refused")


def measure(name: str, rows: np.ndarray, k: int, limit: float = 600) -> Run | str:
    """The medians over the seeds, or why there are none."""
    context = multiprocessing.get_context(
        "spawn"
    )  # A forked child hangs in OpenMP if its parent has used it.
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_measure, args=(name, rows, k, theirs))
    child.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(limit) else f"over {limit:.0f} s"
    except EOFError:
        return "crashed"
    finally:
        child.kill()
        child.join()


def median_seconds(function: Callable[[], Any], repeats: int) -> float:
    """After one call to warm up."""
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])
