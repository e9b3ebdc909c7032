"""The three ways to compile a function: as a `kernel`, a `helper`, or `inlined`."""

import zlib
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import add_symbol
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import infer_global, make_concrete_template
from numba.extending import lower_builtin

from bigcluster.errors import InputError
from bigcluster.kernels import cache

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

helper: Any = numba.njit(no_cpython_wrapper=True, **_OPTIONS)
"""For a function that only other kernels call."""

inlined: Any = numba.njit(no_cpython_wrapper=True, forceinline=True, _nrt=False, **_OPTIONS)
"""For a helper in a hot loop. It allocates nothing, and so need not count references."""


def reads(element: Any, dimensions: int = 1) -> types.Array:
    """The type of a C-ordered array argument that may be read-only."""
    return types.Array(element, dimensions, "C", readonly=True)


def kernel(arguments: Callable[[Any], tuple[Any, ...]], allocates: bool = True) -> Callable[..., Any]:
    """For a function that Python or other kernels call. It is compiled or loaded at once.

    `arguments` gives the argument types for rows of a given float type.
    """

    def define(function: Callable[..., Any]) -> Any:
        compiled = numba.njit(_nrt=allocates, **_OPTIONS)(function)
        for name in cache.FLOAT_TYPES:
            _compile(compiled, arguments(getattr(types, name)), cache.FOLDER and cache.FOLDER / name)
        compiled.disable_compile()

        @wraps(function)
        def entry(*args: Any) -> Any:
            return compiled(*args)

        _link_by_name(entry, compiled)
        return entry

    return define


def _compile(dispatcher: Any, arguments: tuple[Any, ...], folder: Path | None) -> None:
    users_folder = numba.config.CACHE_DIR
    try:
        if folder is not None:
            numba.config.CACHE_DIR = str(folder)
            dispatcher.enable_caching()
        dispatcher.compile(arguments)
    except OSError as error:
        raise InputError(f"cannot cache code in {folder}: {error.strerror}; set NUMBA_CACHE_DIR") from error
    finally:
        numba.config.CACHE_DIR = users_folder


def _link_by_name(entry: Any, compiled: Any) -> None:
    """Make kernels that call `entry` jump to its machine code. Numba would compile a copy into each."""

    def symbol(arguments: tuple[Any, ...]) -> str:
        return f"{entry.__module__}.{entry.__name__}.{zlib.crc32(str(arguments).encode())}"

    for arguments, result in compiled.overloads.items():
        add_symbol(symbol(arguments), result.library.get_pointer_to_function(result.fndesc.llvm_func_name))
    template = make_concrete_template(entry.__name__, entry, compiled.nopython_signatures)
    infer_global(entry, types.Function(template))

    @lower_builtin(entry, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        returns, convention = signature.return_type, context.call_conv
        kind = convention.get_function_type(returns, signature.args)
        target = cgutils.get_or_insert_function(builder.module, kind, symbol(signature.args))
        status, value = convention.call_function(builder, target, returns, signature.args, args)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value
