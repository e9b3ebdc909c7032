"""Workers as the jobs of a queue system."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import dask.config

from bigcluster.clusters.fleet import Fleet
from bigcluster.clusters.scripts import Scripts
from bigcluster.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

    from bigcluster.clusters.servers import Invitation

QUEUE_WAIT = "48h"  # for a worker, unless dask's setting `bigcluster.worker-wait` says otherwise


@contextmanager
def queued_cluster(scripts: Scripts, file: "PrivateFile", dashboard: bool = False) -> Iterator["Client"]:
    """Keep the requested jobs in the queue. They find the scheduler and their credentials in `file`."""
    scripts.check_interface()
    wait = dask.config.get("bigcluster.worker-wait", QUEUE_WAIT)
    try:
        with (
            dask.config.set({"bigcluster.worker-wait": wait}),
            Fleet(_Jobs(scripts, file), scripts.request.jobs).serving(
                scripts.scheduler_place, dashboard
            ) as client,
        ):
            yield client
    finally:
        file.remove()


def check_can_submit(scripts: Scripts) -> None:
    command = scripts.system.job_class.submit_command
    if shutil.which(command) is None:
        raise InputError(f"there is no {command} here: use a login node, or choose another system=...")


class PrivateFile:
    """Carries secrets to a job. Only the user can read it, and the script holds nothing but its path."""

    def __init__(self, folder: Path, output: str, kind: str) -> None:
        self._prefix = f".{hashlib.sha256(os.fsencode(output)).hexdigest()[:12]}.{kind}."
        self.path = folder / f"{self._prefix}{secrets.token_hex(4)}"

    def write(self, content: bytes) -> None:
        """Also removes those that killed runs on the same output left, which turns their jobs away."""
        folder = self.path.parent
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.remove_all()
            with os.fdopen(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(content)
        except OSError as error:
            raise InputError(f"cannot write in {folder}: {error.strerror}; choose another log_dir") from None

    def remove(self) -> None:
        with suppress(OSError):
            self.path.unlink()

    def remove_all(self) -> None:
        """Of this kind, from any run on this output."""
        for file in self.path.parent.glob(f"{self._prefix}*"):
            file.unlink(missing_ok=True)


class _Jobs:
    def __init__(self, scripts: Scripts, invitation: PrivateFile) -> None:
        self._scripts, self._system, self._invitation = scripts, scripts.system, invitation
        self._numbers: dict[str, str] = {}

    def invite(self, invitation: "Invitation") -> None:
        self._invitation.write(invitation.encode())

    def start(self, name: str) -> None:
        script = self._scripts.worker(name, self._invitation.path)
        self._numbers[name] = self._system.submit(script, self._scripts.folder)

    def ended(self, names: list[str]) -> list[str]:
        listed = self._system.unfinished()
        return [] if listed is None else [name for name in names if self._numbers[name] not in listed]

    def stop(self, names: list[str]) -> None:
        self._system.cancel([self._numbers.pop(name) for name in names])

    def last_words(self, name: str) -> str:
        return last_words(self._scripts.folder, self._numbers[name])


def last_words(folder: Path, job: str) -> str:
    """Where a job's log is, and how it ends."""
    # SLURM and LSF write NAME-7.err, PBS 7.host.ER, and SGE NAME.o7.
    for pattern in (f"bigcluster-*-{job}.err", f"{job}.*ER", f"bigcluster-*.[eo]{job}"):
        for log in folder.glob(pattern):
            with suppress(OSError, IndexError):
                return f"{log} ends with: {log.read_text(errors='replace').strip().splitlines()[-1]}"
    return f"job {job} left no message in {folder}, a folder that every node must see"
