"""From an input to a stored result. Each import waits until the cheaper checks before it have passed."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from bigcluster.cli.messages import plural, tell
from bigcluster.options import NanPolicy, Options

if TYPE_CHECKING:
    from bigcluster.model import Model
    from bigcluster.results import Draft
    from bigcluster.runtime import Dataset, LabelSink
    from bigcluster.runtime.progress import Reporter
    from bigcluster.sources import Source


@dataclass(frozen=True)
class Job:
    """What `fit` and `predict` have in common."""

    data: str
    output: str
    weights: str | None = None
    array: str | None = None
    memory_limit: str | None = None
    overwrite: bool = False
    as_json: bool = False
    quiet: bool = False
    cluster: Callable[[], AbstractContextManager[object]] | None = None
    """Starts a cluster with an active client, once the input and the output have passed their checks."""
    started: float = field(default_factory=time.perf_counter)

    @property
    def inputs(self) -> list[str]:
        return [path for path in (self.data, self.weights) if path]

    def fit(self, options: Options) -> None:
        with self._opened() as (source, weights, draft):
            from bigcluster import engine

            job = {"command": "fit", "method": options.method, **asdict(options)}
            center_bytes = getattr(options, "n_clusters", 0) * source.n_features * source.dtype.itemsize
            plan = partial(engine.plan_fit, source, weights, options)
            data, labels = self._resume(draft, job, plan, center_bytes)
            model = engine.fit(data, options, labels)
            draft.finish(model)
        self._report(model, fitted=True)

    def predict(self, result: str, nan_policy: NanPolicy) -> None:
        from bigcluster.results import load_model

        model = load_model(result)
        with self._opened(result) as (source, weights, draft):
            from bigcluster import engine

            centers = [model.centers.dtype.str, hashlib.sha256(model.centers.tobytes()).hexdigest()]
            job = {"command": "predict", "centers": centers, "nan_policy": nan_policy}
            plan = partial(engine.plan_predict, source, weights, model)
            data, labels = self._resume(draft, job, plan, model.centers.nbytes)
            model = engine.predict(data, model, nan_policy, labels)
            draft.finish(model)
        self._report(model, fitted=False)

    @contextmanager
    def _opened(self, *more_inputs: str) -> Iterator[tuple["Source", "Source | None", "Draft"]]:
        from bigcluster.cli.progress import progress_display
        from bigcluster.results import new_result
        from bigcluster.runtime import show_progress
        from bigcluster.sources import open_source, open_weights

        inputs = [*self.inputs, *more_inputs]
        with ExitStack() as stack:
            # First, so that the status of a submitted job tells of any later failure.
            draft = stack.enter_context(new_result(self.output, overwrite=self.overwrite, inputs=inputs))
            source = open_source(self.data, array=self.array)
            weights = open_weights(self.weights, source)
            if self.cluster is not None:
                stack.enter_context(self.cluster())
            if not self.quiet:
                stack.enter_context(progress_display())
            stack.enter_context(show_progress(_AlsoShown(draft.reporter)))
            yield source, weights, draft

    def _resume(
        self, draft: "Draft", job: object, plan: Callable[[str | int | None], "Dataset"], center_bytes: int
    ) -> tuple["Dataset", "LabelSink"]:
        from bigcluster.runtime import Checkpoint

        data = plan(self.memory_limit)  # First, so that an impossible job costs no other job its checkpoint.
        checkpoint = Checkpoint(draft.checkpoints, job, data.source, data.weights, self.memory_limit)
        if checkpoint.memory_limit != data.memory_limit:
            data = plan(checkpoint.memory_limit)
        data.checkpoint = checkpoint
        if checkpoint.discarded:
            tell("Starting afresh: the input, the options or the program differ from the unfinished run's.")
        elif checkpoint.resumed and not self.quiet:
            tell("Resuming the unfinished run from its checkpoint.")
        return data, draft.label_sink(data.n_rows, data.block_rows, center_bytes, resumed=checkpoint.resumed)

    def _report(self, model: "Model", *, fitted: bool) -> None:
        from bigcluster.cli.table import closing_text
        from bigcluster.results import summarize
        from bigcluster.sources import shown

        output = shown(self.output)
        seconds = time.perf_counter() - self.started
        if model.n_skipped:
            tell(f"warning: skipped {plural(model.n_skipped, 'row')} with NaN or infinity (label -1)")
        if self.as_json:
            print(json.dumps({**summarize(model), "seconds": round(seconds, 3), "output": output}))
        elif not self.quiet:
            print(closing_text(model, seconds, output, fitted=fitted), flush=True)


class _AlsoShown:
    """Passes progress to `reporter`, and on to the one that was there before."""

    def __init__(self, reporter: "Reporter") -> None:
        self._reporter, self._before = reporter, copy_context()
        self._running: list[tuple[ExitStack, Callable[[int], None]]] = []

    def start(self, phase: str, total: int | None) -> None:
        from bigcluster import runtime

        self._reporter.start(phase, total)
        stack = ExitStack()
        self._running.append((stack, stack.enter_context(self._before.run(runtime.phase, phase, total))))

    def advance(self, n: int) -> None:
        self._reporter.advance(n)
        for _, advance in self._running[-1:]:  # A task may outlast a pass that failed.
            advance(n)

    def finish(self) -> None:
        self._reporter.finish()
        self._running.pop()[0].close()
