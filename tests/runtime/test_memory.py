"""The budget, the plan, and the measured peak."""

import re
import subprocess
import sys

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from bigcluster.errors import InputError
from bigcluster.runtime import Demand
from bigcluster.runtime.budget import cgroup_limits, default_budget, memory_budget
from bigcluster.runtime.plan import PROGRAM_BYTES, make_plan
from bigcluster.sources import Layout


def layout(n_rows, n_features, chunk_rows, in_memory=False):
    row = 4 * n_features
    return Layout(n_rows, n_features, row, row, False, in_memory, chunk_rows, 2 * chunk_rows * row)


def test_sizes():
    assert [memory_budget(size) for size in ("1GB", "1.5 GiB", 5, 2e9)] == [10**9, 3 * 2**29, 5, 2 * 10**9]
    for bad in ("", "GB", "lots", "1 parsec", "-1GB", "1e999GB", 0, True, float("nan"), [1]):
        with pytest.raises(InputError, match="such as 2GB"):
            memory_budget(bad)


def test_the_default_follows_a_slurm_job(monkeypatch):
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "5")
    assert default_budget.__wrapped__() == 400 * 2**20
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "250")
    assert default_budget.__wrapped__() == 200 * 2**20


def test_limits_of_enclosing_control_groups_count(tmp_path):
    files = {"job/memory.max": "700", "job/step/memory.max": "max", "memory/memory.limit_in_bytes": "900"}
    for name, text in {**files, "membership": "4:memory:/hidden\n3:cpu:/\n0::/job/step\n"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text(text)
    assert sorted(cgroup_limits(tmp_path / "membership", tmp_path)) == [700, 900]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    n_rows=st.integers(1, 10**10),
    n_features=st.integers(1, 3000),
    chunk_rows=st.integers(1, 10**6),
    in_memory=st.booleans(),
    demand=st.builds(Demand, st.integers(0, 10**7), st.integers(0, 10**4), *[st.integers(0, 10**8)] * 2),
    limit=st.integers(1, 10**10),
)
def test_a_plan_fits_or_says_what_would(n_rows, n_features, chunk_rows, in_memory, demand, limit):
    rows = layout(n_rows, n_features, 1 if in_memory else min(n_rows, chunk_rows), in_memory)
    try:
        plan = make_plan(rows, None, demand, limit)
    except InputError as error:
        needed = memory_budget(re.search(r"at least (\w+)", str(error))[1])
        assert needed > limit
        plan = make_plan(rows, None, demand, limit := needed)
    held = n_rows * rows.stored_row_bytes if plan.resident and not in_memory else 0
    assert PROGRAM_BYTES + held + plan.spare_bytes + plan.most_threads * plan.task_bytes <= limit
    assert plan.spare_bytes >= demand.driver_bytes
    assert plan.span_rows % plan.block_rows == 0
    assert plan.resident or not in_memory


@pytest.mark.parametrize("chunk_rows", [100, 77_161, 250_000, 312_500, 1_000_000])
def test_streamed_reads_end_where_chunks_do(chunk_rows):
    plan = make_plan(layout(10**8, 32, chunk_rows), None, Demand(3200, 8, 10**5, 10**7), 2 * 10**9)
    assert plan.span_rows % chunk_rows == 0


PASSES = """
import operator, re, sys, pathlib
import dask, dask.array, numba, numpy, sklearn.base, zarr
from bigcluster.runtime import Dataset, Demand
from bigcluster.sources import open_source

numba.njit(lambda values: values.sum())(numpy.ones(3))
dask.config.set(num_workers=8)
path = sys.argv[1]
data = Dataset(open_source(path), None, Demand(1000, 8, 1000, 10**6), "400MB")
spent = numpy.ones(data.spare_bytes, "u1")
for _ in range(2):
    total = data.reduce("Sum", lambda block: block.rows.sum(dtype="f8"), operator.add)
print(data.resident, total, re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("kind", ["npy", "npy by columns", "zarr by columns"])
def test_the_measured_peak_keeps_to_the_limit(tmp_path, kind):
    rows = np.tile(np.random.default_rng(0).integers(256, size=(100_000, 32)).astype("f4"), (17, 1))
    path = tmp_path / f"x.{kind.split()[0]}"
    if kind.startswith("npy"):
        np.save(path, np.asfortranarray(rows) if "columns" in kind else rows)
    else:
        zarr.create_array(path, data=rows, chunks=(212_500, 4) if "columns" in kind else (50_000, 32))
    resident, total, peak = subprocess.check_output([sys.executable, "-c", PASSES, path], text=True).split()
    assert (resident, float(total)) == ("False", rows.sum(dtype="f8"))
    assert int(peak) * 1024 < 400e6
