"""A pass on this process's threads, and the rows that it keeps for the next."""

from collections.abc import Callable

import numpy as np

from bigcluster.runtime.blocks import Job, Span
from bigcluster.runtime.plan import Plan
from bigcluster.runtime.progress import phase
from bigcluster.runtime.threads import run_tasks, thread_count
from bigcluster.runtime.tree import MergeTree
from bigcluster.sources import ArraySource, Source
from bigcluster.sources.base import Spread

LOAD_BYTES = 8 * 2**20


def read_span(source: Source, weights: Source | None, start: int, stop: int) -> Span:
    return Span(start, source.read(start, stop), None if weights is None else weights.read(start, stop))


class LocalRows:
    def __init__(self, source: Source, weights: Source | None, plan: Plan) -> None:
        self.source, self.weights, self.plan = source, weights, plan
        self._kept: dict[int, Span] = {}

    def whole(self) -> Span:
        """All the rows of a resident data set. The first call reads them."""
        if not self.source.in_memory:
            self.source = self._load(self.source)
        if self.weights is not None and not self.weights.in_memory:
            self.weights = self._load(self.weights)
        return read_span(self.source, self.weights, 0, self.plan.n_rows)

    def fill(self, name: str, job: Job, tree: MergeTree, grown: Callable[[], None]) -> None:
        """Add the blocks that `tree` lacks. `grown` is called after each."""
        plan = self.plan
        whole = self.whole() if plan.resident else None
        with phase(name, plan.n_rows) as advance:
            if whole is not None and plan.block_rows == plan.n_rows:
                tree.add(0, job.apply(whole))
                advance(plan.n_rows)
                return
            step = plan.block_rows if plan.resident else plan.span_rows
            fetch = self._streaming() if whole is None else whole.part
            done = tree.prefix()[0] * plan.block_rows
            starts = range(done - done % step, plan.n_rows, step)
            advance(done)

            def work(index: int) -> None:
                start = starts[index]
                for span in fetch(start, min(start + step, plan.n_rows)).split(plan.block_rows):
                    if span.start >= done:
                        tree.add(span.start // plan.block_rows, job.apply(span))
                        advance(len(span.rows))
                        grown()

            run_tasks(work, len(starts), plan.most_threads)
        if whole is None:
            check_unchanged(self.source, self.weights)

    def _streaming(self) -> Callable[[int, int], Span]:
        """Reads spans, and keeps the first ones in whatever memory the threads leave."""
        plan = self.plan
        free = plan.pass_bytes - min(thread_count(), plan.most_threads) * plan.task_bytes
        row_bytes = self.source.layout.stored_row_bytes + (8 if self.weights else 0)
        kept_rows = free // row_bytes
        self._kept = {
            start: span for start, span in self._kept.items() if start + len(span.rows) <= kept_rows
        }

        def fetch(start: int, stop: int) -> Span:
            span = self._kept.get(start) or read_span(self.source, self.weights, start, stop)
            if stop <= kept_rows:
                self._kept[start] = span
            return span

        return fetch

    def _load(self, source: Source) -> ArraySource:
        values = np.empty((source.n_rows, source.n_features), source.stored_dtype)
        step = source.chunk_rows * max(1, LOAD_BYTES // (source.chunk_rows * values[0].nbytes))
        with phase("Reading", source.n_rows) as advance:

            def work(index: int) -> None:
                part = values[index * step : (index + 1) * step]
                source.read_into(part, index * step)
                advance(len(part))

            run_tasks(work, -(-source.n_rows // step), self.plan.most_threads)
        source.check_unchanged()
        return ArraySource(values)


def check_unchanged(*sources: Source | None, spread: Spread = map) -> None:
    for source in sources:
        if source is not None:
            source.check_unchanged(spread)
