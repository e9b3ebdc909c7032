"""The program of one worker. It reads its invitation from standard input, and ends with its scheduler."""

import argparse
import asyncio
import gc
import json
import logging
import os
import sys
from typing import Any, NoReturn


def as_flags(**options: str | int | None) -> list[str]:
    """Options of dask's `Worker`, for `prepare` to read."""
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value is not None]


def prepare() -> dict[str, Any]:
    """Load the libraries, which takes longer than all else, and give this program's options."""
    parser = argparse.ArgumentParser()
    for flag in ("--name", "--host", "--interface", "--death-timeout"):
        parser.add_argument(flag)
    for flag in ("--nthreads", "--memory-limit"):
        parser.add_argument(flag, type=int)
    parser.add_argument("--local-directory", type=os.path.expandvars)
    options = vars(parser.parse_args())

    # What dask's nanny would set: the worker's own threads fill the cores.
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    gc.set_threshold(50_000)
    import zarr  # noqa: F401
    from distributed.versions import get_versions

    import bigcluster.engine  # noqa: F401

    get_versions()  # Dask imports further libraries to report theirs.
    gc.freeze()
    # The driver tells of a failed task. Dask would log its arguments, and they may hold a signed URL.
    logging.getLogger("distributed.worker").addFilter(lambda record: "Compute Failed" not in str(record.msg))
    return options


def serve(encoded_invitation: str, options: dict[str, Any]) -> NoReturn:
    from bigcluster.clusters.servers import Invitation, PrivateWorker

    async def work() -> NoReturn:
        invitation = Invitation(**json.loads(encoded_invitation))
        worker = await PrivateWorker(invitation.address, security=invitation.security, **options)
        await worker.finished()
        os._exit(0)  # Nobody waits for a task that still runs.

    asyncio.run(work())


if __name__ == "__main__":
    serve(sys.stdin.read(), prepare())
