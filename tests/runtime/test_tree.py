from hypothesis import given, settings
from hypothesis import strategies as st

from bigcluster.runtime.tree import MergeTree


def pair(left, right):
    return left, right


def pairwise(values):
    while len(values) > 1:
        values = [
            tuple(values[i : i + 2]) if i + 1 < len(values) else values[i] for i in range(0, len(values), 2)
        ]
    return values[0]


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(1, 70).flatmap(lambda n: st.permutations(range(n))), st.integers(1, 9))
def test_any_arrival_and_grouping_gives_one_tree(order, group_size):
    whole = MergeTree(len(order), pair)
    for first in range(0, len(order), group_size):
        group = MergeTree(len(order), pair)
        for index in order[first : first + group_size]:
            group.add(index, index)
        whole.add_nodes(group.waiting)
    assert whole.root() == pairwise(sorted(order))


def test_few_results_wait():
    tree = MergeTree(10_000, max)
    for index in range(10_000):
        tree.add(index, index)
        assert len(tree.waiting) <= 14
