"""What each level of effort spends. The figures come from races on real data of many shapes."""

from typing import NamedTuple

from bigcluster.options import Effort


class Budget(NamedTuple):
    sample_per_cluster: tuple[int, int]
    """The least and most rows to sample for each cluster."""
    sample_share: float
    """Between those, the share of all rows."""
    cells_per_cluster: int
    care: float
    """How well each split of divide and conquer is trained."""
    patience: int
    """How many breaths may fail."""
    breathing: float
    """The most that breathing on the cells may cost, in passes over all rows."""
    deep_breathing: float
    """The same on the summary itself."""
    error_tol: float
    summary_steps: int
    steps: int
    """Over all rows."""


BUDGETS: dict[Effort, Budget] = {
    "fast": Budget((160, 512), 1 / 32, 3, 0.7, 2, 0.25, 0, 1e-3, 0, 0),
    "balanced": Budget((256, 4096), 1 / 8, 8, 1, 4, 1.5, 0, 1.5e-4, 20, 40),
    "best": Budget((2048, 16384), 1 / 4, 16, 2, 30, 30, 300, 2e-5, 200, 300),
}

MOMENTUM = 0.9

CHEAP_PASS = 2e7
"""Multiply-adds. Passes this cheap go on until no row moves, whatever the effort."""
