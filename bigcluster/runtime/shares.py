"""How a pass on a cluster is cut into tasks, and who gets each. None of this bears on the result."""

import heapq
import math
from bisect import bisect_right
from collections import Counter
from itertools import pairwise

from bigcluster.runtime.plan import Plan

MOST_SECTIONS = 16
TASKS_PER_THREAD = 3  # evens out slow and lost workers
LARGE_RESULT = 4 * 2**20

# In the plan's unit of work, of which a core does about 1e8 in a millisecond.
SCHEDULER_WORK = 5 * 10**7  # for each task
SCHEDULER_SHARE = 0.05  # of a pass's time, since it works alone
TASK_WORK, MOST_TASKS = 2 * 10**10, 1024  # long passes get more tasks, for late workers and small losses


def task_count(plan: Plan, n_threads: int) -> int:
    """The same number for each thread."""
    affordable = int(SCHEDULER_SHARE * plan.work / n_threads / SCHEDULER_WORK) // n_threads
    for_length = min(plan.work // TASK_WORK, MOST_TASKS) // n_threads
    return n_threads * max(1, min(TASKS_PER_THREAD, affordable), for_length)


def sections(plan: Plan, first: int, n_threads: int) -> list[range]:
    """The blocks from `first` on, in a few parts whose results go to the driver."""
    if (n_tasks := task_count(plan, n_threads)) <= MOST_SECTIONS:
        return tasks(plan, range(first, plan.n_blocks), n_threads)  # Too short a pass to wait for merges.
    # Whole subtrees, which leave one result each.
    count = min(MOST_SECTIONS, _power_of_two(n_tasks / TASKS_PER_THREAD))
    size = _power_of_two(plan.n_blocks / count)
    return _cut(range(first, plan.n_blocks), range(0, plan.n_blocks, size))


def tasks(plan: Plan, section: range, n_threads: int) -> list[range]:
    """Even shares of a section, which split no stored chunk unless threads would be left idle."""
    per_block = task_count(plan, n_threads) / plan.n_blocks
    count = max(1, round(per_block * section.stop) - round(per_block * section.start))
    if plan.result_bytes > LARGE_RESULT:  # whole subtrees, so that a task leaves one result
        return _cut(section, range(0, section.stop, _power_of_two(len(section) / count)))
    unit = plan.span_rows // plan.block_rows if plan.n_rows >= n_threads * plan.span_rows else 1
    edges = (section.start + len(section) * part / count for part in range(1, count))
    return _cut(section, [unit * round(edge / unit) for edge in edges])


def even_tasks(section: range, size: int) -> list[range]:
    return _cut(section, range(section.start - section.start % size, section.stop, size))


def _cut(blocks: range, edges: range | list[int]) -> list[range]:
    kept = sorted({blocks.start, blocks.stop, *(edge for edge in edges if edge in blocks)})
    return [range(*pair) for pair in pairwise(kept)]


def _power_of_two(least: float) -> int:
    return 1 << (math.ceil(least) - 1).bit_length()


class Placement:
    """Sends a task to the worker that had its blocks in the last pass, up to that worker's fair share."""

    def __init__(self, earlier: dict[int, str]) -> None:
        self._earlier, self._firsts = earlier, sorted(earlier)  # by each task's first block
        self.load: Counter[str] = Counter()  # tasks under way

    def assign(self, batch: list[range], threads: dict[str, int]) -> dict[range, str]:
        load, chosen = self.load, {}
        share = (sum(load[address] for address in threads) + len(batch)) / sum(threads.values())
        for task in batch:
            if before := bisect_right(self._firsts, task[len(task) // 2]):
                address = self._earlier[self._firsts[before - 1]]
                if load[address] < share * threads.get(address, 0):
                    chosen[task] = address
                    load[address] += 1
        idlest = sorted((load[address] / count, address) for address, count in threads.items())
        for task in batch:
            if task not in chosen:
                chosen[task] = address = idlest[0][1]
                load[address] += 1
                heapq.heapreplace(idlest, (load[address] / threads[address], address))
        return chosen
