"""Leader clustering from end to end: find the leaders, then give each row to the nearest."""

import math
from functools import partial

import numpy as np

from bigcluster.engine.outcome import Outcome, no_usable_rows
from bigcluster.lloyd.passes import pass_demand, total_dataset
from bigcluster.options import LeaderOptions, NanPolicy
from bigcluster.runtime import Block, Dataset, Demand, LabelSink, phase
from bigcluster.runtime.plan import PROGRAM_BYTES
from bigcluster.sources import Source
from bigcluster.summary.divide import block_cells
from bigcluster.summary.leader import Leaders, uncovered

MOST_LEADERS = 100_000


def most_leaders(n_rows: int, n_features: int, options: LeaderOptions, memory_limit: int) -> int:
    if options.max_leaders is not None:
        return options.max_leaders
    wanted = max(8, math.isqrt(n_rows)) if options.radius is None else MOST_LEADERS
    return min(
        wanted, max(8, (memory_limit - PROGRAM_BYTES) // 32 // pass_demand(1, n_features, 0).result_bytes)
    )


def check(source: Source, options: LeaderOptions) -> None:
    """Any rows will do."""


def demand(source: Source, options: LeaderOptions, memory_limit: int) -> Demand:
    most = min(most_leaders(source.n_rows, source.n_features, options, memory_limit), source.n_rows)
    _, row_bytes, result_bytes, driver_bytes = pass_demand(most, source.n_features)
    # How many leaders there will be is not known, so the work is a guess.
    work = min(most, 4096) * source.n_features
    return Demand(work, row_bytes + 16 * source.n_features, result_bytes, 2 * driver_bytes)


def follow(data: Dataset, leaders: Leaders, nan_policy: NanPolicy) -> Leaders:
    """Extend the leaders by the rows of `data`. If those fit in memory, strictly in their order."""
    if not data.resident:
        return _follow_in_parallel(data, leaders, nan_policy)
    step = max(1024, data.spare_bytes // 4 // (8 * data.n_features + 16))
    for start in range(0, data.n_rows, step):
        block = Block(start, *data.take(np.arange(start, min(start + step, data.n_rows))))
        with phase("Finding leaders"):
            leaders = leaders.extend(block_cells(block, nan_policy).centers)
    return leaders


def _new_leaders(known: Leaders, nan_policy: NanPolicy, block: Block) -> Leaders:
    rows = uncovered(block_cells(block, nan_policy).centers, known.rows, known.radius)
    return known._replace(rows=rows[:0]).extend(rows)


def _follow_in_parallel(data: Dataset, leaders: Leaders, nan_policy: NanPolicy) -> Leaders:
    # Merging can leave rows beyond the radius. If that may not grow, they get leaders in a further pass.
    while True:
        new = data.reduce("Finding leaders", partial(_new_leaders, leaders, nan_policy), Leaders.merge)
        leaders = leaders.merge(new)
        if leaders.grows or not len(new.rows):
            return leaders


def no_leaders(data: Dataset, options: LeaderOptions, n_rows: int, factor: float = 1.0) -> Leaders:
    most = most_leaders(n_rows, data.n_features, options, data.memory_limit)
    rows = np.empty((0, data.n_features), data.dtype)
    return Leaders(rows, (options.radius or 0.0) * factor, most, grows=options.radius is None)


def finish(
    data: Dataset, leaders: Leaders, nan_policy: NanPolicy, labels: LabelSink | None, factor: float = 1.0
) -> Outcome:
    if not len(leaders.rows):
        raise no_usable_rows(data)
    totals = total_dataset(data, "Labelling", nan_policy, labels, leaders.rows)
    # Rows that joined before the radius last grew may lie a little beyond it.
    radius = max(leaders.radius, float(totals.radii.max())) if leaders.grows else leaders.radius
    return Outcome(leaders.rows, totals, {"radius": radius / factor})


def run(data: Dataset, options: LeaderOptions, labels: LabelSink | None, _: None, factor: float) -> Outcome:
    leaders = follow(data, no_leaders(data, options, data.n_rows, factor), options.nan_policy)
    return finish(data, leaders, options.nan_policy, labels, factor)
