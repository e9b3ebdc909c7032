"""What a method hands back, and the model made from it."""

from typing import Any, NamedTuple

import numpy as np

from bigcluster.errors import InputError
from bigcluster.model import Model
from bigcluster.options import Options
from bigcluster.runtime import Dataset
from bigcluster.spaces.euclidean import Totals


class Outcome(NamedTuple):
    centers: np.ndarray
    totals: Totals
    details: dict[str, Any]


def per_cluster(totals: Totals, factor: float = 1.0) -> dict[str, Any]:
    """A model's fields that describe the rows, which were multiplied by `factor`."""
    errors, radii = totals.errors, totals.radii
    if factor != 1:
        with np.errstate(over="ignore"):
            errors, radii = errors / factor / factor, radii / factor
    return {
        "counts": totals.counts,
        "weights": totals.weights,
        "errors": errors,
        "radii": radii,
        "n_skipped": totals.skipped,
    }


def make_model(data: Dataset, options: Options, outcome: Outcome, factor: float = 1.0) -> Model:
    return Model(
        method=options.method,
        options=vars(options) | {"memory_limit": data.memory_limit},
        centers=outcome.centers / factor,
        passes=data.passes,
        details=outcome.details,
        **per_cluster(outcome.totals, factor),
    )


def no_usable_rows(data: Dataset) -> InputError:
    cause = (
        "holds NaN or infinity" if data.weights is None else "has a weight of zero, or holds NaN or infinity"
    )
    return InputError(f"there is nothing to cluster: every row {cause}")
