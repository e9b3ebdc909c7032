"""A .npy file behind a URL, read by ranges of bytes."""

import io
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.lib import format as npy

from bigcluster.errors import InputError
from bigcluster.sources.base import Source, Spread, reading
from bigcluster.sources.folders import Stamp
from bigcluster.sources.read_ahead import Part, ReadAhead
from bigcluster.sources.remote import RemoteFolder

PART_BYTES = 2 * 2**20
HEADER_BYTES = 2**14  # numpy reads no longer header


class RemoteNpySource(Source):
    def __init__(self, file: RemoteFolder, stamp: Stamp) -> None:
        if stamp.size is None:
            raise InputError(f"cannot read {file}: the server does not tell its size")
        self._file = replace(file, has_every_key=True)
        header = io.BytesIO((stamp.size and file.get("", 0, min(stamp.size, HEADER_BYTES))) or b"")
        try:
            read = (
                npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
            )
            shape, self._by_column, self._file_dtype = read(header)
        except (ValueError, EOFError) as error:
            raise InputError(f"{file} is not a whole .npy file of numbers: {error}") from None
        super().__init__(str(file), shape, self._file_dtype)
        self._offset = header.tell()
        if stamp.size < self._offset + math.prod(shape) * self._file_dtype.itemsize:
            raise InputError(f"{file} is not a whole .npy file of numbers: it is too short for {shape}")
        self._width = 1 if self._by_column else self.n_features
        self._height = min(self.n_rows, max(1, PART_BYTES // (self._width * self._file_dtype.itemsize)))
        self.buffer_bytes = self._ahead.buffer_bytes
        self.fingerprint = str(stamp)

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in self.__dict__.items() if key != "_ahead"}

    @cached_property
    def _ahead(self) -> ReadAhead:
        return ReadAhead(self, self._parts, self._fetch, self._height * self._width)

    def current_fingerprint(self, spread: Spread = map) -> str:
        with reading(self.name):
            return str(self._file.stamp(""))

    def check_visible(self, reader: str | None = None) -> None:
        self._check_found(self._file, "", reader)

    def read_into(self, out: np.ndarray, start: int) -> None:
        self._ahead.read_into(out, start)

    def _parts(self, start: int, stop: int) -> Iterator[Part]:
        for top in range(start, stop, self._height):
            for left in range(0, self.n_features, self._width):
                yield Part(top, min(top + self._height, stop), left, left + self._width)

    def _fetch(self, part: Part) -> np.ndarray:
        itemsize = self._file_dtype.itemsize
        first = self._offset + (part.left * self.n_rows + part.start * self._width) * itemsize
        size = (part.stop - part.start) * self._width * itemsize
        with reading(self.name):
            data = self._file.get("", first, first + size)
        if data is None or len(data) != size:
            raise InputError(f"{self.name} has changed since it was opened; run again on the new data")
        return np.frombuffer(data, self._file_dtype).reshape(-1, self._width)
