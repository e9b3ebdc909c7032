"""Apply a model's centres to rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bigcluster.engine.outcome import Outcome, per_cluster
from bigcluster.engine.units import factor_for, in_safe_units, scaled
from bigcluster.errors import InputError
from bigcluster.lloyd.passes import check_block, pass_demand, total_dataset
from bigcluster.model import Model
from bigcluster.options import NanPolicy
from bigcluster.runtime import Block, Dataset, LabelSink
from bigcluster.sources import Source
from bigcluster.spaces.euclidean import Centers
from bigcluster.spaces.screening import magnitude


def plan_predict(
    source: Source,
    weights: Source | None,
    model: Model,
    memory_limit: str | int | None = None,
    width: int = 0,
) -> Dataset:
    """`width` is how many values each row is to get, beside its label."""
    k, d = model.centers.shape
    if source.n_features != d:
        raise InputError(f"{source.name} has {source.n_features} features, but the model has {d}")
    demand = pass_demand(k, d)
    widened = 8 * d if model.centers.dtype.itemsize > source.dtype.itemsize else 0
    return Dataset(
        source, weights, demand._replace(row_bytes=demand.row_bytes + widened + 16 * width), memory_limit
    )


def _centers_for(data: Dataset, centers: np.ndarray) -> np.ndarray:
    return centers.astype(np.promote_types(centers.dtype, data.dtype), copy=False)


def predict(data: Dataset, model: Model, nan_policy: NanPolicy, labels: LabelSink | None = None) -> Model:
    """Label the rows in one pass. The returned model has the same centres and describes these rows."""

    def run(data: Dataset, factor: float) -> Outcome:
        centers = _centers_for(data, scaled(factor, model.centers))
        return Outcome(centers, total_dataset(data, "Labelling", nan_policy, labels, centers), {})

    outcome, factor = in_safe_units(run, data, model.centers)
    return replace(model, passes=data.passes, **per_cluster(outcome.totals, factor))


def _prepared(data: Dataset, model: Model) -> tuple[Centers, float]:
    centers = _centers_for(data, model.centers)
    factor = 1.0 if centers.dtype == np.float32 else factor_for(magnitude(centers))
    return Centers(scaled(factor, centers), data.n_rows), factor


def _block_labels(centers: Centers, factor: float, nan_policy: NanPolicy, block: Block) -> np.ndarray:
    labels, skipped = centers.nearest(scaled(factor, block.rows))
    check_block(block, skipped, nan_policy)
    return labels


def label(data: Dataset, model: Model, nan_policy: NanPolicy) -> Any:
    """Each row's nearest centre: numpy for data in memory, else a lazy dask array."""
    return data.map(partial(_block_labels, *_prepared(data, model), nan_policy), np.int32)


def _block_distances(centers: Centers, factor: float, nan_policy: NanPolicy, block: Block) -> np.ndarray:
    found, skipped = centers.distances(scaled(factor, block.rows))
    check_block(block, skipped, nan_policy)
    return scaled(1 / factor, found)


def distances(data: Dataset, model: Model, nan_policy: NanPolicy) -> Any:
    """Likewise each row's distance to every centre, or NaN for a row that is skipped."""
    centers, factor = _prepared(data, model)
    chunk = partial(_block_distances, centers, factor, nan_policy)
    return data.map(chunk, centers.values.dtype, len(model.centers))
