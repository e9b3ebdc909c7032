"""Each row's few nearest centres, by float32 scores alone: good for guiding a search, not for labels."""

from typing import Any

import numpy as np
from numba import types

from bigcluster.kernels.codebook import Codebook, codebook_type
from bigcluster.kernels.cpu import GROUP, TILE
from bigcluster.kernels.jit import inlined, kernel, reads
from bigcluster.kernels.rows import aligned
from bigcluster.kernels.simd import full, lanes_at_most, load, maximum, minimum, store, where_at_most
from bigcluster.kernels.tile import fill, lower_from_floats, make_tile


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
    """The numbers of `count` centres for each finite row, nearest first. There must be that many."""
    tile, everything = make_tile(book), np.empty(0, np.int64)
    scores, labels = aligned(count * TILE, np.float32), aligned(count * TILE, np.float32)
    found = np.empty((len(rows), count), np.int32)
    for first in range(0, len(rows), TILE):
        norms, _ = fill(tile, rows, everything, first, book)
        no_slack = full(norms, 0)
        for at in range(0, len(scores), TILE):
            store(scores, at, full(norms, np.inf))
            store(labels, at, no_slack)
        # Begin at the rows' own place: where they are the centres, neighbours tend to be listed close by.
        for step in range(0, len(book.terms), GROUP):
            j = (first + step) % len(book.terms)
            lower = lower_from_floats(tile, book, j, no_slack)
            for i in range(GROUP):
                _insert(lower[i], j + i, scores, labels)
        for lane in range(min(TILE, len(rows) - first)):
            for rank in range(count):
                found[first + lane, rank] = min(labels[rank * TILE + lane], len(book.centers) - 1)
    return found
