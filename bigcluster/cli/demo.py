"""`bigcluster demo`: make a data set, cluster it, and show what to try next."""

import itertools
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import zarr

from bigcluster.cli.job import Job
from bigcluster.cli.messages import printable, tell
from bigcluster.options import KMeansOptions
from bigcluster.results.staging import write_errors

N_ROWS, N_FEATURES, N_GROUPS = 1_000_000, 4, 8


def run_demo() -> None:
    with write_errors("the demo's folder here"):
        folder = _new_folder()
    points, result = folder / "points.zarr", folder / "result.zarr"
    try:
        tell(f"Writing {N_ROWS:,} points in {N_GROUPS} groups to {points}")
        with write_errors(points):
            zarr.create_array(points, data=_points(), chunks=(N_ROWS // 8, N_FEATURES))
        tell(f"Running: bigcluster fit {points} -k {N_GROUPS} -o {result}")
        Job(str(points), str(result)).fit(KMeansOptions(n_clusters=N_GROUPS, nan_policy="omit"))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise

    program = _program()
    in_python = f"import bigcluster; print(bigcluster.load('{result}').counts_)"
    print("\nTry next:")
    for command in (
        f"{program} fit {points} -k 100 --memory 1GB -o {folder / 'k100.zarr'}",
        f"{program} fit {points} --method leader --radius 6 -o {folder / 'leaders.zarr'}",
        f"{program} predict {result} {points} -o {folder / 'labels.zarr'}",
        f'{_typed(sys.executable)} -c "{in_python}"',
        f"{program} fit --help",
    ):
        print(f"  {printable(command)}")


def _new_folder() -> Path:
    for number in itertools.count(1):
        folder = Path("bigcluster-demo" if number == 1 else f"bigcluster-demo-{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


def _points() -> np.ndarray:
    random = np.random.default_rng(0)
    centers = random.uniform(-20, 20, (N_GROUPS, N_FEATURES)).astype(np.float32)
    groups = random.choice(N_GROUPS, N_ROWS, p=random.dirichlet(np.full(N_GROUPS, 2.0)))
    return centers[groups] + random.standard_normal((N_ROWS, N_FEATURES), np.float32)


def _program() -> str:
    script = Path(sys.argv[0])
    return _typed(str(script)) if script.stem == "bigcluster" else f"{_typed(sys.executable)} -m bigcluster"


def _typed(program: str) -> str:
    """The shortest way to call a program, whose environment may not be active."""
    path = Path(program).absolute()
    if shutil.which(path.name) == str(path):
        return path.name
    return shlex.quote(str(path.relative_to(Path.cwd()) if Path.cwd() in path.parent.parents else path))
