"""Compile all kernels on the first run, so that later runs only load them."""

import logging
import os
import subprocess
import sys
import tempfile
import zlib
from contextlib import ExitStack, suppress
from pathlib import Path

import numba
from platformdirs import user_cache_path

from bigcluster.kernels import cpu

_ONLY = "BIGCLUSTER_COMPILE"
FLOAT_TYPES = os.environ.get(_ONLY, "float32 float64").split()
"""What this process needs kernels for: both, unless it was started to compile one."""


def _users_folder() -> Path:
    return Path(numba.config.CACHE_DIR or user_cache_path()) / "bigcluster"


def _private_temporary_folder() -> Path:
    """Cached code gets run, so nobody else may be able to put any there."""
    root = Path(tempfile.gettempdir()) / f"bigcluster-{os.getuid()}"
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(root)
    return root


def _find_folder() -> Path | None:
    # Numba notices an edit only in a function's own file, so the folder's name covers all of them.
    sources = [(str(path), path.stat().st_mtime_ns) for path in sorted(Path(__file__).parent.glob("*.py"))]
    identity = repr((sources, numba.__version__, sys.version, numba.config.CPU_NAME, cpu.FEATURES))
    for find_root in (_users_folder, _private_temporary_folder):
        with suppress(OSError):
            folder = find_root() / f"{zlib.crc32(identity.encode()):08x}"
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return None


FOLDER = _find_folder()


def fill() -> None:
    """If the cache is incomplete, say so and complete it."""
    notify = logging.getLogger("bigcluster").warning
    if FOLDER is None:
        notify("Compiling for this CPU. To do so only once, set NUMBA_CACHE_DIR to a writable folder.")
    elif _ONLY not in os.environ and not (complete := FOLDER / "complete").exists():
        from filelock import FileLock

        notify("Compiling for this CPU. This happens once and takes about 15 seconds.")
        with FileLock(FOLDER / "lock"):  # Workers that start together share one cache.
            if not complete.exists() and _compile_in_children():
                complete.touch()


def _compile_in_children() -> bool:
    """Two cores share the work, and the compiler's memory does not stay with this process."""
    shares = FLOAT_TYPES if numba.config.NUMBA_DEFAULT_NUM_THREADS > 1 else [" ".join(FLOAT_TYPES)]
    command = [sys.executable, "-P", "-c", "import gc; gc.disable(); import bigcluster.kernels"]
    with ExitStack() as stack:
        children = []
        for share in shares:
            environment = os.environ | {_ONLY: share, "PYTHONPATH": os.pathsep.join(sys.path)}
            child = stack.enter_context(subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL))
            stack.callback(child.kill)
            children.append(child)
        # What a child fails to compile, this process compiles itself, and then shows the error.
        return [child.wait() for child in children] == [0] * len(children)
