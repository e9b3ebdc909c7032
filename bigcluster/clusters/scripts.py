"""From the user's wishes and dask's configuration to job scripts.

dask-jobqueue writes the directives. The commands are ours, because it quotes nothing.
"""

import os
import re
import shlex
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.config
import psutil
from dask.utils import parse_bytes, parse_timedelta

from bigcluster.clusters.fleet import worker_memory
from bigcluster.clusters.systems import SYSTEMS
from bigcluster.clusters.worker import as_flags
from bigcluster.errors import InputError
from bigcluster.runtime.budget import WORKER_SHARE, format_size, memory_budget

MOST_JOBS = 10_000
LOG_FOLDER = "bigcluster-logs"


@dataclass(frozen=True)
class Request:
    """What to ask of a queue system. None leaves a choice to dask's `jobqueue` configuration."""

    system: str = "slurm"
    jobs: int = 1
    cores: int | None = None
    job_memory: str | None = None
    walltime: str | None = None
    queue: str | None = None
    account: str | None = None
    interface: str | None = None
    directives: list[str] | None = None
    log_dir: str | None = None


class Scripts:
    """A checked request. Making one starts and writes nothing."""

    def __init__(self, request: Request, memory_limit: str | None = None) -> None:
        self.request, self.system = request, SYSTEMS[request.system]
        self._job_class = self.system.job_class  # This loads the defaults of the settings.
        _check_text(request)
        if not 1 <= request.jobs <= MOST_JOBS:
            raise InputError(f"jobs must be between 1 and {MOST_JOBS:,}, not {request.jobs}")
        self.cores = int(self._setting("cores") or 1) if request.cores is None else request.cores
        if self.cores < 1:
            raise InputError(f"cores must be at least 1, not {self.cores}")
        self.memory, self.budget = _memory(request.job_memory or self._setting("memory"), memory_limit)
        self.interface = request.interface or self._setting("interface")
        folder = request.log_dir or os.path.expandvars(self._setting("log-directory") or LOG_FOLDER)
        self.folder = Path(folder).expanduser().absolute()
        if self.system.name in ("slurm", "lsf") and re.search(r"[%\\]", str(self.folder)):
            raise InputError(
                f"a log's path cannot hold % or \\, so choose a log_dir other than {self.folder}"
            )
        self._directives = [*(self._setting("job-extra-directives") or []), *(request.directives or [])]
        self._walltime = None if request.walltime is None else parse_walltime("walltime", request.walltime)
        reserved = self._setting("resource-spec") or any("-pe " in line for line in self._directives)
        if self.system.name == "sge" and self.cores > 1 and not reserved:
            raise InputError(
                f'SGE sites reserve cores in their own ways: add one, like --directive="-pe smp {self.cores}"'
            )

    @property
    def scheduler_place(self) -> dict[str, Any]:
        """Where the scheduler listens. Its machine may name the network differently than the jobs' do."""
        options = dask.config.get(f"jobqueue.{self.system.name}.scheduler-options", None) or {}
        options = {key.replace("-", "_"): value for key, value in options.items()}
        place = {
            key: options[key] for key in ("host", "interface", "port", "contact_address") if key in options
        }
        return place if "host" in place else {"interface": self.interface, **place}

    def check_interface(self) -> None:
        """For the machine that runs the scheduler."""
        wanted, present = self.scheduler_place.get("interface"), psutil.net_if_addrs()
        if wanted and wanted not in present:
            raise InputError(f"this machine has no network interface {wanted}, only {', '.join(present)}")

    @property
    def walltime(self) -> int:
        """The seconds that a worker's job may run."""
        if self._walltime is not None:
            return self._walltime
        text = str(self._setting("walltime"))
        return parse_walltime("the configured wall time", text + ":00" * (self.system.name == "lsf"))

    def worker(self, name: str, invitation: Path) -> str:
        flags = as_flags(
            name=name,
            nthreads=self.cores,
            memory_limit=self.memory,
            interface=self.interface,
            death_timeout=self._setting("death-timeout"),
            local_directory=self._setting("local-directory"),
        )
        arguments = ["-P", "-m", "bigcluster.clusters.worker", *flags]
        return self.script("bigcluster-worker", self._walltime, arguments, invitation)

    def script(self, title: str, seconds: int | None, arguments: list[str], secrets: Path) -> str:
        """A job that runs Python with these arguments in the present folder, and feeds it a private file."""
        job = self._job_class(
            name=title,
            job_name=title,
            cores=self.cores,
            processes=1,
            memory=self.memory,
            walltime=seconds and self.system.format_time(seconds),
            queue=self.request.queue,
            job_extra_directives=self._directives,
            log_directory=".",  # Jobs are submitted from there, since a directive cannot hold every path.
            **{self.system.account_option: self.request.account},
        )
        python = self._setting("python") or _quoted(sys.executable)
        lines = [
            job.shebang,
            job.job_header,
            "",
            f"cd {_quoted(Path.cwd())} || exit",
            *filter(None, self._setting("job-script-prologue") or []),
            f"exec {python} {' '.join(map(_quoted, arguments))} < {_quoted(secrets)}",
        ]
        return "\n".join(lines) + "\n"

    def _setting(self, name: str) -> Any:
        return dask.config.get(f"jobqueue.{self.system.name}.{name}", None)


def parse_walltime(name: str, text: str) -> int:
    """Seconds. A bare 10:00 is refused, since it is ten minutes to SLURM and ten hours to LSF."""
    seconds = 0.0
    if clock := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,5}):([0-5]\d):([0-5]\d)", text):
        seconds = sum(
            int(n or 0) * unit for n, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True)
        )
    elif re.fullmatch(r"\d{1,7}(\.\d+)?[smhd]", text):
        seconds = parse_timedelta(text)
    if seconds < 1:
        raise InputError(f"{name} must be a time such as 02:30:00, 1-12:00:00, 90m or 4h, not {text!r}")
    return int(seconds)


def _memory(job_memory: str | int | None, memory_limit: str | None) -> tuple[int, int]:
    """A job's memory, and the fit's budget. Either follows from the other, and from nothing else."""
    budget = None if memory_limit is None else memory_budget(memory_limit)
    if job_memory is None:
        if budget is None:
            raise InputError("give each job's memory, such as job_memory=16GB")
        return worker_memory(budget), budget
    memory = 0
    with suppress(ValueError, OverflowError):
        memory = parse_bytes(job_memory) if re.search(r"\d", str(job_memory)) else 0
    if (most := int(WORKER_SHARE * memory)) < 1:
        raise InputError(f"job_memory must be a size such as 16GB, not {job_memory!r}")
    if budget is not None and budget > most:
        needed = format_size(worker_memory(budget))
        raise InputError(f"a memory limit of {format_size(budget)} needs at least job_memory={needed}")
    return memory, budget or most


def _check_text(request: Request) -> None:
    """Each queue system reads directives in its own way, and none has a way to quote everything."""
    for name in ("queue", "account", "interface"):
        text = getattr(request, name)
        if text is not None and not re.fullmatch(r"\w[\w.,:@/+=-]*", text):
            raise InputError(f"{name} must be a name without spaces, quotes or the like, not {text!r}")
    for line in request.directives or []:
        if not (line.startswith("-") and line.isprintable()):
            raise InputError(f"directives must be one line that starts with a dash, not {line!r}")


def _quoted(word: str | Path) -> str:
    """One word on one line, since SGE takes any line of a script for a directive if it looks like one."""
    if str(word).isprintable():
        return shlex.quote(str(word))
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
