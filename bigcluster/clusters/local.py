"""Worker processes on this machine."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from bigcluster.clusters.fleet import Fleet, worker_memory
from bigcluster.clusters.worker import as_flags
from bigcluster.errors import InputError
from bigcluster.runtime.budget import default_budget, format_size, memory_budget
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
    with (
        tempfile.TemporaryDirectory(prefix="bigcluster-") as folder,
        # First, so that it loads its libraries while the scheduler starts.
        closing(_Nursery(threads, worker_memory(budget), Path(folder))) as nursery,
        Fleet(nursery, workers).serving({"host": LOOPBACK}, dashboard) as client,
    ):
        yield client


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


class _Nursery:
    """A plain subprocess, which unlike those of `multiprocessing` never runs the user's script again."""

    def __init__(self, threads: int, memory: int, folder: Path) -> None:
        self._folder = folder
        flags = as_flags(nthreads=threads, memory_limit=memory, host=LOOPBACK, local_directory=str(folder))
        with (folder / "nursery").open("wb") as log:
            # In a session of its own, so that Ctrl-C reaches the driver alone.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "bigcluster.clusters.nursery", *flags],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )

    def invite(self, invitation: "Invitation") -> None:
        self._send(invitation.encode())

    def start(self, name: str) -> None:
        self._send(f"start {name}".encode())

    def ended(self, names: list[str]) -> list[str]:
        return [name for name in names if self._process.poll() is not None or self._has_ended(name)]

    def stop(self, names: list[str]) -> None:
        for name in names:
            self._send(f"stop {name}".encode())

    def last_words(self, name: str) -> str:
        for log in (name, "nursery"):
            with suppress(OSError, IndexError):
                return (self._folder / log).read_text(errors="replace").strip().splitlines()[-1]
        return "they left no message"

    def close(self) -> None:
        with self._process:  # closes its input and waits
            self._process.terminate()

    def _has_ended(self, name: str) -> bool:
        try:
            pid = int((self._folder / f"{name}.pid").read_text())
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except (FileNotFoundError, ValueError, psutil.NoSuchProcess):
            return False

    def _send(self, line: bytes) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(line + b"\n")
