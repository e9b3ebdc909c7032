"""The stored labels: one chunk to a block, written by the task that computed it."""

import socket
from dataclasses import dataclass

import numpy as np
import zarr
from numcodecs import Blosc
from zarr.codecs import BloscCodec

from bigcluster.errors import Outage
from bigcluster.results.publishing import NEW
from bigcluster.results.record import RECORD_FILE
from bigcluster.results.staging import write_errors
from bigcluster.sources.folders import Folder

LABEL_TYPE = np.dtype("<i4")
_CHUNKS = f"{NEW}/labels/c"


@dataclass(frozen=True)
class StoredLabels:
    """A LabelSink that writes zarr chunks itself.

    zarr's own writer makes any folder that is missing. It would hide that a worker has other
    storage, and bring back a result that was discarded while the task ran.
    """

    run: Folder
    shown_path: str
    n_rows: int
    block_rows: int

    def write(self, start: int, labels: np.ndarray) -> None:
        number, offset = divmod(start, self.block_rows)
        if offset or len(labels) != min(self.block_rows, self.n_rows - start):
            raise ValueError(f"{len(labels)} labels from row {start} are not one whole block")
        chunk = np.ascontiguousarray(labels, LABEL_TYPE)
        if len(chunk) < self.block_rows:
            chunk = np.pad(chunk, (0, self.block_rows - len(chunk)), constant_values=-1)
        encoded = Blosc(cname="lz4", clevel=1, shuffle=Blosc.SHUFFLE).encode(chunk)

        with write_errors(self.shown_path):
            if self.run.stamp(f"{NEW}/{RECORD_FILE}") is None:
                raise Outage(
                    f"the worker on {socket.gethostname()} cannot see {self.run}: "
                    f"{self.shown_path} must be on storage that all workers share"
                )
            self.run.put(f"{_CHUNKS}/{number}", bytes(encoded))

    def gather(self, earlier_runs: list[Folder]) -> str | None:
        """Take each block that this run replayed from the latest run that wrote it. Says what is missing."""
        n_blocks = -(-self.n_rows // self.block_rows)
        missing, chunks = set(map(str, range(n_blocks))), self.run / _CHUNKS
        chunks.parent.make()
        chunks.make()
        missing.difference_update(chunks.names())  # Names suffice: this run's tasks reported their writes.
        for run in earlier_runs if missing else ():
            found = {key: stamp.size for key, stamp in (run / _CHUNKS).files() if key in missing}
            if not all(found.values()):  # as a power cut leaves them
                missing -= {key for key, size in found.items() if size}
                break
            chunks.adopt(run / _CHUNKS, found)
            missing -= found.keys()
        return f"{len(missing):,} of {n_blocks:,} blocks of labels are missing" if missing else None

    def declare(self, group: zarr.Group) -> None:
        """Add the array's metadata to `group`."""
        group.create_array(
            "labels",
            shape=(self.n_rows,),
            chunks=(self.block_rows,),
            dtype=LABEL_TYPE,
            fill_value=-1,
            compressors=BloscCodec(cname="lz4", clevel=1, shuffle="shuffle"),
            dimension_names=("row",),
        )
