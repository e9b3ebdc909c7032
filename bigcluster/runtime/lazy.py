"""Per-row output as a dask array, computed from the source when it is asked for."""

from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np

from bigcluster.runtime.blocks import Block
from bigcluster.runtime.graph import Graph, load_span, row_inputs, span_bounds
from bigcluster.runtime.plan import Plan
from bigcluster.runtime.threads import in_task
from bigcluster.sources import Source


def lazy_map(
    source: Source,
    weights: Source | None,
    plan: Plan,
    chunk: Callable[[Block], np.ndarray],
    dtype: np.dtype,
    row_shape: tuple[int, ...],
) -> da.Array:
    name = f"bigcluster-map-{uuid4().hex}"
    apply = partial(_apply, chunk, source.dtype, dtype, plan.block_rows)
    column = (0,) * len(row_shape)
    graph: Graph = {}
    inputs = [row_inputs(graph, each, plan.span_rows, plan.n_rows) for each in (source, weights)]
    for index, (bounds, *given) in enumerate(
        zip(span_bounds(plan.span_rows, plan.n_rows), *inputs, strict=True)
    ):
        graph[name, index, *column] = (apply, *bounds, *given)
    chunks = da.core.normalize_chunks((plan.span_rows, *row_shape), (plan.n_rows, *row_shape))
    return da.Array(graph, name, chunks, meta=np.empty((0, *column), dtype))


def _apply(
    chunk: Callable[[Block], np.ndarray], working: np.dtype, dtype: np.dtype, block_rows: int, *inputs: Any
) -> np.ndarray:
    with in_task():
        parts = [chunk(part.block(working)) for part in load_span(*inputs).split(block_rows)]
    return np.concatenate(parts, dtype=dtype, casting="unsafe")
