"""The tasks of a pass, as a distributed worker runs them."""

import asyncio
import threading
from collections import Counter, deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigcluster.runtime.blocks import Job
from bigcluster.runtime.graph import load_span
from bigcluster.runtime.plan import Plan
from bigcluster.runtime.threads import in_task
from bigcluster.runtime.tree import MergeTree, Nodes
from bigcluster.sources import Source


@dataclass(frozen=True)
class Work:
    token: str
    job: Job
    plan: Plan
    sends_labels: bool  # to the driver, whose memory is their sink


@dataclass(frozen=True)
class Outcome:
    nodes: Nodes
    n_rows: int = 0
    labels: tuple[tuple[int, np.ndarray], ...] = ()


class _Outbox(list):
    def write(self, start: int, labels: np.ndarray) -> None:
        self.append((start, labels))


_changed = threading.Condition()
_running: Counter[str] = Counter()
_halted: deque[str] = deque(maxlen=64)


def run_span(work: Work, start: int, stop: int, rows: Any, weights: Any) -> Outcome:
    plan, outbox = work.plan, _Outbox()
    job = work.job._replace(sink=outbox) if work.sends_labels else work.job
    tree = MergeTree(plan.n_blocks, job.combine)
    with _changed:  # a worker's threads share its memory limit
        _changed.wait_for(lambda: _running[work.token] < plan.most_threads)
        _running[work.token] += 1
    try:
        with in_task():
            for part in load_span(start, stop, rows, weights).split(plan.block_rows):
                if work.token in _halted:
                    break
                tree.add(part.start // plan.block_rows, job.apply(part))
    finally:
        with _changed:
            _running[work.token] -= 1
            if not _running[work.token]:
                del _running[work.token]
            _changed.notify_all()
    return Outcome(tree.waiting, stop - start, tuple(outbox))


def receipt(outcome: Outcome) -> tuple[int, tuple[tuple[int, np.ndarray], ...]]:
    return outcome.n_rows, outcome.labels


def merge(work: Work, outcomes: list[Outcome]) -> Outcome:
    tree = MergeTree(work.plan.n_blocks, work.job.combine)
    with in_task():
        for outcome in outcomes:
            tree.add_nodes(outcome.nodes)
    return Outcome(tree.waiting)


def root(outcome: Outcome) -> Any:
    (value,) = outcome.nodes.values()
    return value


def check_visible(source: Source, dask_worker: Any) -> None:
    source.check_visible(f"worker {dask_worker.address}")


async def halt(token: str) -> None:
    """Return once no task of that pass can write any more. Cancelling does not stop a running task."""
    _halted.append(token)
    while _running[token]:
        await asyncio.sleep(0.01)
