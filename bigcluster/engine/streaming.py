"""Fit an endless stream batch by batch, in bounded memory."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigcluster.engine import kmeans, leader
from bigcluster.engine.outcome import Outcome, make_model, no_usable_rows
from bigcluster.engine.preclustering import summarise
from bigcluster.errors import InputError
from bigcluster.kernels.lloyd import Rule
from bigcluster.lloyd.loop import settle
from bigcluster.lloyd.passes import total_dataset
from bigcluster.model import Model
from bigcluster.options import KMeansOptions, LeaderOptions
from bigcluster.runtime import Dataset, LabelSink
from bigcluster.solvers.effort import BUDGETS
from bigcluster.solvers.kmeans import seed_centers
from bigcluster.solvers.numbering import renumber
from bigcluster.spaces.screening import OutOfRange, are_vanishing
from bigcluster.summary.cells import Summary
from bigcluster.summary.divide import divide

DRIFT = 1.02
"""k-means is solved afresh once the mean error has grown by this factor, or the rows have doubled."""
SHORT_STREAM = 2**16
"""Leaders are capped as for at least this many rows: a radius that grew early never shrinks."""


class Stream(NamedTuple):
    """What the batches so far have left."""

    centers: np.ndarray
    summary: Summary
    n_rows: int
    radius: float = 0.0
    solved_rows: int = 0
    solved_error: float = 0.0

    @classmethod
    def begin(cls, n_features: int, centers: np.ndarray | None) -> "Stream":
        nothing = np.empty((0, n_features))
        return cls(nothing if centers is None else centers, Summary(nothing, np.empty(0)), 0)

    @classmethod
    def after(cls, model: Model) -> "Stream":
        """A stream that goes on from a fit, whose clusters stand for its rows."""
        used = model.weights > 0
        summary = Summary(model.centers[used], model.weights[used], model.inertia)
        return cls(model.centers, summary, model.n_rows, model.details.get("radius", 0.0))

    def astype(self, dtype: np.dtype) -> "Stream":
        summary = self.summary._replace(centers=self.summary.centers.astype(dtype, copy=False))
        return self._replace(centers=self.centers.astype(dtype, copy=False), summary=summary)


def _kmeans_batch(
    data: Dataset, options: KMeansOptions, stream: Stream, labels: LabelSink | None
) -> tuple[Model, Stream]:
    k, budget = options.n_clusters, BUDGETS[options.effort]
    rng, n_rows = np.random.default_rng([options.seed, stream.n_rows]), stream.n_rows + data.n_rows
    summary = stream.summary.join(summarise(data, options, rng, may_sample=False)[0])
    if not len(stream.centers):
        kmeans.check(data.source, options)
    elif len(stream.centers) != k:
        raise InputError(
            f"the stream has {len(stream.centers):,} clusters, so n_clusters cannot become {k:,}"
        )
    if not summary.size:
        raise no_usable_rows(data)
    most = max(4 * budget.cells_per_cluster * k, 1024)
    if summary.size > most:
        summary = divide(summary, most // 2, int(rng.integers(2**62)))
    rule, weight = Rule(20, budget.summary_tol), summary.weights.sum()
    best = settle(summary.centers, summary.weights, stream.centers, rule) if len(stream.centers) else None
    solved_rows, solved_error = stream.solved_rows, stream.solved_error
    drifted = best is None or (best.error + summary.scatter) / weight > DRIFT * solved_error
    # Centres that the user gave are kept for the first batch.
    if best is None or (stream.n_rows and (drifted or n_rows >= 2 * solved_rows)):
        fresh = seed_centers(summary, options, summary.size, most, rng)
        fresh = fresh if best is None else renumber(fresh, best.centers)
        found = settle(summary.centers, summary.weights, fresh, rule)
        best = found if best is None or found.error < best.error else best
        solved_rows, solved_error = n_rows, (best.error + summary.scatter) / weight
    totals = total_dataset(data, "Labelling", options.nan_policy, labels, best.centers)
    details = {"n_iter": max(best.steps, 1), "stop_reason": "error_tol"}
    model = replace(make_model(data, options, Outcome(best.centers, totals, details)), weights=best.weights)
    return model, Stream(best.centers, summary, n_rows, 0.0, solved_rows, solved_error)


def _leader_batch(
    data: Dataset, options: LeaderOptions, stream: Stream, labels: LabelSink | None
) -> tuple[Model, Stream]:
    n_rows = stream.n_rows + data.n_rows
    leaders = leader.no_leaders(data, options, max(n_rows, SHORT_STREAM))._replace(rows=stream.centers)
    if leaders.grows:
        leaders = leaders._replace(radius=stream.radius)
    leaders = leader.follow(data, leaders, options.nan_policy)
    model = make_model(data, options, leader.finish(data, leaders, options.nan_policy, labels))
    return model, stream._replace(centers=leaders.rows, n_rows=n_rows, radius=leaders.radius)


def fit_batch(data: Dataset, options: Any, stream: Stream, labels: LabelSink | None) -> tuple[Model, Stream]:
    """Take in a batch. The model's centres are the whole stream's; its counts and errors are this batch's."""
    step = _kmeans_batch if isinstance(options, KMeansOptions) else _leader_batch
    # A narrower batch must not cost the stream its precision.
    if stream.n_rows and stream.centers.dtype.itemsize > data.dtype.itemsize:
        data.transform = partial(np.asarray, dtype=np.float64)
    else:
        stream = stream.astype(data.dtype)
    with suppress(OutOfRange):
        model, stream = step(data, options, stream, labels)
        if not (are_vanishing(model.centers) and model.centers.any()):
            return model, stream
    raise InputError("the batch holds values too large or too small to square: rescale them")
