"""The memory limit: the user's, or a share of what the machine, container, job or workers allow."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from numbers import Real
from pathlib import Path

import psutil
from dask.utils import parse_bytes

from bigcluster.errors import InputError
from bigcluster.runtime.crew import Crew, active_client

MACHINE_SHARE = 0.5  # other programs need the rest
ALLOTTED_SHARE = 0.8  # a container or a job is ours alone
WORKER_SHARE = 0.7  # beyond it a dask worker spills, and at 0.8 it pauses


def memory_budget(limit: str | int | None) -> int:
    if limit is None:
        return min([default_budget(), *_workers_budgets()])
    size: float = 0
    if isinstance(limit, Real) and not isinstance(limit, bool):
        size = float(limit)
    elif isinstance(limit, str) and any(map(str.isdigit, limit)):
        with suppress(ValueError, OverflowError):
            size = parse_bytes(limit)
    if not 1 <= size < math.inf:
        raise InputError(f"the memory limit must be a size such as 2GB or 500MiB, not {limit!r}")
    return int(size)


@cache
def default_budget() -> int:
    """Follows from fixed limits and never from free memory, so that results repeat."""
    allotted = [*cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")), *slurm_limits()]
    shares = [MACHINE_SHARE * psutil.virtual_memory().total, *(ALLOTTED_SHARE * size for size in allotted)]
    return int(min(shares))


def _workers_budgets() -> list[int]:
    """Of the active cluster's workers. The first must arrive before there can be a plan."""
    if (client := active_client()) is None:
        return []
    crew = Crew(client)
    crew.muster()
    return [int(WORKER_SHARE * limit) for limit in crew.memory_limits.values() if limit]


def cgroup_limits(membership: Path, mount: Path) -> Iterator[int]:
    """The limits of this process's control group and of all above it, in versions 1 and 2."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                if not controllers:
                    yield int((mount / folder / "memory.max").read_text())
                elif "memory" in controllers.split(","):
                    yield int((mount / "memory" / folder / "memory.limit_in_bytes").read_text())


def slurm_limits() -> Iterator[int]:
    def number(name: str) -> int:
        text = os.environ.get(name, "")
        return int(text) if text.isdecimal() else 0

    per_cpu = number("SLURM_MEM_PER_CPU") * max(1, number("SLURM_CPUS_ON_NODE"))
    if mebibytes := number("SLURM_MEM_PER_NODE") or per_cpu:
        yield mebibytes * 2**20


def format_size(n_bytes: float) -> str:
    """Rounded up, in a form that `memory_budget` reads."""
    if n_bytes >= 1e10:
        return f"{math.ceil(n_bytes / 1e9)}GB"
    return f"{math.ceil(n_bytes / 1e6)}MB" if n_bytes >= 1e6 else f"{math.ceil(n_bytes)}B"
