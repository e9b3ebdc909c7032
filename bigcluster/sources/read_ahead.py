"""Fetches the parts of a read side by side, and those of the next read while its caller computes."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from bigcluster.sources.base import Source

WINDOW_BYTES = 32 * 2**20  # for each reading thread: about one block
WEIGHTS_WINDOW_BYTES = 2 * 2**20
MOST_PARTS = 32


class Part(NamedTuple):
    """Rows and columns that are read at one go."""

    start: int
    stop: int
    left: int
    right: int

    def within(self, first_row: int) -> tuple[slice, slice]:
        return slice(self.start - first_row, self.stop - first_row), slice(self.left, self.right)


class ReadAhead:
    """`cut(start, stop)` gives the parts of some rows, and `fetch(part)` the values of one.

    It guesses that reads of the same length will follow, as in every pass. A wrong guess costs only traffic.
    """

    def __init__(
        self,
        source: Source,
        cut: Callable[[int, int], Iterator[Part]],
        fetch: Callable[[Part], np.ndarray],
        part_size: int,
    ) -> None:
        self._cut, self._fetch, self._n_rows = cut, fetch, source.n_rows
        part_bytes = part_size * source.stored_dtype.itemsize
        window = WINDOW_BYTES if source.n_features > 1 else WEIGHTS_WINDOW_BYTES
        window = min(window, source.n_rows * source.layout.stored_row_bytes)
        self._depth = min(MOST_PARTS, max(1, window // part_bytes))
        self._at_once = -(-self._depth // 2)
        # A part under way is also held as it arrives, and once more when its packets are joined.
        self.buffer_bytes = (self._depth + 2 * self._at_once) * part_bytes
        self._guessed: dict[Part, Future[np.ndarray]] = {}
        self._begun: set[int] = set()  # first rows of the reads of this pass
        self._lock, self._own = threading.Lock(), threading.local()

    def read_into(self, out: np.ndarray, start: int) -> None:
        own, stop = self._own, start + len(out)
        if not hasattr(own, "pool"):
            own.pool, own.guesses = ThreadPoolExecutor(self._at_once, "bigcluster-fetch"), []
        parts = list(self._cut(start, stop))
        with self._lock:
            if start in self._begun:
                self._begun.clear()
            self._begun.add(start)
            ready = {part: self._guessed.pop(part) for part in parts if part in self._guessed}
            upcoming = self._upcoming(stop, len(out), self._depth)
            # Each thread answers for its own guesses, which keeps it within its window.
            own.guesses = [part for part in own.guesses if part in self._guessed]
            for part in set(own.guesses).difference(upcoming if len(parts) == len(ready) else ()):
                self._guessed.pop(part).cancel()

        under_way: deque[Future[np.ndarray]] = deque()
        try:
            for index, part in enumerate(parts):
                for later in parts[index + len(under_way) : index + self._depth]:
                    under_way.append(
                        ready.pop(later) if later in ready else own.pool.submit(self._fetch, later)
                    )
                out[part.within(start)] = under_way.popleft().result()
                if (room := self._depth - (len(parts) - index - 1)) > 0:
                    self._guess(stop, len(out), room)
        finally:
            for future in under_way:
                future.cancel()

    def _guess(self, start: int, length: int, count: int) -> None:
        own = self._own
        with self._lock:
            own.guesses = [part for part in own.guesses if part in self._guessed]
            for part in self._upcoming(start, length, count):
                if part not in self._guessed and len(own.guesses) < count:
                    self._guessed[part] = own.pool.submit(self._fetch, part)
                    own.guesses.append(part)

    def _upcoming(self, start: int, length: int, count: int) -> list[Part]:
        """The first parts of the reads that no thread has begun."""
        parts: list[Part] = []
        for first in range(start, self._n_rows, length):
            if first not in self._begun:
                for part in self._cut(first, min(first + length, self._n_rows)):
                    if len(parts) == count:
                        return parts
                    parts.append(part)
        return parts
