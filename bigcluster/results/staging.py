"""Whole or not at all: a result is written in a hidden folder beside its place, then renamed into it."""

import glob
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from bigcluster.errors import InputError
from bigcluster.results.record import RECORD_FILE, PathLike, local_path, read_record

_NEW, _OLD, _LOCK = "new", "old", "lock"
_FILE_OF_AN_ARRAY = re.compile(r"(?P<array>[^/]+)(/zarr\.json|/c(/\d+)*)?")


@contextmanager
def write_errors(path: PathLike) -> Iterator[None]:
    """Turn a full disk, a quota or a missing permission into one line."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def staged(path: PathLike, *, overwrite: bool, inputs: Iterable[PathLike]) -> Iterator[Path]:
    """Yield an empty folder that becomes `path` if the block ends well, and vanishes if not."""
    target = local_path(path)
    with write_errors(path):
        _check_apart(path, target, inputs)
        if not target.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no folder {target.parent}")
        _sweep(target)
        _check_place(path, target, overwrite)

    work = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    lock = FileLock(work / _LOCK, blocking=False)
    try:
        with write_errors(path):
            work.mkdir()
            lock.acquire()
            (work / _NEW).mkdir()
        yield work / _NEW
        with write_errors(path):
            _check_place(path, target, overwrite)  # Hours may have passed.
            if overwrite and target.exists():
                target.rename(work / _OLD)
            (work / _NEW).rename(target)
    finally:
        lock.release()
        with suppress(OSError):
            _remove(work, target)


def _check_apart(path: PathLike, target: Path, inputs: Iterable[PathLike]) -> None:
    for given in inputs:
        source = local_path(given)
        if source == target:
            raise InputError(f"the output {path} is also an input: choose another output")
        if source.is_relative_to(target):
            raise InputError(f"the output {path} holds the input {given}: choose another output")
        if target.is_relative_to(source):
            raise InputError(f"the output {path} is inside the input {given}: choose another output")


def _check_place(path: PathLike, target: Path, overwrite: bool) -> None:
    if not target.exists():
        return
    try:
        arrays = read_record(path).get("arrays", [])
    except InputError as error:
        raise InputError(f"the output already exists, and is never overwritten, since {error}") from None
    if not overwrite:
        raise InputError(f"{path} already exists: choose another output, or replace it with overwrite=True")
    if not os.access(target, os.W_OK):
        raise InputError(f"cannot overwrite {path}: it is read-only")
    for entry in target.rglob("*"):
        name = entry.relative_to(target).as_posix()
        ours = _FILE_OF_AN_ARRAY.fullmatch(name)
        if name != RECORD_FILE and not (ours and ours["array"] in arrays):
            raise InputError(f"cannot overwrite {path}: it holds {name}, which bigcluster did not write")


def _sweep(target: Path) -> None:
    """Remove what killed runs left. A live run holds its lock, and the system frees a dead one's."""
    for work in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError):  # A held lock raises one too.
            with FileLock(work / _LOCK, blocking=False):
                pass
            _remove(work, target)


def _remove(work: Path, target: Path) -> None:
    if (work / _NEW).exists():
        if (work / _OLD).exists() and not target.exists():
            (work / _OLD).rename(target)  # The run ended between its two renames.
        with suppress(OSError):  # A full disk may refuse even this.
            (work / _NEW).rename(work / "discarded")  # Tasks that still run lose their way in.
    shutil.rmtree(work)
