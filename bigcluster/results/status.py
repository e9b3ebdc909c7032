"""What the latest run on an output says of itself. Each run has one small JSON file, and a number."""

import json
import os
import socket
import time
from dataclasses import asdict, dataclass, fields, replace
from typing import Literal

import psutil

from bigcluster.errors import InputError
from bigcluster.results.record import read_errors, read_record
from bigcluster.sources.folders import Folder, PathLike, open_folder
from bigcluster.sources.urls import shown

LEASE_SECONDS = 30.0
"""A run on another host that has been silent for this long is taken for dead."""

ENDED_HERE: set[float | None] = set()
"""When this process began those of its runs that have ended. Storage may have been down at the end."""

State = Literal["queued", "running", "dead", "failed", "finished"]


@dataclass(frozen=True, kw_only=True)
class Status:
    state: State
    phase: str | None = None
    done: int = 0
    total: int | None = None
    """The rows of the phase, if it has a known end."""
    failure: str | None = None
    job_id: str | None = None
    """In the queue, if the run was submitted to one."""
    resumable: bool = False
    """A checkpoint is there, from which the same command goes on."""
    host: str | None = None
    pid: int | None = None
    process: str | None = None
    """Tells the run's process from a later one with the same pid."""
    started: float | None = None
    heartbeat: float | None = None
    """Like `started`, in seconds since 1970."""

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @property
    def is_on_this_host(self) -> bool:
        return self.host == socket.gethostname()

    @property
    def is_alive(self) -> bool:
        if self.is_on_this_host:
            return self.process == _process_mark(self.pid) and self.started not in ENDED_HERE
        return time.time() - (self.heartbeat or 0) < LEASE_SECONDS


def own_status(state: State) -> Status:
    now, pid = time.time(), os.getpid()
    return Status(
        state=state,
        host=socket.gethostname(),
        pid=pid,
        process=_process_mark(pid),
        started=now,
        heartbeat=now,
    )


def _process_mark(pid: int | None) -> str | None:
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # Since boot, so that setting the clock does not change it.
        return f"{process.create_time() - psutil.boot_time():.2f}"
    except psutil.Error:
        return None


def work_folder(target: Folder) -> Folder:
    return target.parent / f".{target.name}.partial"


def status_key(number: int) -> str:
    return f"status-{number}.json"


def latest_status(work: Folder) -> tuple[int, Status | None]:
    """The highest run's number, or 0, and its status if that can be read."""
    numbers = (name.removeprefix("status-").removesuffix(".json") for name in work.names())
    number = max((int(text) for text in numbers if text.isdecimal()), default=0)
    try:
        values = json.loads(number and work.get(status_key(number)))  # type: ignore[arg-type]
        return number, Status(**{each.name: values[each.name] for each in fields(Status)})
    except (ValueError, TypeError, KeyError):
        return number, None


def read_status(path: PathLike) -> Status:
    """Of the latest run on this output, even if an earlier result is still in place."""
    target = open_folder(path)
    with read_errors(path):
        _, status = latest_status(work_folder(target))
    if status is not None and status.state == "running" and not status.is_alive:
        return replace(status, state="dead")
    if status is not None:
        return status
    try:
        read_record(target, shown(path))
    except InputError as error:
        raise type(error)(f"no run is known, and {error}") from None
    return Status(state="finished")
