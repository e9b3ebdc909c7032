"""Local threads: each takes the next piece of work until none is left."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import count
from typing import Any, TypeVar

import dask.config
import dask.system
import dask.threaded

Item = TypeVar("Item")
Result = TypeVar("Result")


class _ThreadState(threading.local):
    in_task = False


_state = _ThreadState()
_serial_numbers = count()


class in_task:
    """Within it, nothing starts further threads: the cores are already taken."""

    def __enter__(self) -> None:
        self._before, _state.in_task = _state.in_task, True

    def __exit__(self, *exception: object) -> None:
        _state.in_task = self._before


def thread_count() -> int:
    settings = dask.config.config
    if _state.in_task or settings.get("scheduler") in ("sync", "synchronous", "single-threaded"):
        return 1
    if chosen := dask.config.get("num_workers", None):
        return int(chosen)
    if hasattr(os, "sched_getaffinity"):  # it may have narrowed since dask counted
        return min(dask.system.CPU_COUNT, len(os.sched_getaffinity(0)))
    return dask.system.CPU_COUNT


@cache
def _pool(n_threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(n_threads, thread_name_prefix="bigcluster")


os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of its parent's threads


class _Queue:
    """Hands out 0, 1, 2, ... in order, so the first error by number is always among those that occur."""

    def __init__(self, work: Callable[[int], None], n_items: int) -> None:
        self._work, self._n_items = work, n_items
        self._next = 0
        self._errors: dict[int, BaseException] = {}
        self._lock = threading.Lock()
        self._busy: list[threading.Lock] = []

    def drain(self) -> None:
        with in_task():
            while True:
                with self._lock:
                    index, self._next = self._next, self._next + 1
                if index >= self._n_items:
                    return
                try:
                    self._work(index)
                except Exception as error:
                    self._errors[index], self._n_items = error, 0

    def help(self) -> None:
        """Drain from another thread."""
        with (busy := threading.Lock()):
            self._busy.append(busy)
            try:
                self.drain()
            except BaseException as error:
                self._errors[-1], self._n_items = error, 0

    def close(self) -> None:
        """Start nothing more and wait for what runs, through any further Ctrl-C: it may be writing."""
        self._n_items = 0
        interrupted = False
        while self._busy:
            try:
                with self._busy[0]:
                    self._busy.pop(0)
            except KeyboardInterrupt:
                interrupted = True
        if interrupted:
            raise KeyboardInterrupt

    def raise_first_error(self) -> None:
        if self._errors:
            raise self._errors[min(self._errors)]


def run_tasks(work: Callable[[int], None], n_items: int, most_threads: int) -> None:
    """Call `work` for every number below `n_items`, on dask's threaded scheduler.

    The graph has one task to a thread, since a dask task costs as much as a small block.
    """
    available = thread_count()
    n_threads = min(available, most_threads, n_items)
    queue = _Queue(work, n_items)
    try:
        if n_threads > 1:
            name = f"bigcluster-pass-{next(_serial_numbers)}"
            graph = {(name, thread): (queue.help,) for thread in range(n_threads)}
            # Exactly as many threads as may run, because each keeps memory that it has freed.
            dask.threaded.get(graph, list(graph), pool=_pool(min(available, most_threads)))
        else:
            queue.drain()
    finally:
        queue.close()
    queue.raise_first_error()


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[function(item) for item in items]` on local threads, for functions that release the GIL."""
    inputs = list(items)
    if len(inputs) < 2 or (available := thread_count()) < 2:
        return [function(item) for item in inputs]
    results: list[Any] = [None] * len(inputs)

    def work(index: int) -> None:
        results[index] = function(inputs[index])

    queue = _Queue(work, len(inputs))
    try:
        for _ in range(min(available, len(inputs)) - 1):
            _pool(available).submit(queue.help)
        queue.drain()
    finally:
        queue.close()
    queue.raise_first_error()
    return results
