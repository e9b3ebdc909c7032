"""What every kind of input offers."""

import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bigcluster.errors import InputError, Outage
from bigcluster.sources.folders import Folder

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

Spread = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]
"""Like `map`, but perhaps on other machines."""


@contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Outage(f"cannot read {what}: {error.strerror or error}") from None


class Layout(NamedTuple):
    """All that the memory plan may know about a source."""

    n_rows: int
    n_features: int
    stored_row_bytes: int  # of a row as `read` gives it
    working_row_bytes: int
    converted: bool  # the stored type is not the working type
    in_memory: bool
    chunk_rows: int  # reads are cheapest at multiples of this
    buffer_bytes: int  # what one read needs beside the rows that it gives


class Source:
    """A small, picklable description of rows, which a worker opens for itself."""

    in_memory = False  # a plain numpy array, so results are numpy too and not lazy
    path: Path | None = None
    origins: tuple["Source", ...] = ()  # the stored arrays that a dask graph reads
    chunk_rows = 1
    buffer_bytes = 0
    fingerprint: str | None = None  # of the stored data when it was opened

    def __init__(self, name: str, shape: tuple[int, ...], stored_dtype: np.dtype) -> None:
        kind = stored_dtype.kind
        if kind not in "fiub":
            raise InputError(f"{name} must hold real numbers, not values of type {stored_dtype}")
        if len(shape) not in (1, 2):
            raise InputError(f"{name} must have the shape (rows, features), not {shape}")
        if 0 in shape:
            raise InputError(f"{name} is empty: its shape is {shape}")
        self.name = name
        self.n_rows = int(shape[0])
        self.n_features = int(shape[1]) if len(shape) == 2 else 1
        self.stored_dtype = stored_dtype if stored_dtype.isnative else stored_dtype.newbyteorder("=")
        self.dtype = FLOAT32 if stored_dtype.itemsize <= (4 if kind == "f" else 2) else FLOAT64

    @property
    def layout(self) -> Layout:
        return Layout(
            self.n_rows,
            self.n_features,
            self.n_features * self.stored_dtype.itemsize,
            self.n_features * self.dtype.itemsize,
            self.stored_dtype != self.dtype,
            self.in_memory,
            self.chunk_rows,
            self.buffer_bytes,
        )

    def read(self, start: int, stop: int) -> np.ndarray:
        """Rows as a 2-D array of the stored type, which is often smaller than the working type."""
        rows = np.empty((stop - start, self.n_features), self.stored_dtype)
        self.read_into(rows, start)
        return rows

    def read_into(self, out: np.ndarray, start: int) -> None:
        """Fill `out`, which is C-contiguous and of the stored type, with the rows from `start` on."""
        raise NotImplementedError

    def as_dask(self, chunk_rows: int) -> Any:
        """The rows as a dask array in chunks of whole rows, if they come from a dask graph; else None."""
        return None

    def current_fingerprint(self, spread: Spread = map) -> str | None:
        """A digest that changes when the stored data does, or None where that cannot be told."""
        return None

    def check_unchanged(self, spread: Spread = map) -> None:
        for origin in self.origins:
            origin.check_unchanged(spread)
        self.check_visible()
        if self.current_fingerprint(spread) != self.fingerprint:
            raise InputError(f"{self.name} has changed since it was opened; run again on the new data")

    def check_visible(self, reader: str | None = None) -> None:
        if self.path is not None and not self.path.exists():
            reader = reader or f"host {socket.gethostname()}"
            raise Outage(f"{reader} cannot see {self.path}: it is gone, or not on shared storage")

    def _check_found(self, folder: Folder, key: str, reader: str | None) -> None:
        """`check_visible` for a URL."""
        reader = reader or f"host {socket.gethostname()}"
        with reading(f"{self.name} from {reader}"):
            if folder.stamp(key) is None:
                raise Outage(f"{reader} cannot see {self.name}: it is gone, or behind another endpoint")
