"""From an input to a stored result. Each import waits until the cheaper checks before it have passed."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from bigcluster.cli.messages import plural, tell
from bigcluster.options import NanPolicy, Options

if TYPE_CHECKING:
    from bigcluster.model import Model
    from bigcluster.results import Draft
    from bigcluster.sources import Source


@dataclass(frozen=True)
class Job:
    """What `fit` and `predict` have in common."""

    data: str
    output: str
    weights: str | None = None
    array: str | None = None
    memory_limit: str | None = None
    scheduler: str | None = None
    overwrite: bool = False
    as_json: bool = False
    quiet: bool = False
    started: float = field(default_factory=time.perf_counter)

    def fit(self, options: Options) -> None:
        with self._opened() as (source, weights, draft):
            from bigcluster import engine

            data = engine.plan_fit(source, weights, options, self.memory_limit)
            center_bytes = getattr(options, "n_clusters", 0) * data.n_features * data.dtype.itemsize
            model = engine.fit(data, options, draft.label_sink(data.n_rows, data.block_rows, center_bytes))
            draft.finish(model)
        self._report(model, fitted=True)

    def predict(self, result: str, nan_policy: NanPolicy) -> None:
        from bigcluster.results import load_model

        model = load_model(result)
        with self._opened(result) as (source, weights, draft):
            from bigcluster import engine

            data = engine.plan_predict(source, weights, model, self.memory_limit)
            labels = draft.label_sink(data.n_rows, data.block_rows, model.centers.nbytes)
            model = engine.predict(data, model, nan_policy, labels)
            draft.finish(model)
        self._report(model, fitted=False)

    @contextmanager
    def _opened(self, *more_inputs: str) -> Iterator[tuple["Source", "Source | None", "Draft"]]:
        from bigcluster.cli.progress import progress_display
        from bigcluster.results import new_result
        from bigcluster.sources import open_source, open_weights

        source = open_source(self.data, array=self.array)
        weights = open_weights(self.weights, source)
        inputs = [path for path in (self.data, self.weights, *more_inputs) if path is not None]
        with ExitStack() as stack:
            draft = stack.enter_context(new_result(self.output, overwrite=self.overwrite, inputs=inputs))
            if self.scheduler is not None:
                from bigcluster.runtime.cluster import use_scheduler

                stack.enter_context(use_scheduler(self.scheduler))
            if not self.quiet:
                stack.enter_context(progress_display())
            yield source, weights, draft

    def _report(self, model: "Model", *, fitted: bool) -> None:
        from bigcluster.cli.table import closing_text
        from bigcluster.results import summarize

        seconds = time.perf_counter() - self.started
        if model.n_skipped:
            tell(f"warning: skipped {plural(model.n_skipped, 'row')} with NaN or infinity (label -1)")
        if self.as_json:
            print(json.dumps({**summarize(model), "seconds": round(seconds, 3), "output": self.output}))
        elif not self.quiet:
            print(closing_text(model, seconds, self.output, fitted=fitted), flush=True)
