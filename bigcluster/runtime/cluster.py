"""A pass on the workers of a distributed cluster."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

import dask.base
import numpy as np
from dask.core import literal

from bigcluster.errors import InputError
from bigcluster.runtime import worker
from bigcluster.runtime.blocks import Job, LabelArray
from bigcluster.runtime.graph import Graph, current_worker, row_inputs, span_bounds
from bigcluster.runtime.local import check_unchanged
from bigcluster.runtime.plan import Plan
from bigcluster.runtime.progress import phase
from bigcluster.sources import Source

FAN_IN = 4
TASK_BYTES = 16 * 2**20
WAIT_SECONDS = 60


def active_client() -> Any:
    """The client that dask itself would use, or None. Within a task, waiting for others could deadlock."""
    if "distributed" not in sys.modules or current_worker() is not None:
        return None
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return client if isinstance(client, sys.modules["distributed"].Client) else None


@contextmanager
def use_scheduler(address: str) -> Iterator[None]:
    """Run passes on the cluster at this address, such as tcp://host:8786."""
    from distributed import Client

    try:
        client = Client(address)
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"cannot reach a dask scheduler at {address}: {cause}") from error
    with client:
        yield


class ClusterRows:
    def __init__(self, client: Any, source: Source, weights: Source | None, plan: Plan) -> None:
        self.client, self.source, self.weights, self.plan = client, source, weights, plan
        _wait_for_a_worker(client)
        self._task_rows = _task_rows(source, plan, sum(client.nthreads().values()))
        self._sent = {each: self._send(each) for each in (source, weights) if each and each.in_memory}

    def run(self, name: str, job: Job) -> Any:
        from distributed import as_completed

        client = self.client
        self._check_origins()
        sink = job.sink if isinstance(job.sink, LabelArray) else None
        work = worker.Work(uuid4().hex, job._replace(sink=None) if sink else job, self.plan, bool(sink))
        with phase(name, self.plan.n_rows) as advance:
            root, *receipts = client.get(*self._graph(work), sync=False)
            try:
                for receipt in as_completed(receipts):
                    n_rows, labels = receipt.result()
                    receipt.release()
                    if sink is not None:
                        for start, values in labels:
                            sink.write(start, values)
                    advance(n_rows)
                result = root.result()
            except BaseException:
                with suppress(Exception):  # a cluster that is gone must not hide the first error
                    client.cancel([root, *receipts])
                    client.run(worker.halt, work.token, on_error="ignore")
                raise
        check_unchanged(self.source, self.weights)
        return result

    def _graph(self, work: worker.Work) -> tuple[Graph, list[Any]]:
        """The tasks, and the keys of the result and of a small receipt from each task that reads."""
        shared, blocks, receipt, merge, root = (
            f"bigcluster-{step}-{work.token}" for step in ("job", "blocks", "receipt", "merge", "result")
        )
        graph: Graph = {shared: (literal(work),)}
        bounds = span_bounds(self._task_rows, self.plan.n_rows)
        inputs = [
            self._sent[each]
            if each in self._sent
            else row_inputs(graph, each, self._task_rows, self.plan.n_rows)
            for each in (self.source, self.weights)
        ]
        for index, (span, *given) in enumerate(zip(bounds, *inputs, strict=True)):
            graph[blocks, index] = (worker.run_span, shared, *span, *given)
            graph[receipt, index] = (worker.receipt, (blocks, index))
        level = [(blocks, index) for index in range(len(bounds))]
        while len(level) > 1:
            groups = [level[first : first + FAN_IN] for first in range(0, len(level), FAN_IN)]
            level = [(merge, len(graph) + index) for index in range(len(groups))]
            for key, group in zip(level, groups, strict=True):
                graph[key] = (worker.merge, shared, group)
        graph[root] = (worker.root, level[0])
        return graph, [root, *((receipt, index) for index in range(len(bounds)))]

    def _send(self, source: Source) -> list[Any]:
        """Send the driver's rows once for all passes: as tasks, since scattered data dies with a worker."""
        name = f"bigcluster-rows-{uuid4().hex}"
        parts = row_inputs({}, source, self._task_rows, source.n_rows)
        graph = {(name, index): (np.asarray, part) for index, part in enumerate(parts)}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.get(graph, list(graph), sync=False)

    def _check_origins(self) -> None:
        """The user's own tasks read these, and would get fill values on a worker that lacks the path."""
        for origin in [*self.source.origins, *(self.weights.origins if self.weights else ())]:
            self.client.run(worker.check_visible, origin)


def _task_rows(source: Source, plan: Plan, n_threads: int) -> int:
    """Small resident blocks share a task, as long as every thread still gets several tasks."""
    if not plan.resident:
        return plan.span_rows
    rows = min(TASK_BYTES // source.layout.stored_row_bytes, plan.n_rows // (4 * max(1, n_threads)))
    return plan.span_rows * max(1, rows // plan.span_rows)


def _wait_for_a_worker(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=WAIT_SECONDS)
    except TimeoutError as error:
        raise InputError(f"no worker joined {client.scheduler.address} within {WAIT_SECONDS} s") from error
