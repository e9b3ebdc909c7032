"""The place of a result: whether it may be written, and how a whole result gets there."""

import json
import os
import re
from collections.abc import Iterable

from bigcluster.errors import InputError, Outage
from bigcluster.results.record import RECORD_FILE, read_record
from bigcluster.sources.folders import Folder, LocalFolder, PathLike, open_folder
from bigcluster.sources.urls import shown

NEW, OLD = "new", "old"
_INTENT = "publishing.json"
_FILE_OF_AN_ARRAY = re.compile(r"(?P<array>[^/]+)(/zarr\.json|/c(/\d+)*)")


def check_apart(path: PathLike, target: Folder, inputs: Iterable[PathLike]) -> None:
    output = shown(path)
    for given in inputs:
        source = open_folder(given)
        if source == target:
            raise InputError(f"the output {output} is also an input: choose another output")
        if target.holds(source):
            raise InputError(f"the output {output} holds the input {shown(given)}: choose another output")
        if source.holds(target):
            raise InputError(f"the output {output} is inside the input {shown(given)}: choose another output")


def check_place(path: PathLike, target: Folder, overwrite: bool) -> None:
    if not target.exists():
        return
    output = shown(path)
    try:
        arrays = read_record(target, output).get("arrays", [])
    except Outage:
        raise
    except InputError as error:
        raise InputError(f"the output already exists, and is never overwritten, since {error}") from None
    if not overwrite:
        raise InputError(f"{output} already exists: choose another output, or replace it with overwrite=True")
    if isinstance(target, LocalFolder) and not os.access(target.path, os.W_OK):
        raise InputError(f"cannot overwrite {output}: it is read-only")
    strangers = [
        key
        for key, _ in target.files()
        if key != RECORD_FILE and not ((ours := _FILE_OF_AN_ARRAY.fullmatch(key)) and ours["array"] in arrays)
    ]
    if isinstance(target, LocalFolder):  # which may also hold empty folders and broken links
        strangers += [name for name in target.names() if name != RECORD_FILE and name not in arrays]
    if strangers:
        raise InputError(
            f"cannot overwrite {output}: it holds {strangers[0]}, which bigcluster did not write"
        )


def publish(work: Folder, run: Folder, target: Folder) -> None:
    """Put the run's whole result in place. If that is broken off, `settle` mends it."""
    work.put(_INTENT, json.dumps({"run": run.name, "replaces": target.exists()}).encode())
    if isinstance(target, LocalFolder) and isinstance(run, LocalFolder):
        if target.exists():
            target.path.rename(run.path / OLD)
        (run.path / NEW).rename(target.path)
    else:
        _copy(run / NEW, target)


def settle(work: Folder, target: Folder) -> bool:
    """Finish or undo a publication that was broken off. True if it is finished."""
    if (text := work.get(_INTENT)) is None:
        return False
    intent = json.loads(text)
    run = work / intent["run"]
    if isinstance(target, LocalFolder) and isinstance(run, LocalFolder):
        if not (run / NEW).exists():
            return True
        if (run / OLD).exists() and not target.exists():
            (run.path / OLD).rename(target.path)
    elif run.stamp(f"{NEW}/{RECORD_FILE}") is None:
        return True
    elif target.stamp(RECORD_FILE) is None:
        if intent["replaces"]:  # The earlier result is past saving.
            _copy(run / NEW, target)
            return True
        target.delete(*(key for key, _ in (run / NEW).files()))
    elif not intent["replaces"]:
        return True
    work.delete(_INTENT)
    return False


def _copy(new: Folder, target: Folder) -> None:
    """For storage that cannot rename. Without its record, the place opens as no result at all."""
    keys = {key for key, _ in new.files()} - {RECORD_FILE}
    target.delete(RECORD_FILE)
    target.adopt(new, keys)
    target.delete(*(key for key, _ in target.files() if key not in keys and _FILE_OF_AN_ARRAY.fullmatch(key)))
    target.adopt(new, [RECORD_FILE])
