"""xarray's attributes for packed values and for no-data, which zarr's own `fill_value` is not."""

import base64
from typing import Any

import numpy as np
import zarr

from bigcluster.errors import InputError
from bigcluster.sources.base import Source, Spread


class UnpackedSource(Source):
    """`stored * scale + offset`, with NaN for no-data."""

    def __init__(self, packed: Source, scale: float, offset: float, no_data: float) -> None:
        # An offset can be far larger than the steps, which float32 would then round away.
        dtype = np.dtype(np.float64) if offset else packed.dtype
        super().__init__(packed.name, (packed.n_rows, packed.n_features), dtype)
        self.path, self.fingerprint, self.chunk_rows = packed.path, packed.fingerprint, packed.chunk_rows
        self._step = packed.chunk_rows * max(1, 2**20 // (packed.chunk_rows * packed.n_features))
        self.buffer_bytes = packed.buffer_bytes + 2 * self._step * packed.layout.stored_row_bytes
        self._packed, self._scale, self._offset, self._no_data = packed, scale, offset, no_data

    def current_fingerprint(self, spread: Spread = map) -> str | None:
        return self._packed.current_fingerprint(spread)

    def check_visible(self, reader: str | None = None) -> None:
        self._packed.check_visible(reader)

    def read_into(self, out: np.ndarray, start: int) -> None:
        stop = start + len(out)
        for top in range(start - start % self._step, stop, self._step):
            low, high = max(top, start), min(top + self._step, stop)
            stored, part = self._packed.read(low, high), out[low - start : high - start]
            np.multiply(stored, self._scale, out=part, dtype=part.dtype)
            part += self._offset
            part[stored == self._no_data] = np.nan


def unpacked(source: Source, array: zarr.Array) -> Source:
    attributes: Any = array.attrs
    no_data = attributes.get("_FillValue")
    if no_data is None and "_ARRAY_DIMENSIONS" in attributes and array.metadata.zarr_format == 2:
        no_data = array.fill_value  # where xarray keeps it in this format
    try:
        if isinstance(no_data, str) and no_data.endswith("="):  # xarray's way to put a float into JSON
            (no_data,) = np.frombuffer(base64.b64decode(no_data), "<f8")
        no_data = np.nan if no_data is None else float(no_data)
        scale, offset = float(attributes.get("scale_factor", 1)), float(attributes.get("add_offset", 0))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"_FillValue, scale_factor and add_offset of {source.name} must be numbers"
        ) from error
    if scale == 1 and offset == 0 and np.isnan(no_data):
        return source
    return UnpackedSource(source, scale, offset, no_data)
