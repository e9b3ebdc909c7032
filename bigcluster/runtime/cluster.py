"""A pass on the workers of a distributed cluster."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from uuid import uuid4

import dask.base

from bigcluster.errors import InputError
from bigcluster.runtime import worker
from bigcluster.runtime.blocks import Job, LabelArray
from bigcluster.runtime.graph import current_worker, span_tasks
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


def run_on_cluster(
    client: Any, source: Source, weights: Source | None, plan: Plan, name: str, job: Job
) -> Any:
    from distributed import as_completed

    _wait_for_a_worker(client)
    token = uuid4().hex
    sink = job.sink if isinstance(job.sink, LabelArray) else None
    work = worker.Work(token, job._replace(sink=None) if sink else job, plan, sends_labels=sink is not None)
    graph, spans = span_tasks(source, weights, _task_rows(source, plan, sum(client.nthreads().values())))
    graph[shared := f"bigcluster-job-{token}"] = (partial(_identity, work),)
    level = [(f"bigcluster-blocks-{token}", index) for index in range(len(spans))]
    receipts = [(f"bigcluster-receipt-{token}", index) for index in range(len(spans))]
    for key, receipt, span in zip(level, receipts, spans, strict=True):
        graph[key] = (worker.run_span, shared, span)
        graph[receipt] = (worker.receipt, key)
    while len(level) > 1:
        groups = [level[first : first + FAN_IN] for first in range(0, len(level), FAN_IN)]
        level = [(f"bigcluster-merge-{token}", len(graph) + index) for index in range(len(groups))]
        graph.update({key: (worker.merge, shared, group) for key, group in zip(level, groups, strict=True)})
    graph[root := f"bigcluster-result-{token}"] = (worker.root, level[0])

    with phase(name, plan.n_rows) as advance:
        futures = client.get(graph, [root, *receipts], sync=False)
        try:
            for _, (n_rows, labels) in as_completed(futures[1:], with_results=True):
                for start, values in labels:
                    sink.write(start, values)  # type: ignore[union-attr]
                advance(n_rows)
            result = futures[0].result()
        except BaseException:
            with suppress(Exception):  # a cluster that is gone must not hide the first error
                client.cancel(futures)
                client.run(worker.halt, token, on_error="ignore")
            raise
    check_unchanged(source, weights)
    return result


def _identity(value: Any) -> Any:
    return value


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
