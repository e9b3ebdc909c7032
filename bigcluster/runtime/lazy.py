"""Per-row output as a dask array, computed from the source when it is asked for."""

from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from bigcluster.runtime.blocks import Block, Span
from bigcluster.runtime.graph import span_tasks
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
    graph, spans = span_tasks(source, weights, plan.span_rows)
    apply = partial(_apply, chunk, source.dtype, dtype, plan.block_rows)
    column = (0,) * len(row_shape)
    graph.update({(name, index, *column): (apply, span) for index, span in enumerate(spans)})
    chunks = da.core.normalize_chunks((plan.span_rows, *row_shape), (plan.n_rows, *row_shape))
    layers: Any = HighLevelGraph.from_collections(name, graph, dependencies=())
    return da.Array(layers, name, chunks, meta=np.empty((0, *column), dtype))


def _apply(
    chunk: Callable[[Block], np.ndarray], working: np.dtype, dtype: np.dtype, block_rows: int, span: Span
) -> np.ndarray:
    with in_task():
        parts = [chunk(part.block(working)) for part in span.split(block_rows)]
    return np.concatenate(parts, dtype=dtype, casting="unsafe")
