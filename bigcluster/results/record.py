"""The format: which arrays a result holds, and the record in its attributes that marks it as finished."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import numpy as np

from bigcluster.errors import InputError, Outage
from bigcluster.model import Model
from bigcluster.sources.folders import Folder, PathLike
from bigcluster.sources.urls import shown

FORMAT = 1
"""Rises only when an older release would misread a result. Added arrays and attributes leave it alone."""

RECORD_FILE = "zarr.json"
UNFINISHED = {"bigcluster_format": FORMAT, "complete": False}

MODEL_ARRAYS = {
    "centers": ("cluster", "feature"),
    "counts": ("cluster",),
    "weights": ("cluster",),
    "errors": ("cluster",),
    "radii": ("cluster",),
}
"""The fields of a Model that are stored as arrays, with the names of their dimensions."""


@contextmanager
def read_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Outage(f"cannot read the result {shown(path)}: {error.strerror or error}") from None


def summarize(model: Model) -> dict[str, Any]:
    """All of a model but its arrays, as strict JSON."""
    return _strict(
        {
            "method": model.method,
            "n_rows": model.n_rows,
            "n_skipped": model.n_skipped,
            "n_features": model.centers.shape[1],
            "n_clusters": len(model.centers),
            "inertia": model.inertia,
            "passes": model.passes,
            "options": model.options,
            "details": model.details,
        }
    )


def finished_record(model: Model, arrays: list[str]) -> dict[str, Any]:
    return {
        "bigcluster_format": FORMAT,
        "bigcluster_version": version("bigcluster"),
        "complete": True,
        "arrays": sorted(arrays),
        **summarize(model),
        "feature_names": _strict(model.feature_names),
        "feature_pipeline": [],
    }


def read_record(folder: Folder, path: str) -> dict[str, Any]:
    """The attributes of a finished result that this release understands. Messages call it `path`."""
    with read_errors(path):
        text = folder.get(RECORD_FILE)
        if text is None and not folder.exists():
            raise InputError(f"cannot read the result {path}: No such file or directory")
    try:
        record = json.loads(text or b"")["attributes"]
        is_newer = record["bigcluster_format"] > FORMAT
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path} is not a bigcluster result") from None
    if is_newer:
        raise InputError(
            f"{path} has result format {record['bigcluster_format']}, "
            f"and this release reads up to format {FORMAT}: upgrade bigcluster"
        )
    if record.get("complete") is not True:
        raise InputError(f"{path} is an unfinished result: its run was stopped, or is still going")
    return record


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
