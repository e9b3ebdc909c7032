"""k-means."""

import sys
from contextlib import nullcontext
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from sklearn.utils import check_random_state

from bigcluster.errors import InputError
from bigcluster.estimators.base import Clusterer, checked_centers
from bigcluster.options import Effort, KMeansOptions, NanPolicy, Precluster
from bigcluster.runtime import show_progress
from bigcluster.sources import Source


class _PhaseLines:
    def start(self, phase: str, total: int | None) -> None:
        print(phase, file=sys.stderr)

    def advance(self, n: int) -> None:
        pass

    def finish(self) -> None:
        pass


class KMeans(Clusterer):
    """k-means for data of any size, with scikit-learn's interface.

    Parameters
    ----------
    n_clusters : int
    init : "auto", "k-means++", "random", array of shape (n_clusters, d) or callable
        "auto" pre-clusters the rows and merges the cells. The next two draw from those cells.
        From an array, or from `init(X, n_clusters, random_state)`, plain Lloyd's algorithm runs.
    n_init : "auto" or int
        How many times to solve the summary, keeping the best. "auto" is 10 for "random", else 1.
    effort : "fast", "balanced" or "best"
    precluster : "auto", "divide" or "leader"
        How the rows are summarised. "auto" samples data that fits in memory, and divides the rest.
    max_iter : int
        The most iterations over all rows.
    max_passes : int or None
        The most passes over all rows, the summary's and the labels' included. None leaves it to `effort`.
    tol : float
        Stop when the centres' squared moves add up to at most this times the columns' mean variance.
    error_tol : float or None
        Stop when the next step is sure to save no more than about this share of the error.
        None leaves it to `effort`, or from given centres means 0.
    random_state : int, RandomState or None
    memory_limit : str, int or None
        Such as "1GB": the peak of the process, or of each worker. None follows the machine.
    nan_policy : "raise" or "omit"
        "omit" gives rows with NaN or infinity the label -1.
    verbose : int
        If above 0, name each phase on standard error.
    copy_x, algorithm
        Accepted as in scikit-learn, and without effect: the input is never changed.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, d)
    labels_ : array of shape (n,)
    inertia_ : float
        The weighted sum of squared distances to the centres, over all rows.
    counts_, radii_ : arrays of shape (n_clusters,)
        Each cluster's number of rows, and the distance to the farthest.
    n_iter_, n_passes_, n_skipped_ : int
    stop_reason_ : "no_change", "tol", "error_tol", "max_iter" or "max_passes"

    Examples
    --------
    >>> model = KMeans(n_clusters=2, random_state=0).fit([[1, 1], [2, 1], [4, 3], [5, 4]])
    >>> sorted(model.cluster_centers_.tolist())
    [[1.5, 1.0], [4.5, 3.5]]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        n_init: int | Literal["auto"] = "auto",
        effort: Effort = "balanced",
        precluster: Precluster = "auto",
        max_iter: int = 300,
        max_passes: int | None = None,
        tol: float = 1e-4,
        error_tol: float | None = None,
        random_state: Any = None,
        memory_limit: str | int | None = None,
        nan_policy: NanPolicy = "raise",
        verbose: int = 0,
        copy_x: bool = True,
        algorithm: str = "lloyd",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.effort = effort
        self.precluster = precluster
        self.max_iter = max_iter
        self.max_passes = max_passes
        self.tol = tol
        self.error_tol = error_tol
        self.random_state = random_state
        self.memory_limit = memory_limit
        self.nan_policy = nan_policy
        self.verbose = verbose
        self.copy_x = copy_x
        self.algorithm = algorithm

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        with show_progress(_PhaseLines()) if self.verbose else nullcontext():
            return super().fit(X, y, sample_weight)

    def _options(self) -> KMeansOptions:
        init: Any = self.init if isinstance(self.init, str) else "auto"
        seed = self.random_state
        return KMeansOptions(
            n_clusters=self.n_clusters,
            init=init,
            n_init=(10 if init == "random" else 1) if self.n_init == "auto" else self.n_init,
            effort=self.effort,
            precluster=self.precluster,
            max_iter=self.max_iter,
            max_passes=self.max_passes,
            tol=self.tol,
            error_tol=self.error_tol,
            seed=int(seed) if isinstance(seed, Integral) else check_random_state(seed).randint(2**31 - 1),
            nan_policy=self.nan_policy,
        )

    def _start(self, source: Source, options: KMeansOptions) -> np.ndarray | None:
        if isinstance(self.init, str):
            return None
        given, shape = self.init, (options.n_clusters, source.n_features)
        if callable(given):
            if not source.in_memory:
                raise InputError("a callable init needs the data in memory: give an array of centres instead")
            given = given(
                source.read(0, source.n_rows), shape[0], random_state=check_random_state(options.seed)
            )
        centers = checked_centers(given, "init")
        if centers.shape != shape:
            raise InputError(
                f"init must have the shape (n_clusters, features) = {shape}, not {centers.shape}"
            )
        return centers
