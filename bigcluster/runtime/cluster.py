"""A pass on the workers of a distributed cluster.

The blocks are cut into a few sections. Workers compute and merge each; the driver takes the sections'
results in order, and submits further ones as they come, shared among the workers that are there by then.
"""

import time
import warnings
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, wait
from contextlib import suppress
from typing import Any, NamedTuple
from uuid import uuid4

import cloudpickle
import numpy as np
from dask.core import literal
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from bigcluster.errors import InputError, Outage
from bigcluster.runtime import shares, worker
from bigcluster.runtime.blocks import Job, LabelArray
from bigcluster.runtime.crew import ANSWER_SECONDS, Crew, begin, own_version
from bigcluster.runtime.graph import Graph, is_stored, row_inputs
from bigcluster.runtime.local import check_unchanged
from bigcluster.runtime.plan import Plan
from bigcluster.runtime.progress import phase
from bigcluster.runtime.shelf import shelf_for
from bigcluster.runtime.tree import MergeTree
from bigcluster.sources import Source

FAN_IN = 8
FED_TASK_BYTES = 16 * 2**20
MUSTER_SECONDS = 0.5
MOST_ATTEMPTS = 3  # in a row that get nowhere; dask itself tries each task on four workers


class _Section(NamedTuple):
    blocks: range
    tasks: list[range]
    future: Any
    placed: list[str]


class ClusterRows:
    def __init__(
        self, client: Any, source: Source, weights: Source | None, plan: Plan, memory_limit: int
    ) -> None:
        self.client, self.plan, self.memory_limit = client, plan, memory_limit
        self._sources = source, weights
        self._stored = tuple(each if each and is_stored(each) else None for each in self._sources)
        self._crew, self._token = Crew(client), uuid4().hex
        self._shelves: dict[str, Any] = {}
        self._places: dict[int, str] = {}
        self._muster()
        # Rows in the driver's memory or in a dask graph are fed to the tasks, in pieces of a fixed size.
        fed = [each for each in self._sources if each and each not in self._stored]
        self._fed_rows = _fed_rows(source, plan, self._n_threads) if fed else 0
        self._held = {each: self._hold(each) for each in fed if each.in_memory or plan.resident}
        self._streams_a_graph = len(self._held) < len(fed)

    def fill(self, name: str, job: Job, tree: MergeTree, grown: Callable[[], None]) -> None:
        """Add the blocks that `tree` lacks, and call `grown` as they come."""
        from distributed import KilledWorker

        self._muster()
        failures = 0
        with phase(name, self.plan.n_rows) as advance:
            advance(tree.prefix()[0] * self.plan.block_rows)

            def accept(blocks: range, outcome: worker.Outcome) -> None:
                nonlocal failures
                failures = 0
                for start, labels in outcome.labels if job.sink else ():
                    job.sink.write(start, labels)  # type: ignore[union-attr]
                tree.add_nodes(outcome.nodes)
                step = self.plan.block_rows
                advance(min(blocks.stop * step, self.plan.n_rows) - blocks.start * step)
                grown()

            while (first := tree.prefix()[0]) < tree.n_blocks:
                try:
                    self._attempt(job, first, accept)
                except KilledWorker as error:  # When many workers expire at once, dask blames their tasks.
                    if (failures := failures + 1) == MOST_ATTEMPTS:
                        raise Outage(
                            f"workers keep dying in this job, last {error.last_worker.address}: "
                            "see their logs, and check their memory and time limits"
                        ) from error
                    self._held = {each: self._hold(each) for each in self._held}
                    self._muster()
        check_unchanged(*self._sources, spread=self.spread)

    def spread(self, function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        """`map` on the workers."""
        from distributed import KilledWorker

        name = f"bigcluster-check-{uuid4().hex}"
        pickled = cloudpickle.dumps(function)  # apart, so that the scheduler never loads zarr
        graph: Graph = {(name, index): (worker.call, pickled, item) for index, item in enumerate(items)}
        try:
            return self._fetch(self._compute(graph, {}, list(graph)))
        except KilledWorker:
            return [function(item) for item in items]

    def _attempt(self, job: Job, first: int, accept: Callable[[range, worker.Outcome], None]) -> None:
        client, token = self.client, uuid4().hex
        parcel = self._send(job, token)
        placement, places = shares.Placement(self._places), {}
        ahead = deque(shares.sections(self.plan, first, self._n_threads))
        running: deque[_Section] = deque()
        try:
            while ahead or running:
                if batch := self._next_batch(ahead, running):
                    running.extend(self._submit(parcel, batch, placement))
                outcome = self._fetch(running[0].future)
                running[0].future.release()
                placement.load.subtract(running[0].placed)
                places.update(outcome.places)
                accept(running.popleft().blocks, outcome)
                del outcome
        except BaseException:
            with suppress(Exception):  # A cluster that is gone must not hide the first error.
                for section in running:
                    section.future.release()
                begin(client, client.run, worker.halt, token, on_error="ignore").result(ANSWER_SECONDS)
            raise
        finally:
            parcel.release()
        self._places = places

    def _send(self, job: Job, token: str) -> Any:
        """What all tasks of a pass need, as one task: scattered data would die with its workers."""
        lease = 1 + len(self._crew.threads) / 500  # so the scheduler is asked at most 500 times a second
        if job.sink is not None:  # A worker that was given up may write until its lease ends.
            time.sleep(max(0, self._crew.last_loss + lease - time.monotonic()))
        sends_labels = isinstance(job.sink, LabelArray)
        job = job._replace(sink=None) if sends_labels else job
        work = worker.Work(job, self.plan, self.memory_limit, self._stored, sends_labels, lease)
        parcel = own_version(), self._token, token, cloudpickle.dumps(work)
        key = f"bigcluster-job-{token}"
        return self._compute({key: (literal(parcel),)}, {}, [key])[0]

    def _next_batch(self, ahead: deque[range], running: deque[_Section]) -> dict[range, list[range]]:
        """Enough sections to keep all threads busy. More would pile up results and leave newcomers idle."""
        batch: dict[range, list[range]] = {}
        # The tasks behind the first section are what workers do while the driver waits for that one.
        counts, wanted = (
            [len(each.tasks) for each in running],
            (shares.TASKS_PER_THREAD + 1) * self._n_threads,
        )
        # Parts of a dask graph may share work, which is done once only if they are submitted together.
        while ahead and (sum(counts[1:]) < wanted or self._streams_a_graph):
            blocks = ahead.popleft()
            if self._fed_rows:
                batch[blocks] = shares.even_tasks(blocks, self._fed_rows // self.plan.block_rows)
            else:
                batch[blocks] = shares.tasks(self.plan, blocks, self._n_threads)
            counts.append(len(batch[blocks]))
        return batch

    def _submit(
        self, parcel: Any, batch: dict[range, list[range]], placement: shares.Placement
    ) -> list[_Section]:
        reading, merging = (f"bigcluster-{step}-{uuid4().hex}" for step in ("blocks", "merge"))
        graph: Graph = {}
        every = [task for tasks in batch.values() for task in tasks]
        feeds = [self._feed(graph, each) for each in self._sources]
        for task in every:
            piece = task.start * self.plan.block_rows // (self._fed_rows or 1)
            given = piece * self._fed_rows, *(feed and feed[piece] for feed in feeds)
            graph[reading, task.start] = (worker.run_blocks, parcel, task.start, task.stop, *given)
        fan_in, roots = 2 if self.plan.result_bytes > shares.LARGE_RESULT else FAN_IN, []
        for tasks in batch.values():
            level = [(reading, task.start) for task in tasks]
            while len(level) > 1:
                groups = [level[first : first + fan_in] for first in range(0, len(level), fan_in)]
                level = [(merging, len(graph) + index) for index in range(len(groups))]
                for key, group in zip(level, groups, strict=True):
                    graph[key] = (worker.merge, parcel, group)
            roots.append(level[0])
        # Tasks that are fed their rows go where those are.
        chosen = placement.assign(every, self._crew.threads) if self._stored[0] else {}
        places = {(reading, task.start): address for task, address in chosen.items()}
        futures = self._compute(graph, places, roots, allow_other_workers=True)
        return [
            _Section(blocks, tasks, future, [chosen[task] for task in tasks if chosen])
            for (blocks, tasks), future in zip(batch.items(), futures, strict=True)
        ]

    def _fetch(self, future: Any) -> Any:
        fetching = begin(self.client, self.client.gather, future)
        try:
            while True:
                if time.monotonic() > self._muster_due:
                    self._muster()
                if wait([fetching], MUSTER_SECONDS).done:
                    return fetching.result()
        except CancelledError as error:
            raise self._crew.gone() from error

    def _muster(self) -> None:
        self._crew.muster()
        present = self._crew.threads
        self._n_threads, self._muster_due = sum(present.values()), time.monotonic() + MUSTER_SECONDS
        self._shelves = {address: shelf for address, shelf in self._shelves.items() if address in present}
        if not (new := [address for address in present if address not in self._shelves]):
            return
        # The user's own tasks read these, and would get fill values on a worker that lacks the path.
        if origins := [origin for each in self._sources if each for origin in each.origins]:
            answers = self.client.run(worker.check_visible, origins, workers=new, on_error="return")
            for answer in answers.values():
                if isinstance(answer, InputError):
                    raise answer
        name = f"bigcluster-shelf-{uuid4().hex}"
        places = {(name, index): address for index, address in enumerate(new)}
        graph = dict.fromkeys(places, (shelf_for, self._token))
        self._shelves.update(zip(new, self._compute(graph, places, list(places), priority=1), strict=True))

    def _feed(self, graph: Graph, source: Source | None) -> list[Any] | None:
        if source in self._stored or source is None:
            return None
        return self._held.get(source) or row_inputs(graph, source, self._fed_rows, source.n_rows)

    def _hold(self, source: Source) -> list[Any]:
        """Put the rows on the workers once for all passes: as tasks, which dask can run again."""
        name = f"bigcluster-rows-{uuid4().hex}"
        graph: Graph = {}
        parts = row_inputs(graph, source, self._fed_rows, source.n_rows)
        pieces = {(name, index): (np.asarray, part) for index, part in enumerate(parts)}
        return self._compute(graph | pieces, {}, list(pieces))

    def _compute(self, graph: Graph, places: dict[Any, str], keys: list[Any], **options: Any) -> list[Any]:
        layer = MaterializedLayer(graph, annotations={"workers": places.get} if places else None)
        layers = HighLevelGraph({"all": layer}, {"all": set()})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.get(layers, keys, sync=False, fifo_timeout=0, **options)


def _fed_rows(source: Source, plan: Plan, n_threads: int) -> int:
    """Small resident blocks share a task, as long as every thread still gets several tasks."""
    if not plan.resident:
        return plan.span_rows
    rows = min(FED_TASK_BYTES // source.layout.stored_row_bytes, plan.n_rows // (4 * n_threads))
    return plan.span_rows * max(1, rows // plan.span_rows)
