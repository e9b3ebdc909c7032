"""What a user installs. `.ci/run` also installs the wheel and a git URL into a fresh environment."""

import ast
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = sorted((ROOT / "bigcluster").rglob("*.py"))
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_the_wheel_holds_the_package_and_its_command(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    (file,) = tmp_path.glob("*.whl")
    metadata = f"bigcluster-{PROJECT['version']}.dist-info/"
    with zipfile.ZipFile(file) as wheel:
        packed = {name for name in wheel.namelist() if not name.startswith(metadata)}
        assert b"bigcluster = bigcluster.cli:main" in wheel.read(f"{metadata}entry_points.txt")
    assert packed - {"bigcluster/py.typed"} == {module.relative_to(ROOT).as_posix() for module in MODULES}


def test_every_imported_library_is_a_dependency():
    imported = set()
    for module in MODULES:
        for node in ast.walk(ast.parse(module.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])

    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in PROJECT["dependencies"]}
    declared |= {"distributed", "llvmlite"}  # dask and numba pin these to their own versions.
    declared |= {"aiohttp", "dask-jobqueue", "dask_jobqueue"}  # extras, whose absence is a one-line error
    providers = packages_distributions()
    libraries = imported - sys.stdlib_module_names - {"bigcluster"}
    assert {
        name for name in libraries if not declared & {p.lower() for p in providers.get(name, [])}
    } == set()


def test_the_readme_works(tmp_path):
    readme = (ROOT / "README.md").read_text()
    fit = re.search(r"^bigcluster (fit .*)$", readme, re.MULTILINE)[1]
    example = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    for arguments in (["-m", "bigcluster", "demo"], ["-m", "bigcluster", *fit.split()], ["-c", example]):
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True)
    assert {path.name for path in tmp_path.iterdir()} == {"bigcluster-demo", "result.zarr", "model.zarr"}
