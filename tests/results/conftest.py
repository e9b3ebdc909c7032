import numpy as np
import pytest

from bigcluster.model import Model
from bigcluster.results import new_result


@pytest.fixture
def model():
    return Model(
        method="kmeans",
        options={"n_clusters": 3, "error_tol": None, "memory_limit": 10**9},
        centers=np.array([[0, 1], [2.5, -3], [1e5, 1e-5]], np.float32),
        counts=np.array([6, 2, 1]),
        weights=np.array([6.0, 0.5, 1.0]),
        errors=np.array([1.5, 0.25, 0.0]),
        radii=np.zeros(3),
        n_skipped=1,
        passes=2,
        details={"n_iter": np.int64(4), "stop_reason": "tol"},
        feature_names=("height", "größe"),
    )


@pytest.fixture
def labels():
    return np.array([0, 0, 0, 0, 1, -1, 2, 0, 1, 0], np.int32)


@pytest.fixture
def write(model, labels):
    def write(path, model=model, labels=labels, block_rows=4, **options):
        with new_result(path, **options) as draft:
            sink = draft.label_sink(len(labels), block_rows)
            for start in range(0, len(labels), block_rows):
                sink.write(start, labels[start : start + block_rows])
            draft.finish(model)
        return path

    return write


@pytest.fixture
def result(write, tmp_path):
    return write(tmp_path / "result.zarr")
