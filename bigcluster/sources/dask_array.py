"""A dask array."""

import sys
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any

import dask
import numpy as np
from dask.core import flatten
from dask.optimization import cull

from bigcluster.errors import InputError
from bigcluster.sources.base import Source

_preparing = threading.Lock()


class DaskSource(Source):
    """Locally, a read computes just its chunks on the calling thread, so that the memory plan holds."""

    def __init__(self, array: Any, name: str) -> None:
        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        super().__init__(name, array.shape, array.dtype)
        self.array = array if array.ndim == 2 else array[:, np.newaxis]
        heights, widths = self.array.chunks
        self.chunk_rows = int(max(heights))
        # A chunk, its input and one temporary; what the user's functions need beyond that is unknown.
        self.buffer_bytes = 3 * self.chunk_rows * int(max(widths)) * array.dtype.itemsize
        self._row_edges = [0, *accumulate(heights)]
        self._column_edges = [0, *accumulate(widths)]
        self._graph: tuple[dict, list] | None = None
        self.origins = tuple(_stored_inputs(array))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_graph": None}

    def as_dask(self, chunk_rows: int) -> Any:
        return self.array.map_blocks(_unmasked, meta=np.empty((0, 0), self.array.dtype)).rechunk(
            (chunk_rows, -1)
        )

    def read_into(self, out: np.ndarray, start: int) -> None:
        with _preparing:
            graph, keys = self._graph = self._graph or _prepare(self.array)
        edges, stop = self._row_edges, start + len(out)
        for index in range(bisect_right(edges, start) - 1, bisect_left(edges, stop)):
            top, bottom = edges[index : index + 2]
            low, high = max(top, start), min(bottom, stop)
            for key, left, right in zip(
                keys[index], self._column_edges, self._column_edges[1:], strict=False
            ):
                if low == high or left == right:
                    continue
                chunk = _unmasked(dask.get(cull(graph, [key])[0], key))
                if chunk.shape != (bottom - top, right - left):
                    expected = (bottom - top, right - left)
                    raise InputError(
                        f"{self.name} declares a chunk of shape {expected} that is {chunk.shape}"
                    )
                out[low - start : high - start, left:right] = chunk[low - top : high - top]


def _unmasked(chunk: Any) -> np.ndarray:
    if np.ma.is_masked(chunk):
        raise InputError("the dask array has masked values: mark them as missing with NaN")
    return np.asarray(chunk)


def _stored_inputs(array: Any) -> Iterator[Source]:
    """The zarr arrays that `from_zarr` put into the graph, so that changes to them are noticed."""
    if "zarr" not in sys.modules:
        return
    from bigcluster.sources.zarr_array import ZarrSource

    for name, layer in array.__dask_graph__().layers.items():
        if name.startswith("original-"):
            stored = getattr(layer[name], "value", layer[name])
            if isinstance(stored, sys.modules["zarr"].Array):
                with suppress(InputError):  # not a matrix of numbers until the graph makes it one
                    yield ZarrSource(stored)


def _prepare(array: Any) -> tuple[dict, list]:
    """The array's graph and keys, with what all chunks share computed: the mean in `x - x.mean(0)`, say.

    Otherwise every chunk would compute that again from all the others.
    """
    (array,) = dask.optimize(array)
    graph, keys = dict(array.__dask_graph__()), array.__dask_keys__()
    if len(keys) > 1:
        first, last = (cull(graph, list(flatten(row)))[1] for row in (keys[0], keys[-1]))
        common = first.keys() & last.keys()
        own = {key: needs for key, needs in (first | last).items() if key not in common}
        shared = list({key for needs in own.values() for key in needs if key in common})
        values = dask.get(cull(graph, shared)[0], shared)
        graph.update({key: (dask.core.literal(value),) for key, value in zip(shared, values, strict=True)})
    return graph, keys
