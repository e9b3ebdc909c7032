"""The unfinished result: a hidden folder beside the output, which outlasts a run that is stopped.

It holds a status file and a folder for each run, and the checkpoint. A run writes labels only into its own
folder, so the tasks of one that was killed or replaced cannot spoil those of the next.
"""

import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from bigcluster.errors import InputError, Outage
from bigcluster.results.claim import Claim
from bigcluster.results.publishing import NEW, check_apart, check_place, publish, settle
from bigcluster.results.record import RECORD_FILE
from bigcluster.results.status import State, status_key, work_folder
from bigcluster.sources.folders import Folder, LocalFolder, PathLike, open_folder
from bigcluster.sources.urls import shown

_RUN = re.compile(r"run-(\d+)-[0-9a-f]+")


@contextmanager
def write_errors(path: PathLike) -> Iterator[None]:
    """Turn a full disk, a quota or a missing permission into one line."""
    try:
        yield
    except OSError as error:
        raise Outage(f"cannot write {shown(path)}: {error.strerror or error}") from None


class CheckpointStore:
    """Bytes by key, as a checkpoint wants them."""

    def __init__(self, folder: Folder, claim: Claim, shown_path: str) -> None:
        self._folder, self._claim, self._shown_path = folder, claim, shown_path

    def get(self, key: str) -> bytes | None:
        with write_errors(self._shown_path):
            return self._folder.get(key)

    def put(self, key: str, value: bytes) -> None:
        with write_errors(self._shown_path):
            self._claim.confirm()
            self._folder.make()
            self._folder.put(key, value)
            if not self._claim.status.resumable:
                self._claim.update(resumable=True)

    def delete(self, key: str) -> None:
        with write_errors(self._shown_path):
            self._claim.confirm()
            self._folder.delete(key)

    def list(self) -> Iterable[str]:
        with write_errors(self._shown_path):
            return [name for name in self._folder.names() if not name.startswith(".")]


class Stage:
    """One run's hold on an output."""

    def __init__(self, path: PathLike, overwrite: bool, inputs: Iterable[PathLike], state: State) -> None:
        self.shown_path, self._overwrite = shown(path), overwrite
        self._target = target = open_folder(path)
        self._work = work = work_folder(target)
        if target.is_web or not target.name:
            raise InputError(f"cannot write {shown(path)}: give a folder, or s3:// or gs:// with BUCKET/NAME")
        with write_errors(path):
            check_apart(path, target, inputs)
            if isinstance(target, LocalFolder) and not target.path.parent.is_dir():
                raise InputError(f"cannot write {path}: there is no folder {target.parent}")
            if not work.exists():
                check_place(path, target, overwrite)
            self.claim = Claim(work, self.shown_path, state)
        self.folder = work / f"run-{self.claim.number}-{secrets.token_hex(4)}"
        self._checkpoint = work / "checkpoint"
        self.checkpoints = CheckpointStore(self._checkpoint, self.claim, self.shown_path)
        self._inherits = True  # an earlier run's checkpoint, if there is one

    def prepare(self) -> None:
        """Put right whatever earlier runs left half done."""
        with write_errors(self.shown_path):
            if settle(self._work, self._target):
                self._clear()
            self._inherits = bool(self.checkpoints.list())
            if self._inherits:
                self.claim.update(resumable=True)
            check_place(self.shown_path, self._target, self._overwrite)
            self.folder.make()

    def earlier_runs(self) -> list[Folder]:
        """The latest first."""
        runs = {int(match[1]): name for name in self._work.names() if (match := _RUN.fullmatch(name))}
        return [self._work / runs[each] for each in sorted(runs, reverse=True) if each < self.claim.number]

    def start_afresh(self) -> None:
        """Forget what earlier runs did."""
        with write_errors(self.shown_path):
            self.claim.confirm()
            self._inherits = False
            self._checkpoint.remove()
            for run in self.earlier_runs():
                _remove_run(run)
            if self.claim.status.resumable:
                self.claim.update(resumable=False)

    def publish(self) -> None:
        with write_errors(self.shown_path):
            self.claim.confirm()
            check_place(self.shown_path, self._target, self._overwrite)  # Hours may have passed.
            publish(self._work, self.folder, self._target)
        self.claim.release()
        with suppress(OSError):  # The result is in place, and the next run tidies up.
            self._remove()

    def abandon(self, error: BaseException) -> None:
        """Keep what a later run can use, and the failure if nobody else will see it."""
        self.claim.release()
        if not self.claim.is_held():
            return
        if settle(self._work, self._target):
            self._remove()
            return
        is_mistake = isinstance(error, InputError) and not isinstance(error, Outage)
        resumable = bool(self.checkpoints.list()) and (self._inherits or not is_mistake)
        if not (resumable or self.claim.was_queued):
            self._remove()
            return
        if not resumable:
            self._clear()
        self.claim.update(state="failed", failure=_one_line(error), resumable=resumable)

    def _clear(self) -> None:
        """Remove all but this run's status, in an order that is safe to break off."""
        self._checkpoint.remove()
        for name in self._work.names():
            if _RUN.fullmatch(name):
                _remove_run(self._work / name)
        self._work.delete(*(name for name in self._work.names() if name != status_key(self.claim.number)))

    def _remove(self) -> None:
        self._clear()
        self._work.remove()


def _remove_run(run: Folder) -> None:
    run.delete(f"{NEW}/{RECORD_FILE}")  # Tasks that still run look for it before they write.
    for _ in range(3):
        with suppress(OSError):  # One of them had just looked.
            run.remove()
            return
    run.remove()


def _one_line(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "stopped by a signal"
    if isinstance(error, InputError):
        return " ".join(str(error).split())
    return f"an unexpected {type(error).__name__}: the run's log has the details"  # which may be private


@contextmanager
def staged(
    path: PathLike, *, overwrite: bool, inputs: Iterable[PathLike], state: State = "running"
) -> Iterator[Stage]:
    stage = Stage(path, overwrite, inputs, state)
    try:
        stage.prepare()
        yield stage
    except BaseException as error:
        with suppress(OSError, Outage):
            stage.abandon(error)
        raise
    finally:
        stage.claim.release()


@contextmanager
def queueing(
    path: PathLike, *, overwrite: bool = False, inputs: Iterable[PathLike] = ()
) -> Iterator[Callable[[str], None]]:
    """Check the output as a run would, and mark it as queued. Call what this yields with the job's id.

    The mark blocks no run, and the job may start at any moment. A checkpoint stays as it is.
    """
    with staged(path, overwrite=overwrite, inputs=inputs, state="queued") as stage:

        def note(job_id: str) -> None:
            with write_errors(path):
                stage.claim.update(job_id=job_id)

        yield note
