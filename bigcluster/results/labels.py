"""The stored labels: one chunk to a block, written by the task that computed it."""

import secrets
import socket
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import zarr
from numcodecs import Blosc
from zarr.codecs import BloscCodec

from bigcluster.errors import InputError
from bigcluster.results.staging import write_errors

LABEL_TYPE = np.dtype("<i4")


@dataclass(frozen=True)
class StoredLabels:
    """A LabelSink that writes zarr chunks as plain files.

    zarr's own writer makes any folder that is missing. It would hide that a worker has another
    file system, and bring back a result that was discarded while the task ran.
    """

    result: Path
    """The absolute path of the result's folder while it is written."""
    shown_path: str
    n_rows: int
    block_rows: int

    @property
    def chunk_folder(self) -> Path:
        return self.result / "labels" / "c"

    def write(self, start: int, labels: np.ndarray) -> None:
        number, offset = divmod(start, self.block_rows)
        if offset or len(labels) != min(self.block_rows, self.n_rows - start):
            raise ValueError(f"{len(labels)} labels from row {start} are not one whole block")
        chunk = np.ascontiguousarray(labels, LABEL_TYPE)
        if len(chunk) < self.block_rows:
            chunk = np.pad(chunk, (0, self.block_rows - len(chunk)), constant_values=-1)
        encoded = Blosc(cname="lz4", clevel=1, shuffle=Blosc.SHUFFLE).encode(chunk)

        with write_errors(self.shown_path):
            if not self.chunk_folder.is_dir():
                raise InputError(
                    f"the worker on {socket.gethostname()} cannot see {self.result}: "
                    f"{self.shown_path} must be on storage that all workers share"
                )
            # Outside the result, so that a worker killed here leaves no stray file in it.
            unfinished = self.result.with_name(secrets.token_hex(8))
            unfinished.write_bytes(encoded)
            unfinished.replace(self.chunk_folder / str(number))

    def declare(self, group: zarr.Group) -> None:
        """Add the array's metadata to `group`, once every block is there."""
        n_blocks = -(-self.n_rows // self.block_rows)
        n_missing = n_blocks - sum(1 for _ in self.chunk_folder.iterdir())
        if n_missing:
            raise InputError(
                f"cannot finish {self.shown_path}: {n_missing:,} of {n_blocks:,} blocks of labels are missing"
            )
        group.create_array(
            "labels",
            shape=(self.n_rows,),
            chunks=(self.block_rows,),
            dtype=LABEL_TYPE,
            fill_value=-1,
            compressors=BloscCodec(cname="lz4", clevel=1, shuffle="shuffle"),
            dimension_names=("row",),
        )
