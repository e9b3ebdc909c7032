"""Progress on standard error: a bar for each phase on a terminal, and plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bigcluster.cli.messages import tell
from bigcluster.runtime.progress import show_progress

if TYPE_CHECKING:
    from rich.progress import Progress, Task

_SECONDS_BETWEEN_LINES = 10.0
_FIRST_PASSES = ("Reading", "Sampling", "Summarising")


@dataclass
class _Running:
    title: str
    total: int | None
    done: int = 0


class Lines:
    """A line when a phase first starts, and then one every few seconds."""

    def __init__(self) -> None:
        self._kinds: set[str] = set()
        self._running: list[_Running] = []
        self._started = self._last_line = time.monotonic()

    def start(self, phase: str, total: int | None) -> None:
        self._running.append(_Running(title(phase), total))
        if _kind(phase) not in self._kinds:
            self._kinds.add(_kind(phase))
            self._tell(title(phase))

    def advance(self, n: int) -> None:
        for phase in self._running[-1:]:  # A task may outlast a pass that failed.
            phase.done += n
            if phase.total and time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
                self._tell(f"{phase.title}: {phase.done / phase.total:.0%}")

    def finish(self) -> None:
        self._running.pop()

    def _tell(self, text: str) -> None:
        self._last_line = time.monotonic()
        tell(f"[{self._last_line - self._started:6.1f} s] {text}")


class Bars:
    """A phase that comes round again refills its bar, and its clock runs on."""

    def __init__(self, display: "Progress") -> None:
        self._display = display
        self._bars: dict[str, Task] = {}
        self._running: list[Task] = []

    def start(self, phase: str, total: int | None) -> None:
        if _kind(phase) not in self._bars:
            self._display.add_task(title(phase), total=None)
            self._bars[_kind(phase)] = self._display.tasks[-1]
        bar = self._bars[_kind(phase)]
        bar.total, bar.finished_time = total, None
        self._display.update(bar.id, completed=0, description=title(phase))
        self._running.append(bar)

    def advance(self, n: int) -> None:
        for bar in self._running[-1:]:
            self._display.advance(bar.id, n)

    def finish(self) -> None:
        bar = self._running.pop()
        if bar.total is None:
            self._display.update(bar.id, total=1, completed=1)


def title(phase: str) -> str:
    """Passes are counted from the first reading of the data, as --max-passes counts them."""
    if phase in _FIRST_PASSES:
        return f"{phase} (pass 1)"
    return f"Refining ({phase.lower()})" if _kind(phase) == "Pass " else phase


def _kind(phase: str) -> str:
    """Pass 2 and Pass 3 are one phase that comes round again."""
    return phase.rstrip("0123456789")


@contextmanager
def progress_display() -> Iterator[None]:
    if not sys.stderr.isatty():
        with show_progress(Lines()):
            yield
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True, soft_wrap=True),
        redirect_stdout=False,
    )
    with display, show_progress(Bars(display)):
        yield
