"""The same kernels, compiled for other CPUs and under other caches."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from bigcluster.kernels import cpu

AVX2 = "+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+avx,+avx2,+fma"
SEARCH_TESTS = str(Path(__file__).with_name("test_search.py"))
REPORT = "from bigcluster.kernels import cpu; print(cpu.TILE, cpu.HAS_BYTE_PRODUCTS)"


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize(
    ("name", "features", "expected"),
    [("generic", "", "8 False"), ("haswell", AVX2, "16 False"), ("haswell", f"{AVX2},+avxvnni", "16 True")],
    ids=["generic", "avx2", "avx2 with bytes"],
)
def test_search_on_another_cpu(name, features, expected, tmp_path):
    if not set(filter(None, features.split(","))) <= set(cpu.FEATURES.split(",")):
        pytest.skip("this CPU cannot run that code")
    target = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    first = python("-c", REPORT, **target)
    assert first.stdout.strip() == expected
    assert "Compiling" in first.stderr
    cached = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}
    later = python("-m", "pytest", "-q", "-s", "-p", "no:cacheprovider", SEARCH_TESTS, **target)
    assert "Compiling" not in later.stderr
    assert cached == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}


def test_a_cache_that_cannot_be_written_moves_to_a_private_folder(tmp_path, monkeypatch):
    from bigcluster.kernels import cache

    (tmp_path / "file").touch()
    monkeypatch.setattr(cache.numba.config, "CACHE_DIR", str(tmp_path / "file"))
    monkeypatch.setattr(cache.tempfile, "tempdir", str(tmp_path))
    private = cache._find_folder().parent
    assert (private.parent, private.stat().st_mode & 0o777) == (tmp_path, 0o700)
    private.chmod(0o777)
    assert cache._find_folder() is None
