"""Ward's merging along a neighbour graph: join the pair of cells that adds the least error, repeatedly."""

import heapq

import numpy as np
from numba import types

from bigcluster.kernels.jit import inlined, kernel, reads
from bigcluster.kernels.rows import squared_distance


@inlined
def _cost(centers: np.ndarray, weights: np.ndarray, a: int, b: int) -> float:
    return weights[a] * (weights[b] / (weights[a] + weights[b])) * squared_distance(centers, a, centers, b)


@inlined
def _root(parents: np.ndarray, cell: int) -> int:
    while parents[cell] != cell:
        parents[cell] = parents[parents[cell]]
        cell = parents[cell]
    return cell


@inlined
def _cheapest(
    centers: np.ndarray, weights: np.ndarray, graph: np.ndarray, parents: np.ndarray, ring: np.ndarray,
    seen: np.ndarray, visit: int, cell: int,
) -> tuple[float, int]:  # fmt: skip
    """The cheapest merge with a neighbour of any of the cells that went into `cell`."""
    least, partner, part = np.inf, cell, cell
    seen[cell] = visit
    while True:
        for rank in range(graph.shape[1]):
            other = _root(parents, graph[part, rank])
            if seen[other] != visit:
                seen[other], cost = visit, _cost(centers, weights, cell, other)
                if cost < least:
                    least, partner = cost, other
        part = ring[part]
        if part == cell:
            return least, partner


@kernel(lambda real: (real[:, ::1], types.float64[::1], reads(types.int32, 2), types.intp))
def merge_neighbors(centers: np.ndarray, weights: np.ndarray, graph: np.ndarray, merges: int) -> float:
    """Make up to `merges` merges in place, and return the error that they add. Absorbed cells weigh 0."""
    parents, ring = np.arange(len(centers)), np.arange(len(centers))  # `ring` chains a group's cells.
    seen, changed = np.zeros(len(centers), np.int64), np.zeros(len(centers), np.int64)
    # An offer is (cost, cell, partner, when it was made). It lapses when either of the two changes.
    offers = [(-1.0, cell, cell, -1) for cell in range(len(centers))]
    added, clock, latest, limit = 0.0, 0, 0.0, np.inf
    while merges > 0 and offers:
        cost, cell, partner, made = heapq.heappop(offers)
        if parents[cell] != cell:
            continue
        if cost > limit:
            break
        clock += 1
        if made >= max(changed[cell], changed[partner]):
            total = weights[cell] + weights[partner]
            share = weights[partner] / total
            for f in range(centers.shape[1]):
                centers[cell, f] += (np.float64(centers[partner, f]) - centers[cell, f]) * share
            weights[cell], weights[partner], parents[partner] = total, 0.0, cell
            ring[cell], ring[partner] = ring[partner], ring[cell]
            changed[cell] = changed[partner] = clock
            added, merges, latest = added + cost, merges - 1, cost
        cost, partner = _cheapest(centers, weights, graph, parents, ring, seen, clock, cell)
        if partner != cell:
            heapq.heappush(offers, (cost, cell, partner, clock))
        else:
            # This group's next merge is not in the graph. Stop before it could be far the cheapest.
            limit = min(limit, 8 * latest)
    return added
