"""The fixed order in which partial results merge."""

import threading
from collections.abc import Callable
from typing import Any

Nodes = dict[tuple[int, int], Any]


class MergeTree:
    """A binary tree over the block numbers. Results may arrive in any order, from any thread.

    Node (level, index) merges nodes (level - 1, 2 * index) and (level - 1, 2 * index + 1), so the root
    depends on the number of blocks alone. Only nodes that wait for their sibling are kept.
    """

    def __init__(self, n_blocks: int, combine: Callable[[Any, Any], Any]) -> None:
        self.waiting: Nodes = {}
        self.n_blocks, self._combine = n_blocks, combine
        self._lock = threading.Lock()

    def add(self, index: int, value: Any, level: int = 0) -> None:
        while last := (self.n_blocks - 1) >> level:
            if index ^ 1 <= last:
                with self._lock:
                    if (level, index ^ 1) not in self.waiting:
                        self.waiting[level, index] = value
                        return
                    sibling = self.waiting.pop((level, index ^ 1))
                value = self._combine(sibling, value) if index & 1 else self._combine(value, sibling)
            level, index = level + 1, index >> 1
        self.waiting[level, 0] = value

    def add_nodes(self, nodes: Nodes) -> None:
        """Take over what waits in another tree over the same blocks."""
        for (level, index), value in nodes.items():
            self.add(index, value, level)

    def prefix(self) -> tuple[int, Nodes]:
        """How many blocks from the first on are in without a gap, and the nodes that hold them."""
        waiting, n_blocks, nodes = self.waiting.copy(), 0, {}
        for level, index in sorted(waiting, key=lambda node: node[1] << node[0]):
            if index << level == n_blocks:
                nodes[level, index] = waiting[level, index]
                n_blocks += 1 << level
        return min(n_blocks, self.n_blocks), nodes

    def root(self) -> Any:
        (value,) = self.waiting.values()
        return value
