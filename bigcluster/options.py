"""The options of each method, checked once for Python and the command line alike."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, get_args

from bigcluster.errors import InputError

Effort = Literal["fast", "balanced", "best"]
NanPolicy = Literal["raise", "omit"]
Precluster = Literal["auto", "divide", "leader"]

MOST_CLUSTERS = 2**24


@dataclass(frozen=True, kw_only=True)
class Options:
    """What every method takes. All values can be written as JSON."""

    method: ClassVar[str]

    nan_policy: NanPolicy = "raise"

    def __post_init__(self) -> None:
        self._choice("nan_policy", NanPolicy)

    def _choice(self, name: str, choices: Any) -> None:
        value = getattr(self, name)
        if not isinstance(value, str) or value not in get_args(choices):
            raise InputError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}")

    def _integer(self, name: str, least: int, most: int = 2**63 - 1) -> None:
        value = getattr(self, name)
        if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
        if int(value) > most:
            raise InputError(f"{name} must be at most {most:,}, not {value!r}")
        object.__setattr__(self, name, int(value))

    def _number(self, name: str) -> None:
        value = getattr(self, name)
        if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
            raise InputError(f"{name} must be a finite number of at least 0, not {value!r}")
        object.__setattr__(self, name, float(value))


@dataclass(frozen=True, kw_only=True)
class KMeansOptions(Options):
    method = "kmeans"

    n_clusters: int
    init: Literal["auto", "k-means++", "random"] = "auto"
    n_init: int = 1
    effort: Effort = "balanced"
    precluster: Precluster = "auto"
    max_iter: int = 300
    max_passes: int | None = None
    tol: float = 1e-4
    error_tol: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._integer("n_clusters", 1, MOST_CLUSTERS)
        self._choice("init", Literal["auto", "k-means++", "random"])
        self._integer("n_init", 1)
        self._choice("effort", Effort)
        self._choice("precluster", Precluster)
        self._integer("max_iter", 1)
        self._number("tol")
        self._integer("seed", 0)
        if self.max_passes is not None:
            self._integer("max_passes", 2)
        if self.error_tol is not None:
            self._number("error_tol")


@dataclass(frozen=True, kw_only=True)
class LeaderOptions(Options):
    method = "leader"

    radius: float | None = None
    max_leaders: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.radius is not None:
            self._number("radius")
        if self.max_leaders is not None:
            self._integer("max_leaders", 1, MOST_CLUSTERS)
