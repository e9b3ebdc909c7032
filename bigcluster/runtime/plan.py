"""The memory plan. It follows from the input, the demand and the budget alone, so results repeat."""

from functools import lru_cache
from typing import NamedTuple

from bigcluster.errors import InputError
from bigcluster.runtime.budget import format_size
from bigcluster.sources import Layout

PROGRAM_BYTES = 300_000_000  # Python with numba, dask, zarr and scikit-learn loaded
USABLE_SHARE = 0.9  # of the rest; the allocator keeps some of what is freed
BLOCK_BYTES = 32 * 2**20
FEWEST_ROWS = 256

# Work is counted in multiply-adds, of which a core does about 1e8 in a millisecond.
INLINE_WORK = 10**8
BLOCK_WORK = 2 * 10**8
LONGEST_WORK = 10**11  # Ctrl-C waits for a block


class Demand(NamedTuple):
    """What a method needs."""

    work_per_row: int  # multiply-adds, about k * d
    row_bytes: int  # scratch for each row of a block while a task runs, beyond the rows themselves
    result_bytes: int  # one partial result of a pass
    driver_bytes: int  # the least that the driver needs for centres, summary and solver


class Plan(NamedTuple):
    n_rows: int
    block_rows: int
    span_rows: int  # whole blocks that are read together, since they share stored chunks
    resident: bool
    spare_bytes: int
    task_bytes: int  # what one thread needs
    pass_bytes: int  # for all threads, and for the spans kept between passes if the data is not resident
    work: int  # of one pass
    result_bytes: int
    reading_task_bytes: int  # what one thread of a worker needs, which holds no more rows than it chooses to
    worker_bytes: int  # what a worker needs beside its threads: centres, and results that wait to merge

    @property
    def n_blocks(self) -> int:
        return -(-self.n_rows // self.block_rows)

    @property
    def most_threads(self) -> int:
        return max(1, self.pass_bytes // self.task_bytes)

    def worker_room(self, limit: int) -> int:
        """For a worker's threads, and for the rows that it keeps."""
        return _usable(limit) - self.worker_bytes

    @property
    def least_worker_limit(self) -> float:
        return _least_limit(self.worker_bytes + self.reading_task_bytes)


def _usable(limit: int) -> int:
    return int((limit - PROGRAM_BYTES) * USABLE_SHARE)


def _least_limit(needed: int) -> float:
    return PROGRAM_BYTES + 1 + (needed + 1) / USABLE_SHARE


def row_cost(work_per_row: int, n_features: int) -> int:
    return work_per_row + 1000 + 30 * n_features


def balanced_rows(n_rows: int, cost: int) -> int:
    """Rows to a block of data in memory: enough blocks to share out evenly, each worth its overhead."""
    work = n_rows * cost
    if work <= INLINE_WORK:
        return n_rows
    # Under 4,096 rows, clearing and merging a block's sums begins to tell; heavy jobs are split anyway.
    wanted = min(work // BLOCK_WORK, max(16, n_rows // 4096), 128)
    n_blocks = max(2, wanted - wanted % 2 if wanted < 16 else wanted - wanted % 8)
    return min(n_rows, max(FEWEST_ROWS, 64 * -(-n_rows // (64 * n_blocks))))


@lru_cache(maxsize=64)
def make_plan(rows: Layout, weights: Layout | None, demand: Demand, limit: int) -> Plan:
    costs = _Costs(rows, weights, demand)
    room = _usable(limit) - demand.driver_bytes
    kept = costs.options(resident=True)
    streamed = [] if rows.in_memory else costs.options(resident=False)
    can_keep, can_stream = (
        [option for option in group if option.needs <= room] for group in (kept, streamed)
    )
    # Data that barely fits would leave no room for threads or a summary.
    if can_keep and (can_keep[0].held <= 0.75 * room or not can_stream):
        return _choose(can_keep, rows, True, room, demand)
    if can_stream:
        return _choose(can_stream, rows, False, room, demand)
    least = min(option.needs for option in kept + streamed) + demand.driver_bytes
    chunked = rows.buffer_bytes > max(BLOCK_BYTES, least / 3)
    raise InputError(
        f"a memory limit of {format_size(limit)} is too small: this job needs at least "
        f"{format_size(_least_limit(least))}" + (", or input in smaller chunks" if chunked else "")
    )


class _Option(NamedTuple):
    block_rows: int
    span_rows: int
    held: int  # resident rows, and partial results that wait in the merge tree
    task: int
    waiting: int  # those partial results alone
    reading_task: int

    @property
    def needs(self) -> int:
        return self.held + self.task


def _choose(options: list[_Option], rows: Layout, resident: bool, room: int, demand: Demand) -> Plan:
    """The largest blocks that leave room for several threads, unless smaller ones would save little."""
    leanest = min(option.task for option in options)
    best = next(o for o in options if o.held + 4 * o.task <= room or o.task <= 1.25 * leanest)
    free = room - best.held
    extra = max(0, min(free // (2 if resident else 4), free - 2 * best.task))
    spare = demand.driver_bytes + extra
    work = rows.n_rows * row_cost(demand.work_per_row, rows.n_features)
    on_workers = work, demand.result_bytes, best.reading_task, demand.driver_bytes + best.waiting
    return Plan(
        rows.n_rows, best.block_rows, best.span_rows, resident, spare, best.task, free - extra, *on_workers
    )


class _Costs:
    def __init__(self, rows: Layout, weights: Layout | None, demand: Demand) -> None:
        self.rows, self.demand = rows, demand
        stored = [layout for layout in (rows, weights) if layout is not None and not layout.in_memory]
        self.read_row_bytes = sum(layout.stored_row_bytes for layout in stored)
        self.buffer_bytes = max((layout.buffer_bytes for layout in stored), default=0)
        copied = rows.working_row_bytes if rows.converted or rows.in_memory else 0
        self.block_row_bytes = demand.row_bytes + copied + (8 if weights else 0)

    def options(self, resident: bool) -> list[_Option]:
        """Ways to cut the rows, from the best blocks down to the smallest."""
        rows = self.rows
        cost = row_cost(self.demand.work_per_row, rows.n_features)
        target = min(rows.n_rows, BLOCK_BYTES // rows.working_row_bytes, max(4096, LONGEST_WORK // cost))
        if resident:
            target = min(target, balanced_rows(rows.n_rows, cost))
        targets = [max(1, target)]
        while targets[-1] >= 2 * FEWEST_ROWS:
            targets.append(-(-targets[-1] // 2))
        # Workers read block by block even if all would fit. Small inputs are cut like arrays in memory.
        large = not rows.in_memory and rows.n_rows * rows.stored_row_bytes > 8 * BLOCK_BYTES
        return [self._option(self._aligned(n) if large or not resident else n, resident) for n in targets]

    def _aligned(self, target: int) -> int:
        """Rows to a block, such that no stored chunk is decoded twice if that can be helped."""
        chunk = self.rows.chunk_rows
        if chunk <= target:
            return target - target % chunk
        parts = -(-chunk // target)
        exact = [count for count in range(-(-parts // 4), 4 * parts) if chunk % count == 0]
        return -(-chunk // min(exact, key=lambda count: abs(count - parts), default=parts))

    def _option(self, block_rows: int, resident: bool) -> _Option:
        n_rows, result_bytes = self.rows.n_rows, self.demand.result_bytes
        span_rows = block_rows * -(-self.rows.chunk_rows // block_rows)
        n_blocks = -(-n_rows // block_rows)
        waiting = (n_blocks - 1).bit_length() * result_bytes
        task = 1 + block_rows * self.block_row_bytes + min(3, 2 * n_blocks - 1) * result_bytes
        task += self.buffer_bytes
        reading = task + min(span_rows, n_rows) * self.read_row_bytes
        if resident:
            return _Option(
                block_rows, span_rows, waiting + n_rows * self.read_row_bytes, task, waiting, reading
            )
        return _Option(block_rows, span_rows, waiting, reading, waiting, reading)
