"""A k-d tree over many centres in few dimensions, searched a vector at a time.

A leaf holds LEAF centres and a page PAGE leaves. One vector gives a row's distance to all the centres
of a leaf, or to the bounding boxes of all the leaves of a page, or to those of PAGE pages.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from bigcluster.kernels.jit import inlined, kernel, reads

LEAF, PAGE = 16, 64
LOW, HIGH = range(2)


class Tree(NamedTuple):
    columns: np.ndarray
    cuts: np.ndarray
    """Entry i of these two parts leaf i from those before it, in the node whose middle it is."""
    labels: np.ndarray
    """The centres' numbers, leaf after leaf. The last leaf is filled up with repeats."""
    points: np.ndarray
    """(leaves, d, LEAF)"""
    boxes: np.ndarray
    """(pages + pages of pages, 2 d, PAGE). An unused box is infinitely far from everything."""


def tree_type(real: Any) -> Any:
    return types.NamedTuple((types.int64[::1], real[::1], types.int64[::1], *[real[:, :, ::1]] * 2), Tree)


@inlined
def count_pages(n_leaves: int) -> int:
    return (n_leaves + PAGE - 1) // PAGE


@inlined
def _widest_column(centers: np.ndarray, members: np.ndarray) -> int:
    """By variance, which outliers sway less than they do the range."""
    widest, greatest = 0, -1.0
    for f in range(centers.shape[1]):
        total = squares = 0.0
        for j in members:
            offset = np.float64(centers[j, f]) - centers[members[0], f]
            total, squares = total + offset, squares + offset * offset
        if squares - total * total / len(members) > greatest:
            widest, greatest = f, squares - total * total / len(members)
    return widest


@inlined
def _select(centers: np.ndarray, column: int, members: np.ndarray, rank: int) -> None:
    """Hoare's selection: put the member of that rank in its place, with none greater before it."""
    first, last = 0, len(members) - 1
    while first < last:
        pivot, left, right = centers[members[rank], column], first, last
        while left <= right:
            while centers[members[left], column] < pivot:
                left += 1
            while centers[members[right], column] > pivot:
                right -= 1
            if left <= right:
                members[left], members[right] = members[right], members[left]
                left, right = left + 1, right - 1
        first, last = left if right < rank else first, right if rank < left else last


@inlined
def _enclose(boxes: np.ndarray, page: int, lane: int, f: int, value: float) -> None:
    boxes[page, 2 * f + LOW, lane] = min(boxes[page, 2 * f + LOW, lane], value)
    boxes[page, 2 * f + HIGH, lane] = max(boxes[page, 2 * f + HIGH, lane], value)


@kernel(lambda real: (reads(real, 2),))
def make_tree(centers: np.ndarray) -> Tree:
    k, d = centers.shape
    n_leaves = (k + LEAF - 1) // LEAF
    columns, cuts = np.empty(n_leaves, np.int64), np.empty(n_leaves, centers.dtype)
    labels = np.empty(n_leaves * LEAF, np.int64)
    for j in range(len(labels)):
        labels[j] = min(j, k - 1)
    # Walk down to each leaf in turn, splitting the nodes that begin with it.
    for leaf in range(n_leaves):
        first, stop = 0, n_leaves
        while stop - first > 1:
            middle = (first + stop) // 2
            if first == leaf:
                members = labels[first * LEAF : stop * LEAF]
                columns[middle] = _widest_column(centers, members)
                _select(centers, columns[middle], members, (middle - first) * LEAF)
                cuts[middle] = centers[labels[middle * LEAF], columns[middle]]
            first, stop = (first, middle) if leaf < middle else (middle, stop)

    n_pages = count_pages(n_leaves)
    points = np.empty((n_leaves, d, LEAF), centers.dtype)
    boxes = np.empty((n_pages + count_pages(n_pages), 2 * d, PAGE), centers.dtype)
    for page in range(len(boxes)):
        for side in range(2 * d):
            for lane in range(PAGE):
                boxes[page, side, lane] = np.inf if side % 2 == LOW else -np.inf
    for place in range(len(labels)):
        leaf, page = place // LEAF, place // LEAF // PAGE
        for f in range(d):
            points[leaf, f, place % LEAF] = value = centers[labels[place], f]
            _enclose(boxes, page, leaf % PAGE, f, value)
            _enclose(boxes, n_pages + page // PAGE, page % PAGE, f, value)
    return Tree(columns, cuts, labels, points, boxes)
