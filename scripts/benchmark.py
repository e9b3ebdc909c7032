"""Time bigcluster beside its peers, and print Markdown tables.

    python scripts/benchmark.py FOLDER [PART ...]

FOLDER keeps the data, which is made or fetched on first use. Run nothing else meanwhile.
docs/benchmarks.md describes each part.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import bench_fit
import bench_predict
import bench_store

PARTS = {
    "race": bench_fit.race,
    "shapes": bench_fit.shapes,
    "large-k": bench_fit.large_k,
    "small": bench_fit.small,
    "battery": bench_fit.battery,
    "best": bench_fit.best,
    "predict": bench_predict.predict,
    "threads": bench_predict.threads,
    "store": bench_store.planted,
    "squeezed": bench_store.squeezed,
    "start": bench_store.start,
}


def use_best_blas_kernels() -> None:
    """The OpenBLAS in some peers falls back to very old kernels on a CPU that it does not know."""
    flags = Path("/proc/cpuinfo").read_text().split()
    core = "SkylakeX" if "avx512f" in flags else "Haswell" if "avx2" in flags else None
    if core and os.environ.get("OPENBLAS_CORETYPE") != core:
        others = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        os.execve(sys.executable, sys.orig_argv, others | {"OPENBLAS_CORETYPE": core})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    use_best_blas_kernels()
    subprocess.check_call([sys.executable, "-c", "import bigcluster.kernels"])  # Compiles, if need be.
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts or PARTS:
        print(f"\n## {name}\n")
        for number, cells in enumerate(PARTS[name](arguments.folder.resolve())):
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
            if number == 0:
                print("|---" * len(cells) + "|")


if __name__ == "__main__":
    main()
