"""Plan a fit, run its method, and make the model."""

import warnings
from functools import partial
from typing import Any

import numpy as np

from bigcluster.engine import kmeans, leader
from bigcluster.engine.outcome import Outcome, make_model
from bigcluster.engine.units import in_safe_units, scaled
from bigcluster.errors import DataWarning
from bigcluster.model import Model
from bigcluster.options import Options
from bigcluster.runtime import Dataset, LabelSink
from bigcluster.runtime.dataset import job_budget
from bigcluster.sources import Source

METHODS: dict[str, Any] = {"kmeans": kmeans, "leader": leader}
"""Each module has `check` to refuse an impossible job, `demand` for the memory plan, and `run`."""


def plan_fit(
    source: Source, weights: Source | None, options: Options, memory_limit: str | int | None = None
) -> Dataset:
    METHODS[options.method].check(source, options)
    return plan_batch(source, weights, options, memory_limit)


def plan_batch(
    source: Source, weights: Source | None, options: Options, memory_limit: str | int | None
) -> Dataset:
    """As `plan_fit`, for rows that need not be enough on their own."""
    demand = partial(METHODS[options.method].demand, source, options)
    limit = job_budget(source, demand, memory_limit)
    return Dataset(source, weights, demand(limit), limit)


def fit(
    data: Dataset, options: Options, labels: LabelSink | None = None, start: np.ndarray | None = None
) -> Model:
    """Cluster the rows and write their labels. k-means begins at the centres `start` if they are given."""

    def run(data: Dataset, factor: float) -> Outcome:
        return METHODS[options.method].run(
            data, options, labels, start if start is None else scaled(factor, start), factor
        )

    model = make_model(data, options, *in_safe_units(run, data, start))
    if start is not None:
        model.options["init"] = "given"
    if (found := np.count_nonzero(model.weights)) < (k := len(model.centers)):
        message = f"the data has only {found:,} distinct rows, so the rest of the {k:,} clusters are empty"
        warnings.warn(message, DataWarning, stacklevel=3)
    return model
