"""A sample as a summary, for rows that are cheap to visit again."""

import numpy as np

from bigcluster.options import NanPolicy
from bigcluster.runtime import Dataset
from bigcluster.spaces.screening import check_range, usable
from bigcluster.summary.cells import Summary


def sample_dataset(data: Dataset, size: int, rng: np.random.Generator, nan_policy: NanPolicy) -> Summary:
    """The usable ones of `size` rows, one from each of as many equal stretches, so that order cannot hurt."""
    if size >= data.n_rows:
        numbers = np.arange(data.n_rows)
    else:
        edges = (np.arange(size + 1) * (data.n_rows / size)).astype(np.int64)
        numbers = edges[:-1] + (rng.random(size) * np.diff(edges)).astype(np.int64)
    rows, weights = usable(*data.take(numbers), numbers, nan_policy)
    check_range(rows)
    return Summary(rows, weights * (data.n_rows / len(numbers)))
