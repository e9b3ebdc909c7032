"""What a pass hands to a method, and where labels go."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from bigcluster.sources import checked_weights


class Block(NamedTuple):
    start: int  # the number of its first row
    rows: np.ndarray  # C-contiguous, aligned, of the working type; may be read-only, and may hold NaN
    weights: np.ndarray | None  # contiguous float64, finite and not negative


class Span(NamedTuple):
    """One or more whole blocks as they were read: of any type and memory order, and unchecked."""

    start: int
    rows: np.ndarray
    weights: np.ndarray | None

    def block(self, dtype: np.dtype) -> Block:
        start, rows, weights = self
        flags = rows.flags
        if not (rows.dtype == dtype and flags.c_contiguous and flags.aligned):
            rows = np.array(rows, dtype, order="C")
        return Block(start, rows, None if weights is None else checked_weights(weights, start))

    def part(self, first: int, last: int) -> "Span":
        weights = None if self.weights is None else self.weights[first:last]
        return Span(self.start + first, self.rows[first:last], weights)

    def split(self, block_rows: int) -> Iterator["Span"]:
        for first in range(0, len(self.rows), block_rows):
            yield self.part(first, first + block_rows)


class LabelSink(Protocol):
    def write(self, start: int, labels: np.ndarray) -> None:
        """Store one whole block's int32 labels. Runs on the worker; a later pass may write them again."""


class LabelArray:
    """Labels in the driver's memory. Workers send theirs back."""

    def __init__(self, n_rows: int) -> None:
        self.values = np.empty(n_rows, np.int32)

    def write(self, start: int, labels: np.ndarray) -> None:
        self.values[start : start + len(labels)] = labels


class Job(NamedTuple):
    """One pass. With a sink, `chunk` gives a block's labels before its partial result."""

    chunk: Callable[[Block], Any]
    combine: Callable[[Any, Any], Any]
    sink: LabelSink | None
    dtype: np.dtype

    def apply(self, span: Span) -> Any:
        result = self.chunk(span.block(self.dtype))
        if self.sink is None:
            return result
        self.sink.write(span.start, result[0])
        return result[1]
