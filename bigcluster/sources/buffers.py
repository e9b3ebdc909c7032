"""Room for encoded chunks. Fresh memory for each would cost a page fault for every page."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_thread = threading.local()


@contextmanager
def reusing_buffer() -> Iterator[None]:
    """Until this ends, the thread's reads share a buffer. The plan allows for it only while a task runs."""
    _thread.buffer = np.empty(0, np.uint8)
    try:
        yield
    finally:
        del _thread.buffer


def read_buffer(size: int, chunk_bytes: int) -> np.ndarray:
    """`size` bytes, valid until this thread's next call."""
    if not hasattr(_thread, "buffer"):
        return np.empty(size, np.uint8)
    if len(_thread.buffer) < size:
        _thread.buffer = np.empty(max(size, chunk_bytes), np.uint8)
    return _thread.buffer[:size]
