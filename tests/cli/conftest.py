import json
from typing import NamedTuple

import numpy as np
import pytest
import zarr

from bigcluster.cli import run_command


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture(scope="session")
def _compiled():
    """So that the notice of the first run is in no test's output."""
    import bigcluster.engine  # noqa: F401


@pytest.fixture
def run(capsys, _compiled):
    def run(command, *more):
        capsys.readouterr()
        code = run_command([*command.split(), *more])
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture
def points(tmp_path):
    """Groups of 500, 300 and 200 rows, also stored as points.npy and points.zarr."""
    centers = np.repeat([[0.0, 0, 0], [50, 0, 0], [0, 50, 50]], [500, 300, 200], axis=0)
    rows = centers + np.random.default_rng(0).normal(size=centers.shape)
    np.save(tmp_path / "points.npy", rows)
    zarr.create_array(tmp_path / "points.zarr", data=rows, chunks=(300, 2))
    return rows
