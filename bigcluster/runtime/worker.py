"""The tasks of a pass, as a distributed worker runs them."""

import asyncio
import pickle
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from dask.sizeof import sizeof

from bigcluster.errors import Outage
from bigcluster.runtime.blocks import Job, Span
from bigcluster.runtime.budget import WORKER_SHARE, format_size
from bigcluster.runtime.crew import check_version, own_version
from bigcluster.runtime.graph import current_worker
from bigcluster.runtime.plan import Plan
from bigcluster.runtime.shelf import Shelf, shelf_for
from bigcluster.runtime.threads import in_task
from bigcluster.runtime.tree import MergeTree, Nodes
from bigcluster.sources import Source
from bigcluster.sources.buffers import reusing_buffer

Parcel = tuple[str, str, str, bytes]
"""The driver's version, the data set's token, the pass's token, and its `Work`.

That is pickled apart, so that the scheduler never loads the kernels and another version never opens it.
"""


@dataclass(frozen=True)
class Work:
    job: Job
    plan: Plan
    memory_limit: int
    stored: tuple[Source | None, ...]  # the rows and weights that workers read for themselves
    sends_labels: bool  # to the driver, whose memory is their sink
    lease_seconds: float


@dataclass(frozen=True)
class Outcome:
    nodes: Nodes
    places: dict[int, str]  # who ran each task, by its first block
    labels: list[tuple[int, np.ndarray]] = field(default_factory=list)

    def __sizeof__(self) -> int:
        return sizeof([*self.nodes.values()]) + sum(values.nbytes for _, values in self.labels)


_changed = threading.Condition()
_running: Counter[str] = Counter()
_halted: deque[str] = deque(maxlen=64)


class _Pass:
    """What a worker's tasks of one pass share."""

    def __init__(self, token: str, work: Work) -> None:
        self.token, self.work = token, work
        self._lease_ends = -float("inf")
        worker, plan = current_worker(), work.plan
        own = worker.memory_manager.memory_limit
        room = plan.worker_room(min(work.memory_limit, int(WORKER_SHARE * own) if own else work.memory_limit))
        if room < plan.reading_task_bytes:
            raise Outage(
                f"worker {worker.address} has a memory limit of {format_size(own)}, "
                f"but this job needs workers with {format_size(plan.least_worker_limit / WORKER_SHARE)}"
            )
        self.n_threads = min(worker.state.nthreads, room // plan.reading_task_bytes)
        self.shelf_bytes = room - self.n_threads * plan.reading_task_bytes

    @contextmanager
    def turn(self) -> Iterator[None]:
        with _changed:  # a worker's threads share its memory limit
            _changed.wait_for(lambda: _running[self.token] < self.n_threads)
            _running[self.token] += 1
        try:
            with in_task():
                yield
        finally:
            with _changed:
                _running[self.token] -= 1
                if not _running[self.token]:
                    del _running[self.token]
                _changed.notify_all()

    def check_wanted(self) -> None:
        """End this task unless the scheduler has lately confirmed that it counts on this worker.

        Dask cannot stop a running task, and one that it gave up for lost must not write old labels over new.
        """
        from distributed import Reschedule

        while self.token not in _halted:
            if (asked := time.monotonic()) < self._lease_ends:
                return
            if not _is_assigned_here():
                break
            if time.monotonic() < (ends := asked + self.work.lease_seconds):
                self._lease_ends = ends
        raise Reschedule


def _is_assigned_here() -> bool:
    worker = current_worker()

    async def assigned() -> Any:
        return (await worker.scheduler.processing(workers=[worker.address]))[worker.address]

    try:
        keys = asyncio.run_coroutine_threadsafe(assigned(), worker.loop.asyncio_loop).result()
    except (KeyError, OSError, RuntimeError):  # The scheduler has dropped this worker, or is gone.
        return False
    return worker.get_current_task() in keys


def _open(parcel: Parcel) -> tuple[Shelf, _Pass]:
    version, data_token, token, pickled = parcel
    check_version(f"worker {current_worker().address}", own_version(), version)
    shelf = shelf_for(data_token)
    with shelf.lock:
        if shelf.current is None or shelf.current.token != token:
            shelf.current = None  # Its centres go before the next ones come.
            shelf.begin(_Pass(token, pickle.loads(pickled)))
        return shelf, shelf.current


def run_blocks(parcel: Parcel, first: int, last: int, offset: int, rows: Any, weights: Any) -> Outcome:
    """`rows` and `weights` are None if they are stored, and else arrays that begin at row `offset`."""
    shelf, current = _open(parcel)
    job, plan = current.work.job, current.work.plan
    tree, sent = MergeTree(plan.n_blocks, job.combine), []

    def apply(span: Span) -> Any:
        result = job.chunk(span.block(job.dtype))
        current.check_wanted()
        if job.sink is not None:
            job.sink.write(span.start, result[0])
        elif current.work.sends_labels:
            sent.append((span.start, result[0]))
        else:
            return result
        return result[1]

    def run_span(start: int, stop: int) -> None:
        parts = [
            read if given is None else given[start - offset : stop - offset]
            for read, given in zip(shelf.read(start, stop, current.shelf_bytes), (rows, weights), strict=True)
        ]
        for span in Span(start, *parts).split(plan.block_rows):
            tree.add(span.start // plan.block_rows, apply(span))

    start, stop = first * plan.block_rows, min(last * plan.block_rows, plan.n_rows)
    with current.turn(), reusing_buffer():
        for edge in range(start - start % plan.span_rows, stop, plan.span_rows):
            run_span(max(edge, start), min(edge + plan.span_rows, stop))
    return Outcome(tree.waiting, {first: current_worker().address}, sent)


def merge(parcel: Parcel, outcomes: list[Outcome]) -> Outcome:
    _, current = _open(parcel)
    tree = MergeTree(current.work.plan.n_blocks, current.work.job.combine)
    with current.turn():
        for outcome in outcomes:
            tree.add_nodes(outcome.nodes)
    places = {first: address for outcome in outcomes for first, address in outcome.places.items()}
    return Outcome(tree.waiting, places, [each for outcome in outcomes for each in outcome.labels])


def call(pickled_function: bytes, item: Any) -> Any:
    return pickle.loads(pickled_function)(item)


def check_visible(sources: list[Source], dask_worker: Any) -> None:
    for source in sources:
        source.check_visible(f"worker {dask_worker.address}")


async def halt(token: str) -> None:
    """Return once no task of that pass can write any more."""
    _halted.append(token)
    while _running[token]:
        await asyncio.sleep(0.01)
