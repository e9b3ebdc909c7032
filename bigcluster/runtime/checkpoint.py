"""Go on after a kill. A method is deterministic given its passes' results, so those are all that is kept."""

import json
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from copy import deepcopy
from importlib.metadata import version
from typing import Any, Protocol
from uuid import uuid4

import dask.config
from dask.sizeof import sizeof

from bigcluster.runtime.budget import memory_budget
from bigcluster.runtime.records import decode, encode
from bigcluster.runtime.tree import MergeTree
from bigcluster.sources import Source

SECONDS = 2.0  # between writes, at least
WORK_PER_WRITE = 50  # and this many times as long as the last write took
UNSAVED_BYTES = 8 * 2**20
LEAST_ROOM, INPUT_SHARE = 2**30, 0.1  # finished passes may take the larger of these

_JOB, _PART = "job", "part"


class Store(Protocol):
    """Bytes by key, for one checkpoint alone. Keys hold letters, digits and hyphens."""

    def get(self, key: str) -> bytes | None:
        """None if there is no such key."""

    def put(self, key: str, value: bytes) -> None:
        """Whole or not at all. Called from any of the driver's threads, one at a time."""

    def delete(self, key: str) -> None:
        """A missing key is no error."""

    def list(self) -> Iterable[str]:
        """All keys."""


class Checkpoint:
    """Records the passes of one job in `store`, and replays those that an earlier run recorded there.

        checkpoint = Checkpoint(store, {"command": "fit", **vars(options)}, source, weights, memory_limit)
        data = plan_fit(source, weights, options, checkpoint.memory_limit)
        data.checkpoint = checkpoint

    `job` is JSON, and holds whatever else decides the result: the method and its options, or a digest of
    the model. Records of any other job are deleted. Make it once the cluster is in use, whose workers
    bear on the default budget.

    Replayed blocks write no labels. So keep the earlier run's labels if `resumed`, and only then. The
    store's owner removes the store when the result is finished.
    """

    def __init__(
        self, store: Store, job: Any, source: Source, weights: Source | None, memory_limit: str | int | None
    ) -> None:
        given = None if memory_limit is None else memory_budget(memory_limit)
        identity = json.dumps([job, _describe(source), _describe(weights), given, _program()], sort_keys=True)
        recorded = decode(store.get(_JOB))
        self.resumed = recorded is not None and recorded[0] == identity
        self.discarded = recorded is not None and not self.resumed  # worth telling the user
        self.memory_limit: int = recorded[1] if self.resumed else memory_budget(given)
        if not self.resumed:
            for key in sorted(store.list(), key=lambda key: key != _JOB):
                store.delete(key)
        self._store = store
        self._header = None if self.resumed else encode((identity, self.memory_limit))
        self._replaying = self.resumed
        self._recorded: deque[Any] = deque()
        self._unsaved: list[Any] = []
        self._number = 0  # of the pass under way
        self._blocks_saved = 0  # of that pass
        self._room = max(LEAST_ROOM, INPUT_SHARE * source.n_rows * source.layout.stored_row_bytes)
        self._seconds = float(dask.config.get("bigcluster.checkpoint-seconds", SECONDS))
        self._due = time.monotonic() + self._seconds
        self._writing = threading.Lock()

    def run(self, tree: MergeTree, fill: Callable[[Callable[[], None]], None]) -> Any:
        """The next pass's result. `fill` adds the blocks that `tree` lacks, and calls back as it goes."""
        self._blocks_saved = 0
        if self._replaying and not self._recorded:
            self._load(tree)
        if self._recorded:
            self._number += 1
            return self._recorded.popleft()
        try:
            fill(lambda: self._save_part(tree))
        except Exception:
            self._room = 0  # The method may go on another way, but a replay cannot skip a pass that fails.
            raise
        self._number += 1
        if self._room > 0:
            self._unsaved.append(tree.root())
            if time.monotonic() >= self._due or sizeof(self._unsaved) > UNSAVED_BYTES:
                self._save()
            else:
                self._unsaved[-1] = deepcopy(tree.root())  # The method may edit its result.
        return tree.root()

    def _load(self, tree: MergeTree) -> None:
        record = self._store.get(_passes_key(self._number))
        if results := decode(record):
            self._recorded.extend(results)
            self._room -= len(record or b"")
            return
        self._replaying = False
        # Records beyond a damaged one must go, since the passes before them will write labels again.
        for key in list(self._store.list()):
            if key.startswith("passes-") and key >= _passes_key(self._number):
                self._store.delete(key)
        number, nodes = decode(self._store.get(_PART)) or (None, [])
        if number == self._number:
            tree.add_nodes(dict(nodes))
            self._blocks_saved = tree.prefix()[0]
        else:
            self._store.delete(_PART)

    def _save_part(self, tree: MergeTree) -> None:
        if self._room > 0 and time.monotonic() >= self._due and self._writing.acquire(blocking=False):
            try:
                n_blocks, nodes = tree.prefix()
                if self._blocks_saved < n_blocks < tree.n_blocks:
                    self._save(list(nodes.items()))
                    self._blocks_saved = n_blocks
            finally:
                self._writing.release()

    def _save(self, nodes: list[Any] | None = None) -> None:
        began = time.monotonic()
        if self._header:
            self._store.put(_JOB, self._header)
            self._header = None
        if self._unsaved:
            record = encode(self._unsaved)
            self._store.put(_passes_key(self._number - len(self._unsaved)), record)
            self._room -= len(record)
            self._unsaved = []
        if nodes:
            self._store.put(_PART, encode((self._number, nodes)))
        now = time.monotonic()
        self._due = now + (self._seconds and max(self._seconds, WORK_PER_WRITE * (now - began)))


def _passes_key(first: int) -> str:
    return f"passes-{first:09d}"


def _describe(source: Source | None) -> Any:
    if source is None:
        return None
    # Data whose changes cannot be told is never the same.
    return [source.name, source.layout, source.stored_dtype.str, source.fingerprint or uuid4().hex]


def _program() -> list[str]:
    from bigcluster.kernels.cpu import FEATURES

    return [*map(version, ("bigcluster", "numba", "numpy")), FEATURES]
