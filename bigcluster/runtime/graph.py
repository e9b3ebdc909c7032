"""Reading as dask tasks, for workers and for lazy results."""

import sys
from contextlib import suppress
from typing import Any
from uuid import uuid4

import dask
import numpy as np
from dask.core import flatten, literal

from bigcluster.runtime.blocks import Span
from bigcluster.sources import Source

Graph = dict[Any, Any]


def span_tasks(source: Source, weights: Source | None, span_rows: int) -> tuple[Graph, list[Any]]:
    """A graph, and a task on it for each span.

    Every call makes new keys: dask reuses the result of a known key, even when the file has changed.
    """
    graph: Graph = {}
    starts = range(0, source.n_rows, span_rows)
    rows = _row_tasks(graph, source, starts)
    weighting = [None] * len(starts) if weights is None else _row_tasks(graph, weights, starts)
    return graph, [(_span, *parts) for parts in zip(starts, rows, weighting, strict=True)]


def _row_tasks(graph: Graph, source: Source, starts: range) -> list[Any]:
    bounds = [(start, min(start + starts.step, source.n_rows)) for start in starts]
    if source.in_memory:
        return [source.read(start, stop) for start, stop in bounds]
    if (array := source.as_dask(starts.step)) is not None:
        (array,) = dask.optimize(array)
        graph.update(array.__dask_graph__())
        return list(flatten(array.__dask_keys__()))
    opened = f"bigcluster-open-{uuid4().hex}"
    graph[opened] = (_unchanged, (literal(source),))
    return [(_read, opened, start, stop) for start, stop in bounds]


def _unchanged(source: Source) -> Source:
    source.check_visible(_worker_name())
    source.check_unchanged()
    return source


def _read(source: Source, start: int, stop: int) -> np.ndarray:
    source.check_visible(_worker_name())
    return source.read(start, stop)


def _span(start: int, rows: Any, weights: Any) -> Span:
    return Span(start, np.asarray(rows), None if weights is None else np.asarray(weights))


def current_worker() -> Any:
    """The distributed worker whose task this thread runs, or None."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].get_worker()
    return None


def _worker_name() -> str | None:
    worker = current_worker()
    return None if worker is None else f"worker {worker.address}"
