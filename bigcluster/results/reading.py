"""Read a result."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr

from bigcluster.errors import InputError
from bigcluster.model import Model
from bigcluster.results.record import MODEL_ARRAYS, read_record
from bigcluster.sources.folders import PathLike, open_folder

if TYPE_CHECKING:
    import dask.array


def load_model(path: PathLike) -> Model:
    record = read_record(open_folder(path), str(path))
    with _damage_errors(path):
        if record["feature_pipeline"]:
            raise InputError(
                f"{path} transforms its features in a way this release lacks: upgrade bigcluster"
            )
        sizes = {"cluster": record["n_clusters"], "feature": record["n_features"]}
        arrays: dict[str, Any] = {
            name: _open_whole(Path(str(open_folder(path))) / name, tuple(sizes[axis] for axis in dimensions))[
                ...
            ]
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


def load_labels(path: PathLike) -> "dask.array.Array | None":
    """The labels as a lazy array, or None if the result holds none."""
    import dask.array
    from dask.base import tokenize

    record = read_record(open_folder(path), str(path))
    folder = Path(str(open_folder(path))) / "labels"
    with _damage_errors(path):
        if "labels" not in record["arrays"]:
            return None
        labels = _open_whole(folder, (record["n_rows"],))
        written = _time_written(folder)
    return dask.array.map_blocks(
        partial(_read_block, folder, labels, written),
        chunks=dask.array.core.normalize_chunks(labels.chunks, labels.shape),
        meta=np.empty(0, labels.dtype),
        dtype=labels.dtype,
        name=f"labels-{tokenize(str(folder), written)}",
    )


def _read_block(folder: Path, labels: zarr.Array, written: int | None, block_id: Any = None) -> Any:
    with _damage_errors(folder.parent):
        block = labels.blocks[block_id] if _time_written(folder) == written else None
    # zarr would give fill values for a result that has gone, and another run's labels for a replaced one.
    if block is None:
        raise InputError(f"{folder.parent} was replaced or removed since it was loaded, or is out of reach")
    return block


def _time_written(array_folder: Path) -> int | None:
    metadata = array_folder / "zarr.json"
    return metadata.stat().st_mtime_ns if metadata.exists() else None


def _open_whole(folder: Path, shape: tuple[int, ...]) -> zarr.Array:
    array = zarr.open_array(folder, mode="r", zarr_format=3)
    if array.shape != shape:
        raise ValueError(f"{folder.name} has shape {array.shape} instead of {shape}")
    if array.nchunks_initialized < array.nchunks:
        raise ValueError(f"chunks of {folder.name} are missing")
    return array


@contextmanager
def _damage_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"the result {path} is damaged: it lacks {error}") from None
    except PermissionError as error:
        raise InputError(f"cannot read the result {path}: {error.strerror}") from None
    except (OSError, ValueError, TypeError, RuntimeError) as error:  # Codecs raise RuntimeError.
        raise InputError(f"the result {path} is damaged: {error}") from None
