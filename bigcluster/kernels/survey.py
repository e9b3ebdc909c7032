"""A first look at rows, before kernels that need them finite and of moderate size."""

import numpy as np

from bigcluster.kernels.jit import kernel, reads
from bigcluster.kernels.simd import absolute, lanes_at_most, load_first, zeros


@kernel(lambda real: (reads(real, 2), real))
def all_within(rows: np.ndarray, limit: float) -> bool:
    """Whether no value is NaN or greater than `limit` in magnitude."""
    like = zeros(rows.dtype.type, 32)
    for at in range(0, rows.size, 32):
        if lanes_at_most(absolute(load_first(like, rows, at, rows.size - at)), limit) != 2**32 - 1:
            return False
    return True
