"""Worker processes on this machine."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

from bigcluster.clusters.fleet import Fleet
from bigcluster.clusters.worker import worker_arguments
from bigcluster.errors import InputError
from bigcluster.runtime.budget import WORKER_SHARE, default_budget, format_size, memory_budget
from bigcluster.runtime.plan import PROGRAM_BYTES
from bigcluster.runtime.threads import thread_count

if TYPE_CHECKING:
    from distributed import Client

    from bigcluster.clusters.servers import Invitation

LOOPBACK = "127.0.0.1"


@contextmanager
def local_cluster(
    workers: int, *, memory_limit: str | int | None = None, dashboard: bool = False
) -> Iterator["Client"]:
    """Run fits and predictions on this many processes, which share the cores. Gives their dask client.

    `memory_limit` is each worker's; by default they share the machine's. The cluster listens on loopback
    only, and admits nobody without its temporary TLS credentials. A `dashboard` is open to this machine.
    """
    threads, budget = worker_size(workers, memory_limit)
    with tempfile.TemporaryDirectory(prefix="bigcluster-") as folder:
        fleet = Fleet(_Processes(threads, int(budget / WORKER_SHARE) + 2, Path(folder)), workers)
        try:
            fleet.launch()  # They load their libraries while the scheduler starts.
            with fleet.serving({"host": LOOPBACK}, dashboard) as client:
                yield client
        finally:
            fleet.stop()


def worker_size(workers: int, memory_limit: str | int | None) -> tuple[int, int]:
    """Each worker's threads and memory budget."""
    if not isinstance(workers, Integral) or isinstance(workers, bool) or workers < 1:
        raise InputError(f"workers must be a whole number of at least 1, not {workers!r}")
    if workers > (most := max(1, default_budget() // PROGRAM_BYTES)):
        raise InputError(
            f"workers must be at most {most:,} on this machine: each needs over {format_size(PROGRAM_BYTES)}"
        )
    budget = default_budget() // workers if memory_limit is None else memory_budget(memory_limit)
    return max(1, thread_count() // workers), budget


class _Processes:
    """Plain subprocesses, which unlike those of `multiprocessing` never run the user's script again."""

    def __init__(self, threads: int, memory: int, folder: Path) -> None:
        self._threads, self._memory, self._folder = threads, memory, folder
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._invitation: Invitation | None = None

    def invite(self, invitation: "Invitation") -> None:
        self._invitation = invitation
        for process in self._running.values():
            self._send(process)

    def start(self, name: str) -> None:
        arguments = worker_arguments(
            name,
            self._threads,
            self._memory,
            host=LOOPBACK,
            local_directory=str(self._folder),
            death_timeout=30,
        )
        with (self._folder / name).open("wb") as log:
            # In a session of its own, so that Ctrl-C reaches the driver alone.
            self._running[name] = subprocess.Popen(
                [sys.executable, *arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._send(self._running[name])

    def ended(self, names: list[str]) -> list[str]:
        return [name for name in names if self._running[name].poll() is not None]

    def stop(self, names: list[str]) -> None:
        processes = [self._running.pop(name) for name in names if name in self._running]
        for process in processes:
            process.kill()
        for process in processes:
            with process:  # closes its pipe and waits
                pass

    def last_words(self, name: str) -> str:
        lines = (self._folder / name).read_text(errors="replace").strip().splitlines()
        return lines[-1] if lines else f"the last had exit code {self._running[name].poll()}"

    def _send(self, process: "subprocess.Popen[bytes]") -> None:
        if self._invitation is not None and process.stdin is not None:
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(self._invitation.encode())
