"""Which chunks of a zarr array are stored, and a fingerprint of them."""

import asyncio
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import zarr
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

CHUNK_KEY = re.compile(r"(c[./])?\d+([./]\d+)*")


def survey(array: zarr.Array, folder: Path | None) -> tuple[str, int]:
    """A fingerprint and the number of stored chunks. Rewriting a chunk leaves the metadata as it was."""
    if folder is not None:
        stamps: Iterable[tuple[str, object]] = _file_stamps(str(folder), "")
    else:
        with ThreadPoolExecutor(1) as thread:  # the caller's thread may be running an event loop
            stamps = thread.submit(asyncio.run, _store_stamps(array)).result()
    total = count = 0
    for key, stamp in stamps:
        if CHUNK_KEY.fullmatch(key):
            # A sum needs neither an order nor a list of all chunks.
            total += int.from_bytes(hashlib.blake2b(f"{key} {stamp}".encode(), digest_size=16).digest())
            count += 1
    return f"{total:x}", count


def _file_stamps(folder: str, prefix: str) -> Iterator[tuple[str, object]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _file_stamps(entry.path, f"{prefix}{entry.name}/")
            elif entry.is_file():
                status = entry.stat()
                yield prefix + entry.name, (status.st_size, status.st_mtime_ns)


async def _store_stamps(array: zarr.Array) -> list[tuple[str, object]]:
    store, prefix = array.store, f"{array.path}/" if array.path else ""
    stamps: list[tuple[str, object]] = []
    async for key in store.list_prefix(prefix):
        if isinstance(store, MemoryStore) and (value := await store.get(key, default_buffer_prototype())):
            stamps.append((key.removeprefix(prefix), hashlib.sha1(value.as_numpy_array().data).hexdigest()))
        else:
            stamps.append((key.removeprefix(prefix), await store.getsize(key)))
    return stamps
