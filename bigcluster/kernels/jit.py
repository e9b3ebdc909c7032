"""Compile every kernel on the first run, and load them from a cache from then on."""

import logging
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import add_symbol
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import infer_global, make_concrete_template
from numba.extending import lower_builtin
from platformdirs import user_cache_path

from bigcluster.kernels import cpu

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

helper: Any = numba.njit(no_cpython_wrapper=True, **_OPTIONS)
"""For a function that only other kernels call."""

inlined: Any = numba.njit(no_cpython_wrapper=True, forceinline=True, _nrt=False, **_OPTIONS)
"""For a helper in a hot loop. It allocates nothing, and so need not count references."""


def _cache_folder() -> Path | None:
    # Numba notices an edit only in a function's own file, so the folder's name covers all of them.
    sources = [(str(path), path.stat().st_mtime_ns) for path in sorted(Path(__file__).parent.glob("*.py"))]
    identity = repr((sources, numba.__version__, sys.version, numba.config.CPU_NAME, cpu.FEATURES))
    root = Path(numba.config.CACHE_DIR or user_cache_path()) / "bigcluster"
    folder = root / f"{zlib.crc32(identity.encode()):08x}"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


_FOLDER = _cache_folder()


def kernel(arguments: Callable[[Any], tuple[Any, ...]]) -> Callable[[Callable[..., Any]], Any]:
    """For a function that Python or other kernels call. It is compiled at once, for all its types.

    `arguments` gives the argument types for rows of a given float type.
    """
    signatures = list(dict.fromkeys(arguments(real) for real in (types.float32, types.float64)))

    def compile_kernel(function: Callable[..., Any]) -> Any:
        compiled = numba.njit(signatures, cache=_FOLDER is not None, **_OPTIONS)(function)

        @wraps(function)
        def entry(*args: Any) -> Any:
            return compiled(*args)

        _link_by_name(entry, compiled)
        return entry

    return compile_kernel


def _link_by_name(entry: Any, compiled: Any) -> None:
    """Make kernels that call `entry` jump to its machine code. Numba would compile a copy into each."""
    symbols = {args: f"{entry.__module__}.{entry.__name__}.{i}" for i, args in enumerate(compiled.overloads)}
    for args, result in compiled.overloads.items():
        add_symbol(symbols[args], result.library.get_pointer_to_function(result.fndesc.llvm_func_name))

    template = make_concrete_template(entry.__name__, entry, compiled.nopython_signatures)
    infer_global(entry, types.Function(template))

    @lower_builtin(entry, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        returns, convention = signature.return_type, context.call_conv
        kind = convention.get_function_type(returns, signature.args)
        target = cgutils.get_or_insert_function(builder.module, kind, symbols[signature.args])
        status, value = convention.call_function(builder, target, returns, signature.args, args)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value


def reads(element: Any, dimensions: int = 1) -> types.Array:
    """The type of a C-ordered array argument that may be read-only."""
    return types.Array(element, dimensions, "C", readonly=True)


@contextmanager
def compiling() -> Iterator[None]:
    """Define kernels within this: it says when they compile, and lets one process at a time do so."""
    notify = logging.getLogger("bigcluster").warning
    if _FOLDER is None:
        notify("Compiling for this CPU. To do so only once, set NUMBA_CACHE_DIR to a writable folder.")
        yield
        return
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_FOLDER)
    complete = _FOLDER / "complete"
    try:
        if complete.exists():
            yield
        else:
            from filelock import FileLock

            notify("Compiling for this CPU. This happens once and takes about 20 seconds.")
            with FileLock(_FOLDER / "lock"):
                yield
                complete.touch()
    finally:
        numba.config.CACHE_DIR = users_folder
