"""Turn Ctrl-C, a kill and a closed terminal into an exception, so that the run cleans up after itself."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_SECONDS_TO_CLEAN_UP = 2.0


class Stopped(KeyboardInterrupt):
    """Libraries cancel their work on a KeyboardInterrupt."""


@contextmanager
def stop_on_signals() -> Iterator[list[signal.Signals]]:
    """Yield the list of signals received so far."""
    received: list[signal.Signals] = []
    last_raised = -math.inf

    def stop(number: int, frame: object) -> None:
        nonlocal last_raised
        received.append(signal.Signals(number))
        # `timeout` and impatient fingers send a second signal, which would break off the clean-up.
        if time.monotonic() - last_raised > _SECONDS_TO_CLEAN_UP:
            last_raised = time.monotonic()
            raise Stopped

    def stop_again(ignored: "sys.UnraisableHookArgs") -> None:
        # Python drops an exception that lands in a finalizer or a callback from C, as a compiler has many.
        nonlocal last_raised
        if isinstance(ignored.exc_value, Stopped):
            last_raised = -math.inf
            threading.Timer(0.05, os.kill, (os.getpid(), received[0])).start()
        else:
            usual_hook(ignored)

    with ExitStack() as restore:
        usual_hook, sys.unraisablehook = sys.unraisablehook, stop_again
        restore.callback(setattr, sys, "unraisablehook", usual_hook)
        for number in signal.Signals:
            # `nohup` ignores SIGHUP, and means it.
            if number.name in ("SIGINT", "SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:
                restore.callback(signal.signal, number, signal.signal(number, stop))
        yield received
