"""Choose and make the summary that k-means starts from."""

import numpy as np

from bigcluster.options import KMeansOptions
from bigcluster.runtime import Dataset
from bigcluster.runtime.plan import PROGRAM_BYTES
from bigcluster.solvers.effort import BUDGETS, FEW_ROWS_PER_CLUSTER
from bigcluster.sources import Source
from bigcluster.summary.cells import Summary
from bigcluster.summary.divide import divide_dataset
from bigcluster.summary.leader import lead_dataset
from bigcluster.summary.sample import sample_dataset

LEAST_SAMPLE = 4096
TELLING_SAMPLE = 16384
"""It takes about this many rows to tell apart solutions whose errors differ by 0.1%."""
SAMPLE_VALUES = 2**22
"""Beyond this, fetching and dividing a sample of wide rows costs more than its size gains."""


def cell_bytes(source: Source) -> int:
    """What a summary's cell, or a sampled row, needs while it is divided."""
    return source.n_features * source.dtype.itemsize + 56


def most_cells(source: Source, options: KMeansOptions, memory_limit: int) -> int:
    """The cap on a summary. Several wait in a merge tree at once, so each gets a small share of memory."""
    k = options.n_clusters
    wanted = max(4 * BUDGETS[options.effort].cells_per_cluster * k, 16384)
    return min(wanted, max(2 * k, 64, (memory_limit - PROGRAM_BYTES) // 128 // cell_bytes(source)))


def _sample_size(data: Dataset, options: KMeansOptions) -> int:
    """How many rows to sample, or 0 if the summary must come from all of them."""
    if options.precluster != "auto" or not data.resident:
        return 0
    n, budget = data.n_rows, BUDGETS[options.effort]
    least, most = (options.n_clusters * rows for rows in budget.sample_per_cluster)
    most = min(most, max(most // 4, SAMPLE_VALUES // data.n_features))
    size = max(least, min(int(n * budget.sample_share), most), LEAST_SAMPLE)
    if options.effort != "fast":
        size = max(size, min(n // 4, TELLING_SAMPLE))
    elif n >= 2 * max(FEW_ROWS_PER_CLUSTER * options.n_clusters, LEAST_SAMPLE):
        size = min(size, n // 2)
    room = data.spare_bytes // 2 // cell_bytes(data.source)
    if 2 * size > n and n <= room:
        return n
    # A sample would miss the few rows that may carry most of the weight.
    return min(size, room) if data.weights is None and room >= least // 4 else 0


def summarise(
    data: Dataset, options: KMeansOptions, rng: np.random.Generator, may_sample: bool = True
) -> tuple[Summary, bool]:
    """A summary, and whether every row went into it."""
    size = _sample_size(data, options)
    if size == data.n_rows or (size and may_sample):
        sample = sample_dataset(data, size, rng, options.nan_policy)
        if size == data.n_rows or sample.size >= size // 4:
            return sample, size == data.n_rows
    most = most_cells(data.source, options, data.memory_limit)
    per_block = min(most, max(BUDGETS[options.effort].cells_per_cluster * options.n_clusters, 256))
    if options.precluster == "leader":
        return lead_dataset(data, per_block, most, options.nan_policy), True
    return divide_dataset(data, per_block, most, int(rng.integers(2**62)), options.nan_policy), True
