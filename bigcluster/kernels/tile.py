"""Score a tile of rows against a group of centres, entirely in vector registers.

A vector holds one value for each row of the tile. A score is `|c|^2 - 2 x.c`, in float32 or from
bytes, and is known to within `slack * REACH`: the row's share of the error times the group's.
"""

from typing import Any, NamedTuple

import numpy as np

from bigcluster.kernels.codebook import SQUARED_NORM, STEP, TINY, Codebook
from bigcluster.kernels.cpu import LANES, TILE
from bigcluster.kernels.jit import helper, inlined
from bigcluster.kernels.rows import aligned, member, round_up
from bigcluster.kernels.simd import (
    absolute,
    convert,
    full,
    load,
    load_columns,
    maximum,
    multiply_add,
    prefetch,
    root,
    rounded,
    store,
    zeros,
)

ROUNDOFF = 2.0**-24


class Tile(NamedTuple):
    starts: np.ndarray
    """Each row's offset in its array, for this tile and the next. Past the end, the last row repeats."""
    floats: np.ndarray
    """The rows in the codebook's frame, column after column."""
    words: np.ndarray
    """The same in unsigned bytes, four columns to an int32."""


@helper
def make_tile(book: Codebook) -> Tile:
    floats = aligned(round_up(book.floats.shape[1], LANES) * TILE, np.float32)
    return Tile(np.empty(2 * TILE, np.int64), floats, aligned(book.words.shape[1] * TILE, np.int32))


@inlined
def locate(tile: Tile, rows: np.ndarray, members: np.ndarray, first: int) -> None:
    """Make this the tile of the members from `first` on."""
    last = (len(members) or len(rows)) - 1
    for lane in range(2 * TILE):
        tile.starts[lane] = member(members, min(first + lane, last)) * rows.shape[1]


@inlined
def fill(tile: Tile, rows: np.ndarray, book: Codebook) -> tuple[Any, Any]:
    """Copy the tile's rows into it. Return their norms and largest magnitudes."""
    d = rows.shape[1]
    total = largest = zeros(np.float32, TILE)
    for column in range(0, d, LANES):
        for lane in range(0, TILE, LANES):
            columns = load_columns(rows, tile.starts[lane:], column, book.origin, book.scale)
            for i in range(LANES):
                store(tile.floats, (column + i) * TILE + lane, columns[i])
                prefetch(rows, tile.starts[np.uint64(TILE + lane + i)] + column)
        for f in range(column, min(d, column + LANES)):
            x = load(total, tile.floats, f * TILE)
            total, largest = multiply_add(x, x, total), maximum(absolute(x), largest)
    return root(total), largest + TINY


@inlined
def float_slack(norms: Any, book: Codebook) -> Any:
    # A sum of d products errs by at most d roundoffs of 2|x||c| + |c|^2, and a centre with
    # |c| > 2|x| + shortest is farther than the shortest one, whatever its error.
    return (norms * 4 + book.shortest) * (1.01 * ROUNDOFF * (book.floats.shape[1] + 16)) + TINY


@inlined
def quantise(tile: Tile, norms: Any, largest: Any, book: Codebook) -> tuple[Any, Any]:
    """Fill `tile.words`. Return each row's value of one unit, and the slack of scores from bytes."""
    units, lost = full(norms, 127) / largest, zeros(np.float32, TILE)
    for w in range(book.words.shape[1]):
        word = full(zeros(np.int32, TILE), 0x80808080)
        for byte in range(4):
            x = load(norms, tile.floats, (4 * w + byte) * TILE) * units
            code = rounded(x)
            lost = multiply_add(x - code, x - code, lost)
            word = word + convert(word, code) * (1 << 8 * byte)
        store(tile.words, w * TILE, word)
    # Cauchy-Schwarz: the product errs by at most |row's loss| |c| + |rounded row| |centre's loss|.
    steps = largest / 127
    loss = root(lost) * steps
    return steps, (loss + (norms + loss) * book.coarseness) * 2.02 + float_slack(norms, book)


@inlined
def _add_products(columns: np.ndarray, centers: np.ndarray, j: int, totals: Any) -> Any:
    s0, s1, s2, s3 = totals
    for f in range(centers.shape[1]):
        x = load(s0, columns, f * TILE)
        at = np.uint64(f)  # Unsigned, so that numba emits no test for negative indices.
        s0 = multiply_add(x, centers[np.uint64(j), at], s0)
        s1 = multiply_add(x, centers[np.uint64(j + 1), at], s1)
        s2 = multiply_add(x, centers[np.uint64(j + 2), at], s2)
        s3 = multiply_add(x, centers[np.uint64(j + 3), at], s3)
    return s0, s1, s2, s3


@inlined
def _squared_norms(like: Any, book: Codebook, j: int) -> Any:
    norms = book.terms[j:, SQUARED_NORM]
    return full(like, norms[0]), full(like, norms[1]), full(like, norms[2]), full(like, norms[3])


@inlined
def scores_from_floats(tile: Tile, book: Codebook, j: int) -> Any:
    """Of the four centres from `j` on."""
    return _add_products(tile.floats, book.floats, j, _squared_norms(zeros(np.float32, TILE), book, j))


@inlined
def scores_from_products(products: np.ndarray, book: Codebook, j: int) -> Any:
    """The same, from products that are there already."""
    n0, n1, n2, n3 = _squared_norms(zeros(np.float32, TILE), book, j)
    return (
        n0 + load(n0, products, j * TILE),
        n1 + load(n1, products, (j + 1) * TILE),
        n2 + load(n2, products, (j + 2) * TILE),
        n3 + load(n3, products, (j + 3) * TILE),
    )


@inlined
def scores_from_bytes(tile: Tile, book: Codebook, j: int, steps: Any) -> Any:
    """The same with a quarter of the instructions, and a wider slack."""
    like, bias = zeros(np.int32, TILE), book.bias[j:]
    starts = full(like, bias[0]), full(like, bias[1]), full(like, bias[2]), full(like, bias[3])
    p0, p1, p2, p3 = _add_products(tile.words, book.words, j, starts)
    n0, n1, n2, n3 = _squared_norms(steps, book, j)
    unit = steps * book.terms[np.uint64(j), STEP]
    return (
        multiply_add(convert(unit, p0), unit, n0),
        multiply_add(convert(unit, p1), unit, n1),
        multiply_add(convert(unit, p2), unit, n2),
        multiply_add(convert(unit, p3), unit, n3),
    )
