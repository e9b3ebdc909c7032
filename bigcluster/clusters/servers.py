"""Dask's scheduler and worker over TLS alone, without the HTTP port that dask always opens."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import dask.config
from distributed import Client, Scheduler, SchedulerPlugin, Security, SpecCluster, Worker
from distributed.utils import silence_logging_cmgr

from bigcluster.clusters.local import LOOPBACK

DASHBOARD_ADDRESS = "127.0.0.1:8787"
SECONDS_TO_PROVE = 30


class Invitation(NamedTuple):
    """All that a worker needs to join. It is a secret: whoever holds it can run code as the user."""

    address: str
    certificate: str
    key: str

    def encode(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    @property
    def security(self) -> Security:
        return Security(
            tls_ca_file=self.certificate,
            tls_worker_cert=self.certificate,
            tls_worker_key=self.key,
            require_encryption=True,
        )


class _WithoutHttp:
    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        pass


class PrivateScheduler(_WithoutHttp, Scheduler):
    pass


class PrivateWorker(_WithoutHttp, Worker):
    pass


class Attendance(SchedulerPlugin):
    """Which workers, by name, have come and gone. Any thread may read it."""

    def __init__(self) -> None:
        self.arrived: dict[str, float] = {}
        self.left: dict[str, float] = {}
        self._names: dict[str, str] = {}
        self._worked: set[str | None] = set()

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self._names[worker] = name = str(scheduler.workers[worker].name)
        self.arrived[name] = time.monotonic()

    def remove_worker(self, scheduler: Scheduler, worker: str, **more: Any) -> None:
        self.left[self._names.pop(worker)] = time.monotonic()

    def transition(self, key: Any, start: str, finish: str, *args: Any, **more: Any) -> None:
        if finish == "memory":
            self._worked.add(self._names.get(more.get("worker", "")))

    def was_sound(self, name: str) -> bool:
        """Whether a worker that has ended finished a task, or at least stayed a while."""
        stayed = self.left[name] - self.arrived[name] if name in self.left else 0
        return name in self._worked or stayed > SECONDS_TO_PROVE


@contextmanager
def private_scheduler(
    place: dict[str, Any], dashboard: bool
) -> Iterator[tuple[Client, Invitation, Attendance]]:
    """A scheduler in this process, with credentials of its own. `place` gives its host or interface."""
    security, attendance = Security.temporary(), Attendance()
    options = {"port": 0, **place, "protocol": "tls", "security": security, "plugins": [attendance]}
    if dashboard:
        options |= {"dashboard": True, "dashboard_address": DASHBOARD_ADDRESS}
    scheduler = {"cls": Scheduler if dashboard else PrivateScheduler, "options": options}
    # Results may skip the scheduler on this machine, where a worker that is given up is killed at once.
    direct = place.get("host") == LOOPBACK
    with (
        silence_logging_cmgr("critical"),  # Failures come as exceptions, and lost workers are routine.
        SpecCluster(scheduler=scheduler, security=security) as cluster,
        Client(cluster, set_as_default=False, direct_to_workers=direct) as client,
        dask.config.set(
            scheduler=client
        ),  # A default client that closes would leave the work to this machine.
    ):
        address = cluster.scheduler.contact_address or cluster.scheduler_address
        yield client, Invitation(address, security.tls_worker_cert, security.tls_worker_key), attendance
