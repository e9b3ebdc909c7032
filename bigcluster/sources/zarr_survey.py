"""Which chunks of a zarr array are stored, and a fingerprint of them."""

import asyncio
import hashlib
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import zarr
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from bigcluster.sources.base import Spread
from bigcluster.sources.folders import Folder, LocalFolder

CHUNK_KEY = re.compile(r"(c[./])?\d+([./]\d+)*")
SHARE_FILES, MOST_SHARES = 2048, 64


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
            total += _digest(f"{key} {stamp}")  # A sum needs neither an order nor a list of all chunks.
            count += 1
    return f"{total:x}", count


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=16).digest())


@dataclass(frozen=True)
class FileGrid:
    """Many files on a file system. Asking for each by name is quicker than listing, and can be shared out."""

    path: Path
    key_of: Callable[[tuple[int, ...]], str]
    shape: list[int]
    n_shares: int

    def survey(self, spread: Spread) -> tuple[str, int]:
        rows = range(self.shape[0] + 1)  # One more shows that the array has grown.
        step = -(-len(rows) // self.n_shares)
        shares = [rows[first : first + step] for first in rows[::step]]
        digests, counts = zip(*spread(self._survey_share, shares), strict=True)
        return f"{sum(digests):x}", sum(counts)

    def _survey_share(self, rows: range) -> tuple[int, int]:
        stamps: list[str] = []
        folder = os.open(self.path, os.O_RDONLY)  # Fails where the store is not mounted.
        try:
            for key in map(self.key_of, product(rows, *map(range, self.shape[1:]))):
                try:
                    status = os.stat(key, dir_fd=folder)
                except (FileNotFoundError, NotADirectoryError):
                    continue
                stamps.append(f"{key} {status.st_size} {status.st_mtime_ns}")
        finally:
            os.close(folder)
        return _digest("\n".join(stamps)), len(stamps)


def large_grid(array: zarr.Array, folder: Folder | None) -> FileGrid | None:
    """None for a store that is better listed: a small one, or one that may be mostly absent."""
    shape, key_of = file_grid(array), array.metadata.encode_chunk_key
    n_shares = min(MOST_SHARES, math.prod(shape) // SHARE_FILES)
    if not isinstance(folder, LocalFolder) or n_shares < 2:
        return None
    last = key_of(tuple(size - 1 for size in shape))
    return FileGrid(folder.path, key_of, shape, n_shares) if folder.stamp(last) else None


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
