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
    polishing: float
    """The same for k-means on the summary."""
    error_tol: float
    steps: int
    """Over all rows."""


BUDGETS: dict[Effort, Budget] = {
    "fast": Budget((160, 512), 1 / 32, 3, 0.7, 3, 0.1, 0, 0.1, 4e-2, 1),
    "balanced": Budget((256, 4096), 1 / 8, 8, 1, 4, 1.5, 0, 4, 1.5e-4, 40),
    "best": Budget((2048, 16384), 1 / 4, 16, 2, 30, 30, 300, 50, 2e-5, 300),
}

FEW_ROWS_PER_CLUSTER = 32
"""With fewer, each row holds its own centre in place, and a step gains too little for the fast effort."""

MOMENTUM = 0.9

CHEAP_PASS = 2e7
"""Multiply-adds. Passes this cheap go on until no row moves, whatever the effort."""
