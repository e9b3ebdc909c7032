"""Leader clustering."""

from bigcluster.estimators.base import Clusterer
from bigcluster.options import LeaderOptions, NanPolicy


class Leader(Clusterer):
    """Clusters of bounded radius: a row joins a leader within the radius, or becomes one.

    The leaders depend on the order of the rows. In the end each row goes to its nearest leader.

    Parameters
    ----------
    radius : float or None
        None takes it from the data, and lets it grow whenever there are more than `max_leaders`.
        A given radius never grows: too many leaders is then an error.
    max_leaders : int or None
        None means the square root of the number of rows, or 100,000 with a given radius.
    memory_limit, nan_policy
        As in `KMeans`.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_leaders, d)
        The leaders, which are rows of the data.
    radius_ : float
        Every row with weight is within this distance of its leader.
    labels_, inertia_, counts_, radii_, n_passes_, n_skipped_
        As in `KMeans`.

    Examples
    --------
    >>> Leader(radius=2).fit([[1, 1], [2, 1], [4, 3], [5, 4]]).labels_.tolist()
    [0, 0, 1, 1]
    """

    def __init__(
        self,
        radius: float | None = None,
        *,
        max_leaders: int | None = None,
        memory_limit: str | int | None = None,
        nan_policy: NanPolicy = "raise",
    ) -> None:
        self.radius = radius
        self.max_leaders = max_leaders
        self.memory_limit = memory_limit
        self.nan_policy = nan_policy

    def _options(self) -> LeaderOptions:
        return LeaderOptions(radius=self.radius, max_leaders=self.max_leaders, nan_policy=self.nan_policy)
