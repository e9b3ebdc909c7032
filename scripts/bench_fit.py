"""Fits in memory. Each part yields a table's header, and then its rows."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from bench_data import generated, real
from bench_peers import Run, measure, median_seconds

Table = Iterator[Sequence[Any]]
Runs = dict[str, Run | str]

WORKLOADS = [("pixels", 64), ("cities", 1000), ("fashion", 10), ("fashion", 256), ("tokens", 1024)]
OURS = ["bigcluster", "bigcluster fast"]
CAREFUL_PEERS = ["scikit-learn", "intelex"]
QUICK_PEERS = [
    "MiniBatchKMeans",
    "faiss",
    "faiss SuperKmeans",
    "SuperKMeans",
    "SuperKMeans sq8",
    "SuperKMeans flat sq8",
]

SHAPES = [  # rows, columns, k, blobs, type
    (1_000, 1, 2, 2, "float64"),
    (5_000, 1536, 20, 1, "float32"),
    (20_000, 64, 500, 100, "float64"),
    (100_000, 1536, 64, 200, "float32"),
    (300_000, 24, 100, 1, "float32"),
    (500_000, 96, 4096, 1000, "uint8"),
    (1_000_000, 2, 16_384, 50, "float32"),
    (2_000_000, 12, 2, 1, "float64"),
    (5_000_000, 1, 256, 30, "float32"),
    (50_000_000, 3, 32, 40, "uint8"),
]


def _rows(folder: Path, name: str) -> np.ndarray:
    return np.load(real(folder, name)).astype("f4")


def _lowest_peer_error(runs: Runs) -> float:
    errors = {name: run.error for name, run in runs.items() if isinstance(run, Run)}
    return min(
        (error for name, error in errors.items() if "bigcluster" not in name), default=min(errors.values())
    )


def _cells(runs: Runs) -> list[str]:
    """Seconds, and the error beside the lowest of any peer."""
    lowest = _lowest_peer_error(runs)
    return [
        run if isinstance(run, str) else f"{run.seconds:.3g} ({run.error / lowest - 1:+.2%})"
        for run in runs.values()
    ]


def _lead(runs: Runs, peers: list[str], tolerance: float = 0.0) -> str:
    """Against the hardest of these peers: how many times sooner one of our efforts reaches its error."""
    ours = [run for name in OURS if isinstance(run := runs[name], Run)]
    leads = [
        max(
            (peer.seconds / run.seconds for run in ours if run.error <= peer.error * (1 + tolerance)),
            default=0,
        )
        for name in peers
        if isinstance(peer := runs[name], Run)
    ]
    return f"{min(leads):.1f}"


def race(folder: Path) -> Table:
    results = {
        f"{name}, k={k}": {
            who: measure(who, _rows(folder, name), k) for who in OURS + CAREFUL_PEERS + QUICK_PEERS
        }
        for name, k in WORKLOADS
    }
    yield "", *results
    yield from zip(OURS + CAREFUL_PEERS + QUICK_PEERS, *map(_cells, results.values()), strict=True)
    seconds = [
        {name: getattr(run, "seconds", np.inf) for name, run in runs.items()} for runs in results.values()
    ]
    leads = [min(each[name] for name in CAREFUL_PEERS) / each["bigcluster"] for each in seconds]
    mean = np.exp(np.log(leads).mean())
    yield (
        f"lead over scikit-learn and intelex (geometric mean {mean:.0f})",
        *(f"{lead:.0f}" for lead in leads),
    )
    yield (
        "least lead over the others, at their error",
        *(_lead(runs, QUICK_PEERS) for runs in results.values()),
    )
    _plot(results, folder / "race.png")


def _plot(results: dict[str, Runs], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 6.5), layout="constrained")
    *panels, key = figure.subplots(2, 3).flat
    markers = {}
    for panel, (title, runs) in zip(panels, results.items(), strict=True):
        for shape, (number, (name, run)) in zip("**oosD^vPX", enumerate(runs.items()), strict=True):
            if isinstance(run, Run):
                excess, size = 100 * (run.error / _lowest_peer_error(runs) - 1), 200 if name in OURS else 45
                markers[name] = panel.scatter(run.seconds, excess, size, f"C{(number + 3) % 10}", shape)
        panel.set_yscale("symlog", linthresh=1)
        panel.set(title=title, xscale="log", xlabel="seconds", ylabel="error above the best peer's (%)")
        panel.yaxis.set_major_formatter("{x:g}")
        panel.xaxis.set_major_formatter("{x:g}")
        panel.margins(0.1)
        panel.grid(alpha=0.3)
    key.axis("off")
    key.legend(markers.values(), markers, loc="center", title="Lower left is better", labelspacing=0.9)
    figure.savefig(path, dpi=90)


def shapes(_: Path) -> Table:
    peers = ["intelex", "faiss", "SuperKMeans"]
    yield "rows x columns, k, blobs, type", *OURS, *peers, "least lead"
    for n, d, k, blobs, dtype in SHAPES:
        rows = generated(n, d, blobs, dtype)
        runs = {name: measure(name, rows, k, limit=20) for name in OURS + peers}
        yield f"{n:,} x {d}, {k:,}, {blobs}, {dtype}", *_cells(runs), _lead(runs, peers, tolerance=1e-3)


def large_k(folder: Path) -> Table:
    names = ["bigcluster fast", "SuperKMeans exact"]
    yield "1,000,000 x 128, k=65,536", *names
    for title, rows in ("windows", _rows(folder, "windows")), ("blobs", generated(10**6, 128, 10_000, "f4")):
        yield title, *_cells({name: measure(name, rows, 65_536) for name in names})


def best(folder: Path) -> Table:
    names = ["bigcluster best", "bkmeans"]
    yield "", *names
    for name, k in WORKLOADS:
        yield (
            f"{name}, k={k}",
            *_cells({who: measure(who, _rows(folder, name), k, limit=150) for who in names}),
        )


def small(_: Path) -> Table:
    import sklearn.cluster

    import bigcluster

    yield "1,000 rows: columns, k, blobs", "fit (ms)", "scikit-learn", "predict one row (ms)", "scikit-learn"
    for d, k, blobs in (2, 3, 3), (8, 8, 1), (32, 10, 10), (128, 8, 1), (16, 50, 50), (768, 100, 100):
        rows = generated(1000, d, blobs, "f8")
        models = [library.KMeans(k) for library in (bigcluster, sklearn.cluster)]
        fits = [median_seconds(partial(model.fit, rows), 51) for model in models]
        predictions = [median_seconds(partial(model.predict, rows[:1]), 201) for model in models]
        yield f"{d}, {k}, {blobs}", *(f"{1000 * seconds:.3g}" for seconds in fits + predictions)


def battery(folder: Path) -> Table:
    """Needs FOLDER/battery, with X in each NAME.npz, and each name's k and sse in lowest_sse.json."""
    import sklearn.cluster

    from bigcluster import KMeans

    makers = {
        "default": KMeans,
        "best": partial(KMeans, effort="best"),
        "scikit-learn": sklearn.cluster.KMeans,
    }
    known = folder / "battery" / "lowest_sse.json"
    yield "seeds of 100 within 0.1% of the lowest known error", *makers
    for name, lowest in (json.loads(known.read_text()) if known.exists() else {}).items():
        rows = np.load(known.with_name(f"{name}.npz"))["X"]
        errors = [
            [make(lowest["k"], random_state=seed).fit(rows).inertia_ for seed in range(100)]
            for make in makers.values()
        ]
        yield name, *np.count_nonzero(np.array(errors) <= 1.001 * lowest["sse"], axis=1)
