"""The queue systems: what each needs beyond dask-jobqueue's knowledge of it, and calls to its commands."""

import getpass
import re
import shlex
import subprocess
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from bigcluster.errors import InputError

ANSWER_SECONDS = 120


class QueueSystem(NamedTuple):
    name: str
    list_command: str  # given a user, prints a line for each unfinished job that starts with its number
    account_option: str

    @property
    def job_class(self) -> Any:
        """dask-jobqueue's, which knows the directives, the commands, and the settings in dask's files."""
        return getattr(_jobqueue(), f"{self.name.upper()}Cluster").job_cls

    def format_time(self, seconds: int) -> str:
        if self.name == "lsf":
            return "{:02}:{:02}".format(*divmod(-(-seconds // 60), 60))
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"

    def submit(self, script: str, folder: Path) -> str:
        """Queue a job whose log goes to `folder`, and give its number."""
        command = self.job_class.submit_command
        answer = _call(shlex.split(command), input=script, cwd=folder)
        if answer.returncode or not (found := re.search(self.job_class.job_id_regexp, answer.stdout)):
            raise InputError(
                f"{command} refused the job: {' '.join((answer.stderr or answer.stdout).split())}"
            )
        return found["job_id"]

    def cancel(self, jobs: Iterable[str]) -> None:
        # Its exit code says nothing, since a job that has just ended is an error too.
        _call([*shlex.split(self.job_class.cancel_command), *jobs])

    def unfinished(self) -> set[str] | None:
        """The numbers of the user's jobs, or None if the queue system does not tell."""
        try:
            answer = _call([*self.list_command.split(), getpass.getuser()])
        except InputError:
            return None
        if answer.returncode and "No unfinished job" not in answer.stderr:  # LSF's way to list none
            return None
        return set(re.findall(r"^\s*(\d+)", answer.stdout, re.MULTILINE))


SYSTEMS = {
    system.name: system
    for system in (
        QueueSystem("slurm", "squeue --all --noheader --format=%i --user", "account"),
        QueueSystem("pbs", "qselect -u", "account"),
        QueueSystem("sge", "qstat -u", "project"),
        QueueSystem("lsf", "bjobs -u", "project"),
    )
}


@cache
def _jobqueue() -> Any:
    try:
        # The import would write a file in the user's home, and make Ctrl-C an exit with code 0.
        with patch("dask.config.ensure_file"), patch("signal.signal"):
            import dask_jobqueue
    except ImportError:
        raise InputError('queue systems need dask-jobqueue: pip install "bigcluster[jobqueue]"') from None
    return dask_jobqueue


def _call(command: list[str], **options: Any) -> "subprocess.CompletedProcess[str]":
    try:
        # In a session of its own, so that Ctrl-C cannot strike between a job's start and its number.
        return subprocess.run(
            command,
            capture_output=True,
            errors="replace",
            timeout=ANSWER_SECONDS,
            start_new_session=True,
            **options,
        )
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"{command[0]} did not answer within {ANSWER_SECONDS} s") from None
