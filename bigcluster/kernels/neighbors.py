"""More than the nearest centre: the few nearest, or the distances to all."""

import math
from typing import Any

import numpy as np
from numba import types

from bigcluster.kernels.codebook import TINY, Codebook, codebook_type
from bigcluster.kernels.cpu import GROUP, TILE
from bigcluster.kernels.jit import inlined, kernel, reads
from bigcluster.kernels.rows import WIDE, aligned, is_finite, rough_distance, squared_distance
from bigcluster.kernels.simd import full, lanes_at_most, load, maximum, minimum, store, where_at_most
from bigcluster.kernels.tile import fill, locate, make_tile, scores_from_floats

CACHED_ROWS = 8


@inlined
def _insert(score: Any, j: int, scores: np.ndarray, labels: np.ndarray) -> None:
    """Put centre `j` in its place in each lane's sorted list, pushing the last one out."""
    if lanes_at_most(score, load(score, scores, len(scores) - TILE)):
        label = full(score, j)
        for at in range(0, len(scores), TILE):
            held, held_label = load(score, scores, at), load(score, labels, at)
            store(labels, at, where_at_most(held, score, held_label, label))
            store(scores, at, minimum(score, held))
            label, score = where_at_most(held, score, label, held_label), maximum(score, held)


@kernel(lambda real: (reads(real, 2), codebook_type(real), types.intp))
def nearby(rows: np.ndarray, book: Codebook, count: int) -> np.ndarray:
    """The numbers of `count` centres for each finite row, nearest first. There must be that many.

    Float32 scores alone decide, which is good for guiding a search but not for labels.
    """
    tile, everything = make_tile(book), np.empty(0, np.int64)
    scores, labels = aligned(count * TILE, np.float32), aligned(count * TILE, np.float32)
    found = np.empty((len(rows), count), np.int32)
    for first in range(0, len(rows), TILE):
        locate(tile, rows, everything, first)
        norms, _ = fill(tile, rows, book)
        for at in range(0, len(scores), TILE):
            store(scores, at, full(norms, np.inf))
            store(labels, at, full(norms, 0))
        # Begin at the rows' own place: where they are the centres, neighbours tend to be listed close by.
        for step in range(0, len(book.terms), GROUP):
            j = (first + step) % len(book.terms)
            group = scores_from_floats(tile, book, j)
            for i in range(GROUP):
                _insert(group[i], j + i, scores, labels)
        for lane in range(min(TILE, len(rows) - first)):
            for rank in range(count):
                found[first + lane, rank] = min(labels[rank * TILE + lane], len(book.centers) - 1)
    return found


@kernel(lambda real: (reads(real, 2), codebook_type(real), real[:, ::1]))
def all_distances(rows: np.ndarray, book: Codebook, found: np.ndarray) -> int:
    """Fill `found`, from differences. Return how many rows are not finite and got NaN."""
    skipped = 0
    for first in range(0, len(rows), CACHED_ROWS):
        last = min(first + CACHED_ROWS, len(rows))
        for j in range(len(book.centers)):
            for row in range(first, last):
                rough = (
                    rough_distance(rows, row, book.centers, j, book.scale) if rows.shape[1] > WIDE else 0.0
                )
                exact = not TINY < rough < np.inf
                squared = squared_distance(rows, row, book.centers, j) if exact else rough / book.scale**2
                found[row, j] = math.sqrt(squared)
        for row in range(first, last):
            if not is_finite(rows, row):
                skipped += 1
                for j in range(len(book.centers)):
                    found[row, j] = np.nan
    return skipped
