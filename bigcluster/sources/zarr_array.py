"""A zarr array of either format, alone or inside a group."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore, StorePath

from bigcluster.errors import DataWarning, InputError, Outage
from bigcluster.sources.base import Source, Spread, reading
from bigcluster.sources.folders import Folder, LocalFolder
from bigcluster.sources.read_ahead import Part, ReadAhead
from bigcluster.sources.zarr_chunks import ChunkFiles, chunk_files
from bigcluster.sources.zarr_packing import unpacked
from bigcluster.sources.zarr_store import RemoteStore, store_of
from bigcluster.sources.zarr_survey import file_grid, large_grid, survey

BATCH_BYTES = 4 * 2**20


class ZarrSource(Source):
    def __init__(self, array: zarr.Array) -> None:
        self._folder = folder = folder_of(array)
        self.path = folder.path if isinstance(folder, LocalFolder) else None
        super().__init__(str(folder or "the zarr array"), array.shape, np.dtype(array.dtype))
        if self.path is None:
            self._array = array
        try:
            self._chunk_shape = (*array.chunks, 1)[:2]
        except NotImplementedError as error:
            raise InputError(f"{self.name} has chunks of unequal sizes: pass it as a dask array") from error
        self._files: ChunkFiles | None = chunk_files(array, folder) if folder else None
        self.chunk_rows = min(self._chunk_shape[0], self.n_rows)
        chunk_bytes = math.prod(self._chunk_shape) * self.stored_dtype.itemsize
        # A chunk is held encoded and decoded. zarr's own reader makes further copies, on other threads.
        self.buffer_bytes = 2 * chunk_bytes if self._files else 4 * max(chunk_bytes, BATCH_BYTES)
        self._grid = large_grid(array, folder)
        self.fingerprint, n_stored = self._survey(array)
        self._is_whole = n_stored == math.prod(file_grid(array))
        self._report_absent(array, n_stored)

    def __getstate__(self) -> dict[str, Any]:
        # An opened array whose folder a worker lacks would read as fill values, with no error.
        return {key: value for key, value in self.__dict__.items() if key != "_array" or not self.path}

    @cached_property
    def _array(self) -> zarr.Array:
        self.check_visible()
        return zarr.open_array(LocalStore(str(self.path), read_only=True), mode="r")

    def current_fingerprint(self, spread: Spread = map) -> str:
        with reading(self.name):
            return self._survey(self._array, spread)[0]

    def _survey(self, array: zarr.Array, spread: Spread = map) -> tuple[str, int]:
        return self._grid.survey(spread) if self._grid else survey(array, self._folder)

    def read_into(self, out: np.ndarray, start: int) -> None:
        for part in self._parts(start, start + len(out)):
            self._read_part(out[part.within(start)], part.start, part.left)
        self.check_visible()

    @property
    def _part_rows(self) -> int:
        height, width = self._chunk_shape
        # zarr's own reader is slow to call, so it gets many small chunks at once.
        chunk_bytes = height * width * self.stored_dtype.itemsize
        return height * (1 if self._files else max(1, BATCH_BYTES // chunk_bytes))

    def _parts(self, start: int, stop: int) -> Iterator[Part]:
        step, width = self._part_rows, self._chunk_shape[1]
        for top, left in product(range(start - start % step, stop, step), range(0, self.n_features, width)):
            yield Part(max(top, start), min(top + step, stop), left, min(left + width, self.n_features))

    def _read_part(self, out: np.ndarray, start: int, left: int) -> None:
        """Read within one column of chunks."""
        height, width = self._chunk_shape
        stop = start + len(out)
        try:
            if self._files:
                self._files.read_into(out, (start // height, left // width), start % height)
            else:
                region = np.s_[start:stop, left : left + width]
                out[:] = np.reshape(self._array[region[: self._array.ndim]], out.shape)
        except (MemoryError, InputError):
            raise
        except Exception as error:  # each codec has errors of its own
            if isinstance(error, OSError) and error.errno and self.path is None:  # Asking again takes long.
                raise Outage(
                    f"cannot read rows {start:,} to {stop:,} of {self.name}: {error.strerror}"
                ) from None
            if (edge := (start // height + 1) * height) >= stop:
                raise self._damage(start, left, error) from error
            # Halve the rows until the error lies in one chunk.
            middle = max(edge, (start + stop) // 2 // height * height)
            self._read_part(out[: middle - start], start, left)
            self._read_part(out[middle - start :], middle, left)

    def _damage(self, row: int, column: int, error: Exception) -> InputError:
        array = self._array
        position = (
            index // step for index, step in zip((row, column), array.shards or array.chunks, strict=False)
        )
        key, cause = array.metadata.encode_chunk_key(tuple(position)), " ".join(str(error).split())
        kind = Outage if isinstance(error, OSError) and error.errno else InputError
        return kind(f"chunk {key} of {self.name} is corrupt or unreadable: {cause}")

    def _report_absent(self, array: zarr.Array, n_stored: int) -> None:
        unit, shape = ("shards", array.shards) if array.shards else ("chunks", array.chunks)
        if array.shards and self._files:
            unit, shape, n_stored = "chunks", array.chunks, self._files.count_in_shards(array.shape)
        expected = math.prod(-(-size // step) for size, step in zip(array.shape, shape, strict=True))
        if n_stored < expected:
            warnings.warn(
                f"{expected - n_stored:,} of {expected:,} {unit} of {self.name} are absent "
                f"and read as the fill value, {array.fill_value or 0}",
                DataWarning,
                stacklevel=2,
            )


class RemoteZarrSource(ZarrSource):
    _folder: Any

    def __init__(self, array: zarr.Array) -> None:
        super().__init__(array)
        self._metadata_key = "zarr.json" if array.metadata.zarr_format == 3 else ".zarray"
        chunks = replace(self._folder, has_every_key=self._is_whole)
        self._files = chunk_files(array, chunks)
        self._array = zarr.Array(zarr.AsyncArray(array.metadata, StorePath(RemoteStore(chunks))))
        self.buffer_bytes = self._ahead.buffer_bytes + (0 if self._files else self.buffer_bytes)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in self.__dict__.items() if key != "_ahead"}

    @cached_property
    def _ahead(self) -> ReadAhead:
        return ReadAhead(self, self._parts, self._fetch, self._part_rows * self._chunk_shape[1])

    def check_visible(self, reader: str | None = None) -> None:
        self._check_found(self._folder, self._metadata_key, reader)

    def read_into(self, out: np.ndarray, start: int) -> None:
        self._ahead.read_into(out, start)
        if not self._is_whole:  # Where the whole array is missing, every chunk looks absent.
            self.check_visible()

    def _fetch(self, part: Part) -> np.ndarray:
        values = np.empty((part.stop - part.start, part.right - part.left), self.stored_dtype)
        self._read_part(values, part.start, part.left)
        return values


def folder_of(node: zarr.Array | zarr.Group) -> Folder | None:
    store = node.store
    if isinstance(store, RemoteStore):
        return store.folder / node.path
    if isinstance(store, FsspecStore) and "file" in store.fs.protocol:  # as dask and xarray open a path
        return LocalFolder(Path(store.path.removeprefix("file://"), node.path).absolute())
    return LocalFolder((store.root / node.path).absolute()) if isinstance(store, LocalStore) else None


def open_store(folder: Folder, name: str | None) -> Source:
    try:
        # A server that may not be listed denies a missing key, so format 2 is not tried without need.
        is_format_3 = not isinstance(folder, LocalFolder) and folder.stamp("zarr.json")
        node = zarr.open(store_of(folder), mode="r", zarr_format=3 if is_format_3 else None)
    except FileNotFoundError as error:
        raise InputError(f"{folder} is not a zarr store: it has no zarr.json, .zarray or .zgroup") from error
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{folder} has zarr metadata that cannot be read: {error}") from error
    return open_node(node, name)


def _open_array(array: zarr.Array) -> Source:
    kind = RemoteZarrSource if isinstance(array.store, RemoteStore) else ZarrSource
    return unpacked(kind(array), array)


def open_node(node: zarr.Array | zarr.Group, name: str | None) -> Source:
    """The array itself, the group's array of that name, or the group's only 2-D array."""
    place = folder_of(node) or "the zarr store"
    if isinstance(node, zarr.Array):
        if name is not None:
            raise InputError(f"array={name!r} names an array in a group, but {place} is itself an array")
        return _open_array(node)
    if name is not None and isinstance(node.store, RemoteStore):  # where listing is slow, or impossible
        found = node.get(name.strip("/"))
        if isinstance(found, zarr.Array):
            return _open_array(found)
    with warnings.catch_warnings(action="ignore"):  # about stray files in the group's folder
        arrays = {key: item for key, item in node.members(max_depth=None) if isinstance(item, zarr.Array)}
    if name is None:
        wanted = [key for key, item in arrays.items() if item.ndim == 2 or len(arrays) == 1]
    else:
        wanted = [key for key in arrays if key == name.strip("/")]
    if len(wanted) == 1:
        return _open_array(arrays[wanted[0]])
    listing = ", ".join(f"{key} {arrays[key].shape}" for key in sorted(arrays)[:8]) or "no arrays"
    problem = "is a group, so name one of its arrays" if name is None else f"has no array {name!r}"
    raise InputError(f"{place} {problem}; it holds {listing}{', ...' if len(arrays) > 8 else ''}")
