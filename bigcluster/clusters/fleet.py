"""Keeps a number of workers going: replaces those that end, and stops them all afterwards."""

import itertools
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Protocol

from bigcluster.errors import InputError, Outage
from bigcluster.runtime.budget import WORKER_SHARE

if TYPE_CHECKING:
    from distributed import Client

    from bigcluster.clusters.servers import Attendance, Invitation

TICK_SECONDS = 0.2
LONGEST_PAUSE = 30  # between questions to a queue system


def worker_memory(budget: int) -> int:
    """The memory limit of a worker that may spend this budget, whichever way its share is rounded."""
    return int(budget / WORKER_SHARE) + 2


class Launcher(Protocol):
    """Runs workers, which it knows by their names."""

    def invite(self, invitation: "Invitation") -> None:
        """Called once, before any worker is started."""

    def start(self, name: str) -> None: ...

    def ended(self, names: list[str]) -> list[str]:
        """Those that are certainly neither waiting nor running."""

    def stop(self, names: list[str]) -> None: ...

    def last_words(self, name: str) -> str:
        """Why this worker ended, or where to read that."""


class Fleet:
    def __init__(self, launcher: Launcher, size: int) -> None:
        self._launcher, self._size = launcher, size
        self._names = (f"worker-{number}" for number in itertools.count(1))
        self._members: list[str] = []
        self._has_started = False
        self._mishaps = 0  # in a row: workers that ended before they were of any use
        self._cause = ""
        self._failure: Exception | None = None
        self._closing = threading.Event()

    @contextmanager
    def serving(self, place: dict[str, Any], dashboard: bool) -> Iterator["Client"]:
        """Start a scheduler, and tend its workers in a thread, where no Ctrl-C can lose track of a job."""
        from bigcluster.clusters.servers import private_scheduler

        with private_scheduler(place, dashboard) as (client, invitation, attendance):
            if dashboard:
                port = client.scheduler_info()["services"]["dashboard"]
                logging.getLogger("bigcluster").warning("Dashboard: http://127.0.0.1:%d/status", port)
            self._launcher.invite(invitation)
            done = threading.Event()
            threading.Thread(target=self._keep, args=(client, attendance, done), daemon=True).start()
            try:
                yield client
            except Exception:
                if self._failure is None:
                    raise
                raise self._failure from None
            finally:
                self._closing.set()
                while not done.is_set():
                    with suppress(KeyboardInterrupt):
                        done.wait()

    def _keep(self, client: "Client", attendance: "Attendance", done: threading.Event) -> None:
        try:
            try:
                self._tend(attendance)
            finally:
                if self._members:
                    self._launcher.stop(self._members)
        except Exception as error:
            # As an outage, so that the checkpoint is kept.
            self._failure = Outage(str(error)) if isinstance(error, InputError) else error
            client.close()  # This ends whatever waits for the workers.
        finally:
            done.set()

    def _tend(self, attendance: "Attendance") -> None:
        self._top_up()
        changed = asked = time.monotonic()
        while self._members or self._may_retry():
            if self._closing.wait(TICK_SECONDS):
                return
            gone = [name for name in self._members if name in attendance.left]
            # The longer nothing happens, the more rarely the queue system is asked.
            if (now := time.monotonic()) - asked > min((now - changed) / 4, LONGEST_PAUSE):
                if awaited := [name for name in self._members if name not in attendance.arrived]:
                    gone += self._launcher.ended(awaited)
                asked = now
            elif not gone:
                continue
            if gone:
                self._dismiss(gone, attendance)
                changed = now
            self._top_up()
        raise InputError(f"workers keep ending before they do any work: {self._cause}")

    def _may_retry(self) -> bool:
        return self._mishaps < self._size + 2

    def _dismiss(self, gone: list[str], attendance: "Attendance") -> None:
        for name in gone:
            if attendance.was_sound(name):
                self._mishaps = 0
            else:
                self._mishaps, self._cause = self._mishaps + 1, self._launcher.last_words(name)
        self._launcher.stop(gone)  # A job may outlive its worker.
        self._members = [name for name in self._members if name not in gone]

    def _top_up(self) -> None:
        try:
            while len(self._members) < self._size and self._may_retry() and not self._closing.is_set():
                self._launcher.start(name := next(self._names))
                self._members.append(name)
                self._has_started = True
        except InputError as refusal:
            if not self._has_started:
                raise
            # A limit on the user's jobs, or a controller that is restarting: the fit goes on meanwhile.
            if str(refusal) != self._cause:
                logging.getLogger("bigcluster").warning("Trying again later, since %s", refusal)
            self._cause = str(refusal)
