"""Rows in a plain file: a .npy, or the file behind an np.memmap."""

import mmap
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from bigcluster.errors import InputError
from bigcluster.sources.base import Source, Spread

PIECE_BYTES = 4 * 2**20
HUGE_PAGE = 2 * 2**20  # touching one byte can map this much


class MappedSource(Source):
    """Copies rows out piece by piece and unmaps each piece, since mapped pages count as resident memory."""

    path: Path
    buffer_bytes = PIECE_BYTES + 2 * HUGE_PAGE

    def __init__(self, values: np.memmap) -> None:
        self.path = Path(str(values.filename)).absolute()
        super().__init__(str(self.path), values.shape, values.dtype)
        whole = whole_mapping(values)
        rows = np.asarray(values if values.ndim == 2 else values[:, np.newaxis])
        self._offset = whole.offset + rows.ctypes.data - whole.ctypes.data
        self._strides = rows.strides
        self._file_dtype = rows.dtype
        self._opened: tuple[Any, np.ndarray] | None = (whole.base, rows)
        self.fingerprint = self.current_fingerprint()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": None}

    def current_fingerprint(self, spread: Spread = map) -> str:
        status = self.path.stat()
        return f"{status.st_size}-{status.st_mtime_ns}"

    def read_into(self, out: np.ndarray, start: int) -> None:
        # Reading a mapping whose file has shrunk would kill the process.
        self.check_unchanged()
        mapping, values = self._opened or self._open()
        rows = values[start : start + len(out)]
        origin = np.frombuffer(mapping, np.uint8).ctypes.data
        height, width = (max(1, PIECE_BYTES // max(1, abs(stride))) for stride in rows.strides)
        for top, left in product(range(0, len(rows), height), range(0, self.n_features, width)):
            piece = np.s_[top : top + height, left : left + width]
            out[piece] = rows[piece]
            low, high = byte_bounds(rows[piece])
            low = max(0, (low - origin) // HUGE_PAGE - 1) * HUGE_PAGE
            mapping.madvise(mmap.MADV_DONTNEED, low, high - origin - low + HUGE_PAGE)

    def _open(self) -> tuple[Any, np.ndarray]:
        whole = np.memmap(self.path, mode="r")
        shape = (self.n_rows, self.n_features)
        self._opened = whole.base, np.ndarray(shape, self._file_dtype, whole, self._offset, self._strides)
        return self._opened


def whole_mapping(values: np.memmap) -> np.memmap:
    """The array that np.memmap made. A view keeps that array's `offset`, not its own."""
    while isinstance(values.base, np.ndarray):
        values = values.base  # type: ignore[assignment]
    return values


def mirrors_a_file(values: np.memmap) -> bool:
    """False for copies, copy-on-write mappings and deleted files, whose values only this process has."""
    return values.filename is not None and values.mode != "c" and Path(values.filename).is_file()


def open_npy(path: Path) -> MappedSource:
    try:
        values = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a whole .npy file of numbers: {error}") from error
    return MappedSource(values)
