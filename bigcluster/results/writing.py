"""Write a result."""

import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import zarr

from bigcluster.errors import InputError
from bigcluster.model import Model
from bigcluster.results.labels import LABEL_TYPE, StoredLabels
from bigcluster.results.publishing import NEW
from bigcluster.results.record import MODEL_ARRAYS, RECORD_FILE, UNFINISHED, finished_record
from bigcluster.results.staging import Stage, staged, write_errors
from bigcluster.sources.folders import LocalFolder, PathLike

_METADATA_BYTES = 2**17


class Draft:
    """A result on its way. `new_result` makes one.

    zarr encodes into memory and this thread writes the files, so that none appears after an interrupt.
    """

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._labels: StoredLabels | None = None
        self.checkpoints = stage.checkpoints
        self.reporter = stage.claim
        """Takes progress for the status, and stops the run if another has taken over."""
        self.is_finished = False

        files: dict[str, Any] = {}
        zarr.create_group(files, zarr_format=3, attributes=UNFINISHED)
        self._write(files)

    def label_sink(
        self, n_rows: int, block_rows: int, center_bytes: int = 0, *, resumed: bool = False
    ) -> StoredLabels:
        """Where tasks write the labels. Earlier runs' labels and checkpoint are kept only if `resumed`.

        Refuses a disk that may not hold the labels and the centres.
        """
        folder, path = self._stage.folder, self._stage.shown_path
        if not resumed:
            self._stage.start_afresh()
        if isinstance(folder, LocalFolder):
            needed = n_rows * LABEL_TYPE.itemsize + center_bytes + _METADATA_BYTES
            with write_errors(path):
                free = shutil.disk_usage(folder.path).free
            if free < needed:
                raise InputError(
                    f"not enough disk space for {path}: "
                    f"it needs up to {needed / 1e6:,.1f} MB, and {free / 1e6:,.1f} MB are free"
                )
        self._labels = StoredLabels(folder, path, n_rows, min(block_rows, n_rows))
        return self._labels

    def finish(self, model: Model) -> None:
        """Write the model and then the completion record."""
        files: dict[str, Any] = {}
        arrays = [*MODEL_ARRAYS, "labels"] if self._labels else [*MODEL_ARRAYS]
        group = zarr.create_group(files, zarr_format=3, attributes=finished_record(model, arrays))
        if self._labels:
            with write_errors(self._stage.shown_path):
                self._stage.claim.confirm()
                missing = self._labels.gather(self._stage.earlier_runs())
            if missing:
                self._stage.start_afresh()
                raise InputError(f"cannot finish {self._stage.shown_path}: {missing}")
            self._labels.declare(group)
        for name, dimensions in MODEL_ARRAYS.items():
            # Chunks of zeros are stored too, so that a missing chunk always means damage.
            group.create_array(
                name,
                data=getattr(model, name),
                dimension_names=dimensions,
                config={"write_empty_chunks": True},
            )
        with warnings.catch_warnings():
            # xarray warns without consolidated metadata, and zarr warns that it is an extension.
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(files)
        self._write(files)
        self.is_finished = True

    def _write(self, files: dict[str, Any]) -> None:
        with write_errors(self._stage.shown_path):
            for name in sorted(files, key=lambda name: name == RECORD_FILE):
                self._stage.folder.put(f"{NEW}/{name}", files[name].to_bytes())


@contextmanager
def new_result(
    path: PathLike, *, overwrite: bool = False, inputs: Iterable[PathLike] = ()
) -> Iterator[Draft]:
    """Check that `path` can take a result, and publish the finished draft there when the block ends.

    `overwrite` replaces an earlier result, unless it overlaps one of `inputs` or holds other files.
    """
    with staged(path, overwrite=overwrite, inputs=inputs) as stage:
        draft = Draft(stage)
        yield draft
        if not draft.is_finished:
            raise RuntimeError("the draft was never finished")
        stage.publish()


def save_model(model: Model, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a result without labels."""
    with new_result(path, overwrite=overwrite) as draft:
        draft.finish(model)
