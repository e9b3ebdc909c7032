"""The cluster's workers as the driver knows them: who is there, and whether they can do the work."""

import asyncio
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache, partial
from importlib.metadata import version
from typing import Any
from uuid import uuid4

import dask.base
import dask.config
from dask.utils import parse_timedelta

from bigcluster.errors import Outage
from bigcluster.runtime.graph import current_worker
from bigcluster.runtime.progress import phase

WAIT = "60s"  # for a worker, unless dask's setting `bigcluster.worker-wait` says otherwise
ANSWER_SECONDS = 60

own_version = cache(partial(version, "bigcluster"))


def active_client() -> Any:
    """The client that dask itself would use, or None. Within a task, waiting for others could deadlock."""
    if "distributed" not in sys.modules or current_worker() is not None:
        return None
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return client if isinstance(client, sys.modules["distributed"].Client) else None


def begin(client: Any, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Future:
    """Call one of the client's methods without blocking, since a lost worker could block it for ever."""

    async def call() -> Any:
        return await method(*args, **kwargs)  # On its own event loop, a client is asynchronous.

    return asyncio.run_coroutine_threadsafe(call(), client.loop.asyncio_loop)


def check_version(who: str, found: str | None, wanted: str) -> None:
    if found != wanted:
        has = "lacks bigcluster" if found is None else f"runs bigcluster {found}"
        raise Outage(f"{who} {has}, but this is {wanted}: install the same version on the whole cluster")


class Crew:
    def __init__(self, client: Any) -> None:
        if client.scheduler is None:
            raise Outage("the dask client is closed: make a new one, or stop using it as dask's scheduler")
        self.client = client
        self.address = client.scheduler.address
        self.threads: dict[str, int] = {}  # of each worker that was there at the last call
        self.memory_limits: dict[str, int | None] = {}  # of each that ever was
        self.last_loss = -float("inf")  # when one was last found missing
        found = self._ask(client.run_on_scheduler, _probes()[0])
        check_version(f"the scheduler at {self.address}", found, own_version())

    def muster(self) -> None:
        """Learn who is there now. Waits if nobody is, and checks the newcomers."""
        while True:
            present = self._ask(self.client.nthreads) or self._await_first()
            if self.threads.keys() - present.keys():
                self.last_loss = time.monotonic()
            if new := [address for address in present if address not in self.memory_limits]:
                answers = self._ask(self.client.run, _probes()[1], workers=new, on_error="ignore")
                for address, (found, limit) in answers.items():
                    check_version(f"worker {address}", found, own_version())
                    self.memory_limits[address] = limit
            self.threads = {address: n for address, n in present.items() if address in self.memory_limits}
            if self.threads:
                return
            time.sleep(0.1)  # Those that did not answer have just gone, as the scheduler will find.

    def _await_first(self) -> dict[str, int]:
        seconds = parse_timedelta(dask.config.get("bigcluster.worker-wait", WAIT))
        began = time.monotonic()
        # An adaptive cluster starts no worker until there is a task.
        with phase("Waiting for a worker"):
            lure = self.client.submit(int, key=f"bigcluster-lure-{uuid4().hex}")
            try:
                while not (present := self._ask(self.client.nthreads)):
                    if (waited := time.monotonic() - began) > seconds:
                        raise Outage(
                            f"no worker joined {self.address} within {seconds:g} s: start one, "
                            "or wait longer with DASK_BIGCLUSTER__WORKER_WAIT=2h"
                        )
                    time.sleep(min(0.05 + waited / 50, 1))
            finally:
                lure.release()
        return present

    def _ask(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            if self.client.status != "running":
                raise ConnectionError
            return begin(self.client, method, *args, **kwargs).result(ANSWER_SECONDS)
        except OSError as error:  # a timeout too
            raise self.gone() from error

    def gone(self) -> Outage:
        return Outage(f"the cluster at {self.address} has gone, or does not answer")


def _probes() -> tuple[Callable[..., Any], Callable[..., Any]]:
    """For the scheduler and for a worker. Nested functions travel by value, so these need no bigcluster."""

    def installed() -> str | None:
        from importlib import metadata

        try:
            return metadata.version("bigcluster")
        except metadata.PackageNotFoundError:
            return None

    return installed, lambda dask_worker: (installed(), dask_worker.memory_manager.memory_limit)
