"""From a stored result back to a fitted estimator."""

from functools import partial
from os import PathLike

import numpy as np

from bigcluster.errors import InputError
from bigcluster.estimators.base import Clusterer
from bigcluster.estimators.kmeans import KMeans
from bigcluster.estimators.leader import Leader

ESTIMATORS: dict[str, type[Clusterer]] = {"kmeans": KMeans, "leader": Leader}


def load(path: str | PathLike[str]) -> Clusterer:
    """The fitted estimator in a result of `bigcluster fit` or of `save`. It needs none of the data."""
    from bigcluster.results import load_labels, load_model
    from bigcluster.sources.folders import open_folder

    model = load_model(path)
    if model.method not in ESTIMATORS:
        raise InputError(
            f"this result was made by the method {model.method!r}, which needs a newer bigcluster"
        )
    estimator = ESTIMATORS[model.method]()
    # The memory limit belonged to the machine that made the result.
    parameters = model.options | {"random_state": model.options.get("seed"), "memory_limit": None}
    if parameters.get("init") == "given":
        parameters["init"] = model.centers.copy()
    estimator.set_params(**{name: parameters[name] for name in estimator.get_params() if name in parameters})
    estimator._adopt(model, partial(load_labels, open_folder(path)))
    if model.feature_names is not None:
        estimator.feature_names_in_ = np.array(model.feature_names, dtype=object)
    return estimator
