"""Decodes zarr chunks straight into a block, without the copies and threads of zarr's own reader."""

import math
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from io import BufferedReader
from itertools import product
from typing import Any

import numcodecs
import numpy as np
import zarr

from bigcluster.sources.buffers import read_buffer
from bigcluster.sources.folders import Folder, LocalFolder

COMPRESSORS = {"zstd": numcodecs.Zstd, "blosc": numcodecs.Blosc}
UNWRITTEN = np.frombuffer(bytes.fromhex("9e3779b97f4a7c15f39cc0605cedc834"), np.uint8)
PLAIN_INDEX = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]
ABSENT = 2**64 - 1
KEPT_INDEXES = 64


@dataclass(frozen=True)
class ChunkFiles:
    folder: Any  # a LocalFolder or, in the subclass, a RemoteFolder
    key_of: Callable[[tuple[int, ...]], str]
    ndim: int
    shape: tuple[int, ...]  # of a chunk, always in two dimensions
    dtype: np.dtype
    fill_value: Any
    compressor: str | None
    per_shard: tuple[int, ...] | None

    def read_into(self, out: np.ndarray, position: tuple[int, int], first_row: int) -> None:
        """Fill `out` from one chunk, from that row of the chunk on."""
        in_place = out.shape == self.shape and out.dtype == self.dtype and out.flags.c_contiguous
        chunk = out if in_place else np.empty(self.shape, self.dtype)
        if not self._read_chunk(position, chunk.reshape(-1).view(np.uint8)):
            out[:] = self.fill_value
        elif not in_place:
            _copy(out, chunk[first_row : first_row + len(out), : out.shape[1]])

    def count_in_shards(self, array_shape: tuple[int, ...]) -> int:
        """How many chunks are stored. A shard's index says which of its own are."""
        assert self.per_shard is not None
        height, width = self.per_shard
        rows, columns = (-(-size // step) for size, step in zip((*array_shape, 1), self.shape, strict=False))

        def count(corner: tuple[int, int]) -> int:
            top, left = corner
            try:
                index = self._index_of((top // height, left // width))
            except FileNotFoundError:
                return 0
            except (OSError, RuntimeError, ValueError):  # not absent: reading will name it
                return min(height, rows - top) * min(width, columns - left)
            return int(np.count_nonzero(index[: rows - top, : columns - left, 0] != ABSENT))

        return sum(self._map(count, product(range(0, rows, height), range(0, columns, width))))

    def _map(self, function: Callable[[Any], int], items: Iterable[Any]) -> Iterable[int]:
        return map(function, items)

    def _read_chunk(self, position: tuple[int, int], out: np.ndarray) -> bool:
        """False if it is absent."""
        shard, inner = np.divmod(position, self.per_shard) if self.per_shard else (position, ())
        with suppress(FileNotFoundError), self._open(shard) as file:
            start, size = 0, os.fstat(file.fileno()).st_size
            if self.per_shard:
                start, size = self._index(file)[*inner].tolist()
            if start != ABSENT:
                file.seek(start)
                self._decode(file, size, out)
                return True
        return False

    def _key(self, position: Any) -> str:
        return self.key_of(tuple(position[: self.ndim]))

    def _open(self, position: Any) -> BufferedReader:
        return (self.folder.path / self._key(position)).open("rb")

    def _index_of(self, shard: Any) -> np.ndarray:
        with self._open(shard) as file:
            return self._index(file)

    def _index(self, file: BufferedReader) -> np.ndarray:
        file.seek(-self._index_bytes, os.SEEK_END)
        return self._parse_index(file.read())

    @property
    def _index_bytes(self) -> int:
        return 16 * math.prod(self.per_shard or ()) + 4

    def _parse_index(self, data: bytes) -> np.ndarray:
        """The offset and size of each chunk in a shard."""
        assert self.per_shard is not None
        entries = numcodecs.CRC32C(location="end").decode(data)
        return np.frombuffer(entries, "<u8").reshape(*self.per_shard, 2)

    def _decode(self, file: BufferedReader, size: int, out: np.ndarray) -> None:
        encoded = out if self.compressor is None else read_buffer(size, len(out))
        if len(encoded) != size or file.readinto(encoded.data) != size:
            raise ValueError(f"it has {size:,} bytes, not {len(out):,}")
        if self.compressor is not None:
            self._decompress(encoded, out)

    def _decompress(self, encoded: np.ndarray, out: np.ndarray) -> None:
        assert self.compressor is not None
        # Blosc trusts the length in its header, and would read past the end of a truncated chunk.
        if self.compressor == "blosc" and int.from_bytes(encoded[12:16].tobytes(), "little") != len(encoded):
            raise ValueError("it is truncated")
        # The decoders do not say when a chunk is too short to fill `out`, so mark its end.
        end, decode = out[-len(UNWRITTEN) :], COMPRESSORS[self.compressor]().decode
        for mark in (UNWRITTEN[: len(end)], ~UNWRITTEN[: len(end)]):  # the data may equal one mark, not both
            end[:] = mark
            decode(encoded, out)
            if end.tobytes() != mark.tobytes():
                return
        raise ValueError("it holds too few values")


@dataclass(frozen=True)
class ChunkObjects(ChunkFiles):
    """The same behind a URL, with one request for each chunk."""

    _indexes: dict[str, np.ndarray] = field(default_factory=dict)

    def _map(self, function: Callable[[Any], int], items: Iterable[Any]) -> Iterable[int]:
        from bigcluster.sources.remote import concurrently

        return concurrently(function, items)

    def _read_chunk(self, position: tuple[int, int], out: np.ndarray) -> bool:
        if self.per_shard:
            shard, inner = np.divmod(position, self.per_shard)
            try:
                start, size = self._index_of(shard)[*inner].tolist()
            except FileNotFoundError:
                return False
            if start == ABSENT:
                return False
            data = self.folder.get(self._key(shard), start, start + size) or b""
        elif (data := self.folder.get(self._key(position))) is None:
            return False
        if self.compressor is not None:
            self._decompress(np.frombuffer(data, np.uint8), out)
        elif len(data) == len(out):
            out[:] = np.frombuffer(data, np.uint8)
        else:
            raise ValueError(f"it has {len(data):,} bytes, not {len(out):,}")
        return True

    def _index_of(self, shard: Any) -> np.ndarray:
        key = self._key(shard)
        if (index := self._indexes.get(key)) is None:
            if (data := self.folder.get(key, -self._index_bytes)) is None:
                raise FileNotFoundError(key)
            if len(self._indexes) >= KEPT_INDEXES:
                self._indexes.clear()
            index = self._indexes[key] = self._parse_index(data)
        return index


def _copy(out: np.ndarray, part: np.ndarray) -> None:
    if out.dtype == part.dtype:
        # Chunks are often a few columns wide, and numpy is slow over short rows unless each is one item.
        row = np.dtype((np.void, out.shape[1] * out.itemsize))
        out, part = out.view(row), part.view(row)
    out[:] = part


def chunk_files(array: zarr.Array, folder: Folder) -> ChunkFiles | None:
    """A direct reader, if the rows are stored plainly under at most one of the common compressors."""
    metadata: Any = array.metadata
    dtype, shape, per_shard = np.dtype(array.dtype), (*array.chunks, 1)[:2], None
    if metadata.zarr_format == 2:
        if metadata.order != "C" or metadata.filters:
            return None
        names = [metadata.compressor.codec_id] if metadata.compressor else []
    else:
        codecs = [codec.to_dict() for codec in metadata.codecs]
        if array.shards:
            sharding = codecs[0]["configuration"]
            if (
                len(codecs) > 1
                or sharding["index_location"] != "end"
                or [*sharding["index_codecs"]] != PLAIN_INDEX
            ):
                return None
            codecs = sharding["codecs"]
            per_shard = tuple(size // step for size, step in zip((*array.shards, 1), shape, strict=False))
        if codecs[0]["name"] != "bytes":
            return None
        dtype = dtype.newbyteorder(codecs[0].get("configuration", {}).get("endian", "little"))
        names = [codec["name"] for codec in codecs[1:]]
    if len(names) > 1 or not set(names) <= COMPRESSORS.keys():
        return None
    compressor = names[0] if names else None
    fill_value = 0 if array.fill_value is None else array.fill_value
    kind = ChunkFiles if isinstance(folder, LocalFolder) else ChunkObjects
    return kind(
        folder, metadata.encode_chunk_key, array.ndim, shape, dtype, fill_value, compressor, per_shard
    )
