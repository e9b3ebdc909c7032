"""Tells a reporter which phase is running and how far it is. Silent by default."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class Reporter(Protocol):
    def start(self, phase: str, total: int | None) -> None:
        """A phase begins. The total of a pass is its number of rows."""

    def advance(self, n: int) -> None:
        """That many more are done. Called from any thread."""

    def finish(self) -> None:
        """The phase that began last has ended, or failed."""


_reporter: ContextVar[Reporter | None] = ContextVar("reporter", default=None)


@contextmanager
def show_progress(reporter: Reporter) -> Iterator[None]:
    token = _reporter.set(reporter)
    try:
        yield
    finally:
        _reporter.reset(token)


class phase:
    """Marks a stretch of work, and gives the function that advances it."""

    # A class, because a generator-based context manager would be a tenth of a one-row prediction.
    def __init__(self, name: str, total: int | None = None) -> None:
        self._name, self._total, self._reporter = name, total, _reporter.get()

    def __enter__(self) -> Callable[[int], None]:
        if self._reporter is None:
            return unreported
        self._reporter.start(self._name, self._total)
        return self._reporter.advance

    def __exit__(self, *exception: object) -> None:
        if self._reporter is not None:
            self._reporter.finish()


def unreported(n: int) -> None:
    """Advances nothing."""
