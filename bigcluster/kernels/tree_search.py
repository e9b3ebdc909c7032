"""Each row's nearest centre through the tree: the same labels as the scan gives.

Distances come from differences in the rows' own precision, so their error is a tiny share of them.
"""

from typing import Any

import numpy as np
from numba import types

from bigcluster.kernels.jit import inlined, kernel, reads
from bigcluster.kernels.rows import is_finite, squared_distance
from bigcluster.kernels.simd import (
    first_lane,
    full,
    lane_min,
    lanes_at_most,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
    zeros,
)
from bigcluster.kernels.tree import HIGH, LEAF, LOW, PAGE, Tree, count_pages, tree_type


@inlined
def _home_leaf(tree: Tree, rows: np.ndarray, row: int) -> int:
    first, stop = np.uint64(0), np.uint64(len(tree.cuts))
    while stop - first > 1:
        middle = (first + stop) >> np.uint64(1)
        beyond = np.uint64(rows[row, np.uint64(tree.columns[middle])] >= tree.cuts[middle])
        first, stop = (
            first + beyond * (middle - first),
            middle + beyond * (stop - middle),
        )  # No branch to guess.
    return int(first)


@inlined
def _to_centers(tree: Tree, rows: np.ndarray, row: int, leaf: int) -> Any:
    total = zeros(rows.dtype.type, LEAF)
    for f in range(rows.shape[1]):
        gaps = load(total, tree.points, (leaf * rows.shape[1] + f) * LEAF) - rows[row, f]
        total = multiply_add(gaps, gaps, total)
    return total


@inlined
def _boxes_within(tree: Tree, rows: np.ndarray, row: int, page: int, count: int, bound: float) -> int:
    """A bit for each of a page's first `count` boxes that comes within that squared distance."""
    total = zeros(rows.dtype.type, PAGE)
    for f in range(rows.shape[1]):
        at, x = (page * rows.shape[1] + f) * 2 * PAGE, full(total, rows[row, f])
        low, high = load(x, tree.boxes, at + LOW * PAGE), load(x, tree.boxes, at + HIGH * PAGE)
        gaps = x - maximum(minimum(x, high), low)
        total = multiply_add(gaps, gaps, total)
    return lanes_at_most(total, bound) & (-1 if count >= PAGE else (1 << count) - 1)


@inlined
def _bound(least: Any) -> float:
    """No centre that is truly as near can seem farther than this, even if squares underflow."""
    return lane_min(least) * (1 + 2.0**-18) + 2.0**-120


@inlined
def _visit(tree: Tree, rows: np.ndarray, row: int, page: int, least: Any, seen: Any, n_seen: int) -> Any:
    """Measure and note those of a page's leaves that could hold a centre as near as the `least` so far."""
    leaves, distances = seen
    near = _boxes_within(tree, rows, row, page, len(tree.cuts) - page * PAGE, _bound(least))
    while near:
        leaves[np.uint64(n_seen)] = leaf = page * PAGE + first_lane(near)
        found = _to_centers(tree, rows, row, leaf)
        store(distances, n_seen * LEAF, found)
        least, n_seen, near = minimum(found, least), n_seen + 1, near & (near - 1)
    return least, n_seen


@inlined
def _decide(
    tree: Tree, rows: np.ndarray, row: int, centers: np.ndarray, least: Any, seen: Any, n_seen: int
) -> int:
    (leaves, distances), label, bound = seen, -1, _bound(least)
    for entry in range(n_seen):
        lanes = lanes_at_most(load(least, distances, entry * LEAF), bound)
        while lanes:
            j, lanes = tree.labels[np.uint64(leaves[entry] * LEAF + first_lane(lanes))], lanes & (lanes - 1)
            if label >= 0:
                gap = squared_distance(rows, row, centers, j) - squared_distance(rows, row, centers, label)
                j = j if gap < 0 or (gap == 0 and j < label) else label
            label = j
    return label


@kernel(lambda real: (reads(real, 2), reads(real, 2), tree_type(real), types.int32[::1]))
def search_tree(rows: np.ndarray, centers: np.ndarray, tree: Tree, labels: np.ndarray) -> int:
    """Write each row's label, or -1 if it is not finite, and return how many were not."""
    n_pages, skipped = count_pages(len(tree.cuts)), 0
    seen = np.empty(len(tree.cuts), np.int64), np.empty(len(tree.labels), rows.dtype)
    # In a loop of their own, the descents of several rows overlap.
    for row in range(len(rows)):
        labels[row] = _home_leaf(tree, rows, row)
    for row in range(len(rows)):
        if not is_finite(rows, row):
            labels[row], skipped = -1, skipped + 1
            continue
        home = labels[row] // PAGE
        least, n_seen = _visit(tree, rows, row, home, _to_centers(tree, rows, row, labels[row]), seen, 0)
        for first in range(0, n_pages if n_pages > 1 else 0, PAGE):
            pages = _boxes_within(tree, rows, row, n_pages + first // PAGE, n_pages - first, _bound(least))
            while pages:
                page, pages = first + first_lane(pages), pages & (pages - 1)
                if page != home:
                    least, n_seen = _visit(tree, rows, row, page, least, seen, n_seen)
        labels[row] = _decide(tree, rows, row, centers, least, seen, n_seen)
    return skipped
