"""A pass's result as bytes, without pickle: a .npz of its arrays, and a JSON outline of the rest."""

import io
import json
import sys
from typing import Any
from zipfile import BadZipFile

import numpy as np


def encode(value: Any) -> bytes:
    """For arrays and scalars, nested in lists, tuples and bigcluster's own named tuples."""
    arrays: dict[str, Any] = {}

    def outline(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            arrays[name := str(len(arrays))] = item
            return {"array" if isinstance(item, np.ndarray) else "scalar": name}
        if item is None or type(item) in (bool, int, float, str):
            return item
        if type(item) is list:
            return [outline(each) for each in item]
        if type(item) is tuple:
            return {"tuple": outline(list(item))}
        names = [type(item).__module__, type(item).__name__]
        _named_tuple(*names)
        return {"named": names, "fields": outline(list(item))}

    text, file = json.dumps(outline(value)), io.BytesIO()
    np.savez(file, allow_pickle=False, outline=np.frombuffer(text.encode(), np.uint8), **arrays)
    return file.getvalue()


def decode(record: bytes | None) -> Any:
    """What was encoded, or None if the record is missing or damaged. A zip file has checksums."""

    def build(item: Any) -> Any:
        match item:
            case {"array": name}:
                return arrays[name]
            case {"scalar": name}:
                return arrays[name][()]
            case {"tuple": fields}:
                return tuple(build(fields))
            case {"named": names, "fields": fields}:
                return _named_tuple(*names)._make(build(fields))
            case list():
                return [build(each) for each in item]
        return item

    try:
        with np.lib.npyio.NpzFile(io.BytesIO(record or b""), allow_pickle=False) as arrays:
            return build(json.loads(arrays["outline"].tobytes()))
    except (BadZipFile, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError):
        return None


def _named_tuple(module: str, name: str) -> Any:
    # Nothing is imported, so that a record cannot make code run.
    found = getattr(sys.modules.get(module), name, None) if module.startswith("bigcluster.") else None
    if not (isinstance(found, type) and issubclass(found, tuple) and hasattr(found, "_make")):
        raise TypeError(f"a checkpoint cannot hold a {module}.{name}")
    return found
