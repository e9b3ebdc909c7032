"""Read a result."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr

from bigcluster.errors import InputError, Outage
from bigcluster.model import Model
from bigcluster.results.record import MODEL_ARRAYS, RECORD_FILE, read_record
from bigcluster.sources.folders import Folder, LocalFolder, PathLike, Stamp, open_folder
from bigcluster.sources.urls import shown
from bigcluster.sources.zarr_store import store_of
from bigcluster.sources.zarr_survey import file_grid, survey

if TYPE_CHECKING:
    import dask.array


def load_model(path: PathLike) -> Model:
    folder, path = open_folder(path), shown(path)
    record = read_record(folder, path)
    with _damage_errors(path):
        if record["feature_pipeline"]:
            raise InputError(
                f"{path} transforms its features in a way this release lacks: upgrade bigcluster"
            )
        sizes = {"cluster": record["n_clusters"], "feature": record["n_features"]}
        arrays: dict[str, Any] = {
            name: _open_whole(folder / name, tuple(sizes[axis] for axis in dimensions))[...]
            for name, dimensions in MODEL_ARRAYS.items()
        }
        centers = arrays["centers"]
        if (
            centers.dtype not in (np.float32, np.float64)
            or not centers.size
            or not np.isfinite(centers).all()
        ):
            raise ValueError("its centers are not finite floating-point numbers")
        names = record["feature_names"]
        return Model(
            method=record["method"],
            options=record["options"],
            n_skipped=record["n_skipped"],
            passes=record["passes"],
            details=record["details"],
            feature_names=None if names is None else tuple(names),
            **arrays,
        )


def load_labels(path: PathLike | Folder) -> "dask.array.Array | None":
    """The labels as a lazy array, or None if the result holds none."""
    import dask.array
    from dask.base import tokenize

    folder, path = open_folder(path), shown(path)
    record = read_record(folder, path)
    with _damage_errors(path):
        if "labels" not in record["arrays"]:
            return None
        labels = _open_whole(folder / "labels", (record["n_rows"],))
        written = _version(folder)
    return dask.array.map_blocks(
        partial(_read_block, folder, labels, written),
        chunks=dask.array.core.normalize_chunks(labels.chunks, labels.shape),
        meta=np.empty(0, labels.dtype),
        dtype=labels.dtype,
        name=f"labels-{tokenize(str(folder), written)}",
    )


def _read_block(result: Folder, labels: zarr.Array, written: Stamp | None, block_id: Any = None) -> Any:
    with _damage_errors(result):
        try:
            return labels.blocks[block_id]
        finally:
            # zarr gives fill values for a result that has gone, and another run's labels for a replaced one.
            if _version(result) != written:
                raise InputError(f"{result} was replaced or removed since it was loaded, or is out of reach")


def _version(result: Folder) -> Stamp | None:
    # An object store's result is replaced piece by piece, and its record is the first to go.
    return result.stamp("labels/zarr.json" if isinstance(result, LocalFolder) else RECORD_FILE)


def _open_whole(folder: Any, shape: tuple[int, ...]) -> zarr.Array:
    whole = folder if isinstance(folder, LocalFolder) else replace(folder, has_every_key=True)
    if folder.stamp("zarr.json") is None:
        raise ValueError(f"{folder.name} is missing")
    array = zarr.open_array(store_of(whole), mode="r", zarr_format=3)
    if array.shape != shape:
        raise ValueError(f"{folder.name} has shape {array.shape} instead of {shape}")
    if survey(array, folder)[1] < math.prod(file_grid(array)):
        raise ValueError(f"chunks of {folder.name} are missing")
    return array


@contextmanager
def _damage_errors(path: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"the result {path} is damaged: it lacks {error}") from None
    except (OSError, ValueError, TypeError, RuntimeError) as error:  # Codecs raise RuntimeError.
        if isinstance(error, OSError) and error.errno and not isinstance(error, FileNotFoundError):
            raise Outage(f"cannot read the result {path}: {error.strerror}") from None
        raise InputError(f"the result {path} is damaged: {error}") from None
