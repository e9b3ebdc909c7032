"""Products taken along the rows. With few centres in many dimensions, transposing would cost more.

A vector holds a slice from each of a few rows, and its parts are summed at the end.
"""

from typing import Any

import numpy as np

from bigcluster.kernels.codebook import Codebook
from bigcluster.kernels.cpu import GROUP, LANES, TILE
from bigcluster.kernels.jit import inlined
from bigcluster.kernels.rows import round_up
from bigcluster.kernels.simd import (
    load,
    load_first,
    load_repeated,
    multiply_add,
    part_sums,
    prefetch,
    root,
    store,
    zeros,
)
from bigcluster.kernels.tile import Tile

ROWS = TILE // LANES
PANEL_VALUES = 6144
"""Columns are taken in panels, whose share of the centres stays in the first-level cache."""


@inlined
def _add(array: np.ndarray, offset: int, total: Any) -> None:
    sums = part_sums(total)
    store(array, offset, load(sums, array, offset) + sums)


@inlined
def _slice_rows(tile: Tile, rows: np.ndarray, lane: int, start: int, stop: int, book: Codebook) -> Any:
    """Copy a panel of ROWS rows, in the codebook's frame, to the start of the tile. Return their squares."""
    d, like, total = rows.shape[1], zeros(rows.dtype.type, LANES), zeros(np.float32, TILE)
    for column in range(start, stop, LANES):
        origin, at = load_first(like, book.origin, column, d - column), (column - start) * ROWS
        for i in range(ROWS):
            x = load_first(like, rows, tile.starts[np.uint64(lane + i)] + column, d - column)
            store(tile.floats, at + i * LANES, (x - origin) * book.scale)
        slices = load(total, tile.floats, at)
        total = multiply_add(slices, slices, total)
    return total


@inlined
def _multiply_slices(
    tile: Tile, rows: np.ndarray, lane: int, start: int, stop: int, book: Codebook, j: int
) -> Any:
    # Fetching later rows from within this loop keeps the memory busy all the time.
    ahead, width = lane + 2 * ROWS + 2 * j // GROUP % ROWS, book.floats.shape[1]
    early, late = tile.starts[np.uint64(ahead)], tile.starts[np.uint64(ahead + 1)]
    s0 = s1 = s2 = s3 = zeros(np.float32, TILE)
    for column in range(start, stop, LANES):
        x, at = load(s0, tile.floats, (column - start) * ROWS), j * width + column
        s0 = multiply_add(x, load_repeated(x, book.floats, at), s0)
        s1 = multiply_add(x, load_repeated(x, book.floats, at + width), s1)
        s2 = multiply_add(x, load_repeated(x, book.floats, at + 2 * width), s2)
        s3 = multiply_add(x, load_repeated(x, book.floats, at + 3 * width), s3)
        prefetch(rows, early + column)
        prefetch(rows, late + column)
    return s0, s1, s2, s3


@inlined
def multiply(tile: Tile, rows: np.ndarray, book: Codebook, products: np.ndarray) -> Any:
    """Write `-2 x.c` for each centre and each row of the tile, and return the rows' norms."""
    (k, width), nothing, norms = book.floats.shape, zeros(np.float32, TILE), len(tile.floats) - TILE
    store(tile.floats, norms, nothing)
    for j in range(k):
        store(products, j * TILE, nothing)
    n_panels = -(-width * max(k, 16) // PANEL_VALUES)
    panel = round_up(-(-width // n_panels), LANES)
    for start in range(0, width, panel):
        stop = min(start + panel, width)
        for lane in range(0, TILE, ROWS):
            _add(tile.floats, norms + lane, _slice_rows(tile, rows, lane, start, stop, book))
            for j in range(0, k, GROUP):
                totals = _multiply_slices(tile, rows, lane, start, stop, book, j)
                for i in range(GROUP):
                    _add(products, (j + i) * TILE + lane, totals[i])
    return root(load(nothing, tile.floats, norms))
