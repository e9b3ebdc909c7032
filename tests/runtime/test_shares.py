"""How a pass is shared among workers."""

from collections import Counter
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from bigcluster.runtime import Demand, shares
from bigcluster.runtime.plan import make_plan
from bigcluster.runtime.tree import MergeTree
from bigcluster.sources import Layout


def plan_for(n_rows, chunk_rows=250_000, work=3200, result_bytes=10**5):
    layout = Layout(n_rows, 32, 128, 128, False, False, min(n_rows, chunk_rows), 0)
    return make_plan(layout, None, Demand(work, 8, result_bytes, 0), 2 * 10**9)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(
    plan=st.builds(
        plan_for, st.integers(1, 10**12), st.integers(10, 10**6), st.integers(0, 10**7), st.integers(0, 10**7)
    ),
    n_threads=st.integers(1, 2000),
    done=st.floats(0, 0.99),
)
def test_tasks_cover_the_blocks_and_their_number_is_bounded(plan, n_threads, done):
    first = int(done * plan.n_blocks)
    sections = shares.sections(plan, first, n_threads)
    tasks = [task for section in sections for task in shares.tasks(plan, section, n_threads)]
    assert (tasks[0].start, tasks[-1].stop) == (first, plan.n_blocks)
    assert all(left and left.stop == right.start for left, right in pairwise(tasks))
    assert len(sections) <= 16
    assert len(tasks) <= max(3 * n_threads, 1024) + 2 * 16


def test_each_section_reaches_the_driver_as_one_result():
    plan = plan_for(1234 * 250_000 + 1)
    for section in shares.sections(plan, 0, 50):
        tree = MergeTree(plan.n_blocks, max)
        for block in section:
            tree.add(block, 0)
        assert len(tree.waiting) == 1


def test_tasks_return_to_their_workers_but_a_newcomer_gets_its_share():
    tasks = [range(first, first + 5) for first in range(0, 60, 5)]
    earlier = {task.start: "aab"[index % 3] for index, task in enumerate(tasks)}
    again = shares.Placement(earlier).assign(tasks, {"a": 2, "b": 1})
    assert {task.start: worker for task, worker in again.items()} == earlier

    later = shares.Placement(earlier).assign(tasks, {"a": 2, "c": 1, "d": 1})
    assert Counter(later.values()) == {"a": 6, "c": 3, "d": 3}
    assert all(earlier[task.start] == "a" for task in tasks if later[task] == "a")
