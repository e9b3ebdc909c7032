"""One run to an output. The highest number holds it, and a heartbeat shows other hosts that it lives.

File locks would not reach every shared file system, nor any object store.
"""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bigcluster.errors import InputError, Outage
from bigcluster.results import status as statuses
from bigcluster.results.status import ENDED_HERE, State, Status, latest_status, own_status, status_key
from bigcluster.sources.folders import Folder

BEATS_PER_LEASE = 10


class Claim:
    """Also a progress reporter, which fills in the status and stops a run that has been replaced."""

    def __init__(self, work: Folder, shown_path: str, state: State) -> None:
        self._work, self._shown_path = work, shown_path
        self._beat_seconds = statuses.LEASE_SECONDS / BEATS_PER_LEASE
        while True:
            last, earlier = self._await_turn()
            self.number, self.status = last + 1, own_status(state)
            self.was_queued = earlier is not None and earlier.state == "queued"
            if earlier is not None and self.was_queued:
                self.status = replace(self.status, job_id=earlier.job_id)
            work.make()
            if work.create(status_key(self.number), self.status.encode()):
                break
        self._phases: list[dict[str, Any]] = []
        self._is_lost = False
        self._ended = threading.Event()
        self._writing, self._counting = threading.Lock(), threading.Lock()
        self._heart = threading.Thread(target=self._beat, name="bigcluster-heartbeat", daemon=True)
        if state == "running":
            self._heart.start()

    def _await_turn(self) -> tuple[int, Status | None]:
        """Watch a run elsewhere until it shows a sign of life or its lease ends. Clocks may disagree."""
        watched, deadline = None, 0.0
        while True:
            number, status = latest_status(self._work)
            if not number or (status and status.state != "running"):
                return number, status
            if status and status.is_on_this_host and not status.is_alive:
                return number, status
            if status and (status.is_on_this_host or watched not in (None, (number, status.heartbeat))):
                raise InputError(
                    f"another run is writing {self._shown_path} (process {status.pid} on {status.host}): "
                    "wait for it, stop it, or choose another output"
                )
            if watched is None:
                # A status that cannot be read is being created just now, or its run died doing so.
                watched = number, status and status.heartbeat
                left = (status.heartbeat or 0) + statuses.LEASE_SECONDS - time.time() if status else 0
                seconds = min(statuses.LEASE_SECONDS, max(left, 2 * self._beat_seconds))
                deadline = time.monotonic() + seconds
                logging.getLogger("bigcluster").warning(
                    f"Waiting up to {seconds:.0f} s to see whether an earlier run on this output still lives."
                )
            elif time.monotonic() >= deadline:
                return number, status
            time.sleep(self._beat_seconds / 5)

    def is_held(self) -> bool:
        if not self._is_lost:
            number, status = latest_status(self._work)
            self._is_lost = number != self.number or not status or status.started != self.status.started
        return not self._is_lost

    def confirm(self) -> None:
        """Call this before writing anything that runs share."""
        self.is_held()
        self._stop_if_lost()

    def update(self, **changes: Any) -> None:
        with self._writing:
            self.status = replace(self.status, **changes, heartbeat=time.time())
            if self.is_held():
                self._work.put(status_key(self.number), self.status.encode())

    def release(self) -> None:
        self._ended.set()
        ENDED_HERE.add(self.status.started)
        if self._heart.is_alive():
            self._heart.join()

    def _beat(self) -> None:
        while not self._ended.wait(self._beat_seconds):
            with suppress(OSError):  # The next beat may get through.
                self.update(**next(iter(self._phases[-1:]), {}))

    def _stop_if_lost(self) -> None:
        if self._is_lost:
            raise Outage(f"another run has taken over {self._shown_path}, or its unfinished work was removed")

    def start(self, phase: str, total: int | None) -> None:
        self._stop_if_lost()
        self._phases.append({"phase": phase, "done": 0, "total": total})

    def advance(self, n: int) -> None:
        self._stop_if_lost()
        with self._counting:
            for phase in self._phases[-1:]:
                phase["done"] += int(n)

    def finish(self) -> None:
        self._phases.pop()
