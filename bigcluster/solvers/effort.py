"""What each level of effort spends."""

from typing import NamedTuple

from bigcluster.options import Effort


class Budget(NamedTuple):
    sample_per_cluster: tuple[int, int]
    """The least and most rows to sample for each cluster."""
    sample_share: float
    """Between those, the share of all rows."""
    cells_per_cluster: int
    trained: int
    """Rows for each centre of a split in divide and conquer."""
    patience: int
    """Breaths that may fail."""
    breathing: float
    """The most that breathing may cost, in passes over all rows."""
    error_tol: float
    sample_steps: int
    steps: int
    """Over all rows."""


BUDGETS: dict[Effort, Budget] = {
    "fast": Budget((32, 256), 1 / 32, 3, 16, 2, 0.25, 2e-3, 3, 0),
    "balanced": Budget((256, 4096), 1 / 8, 8, 32, 4, 3, 2e-4, 30, 30),
    "best": Budget((1024, 16384), 1 / 4, 32, 128, 40, 200, 1e-5, 100, 300),
}

MOMENTUM = 0.9
