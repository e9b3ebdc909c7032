"""A numpy array that the caller holds."""

import numpy as np

from bigcluster.sources.base import Source


class ArraySource(Source):
    in_memory = True

    def __init__(self, values: np.ndarray, name: str = "the data") -> None:
        super().__init__(name, values.shape, values.dtype)
        self.values = values if values.ndim == 2 else values[:, np.newaxis]

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.values[start:stop]

    def read_into(self, out: np.ndarray, start: int) -> None:
        out[:] = self.values[start : start + len(out)]
