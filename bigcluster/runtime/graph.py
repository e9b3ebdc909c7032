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


def is_stored(source: Source) -> bool:
    """Whether a worker can read it for itself, with no dask graph and nothing from the driver."""
    return not source.in_memory and type(source).as_dask is Source.as_dask


def row_inputs(graph: Graph, source: Source | None, span_rows: int, n_rows: int) -> list[Any]:
    """For each span, what `load_span` takes as its rows or weights. Adds the tasks that this needs."""
    starts = range(0, n_rows, span_rows)
    if source is None:
        return [None] * len(starts)
    if source.in_memory:
        return [source.read(start, start + span_rows) for start in starts]
    if (array := source.as_dask(span_rows)) is None:
        return [_add_opening(graph, source)] * len(starts)
    checks = [_add_opening(graph, origin) for origin in source.origins]
    (array,) = dask.optimize(array)
    graph.update(array.__dask_graph__())
    return [(_after, checks, key) for key in flatten(array.__dask_keys__())]


def load_span(start: int, stop: int, rows: Source | np.ndarray, weights: Source | np.ndarray | None) -> Span:
    def load(given: Source | np.ndarray) -> np.ndarray:
        if not isinstance(given, Source):
            return given
        given.check_visible(worker_name())
        return given.read(start, stop)

    return Span(start, load(rows), None if weights is None else load(weights))


def span_bounds(span_rows: int, n_rows: int) -> list[tuple[int, int]]:
    return [(start, min(start + span_rows, n_rows)) for start in range(0, n_rows, span_rows)]


def current_worker() -> Any:
    """The distributed worker whose task this thread runs, or None."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].get_worker()
    return None


def _add_opening(graph: Graph, source: Source) -> str:
    # A new key every time: dask reuses the result of a known key, even when the file has changed.
    key = f"bigcluster-open-{uuid4().hex}"
    graph[key] = (_unchanged, (literal(source),))
    return key


def _unchanged(source: Source) -> Source:
    source.check_visible(worker_name())
    source.check_unchanged()
    return source


def _after(checks: list[Source], rows: np.ndarray) -> np.ndarray:
    return rows


def worker_name() -> str | None:
    worker = current_worker()
    return None if worker is None else f"worker {worker.address}"
