"""The program that makes local workers. It loads the libraries once, and forks a worker in an instant.

Its standard input gives the invitation, and then lines of "start NAME" and "stop NAME". Each worker's log
and process id are files in the local directory. When the input ends, so do all workers.
"""

import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

from bigcluster.clusters.worker import prepare, serve


def main() -> None:
    options = prepare()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    invitation = sys.stdin.readline()
    workers: dict[str, int] = {}
    try:
        for command, name in map(str.split, sys.stdin):
            if command == "start":
                workers[name] = _fork(invitation, options | {"name": name})
            else:
                _end([workers.pop(name)])
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _end(list(workers.values()))
        os._exit(0)


def _fork(invitation: str, options: dict[str, Any]) -> int:
    log = Path(options["local_directory"], options["name"])
    with log.open("wb") as file:
        if pid := os.fork():
            log.with_suffix(".pid").write_text(str(pid))
            return pid
        try:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.dup2(file.fileno(), sys.stderr.fileno())
            serve(invitation, options)
        except BaseException:
            traceback.print_exc()
        os._exit(1)


def _end(pids: list[int]) -> None:
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    for pid in pids:
        os.waitpid(pid, 0)


if __name__ == "__main__":
    main()
