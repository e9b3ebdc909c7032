"""Decodes local zarr chunks straight into a block, without the copies and threads of zarr's own reader."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr

COMPRESSORS = {"zstd": numcodecs.Zstd, "blosc": numcodecs.Blosc}
UNWRITTEN = np.frombuffer(bytes.fromhex("9e3779b97f4a7c15f39cc0605cedc834"), np.uint8)


@dataclass(frozen=True)
class ChunkFiles:
    folder: Path
    key_of: Callable[[tuple[int, ...]], str]
    shape: tuple[int, ...]
    dtype: np.dtype
    compressor: str | None

    def read_into(self, out: np.ndarray, position: tuple[int, int], first_row: int) -> bool:
        """Fill `out` from one chunk. False leaves an absent or doubtful chunk for zarr to judge."""
        shape = (*self.shape, 1)[:2]
        in_place = out.shape == shape and out.dtype == self.dtype and out.flags.c_contiguous
        chunk = out if in_place else np.empty(shape, self.dtype)
        try:
            path = self.folder / self.key_of(position[: len(self.shape)])
            if not self._decode(path, chunk.reshape(-1).view(np.uint8)):
                return False
        except (OSError, RuntimeError, ValueError):
            return False
        if not in_place:
            out[:] = chunk[first_row : first_row + len(out), : out.shape[1]]
        return True

    def _decode(self, path: Path, out: np.ndarray) -> bool:
        if self.compressor is None:
            with path.open("rb") as file:
                return file.readinto(out.data) == len(out) and not file.read(1)
        encoded = np.fromfile(path, np.uint8)
        # Blosc trusts the length in its header, and would read past the end of a truncated chunk.
        if self.compressor == "blosc" and int.from_bytes(encoded[12:16].tobytes(), "little") != len(encoded):
            return False
        # The decoders do not say when a chunk is too short to fill `out`, so mark its end.
        end = out[-len(UNWRITTEN) :]
        end[:] = mark = UNWRITTEN[: len(end)]
        COMPRESSORS[self.compressor]().decode(encoded, out)
        return end.tobytes() != mark.tobytes()


def chunk_files(array: zarr.Array, folder: Path) -> ChunkFiles | None:
    """A direct reader, for rows stored plainly under at most one common compressor."""
    metadata: Any = array.metadata
    dtype = np.dtype(array.dtype)
    if array.shards or array.filters:
        return None
    if metadata.zarr_format == 2:
        if metadata.order != "C":
            return None
        names = [codec.codec_id for codec in array.compressors]  # type: ignore[union-attr]
    else:
        serializer, *compressors = (codec.to_dict() for codec in metadata.codecs)
        if serializer["name"] != "bytes":
            return None
        dtype = dtype.newbyteorder(serializer.get("configuration", {}).get("endian", "little"))
        names = [codec["name"] for codec in compressors]
    if len(names) > 1 or not set(names) <= COMPRESSORS.keys():
        return None
    return ChunkFiles(folder, metadata.encode_chunk_key, array.chunks, dtype, names[0] if names else None)
