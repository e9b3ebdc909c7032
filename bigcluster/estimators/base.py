"""What all estimators share: taking input, holding a model, and applying it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from bigcluster import engine
from bigcluster.errors import InputError
from bigcluster.model import Model
from bigcluster.options import NanPolicy, Options
from bigcluster.runtime import LabelArray
from bigcluster.sources import Source, open_source, open_weights

_LAZY_LIBRARIES = {"bigcluster", "dask", "xarray", "zarr"}


def _is_stored(X: Any) -> bool:
    """Whether this is input that scikit-learn's validation would load or misread."""
    return isinstance(X, str | PathLike) or type(X).__module__.partition(".")[0] in _LAZY_LIBRARIES


def _label(source: Source, model: Model) -> Any:
    data = engine.plan_predict(source, None, model, model.options["memory_limit"])
    return engine.label(data, model, "omit")


def _lazy_labels(source: Source, model: Model) -> Callable[[], Any]:
    # With centres of their own, since the user may edit `cluster_centers_` in place.
    return partial(_label, source, replace(model, centers=model.centers.copy()))


def checked_centers(centers: Any, name: str) -> np.ndarray:
    return check_array(centers, dtype=[np.float64, np.float32], input_name=name)


class Clusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """An estimator that gives each row to the nearest of its `cluster_centers_`."""

    memory_limit: str | int | None
    nan_policy: NanPolicy
    _labels: np.ndarray | Callable[[], Any] | None
    _stream: engine.Stream | None

    def _options(self) -> Options:
        raise NotImplementedError

    def _start(self, source: Source, options: Any) -> np.ndarray | None:
        """Centres to begin from, if the user gave any."""
        return None

    def _adopt(self, model: Model, labels: np.ndarray | Callable[[], Any] | None) -> None:
        """Set the fitted attributes."""
        self._model, self._labels, self._stream = model, labels, None
        self.cluster_centers_, self.counts_, self.radii_ = model.centers, model.counts, model.radii
        self.inertia_, self.n_skipped_, self.n_passes_ = model.inertia, model.n_skipped, model.passes
        self._n_features_out, self.n_features_in_ = model.centers.shape
        for name, value in model.details.items():
            setattr(self, f"{name}_", value)

    @property
    def labels_(self) -> Any:
        """Each fitted row's cluster: numpy for data in memory, a lazy dask array for stored or dask data."""
        labels = getattr(self, "_labels", None)
        labels = labels() if callable(labels) else labels
        if labels is None:
            raise AttributeError("this model holds no labels: fit it, or call predict")
        return labels

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, of shape (n, d): an array, a dask or zarr array, or a path to one.

        `sample_weight`, of shape (n,), takes the same kinds of input. `y` is ignored.
        """
        options, source = self._options(), self._open(X, reset=True)
        data = engine.plan_fit(source, open_weights(sample_weight, source), options, self.memory_limit)
        sink = None if _is_stored(X) and not source.in_memory else LabelArray(source.n_rows)
        model = engine.fit(data, options, sink, self._start(source, options))
        self._adopt(model, sink.values if sink else _lazy_labels(source, model))
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in one batch of an endless stream. `labels_`, `counts_` and `inertia_` describe that batch."""
        fitted = self.__sklearn_is_fitted__()
        options, source = self._options(), self._open(X, reset=not fitted)
        if not fitted:
            stream = engine.Stream.begin(source.n_features, self._start(source, options))
        elif (model := self._current_model()) is not self._model:
            stream = engine.Stream.begin(source.n_features, model.centers)
        else:
            stream = self._stream or engine.Stream.after(model)
        data = engine.plan_batch(source, open_weights(sample_weight, source), options, self.memory_limit)
        sink = None if _is_stored(X) and not source.in_memory else LabelArray(source.n_rows)
        model, stream = engine.fit_batch(data, options, stream, sink)
        self._adopt(model, sink.values if sink else _lazy_labels(source, model))
        self._stream = stream
        return self

    def predict(self, X: Any) -> Any:
        """Each row's nearest centre, of shape (n,). It is lazy for stored or dask data."""
        return self._per_row(engine.label, X, 0)

    def transform(self, X: Any) -> Any:
        """Each row's distance to each centre, of shape (n, k). It is lazy for stored or dask data."""
        return self._per_row(engine.distances, X, len(self._current_model().centers))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances from the rows to their nearest centres."""
        model, source = self._current_model(), self._open(X, reset=False)
        data = engine.plan_predict(source, open_weights(sample_weight, source), model, self.memory_limit)
        return -engine.predict(data, model, self.nan_policy).inertia

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Store the model, without rows or labels, as a zarr group for `load` and `bigcluster predict`."""
        from bigcluster.results import save_model

        names = getattr(self, "feature_names_in_", None)
        model = replace(self._current_model(), feature_names=None if names is None else tuple(names))
        save_model(model, path, overwrite=overwrite)

    def _per_row(self, compute: Callable[..., Any], X: Any, width: int) -> Any:
        model, source = self._current_model(), self._open(X, reset=False)
        values = compute(
            engine.plan_predict(source, None, model, self.memory_limit, width), model, self.nan_policy
        )
        return values if _is_stored(X) else np.asarray(values)

    def _current_model(self) -> Model:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        Options(nan_policy=self.nan_policy)  # It may have been set since the fit.
        if self.cluster_centers_ is self._model.centers:
            return self._model
        return replace(self._model, centers=checked_centers(self.cluster_centers_, "cluster_centers_"))

    def _open(self, X: Any, reset: bool) -> Source:
        if _is_stored(X):
            source = open_source(X)
            if reset:
                self.__dict__.pop("feature_names_in_", None)
            elif source.n_features != self.n_features_in_:
                raise InputError(
                    f"{source.name} has {source.n_features} features, but the model has {self.n_features_in_}"
                )
            return source
        plain = isinstance(X, np.ndarray) and X.ndim == 2 and X.size > 0 and X.dtype.kind in "fiub"
        if plain and not hasattr(self, "feature_names_in_") and (reset or X.shape[1] == self.n_features_in_):
            return open_source(X)  # Validation would take longer than predicting a few rows.
        return open_source(
            validate_data(self, X, reset=reset, skip_check_array=plain, ensure_all_finite=False)
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.nan_policy == "omit"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
