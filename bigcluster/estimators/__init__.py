"""The public classes: scikit-learn estimators over the engine."""

from bigcluster.estimators.kmeans import KMeans
from bigcluster.estimators.leader import Leader
from bigcluster.estimators.loading import load

__all__ = ["KMeans", "Leader", "load"]
