"""A source with its memory plan: what every method makes its passes over."""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from bigcluster.runtime.blocks import Block, Job, LabelArray, LabelSink
from bigcluster.runtime.budget import default_budget, memory_budget
from bigcluster.runtime.checkpoint import Checkpoint
from bigcluster.runtime.cluster import ClusterRows
from bigcluster.runtime.crew import active_client
from bigcluster.runtime.local import LocalRows
from bigcluster.runtime.plan import INLINE_WORK, Demand, balanced_rows, make_plan, row_cost
from bigcluster.runtime.threads import parallel_map
from bigcluster.runtime.tree import MergeTree
from bigcluster.sources import Source, checked_weights

T = TypeVar("T")

GATHER_BYTES = 2**21


def job_budget(source: Source, demand: Callable[[int], Demand], limit: str | int | None) -> int:
    """A few rows in memory are never sent to workers, so their default budget need not wait for one."""
    if limit is None and source.in_memory:
        cost = row_cost(demand(default_budget()).work_per_row, source.n_features)
        if source.n_rows * cost <= INLINE_WORK:
            return default_budget()
    return memory_budget(limit)


class Dataset:
    """Rows in blocks. A pass calls `chunk` on every block and merges the results in a fixed tree.

    `chunk` and `combine` are pure and picklable, and `combine(left, right)` leaves its arguments unchanged.
    """

    def __init__(
        self, source: Source, weights: Source | None, demand: Demand, memory_limit: str | int | None = None
    ) -> None:
        self.source, self.weights = source, weights
        self.n_rows, self.n_features, self.dtype = source.n_rows, source.n_features, source.dtype
        self.memory_limit = job_budget(source, lambda _: demand, memory_limit)
        plan = make_plan(source.layout, weights.layout if weights else None, demand, self.memory_limit)
        self.block_rows = plan.block_rows  # of every block but the last
        self.n_blocks = plan.n_blocks
        self.resident = plan.resident  # all rows fit in the budget, so passes are cheap
        self.spare_bytes = plan.spare_bytes  # what the driver may spend on a sample, summary and solver
        self.passes = 0
        self.transform: Callable[[np.ndarray], np.ndarray] | None = None  # for the rows of every block
        self.checkpoint: Checkpoint | None = None  # set it before the first pass
        self._plan = plan
        self._local = LocalRows(source, weights, plan)
        self._cluster: ClusterRows | None = None

    def reduce(self, phase: str, chunk: Callable[[Block], T], combine: Callable[[T, T], T]) -> T:
        self.passes += 1
        return self._run(phase, Job(self._transforming(chunk), combine, None, self.dtype))

    def label(
        self,
        phase: str,
        chunk: Callable[[Block], tuple[np.ndarray, T]],
        combine: Callable[[T, T], T],
        sink: LabelSink,
    ) -> T:
        """A pass whose `chunk` also gives the block's labels, which go to `sink`."""
        self.passes += 1
        return self._run(phase, Job(self._transforming(chunk), combine, sink, self.dtype))

    def take(self, row_numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The rows with these sorted numbers, and their weights."""
        rows, weights = self._take(row_numbers)
        return rows if self.transform is None else self.transform(rows), weights

    def _take(self, row_numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        if not len(row_numbers):
            return np.empty((0, self.n_features), self.dtype), np.empty(0) if self.weights else None
        # Counted alike on threads and on workers, since a budget of passes decides the result.
        if not (self.source.in_memory or (self.resident and self.passes)):
            self.passes += 1
        if self.source.in_memory or (self.resident and active_client() is None):
            _, rows, weights = self._local.whole()
            picked = rows if len(row_numbers) == self.n_rows else _gather(rows, row_numbers, self.dtype)
            if weights is not None:
                weights = checked_weights(weights, 0)[row_numbers]
            return np.require(picked, self.dtype, ["C", "A"]), weights
        # Not recorded, since that would copy the rows themselves.
        tree = MergeTree(self.n_blocks, add)
        self._fill("Sampling", Job(partial(_pick, row_numbers), add, None, self.dtype), tree)
        parts = tree.root()
        weights = np.concatenate([part.weights for part in parts]) if self.weights else None
        return np.concatenate([part.rows for part in parts]), weights

    def map(self, chunk: Callable[[Block], np.ndarray], dtype: DTypeLike, width: int | None = None) -> Any:
        """A value, or `width` values, for each row: numpy for data in memory, else a lazy dask array."""
        chunk = self._transforming(chunk)
        row_shape = () if width is None else (width,)
        if not self.source.in_memory:
            from bigcluster.runtime.lazy import lazy_map

            return lazy_map(self.source, self.weights, self._plan, chunk, np.dtype(dtype), row_shape)
        if self.n_blocks == 1:
            return np.asarray(chunk(self._local.whole().block(self.dtype)), dtype)
        out = np.empty((self.n_rows, *row_shape), dtype)

        def store(block: Block) -> None:
            out[block.start : block.start + len(block.rows)] = chunk(block)

        job = Job(store, lambda left, right: None, None, self.dtype)
        self._local.fill("Computing", job, MergeTree(self.n_blocks, job.combine), lambda: None)
        return out

    def _transforming(self, chunk: Callable[[Block], T]) -> Callable[[Block], T]:
        return chunk if self.transform is None else partial(_transformed, self.transform, chunk)

    def _run(self, name: str, job: Job) -> Any:
        tree = MergeTree(self.n_blocks, job.combine)
        # Labels in the driver's memory die with it, so their passes cannot be replayed.
        if self.checkpoint is not None and not isinstance(job.sink, LabelArray):
            return self.checkpoint.run(tree, partial(self._fill, name, job, tree))
        self._fill(name, job, tree)
        return tree.root()

    def _fill(self, name: str, job: Job, tree: MergeTree, grown: Callable[[], None] = lambda: None) -> None:
        small = self.n_blocks == 1 and self.source.in_memory
        if small or (client := active_client()) is None:
            return self._local.fill(name, job, tree, grown)
        if self._cluster is None or self._cluster.client is not client:
            self._cluster = ClusterRows(client, self.source, self.weights, self._plan, self.memory_limit)
        return self._cluster.fill(name, job, tree, grown)


def _transformed(
    transform: Callable[[np.ndarray], np.ndarray], chunk: Callable[[Block], T], block: Block
) -> T:
    return chunk(block._replace(rows=transform(block.rows)))


def _gather(rows: np.ndarray, row_numbers: np.ndarray, dtype: np.dtype) -> np.ndarray:
    picked = np.empty((len(row_numbers), rows.shape[1]), dtype)
    step = max(1, GATHER_BYTES // picked[0].nbytes)

    def copy(first: int) -> None:
        numbers, out = row_numbers[first : first + step], picked[first : first + step]
        if rows.flags.c_contiguous and rows.dtype == dtype:
            rows.take(numbers, axis=0, out=out, mode="clip")  # Any other mode copies twice.
        else:
            out[:] = rows[numbers]

    parallel_map(copy, range(0, len(picked), step))
    return picked


def _pick(row_numbers: np.ndarray, block: Block) -> list[Block]:
    first, last = np.searchsorted(row_numbers, [block.start, block.start + len(block.rows)])
    chosen = row_numbers[first:last] - block.start
    return [Block(block.start, block.rows[chosen], None if block.weights is None else block.weights[chosen])]


def reduce_rows(
    rows: np.ndarray,
    weights: np.ndarray | None,
    work_per_row: int,
    chunk: Callable[[Block], T],
    combine: Callable[[T, T], T],
) -> T:
    """The same pass over rows and weights that the driver holds in their working types, on local threads."""
    n_rows, n_features = rows.shape
    step = balanced_rows(n_rows, row_cost(work_per_row, n_features))
    if step >= n_rows:
        return chunk(Block(0, rows, weights))
    starts = range(0, n_rows, step)
    tree = MergeTree(len(starts), combine)

    def work(start: int) -> None:
        part = slice(start, start + step)
        tree.add(start // step, chunk(Block(start, rows[part], None if weights is None else weights[part])))

    parallel_map(work, starts)
    return tree.root()
