"""Parallel, out-of-core clustering."""

from importlib import import_module
from typing import Any

__all__ = ["KMeans", "Leader", "load", "local_cluster"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts without scikit-learn or numba.
    if name in __all__:
        home = "bigcluster.clusters.local" if name == "local_cluster" else "bigcluster.estimators"
        return getattr(import_module(home), name)
    raise AttributeError(f"module 'bigcluster' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
