"""Which chunks of a zarr array are stored, and a fingerprint of them."""

import asyncio
import hashlib
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import zarr
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from bigcluster.sources.folders import Folder

CHUNK_KEY = re.compile(r"(c[./])?\d+([./]\d+)*")


def survey(array: zarr.Array, folder: Folder | None) -> tuple[str, int]:
    """A fingerprint and the number of stored chunks. Rewriting a chunk leaves the metadata as it was."""
    if folder is not None:
        stamps: Iterable[tuple[str, object]] = (
            _ask_for_each(array, folder) if folder.is_web else folder.files()
        )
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


def file_grid(array: zarr.Array) -> list[int]:
    """The number of files along each axis, if all are stored."""
    return [-(-size // step) for size, step in zip(array.shape, array.shards or array.chunks, strict=True)]


def _ask_for_each(array: zarr.Array, folder: Folder) -> Iterator[tuple[str, object]]:
    from bigcluster.sources.remote import concurrently

    keys = map(array.metadata.encode_chunk_key, product(*map(range, file_grid(array))))
    return ((key, stamp) for key, stamp in concurrently(lambda key: (key, folder.stamp(key)), keys) if stamp)


async def _store_stamps(array: zarr.Array) -> list[tuple[str, object]]:
    store, prefix = array.store, f"{array.path}/" if array.path else ""
    stamps: list[tuple[str, object]] = []
    async for key in store.list_prefix(prefix):
        if isinstance(store, MemoryStore) and (value := await store.get(key, default_buffer_prototype())):
            stamps.append((key.removeprefix(prefix), hashlib.sha1(value.as_numpy_array().data).hexdigest()))
        else:
            stamps.append((key.removeprefix(prefix), await store.getsize(key)))
    return stamps
