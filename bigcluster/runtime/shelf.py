"""What a worker keeps of a data set between passes: its opened sources, and the rows that fit."""

import threading
from typing import Any
from weakref import WeakValueDictionary

from bigcluster.errors import Outage
from bigcluster.runtime.graph import worker_name
from bigcluster.sources import Source

MOST_CHUNKS_COMPARED = 10_000  # Every worker lists them.

_shelves: "WeakValueDictionary[str, Shelf]" = WeakValueDictionary()
_lock = threading.Lock()


def shelf_for(token: str) -> "Shelf":
    """A task on each worker returns this, so that it lives until the driver lets go of it, or dies."""
    with _lock:
        return _shelves.setdefault(token, Shelf())


class Shelf:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.current: Any = None  # the pass under way
        self.n_bytes = 0
        self._sources: tuple[Source | None, ...] = ()
        self._used: dict[tuple[int, int], list[Any]] = {}  # in this pass
        self._unused: dict[tuple[int, int], list[Any]] = {}  # so far

    def __reduce__(self) -> tuple[Any, ...]:
        # When dask spills or moves this, the rows are dropped: they can be read again.
        return object, ()

    def begin(self, current: Any) -> None:
        if not self._sources:
            for source in filter(None, current.work.stored):
                _check_same(source)
            self._sources = current.work.stored
        with _lock:
            # What the last pass left unused has gone to other workers.
            self.n_bytes -= sum(map(_size, self._unused.values()))
            self._used, self._unused = {}, self._used
        self.current = current

    def read(self, start: int, stop: int, room: int) -> list[Any]:
        """The stored rows and weights, which are kept if all shelves together stay within `room`."""
        with _lock:
            if kept := self._unused.pop((start, stop), None) or self._used.get((start, stop)):
                self._used[start, stop] = kept
                return kept
        parts = [source and source.read(start, stop) for source in self._sources]
        with _lock:
            if sum(shelf.n_bytes for shelf in _shelves.values()) + _size(parts) <= room:
                self._used[start, stop] = parts
                self.n_bytes += _size(parts)
        return parts


def _size(parts: list[Any]) -> int:
    return sum(part.nbytes for part in parts if part is not None)


def _check_same(source: Source) -> None:
    """A worker's own disk may hold something else under the same path."""
    source.check_visible(worker_name())
    few = source.chunk_rows == 1 or source.n_rows // source.chunk_rows <= MOST_CHUNKS_COMPARED
    if few and source.current_fingerprint() != source.fingerprint:
        raise Outage(
            f"{worker_name()} finds other data in {source.name}: it has changed, or is not on shared storage"
        )
