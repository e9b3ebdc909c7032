"""The program of one worker. It reads its invitation from standard input, and ends with its scheduler."""

import argparse
import asyncio
import gc
import json
import logging
import os
import sys
from typing import Any


def worker_arguments(name: str, threads: int, memory: int, **more: str | int | None) -> list[str]:
    """What to pass to Python."""
    options = {"name": name, "nthreads": threads, "memory_limit": memory, **more}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items() if value is not None]
    return ["-P", "-m", "bigcluster.clusters.worker", *flags]


async def _serve(options: dict[str, Any]) -> None:
    # Both load while the driver is still starting its scheduler.
    import bigcluster.engine  # noqa: F401
    from bigcluster.clusters.servers import Invitation, PrivateWorker

    gc.freeze()
    if not (text := sys.stdin.read()):
        return
    invitation = Invitation(**json.loads(text))
    # The driver tells of a failed task. Dask would log its arguments, and they may hold a signed URL.
    logging.getLogger("distributed.worker").addFilter(lambda record: "Compute Failed" not in str(record.msg))
    worker = await PrivateWorker(invitation.address, security=invitation.security, **options)
    await worker.finished()


def main() -> None:
    parser = argparse.ArgumentParser()
    for flag in ("--name", "--host", "--interface", "--death-timeout"):
        parser.add_argument(flag)
    for flag in ("--nthreads", "--memory-limit"):
        parser.add_argument(flag, type=int)
    parser.add_argument("--local-directory", type=os.path.expandvars)
    # What dask's nanny would set: the worker's own threads fill the cores.
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    gc.set_threshold(50_000)
    asyncio.run(_serve(vars(parser.parse_args())))
    os._exit(0)  # Nobody waits for a task that still runs.


if __name__ == "__main__":
    main()
