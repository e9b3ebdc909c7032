"""`bigcluster submit`: a fit whose workers, and if asked its driver too, are jobs in a queue."""

import json
import shlex
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Self

import psutil

from bigcluster.cli.job import Job
from bigcluster.cli.messages import plural, printable, tell
from bigcluster.cli.parameters import METHODS, Common, Detachment, Queue
from bigcluster.cli.preview import planned, preview
from bigcluster.cli.status import OUT_OF_TIME, current_status
from bigcluster.clusters.queued import PrivateFile, check_can_submit, queued_cluster
from bigcluster.clusters.scripts import Request, Scripts, parse_walltime
from bigcluster.errors import InputError, Outage
from bigcluster.options import Options
from bigcluster.results import queueing, read_status
from bigcluster.runtime.budget import format_size
from bigcluster.sources import shown
from bigcluster.sources.folders import open_folder

LONGEST_MARGIN = 300  # seconds before its wall time at which a driver makes way for the next


@dataclass(frozen=True)
class Order:
    """All that was asked for. It reaches a driver's job in a private file, since a URL may hold a secret."""

    common: Common
    options: Options
    queue: Queue
    detachment: Detachment
    dashboard: bool
    resubmits: int = 0

    def encode(self) -> bytes:
        return json.dumps({**asdict(self), "method": self.options.method}).encode()

    @classmethod
    def decode(cls, text: bytes) -> Self:
        values = json.loads(text)
        kinds = {"common": Common, "queue": Queue, "detachment": Detachment}
        groups = {**kinds, "options": METHODS[values.pop("method")]}
        return cls(**values | {name: kind(**values[name]) for name, kind in groups.items()})

    def place(self, dry_run: bool) -> None:
        if dry_run:
            return self._preview()
        check_can_submit(self._scripts)
        planned(self._job, self.options)
        self._refuse_a_twin()
        if not self.detachment.detach:
            return self._job.fit(self.options)
        number, output = self._queue_driver(), shown(self.common.output)
        if self.common.as_json:
            print(json.dumps({"job_id": number, "output": output, "log_dir": str(self._scripts.folder)}))
        elif not self.common.quiet:
            print(printable(f"Submitted job {number}. Logs go to {self._scripts.folder}"))
            print(printable(f"Follow it with: bigcluster status {shlex.quote(output)}"))
        return None

    def drive(self) -> None:
        """Fit until shortly before this job's wall time, and then leave the rest to another job."""
        seconds = self._driver_seconds
        # The job's shell became this process, so its age includes the script's prologue.
        left = seconds - min(seconds / 4, LONGEST_MARGIN) - (time.time() - psutil.Process().create_time())
        is_due = threading.Event()
        try:
            with _interrupt_after(left, is_due):
                replace(self._job, cluster=partial(self._cluster_until, is_due)).fit(self.options)
        except (KeyboardInterrupt, InputError) as error:
            if not is_due.is_set() or self.resubmits == self.detachment.max_resubmits:
                if isinstance(error, InputError):  # After a signal, the queue may run this job again.
                    self._file("order").remove_all()
                raise
            if read_status(self.common.output).state != "finished":
                number = replace(self, resubmits=self.resubmits + 1)._queue_driver()
                tell(f"The wall time is near: job {number} will go on from the checkpoint.")
                return
        self._file("order").remove_all()

    @contextmanager
    def _cluster_until(self, is_due: threading.Event) -> Iterator[None]:
        try:
            with self._cluster():
                yield
        except KeyboardInterrupt:
            if not is_due.is_set():
                raise
            jobs = plural(self.resubmits + 1, "job")
            raise Outage(f"{OUT_OF_TIME} after {jobs}") from None

    @cached_property
    def _scripts(self) -> Scripts:
        return Scripts(Request(**asdict(self.queue)), self.common.memory_limit)

    @property
    def _job(self) -> Job:
        common = replace(self.common, memory_limit=str(self._scripts.budget))
        return Job(**asdict(common), cluster=self._cluster)

    @contextmanager
    def _cluster(self) -> Iterator[None]:
        with queued_cluster(self._scripts, self._file("tls"), self.dashboard):
            if not self.common.quiet:
                tell(f"Submitting {plural(self.queue.jobs, 'job')}. Logs go to {self._scripts.folder}")
            yield

    @property
    def _driver_seconds(self) -> int:
        text = self.detachment.driver_walltime
        return self._scripts.walltime if text is None else parse_walltime("driver_walltime", text)

    def _file(self, kind: str) -> PrivateFile:
        return PrivateFile(self._scripts.folder, str(open_folder(self.common.output)), kind)

    def _driver_script(self, file: PrivateFile) -> str:
        arguments = ["-P", "-m", "bigcluster", "drive"]
        return self._scripts.script("bigcluster-driver", self._driver_seconds, arguments, file.path)

    def _preview(self) -> None:
        scripts = self._scripts
        texts = {"driver": self._driver_script(self._file("order"))} if self.detachment.detach else {}
        texts["worker"] = scripts.worker("worker-1", self._file("tls").path)
        jobs = f"{plural(self.queue.jobs, 'job')} of {plural(scripts.cores, 'core')}"
        preview(self._job, self.options, f"{jobs} and {format_size(scripts.memory)}", scripts.budget, texts)

    def _refuse_a_twin(self) -> None:
        """A run that has begun holds its output, but one that waits in the queue does not."""
        status = None
        with suppress(InputError):
            status = current_status(self.common.output)
        if status is not None and status.state == "queued" and status.job_id:
            raise InputError(
                f"{status.job_id} is already queued to write {shown(self.common.output)}: "
                "wait for it, cancel it, or choose another output"
            )

    def _queue_driver(self) -> str:
        scripts, job, file = self._scripts, self._job, self._file("order")
        script = self._driver_script(file)
        # Its environment may hold other settings, and the plan must stay the same.
        settled = replace(
            self.queue, cores=scripts.cores, job_memory=str(scripts.memory), log_dir=str(scripts.folder)
        )
        with (
            queueing(job.output, overwrite=job.overwrite, inputs=job.inputs) as note,
            ThreadPoolExecutor(1) as thread,
        ):
            file.write(replace(self, queue=settled).encode())
            # In a thread, which Ctrl-C cannot part from the job's number.
            submission = thread.submit(scripts.system.submit, script, scripts.folder)
            try:
                note(f"{scripts.system.name} job {submission.result()}")
            except BaseException:
                file.remove()
                if submission.exception() is None:
                    scripts.system.cancel([submission.result()])
                raise
        return submission.result()


@contextmanager
def _interrupt_after(seconds: float, is_due: threading.Event) -> Iterator[None]:
    """By a timer of our own, since the queue's signal at the wall time looks just like a cancellation."""
    this_thread = threading.get_ident()

    def interrupt() -> None:
        is_due.set()
        signal.pthread_kill(this_thread, signal.SIGTERM)

    timer = threading.Timer(seconds, interrupt)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
