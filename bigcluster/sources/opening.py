"""From whatever the user gave to a source."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from bigcluster.errors import InputError
from bigcluster.sources.base import Source, reading
from bigcluster.sources.folders import LocalFolder
from bigcluster.sources.mapped import MappedSource, mirrors_a_file, open_npy
from bigcluster.sources.memory import ArraySource
from bigcluster.sources.urls import is_url


def open_source(data: Any, *, array: str | None = None) -> Source:
    """Describe a path or URL, or a zarr, dask or numpy array, without reading its rows.

    `array` names an array inside a zarr group. A stored 1-D array is one feature.
    """
    if type(data) is np.ndarray and data.ndim == 2 and array is None:
        return ArraySource(data)
    source = _open(data, array, "the data")
    if source.in_memory and source is not data and np.ndim(data) == 1:
        raise InputError("the data must be 2-D, not 1-D. Reshape your data to (rows, features)")
    return source


def open_weights(weights: Any, source: Source) -> Source | None:
    """One weight for each row of `source`, from the same kinds of input, or one number for all."""
    if weights is None:
        return None
    if isinstance(weights, int | float | np.number):
        weights = np.broadcast_to(weights, source.n_rows)
    opened = _open(weights, None, "the weights array")
    if opened.n_features != 1:
        raise InputError(f"weights must be 1-D, not of shape {(opened.n_rows, opened.n_features)}")
    if opened.n_rows != source.n_rows:
        raise InputError(f"there are {opened.n_rows:,} weights for {source.n_rows:,} rows")
    return opened


def _open(data: Any, array: str | None, name: str) -> Source:
    if isinstance(data, str | os.PathLike):
        return _open_path(os.fsdecode(data), array)
    if _is_instance(data, "zarr", "Array") or _is_instance(data, "zarr", "Group"):
        from bigcluster.sources.zarr_array import open_node

        return open_node(data, array)
    if array is not None:
        raise InputError(f"array={array!r} names an array in a zarr group, but {name} is not one")
    if isinstance(data, Source):
        return data
    if _is_instance(data, "xarray", "DataArray"):
        data = data.data
    if _is_instance(data, "dask.array", "Array"):
        from bigcluster.sources.dask_array import DaskSource

        return DaskSource(data, name)
    if isinstance(data, np.memmap) and mirrors_a_file(data):
        return MappedSource(data)
    return ArraySource(_as_array(data, name), name)


def _open_path(text: str, array: str | None) -> Source:
    if is_url(text):
        return _open_url(text, array)
    path = Path(text).expanduser().absolute()
    try:
        if not text or not path.exists():
            raise InputError(f"{text or repr(text)} does not exist")
        if path.is_dir():
            from bigcluster.sources.zarr_array import open_store

            return open_store(LocalFolder(path), array)
        if array is not None:
            raise InputError(f"array={array!r} names an array in a zarr group, but {path} is a file")
        if path.suffix.lower() != ".npy":
            raise InputError(f"{path} is neither a zarr store nor a .npy file")
        return open_npy(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


def _open_url(url: str, array: str | None) -> Source:
    from bigcluster.sources.remote import RemoteFolder
    from bigcluster.sources.remote_npy import RemoteNpySource
    from bigcluster.sources.zarr_array import open_store

    place = RemoteFolder.parse(url)
    with reading(str(place)):
        if not place.name.lower().endswith(".npy"):
            return open_store(place, array)
        if array is not None:
            raise InputError(f"array={array!r} names an array in a zarr group, but {place} is a file")
        if (stamp := place.stamp("")) is None:
            raise InputError(f"{place} does not exist")
        return RemoteNpySource(place, stamp)


def _as_array(data: Any, name: str) -> np.ndarray:
    if _is_instance(data, "scipy.sparse", "sparray") or _is_instance(data, "scipy.sparse", "spmatrix"):
        raise InputError(f"{name} is sparse, but dense rows are needed")
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise InputError(f"{name} has masked values: mark them as missing with .filled(np.nan)")
    try:
        return np.asarray(data)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from error


def _is_instance(value: Any, module: str, class_name: str) -> bool:
    # No value comes from a library that was never imported, so the test need not import it.
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))
