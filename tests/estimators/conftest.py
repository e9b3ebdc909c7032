import numpy as np
import pytest
import zarr


@pytest.fixture
def blobs():
    """Makes rows around k well-separated means, of unequal shares and sorted by cluster."""

    def make(n, d, k, seed=0):
        rng = np.random.default_rng(seed)
        means = np.outer(np.arange(k), np.eye(d)[0]) * 20 + rng.normal(0, 2, (k, d))
        truth = np.sort(rng.choice(k, n, p=(share := 1 / np.arange(1, k + 1)) / share.sum()))
        return means[truth] + rng.normal(size=(n, d)), truth

    return make


@pytest.fixture
def stored(tmp_path):
    def store(rows, chunk_rows=10_000):
        path = tmp_path / "rows.zarr"
        zarr.create_array(
            path, data=rows, chunks=(chunk_rows, rows.shape[1]), compressors=None, overwrite=True
        )
        return path

    return store
