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
    tries: int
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

    @property
    def summary_tol(self) -> float:
        """Steps on a summary are cheap, but it is only a stand-in: neither extreme pays there."""
        return min(max(self.error_tol, 1e-5), 1e-3)


BUDGETS: dict[Effort, Budget] = {
    "fast": Budget(
        sample_per_cluster=(160, 512), sample_share=1 / 32, cells_per_cluster=3, care=0.7, tries=1,
        patience=3, breathing=0.1, deep_breathing=0, polishing=0.1, error_tol=0.1, steps=1,
    ),
    "balanced": Budget(
        sample_per_cluster=(256, 4096), sample_share=1 / 8, cells_per_cluster=8, care=1, tries=1,
        patience=4, breathing=1.5, deep_breathing=0, polishing=4, error_tol=1.5e-4, steps=40,
    ),
    "best": Budget(
        sample_per_cluster=(2048, 16384), sample_share=1 / 4, cells_per_cluster=16, care=2, tries=12,
        patience=30, breathing=20, deep_breathing=200, polishing=40, error_tol=2e-7, steps=300,
    ),
}  # fmt: skip

FEW_ROWS_PER_CLUSTER = 32
"""With fewer, each row holds its own centre in place, and a step gains too little for the fast effort."""

MOMENTUM = 0.9

CHEAP_PASS = 2e7
"""Multiply-adds. Passes this cheap go on until no row moves, whatever the effort."""
