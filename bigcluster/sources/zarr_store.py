"""A folder as a zarr store to read from."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING, Any, NoReturn

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import LocalStore

from bigcluster.sources.folders import LocalFolder

if TYPE_CHECKING:
    from bigcluster.sources.remote import RemoteFolder


def store_of(folder: Any) -> Store:
    return LocalStore(folder.path, read_only=True) if isinstance(folder, LocalFolder) else RemoteStore(folder)


class RemoteStore(Store):
    """zarr's own store for URLs puts keys after a signed query, and takes some failures for absence."""

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, folder: "RemoteFolder") -> None:
        super().__init__(read_only=True)
        self.folder = folder

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemoteStore) and other.folder == self.folder

    def __str__(self) -> str:
        return str(self.folder)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        start = stop = None
        match byte_range:
            case RangeByteRequest():
                start, stop = byte_range.start, byte_range.end
            case OffsetByteRequest():
                start = byte_range.offset
            case SuffixByteRequest():
                start = -byte_range.suffix
        value = await asyncio.to_thread(self.folder.get, key, start, stop)
        return None if value is None else prototype.buffer.from_bytes(value)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self.folder.stamp, key) is not None

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread((self.folder / prefix).names):
            yield name

    def _unused(self, *arguments: Any) -> NoReturn:
        raise NotImplementedError

    set = delete = list = list_prefix = _unused  # type: ignore[assignment]
