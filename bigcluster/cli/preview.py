"""`--dry-run`: what a fit would do, from the input's metadata alone."""

import json
from typing import TYPE_CHECKING, Any

from bigcluster.cli.job import Job
from bigcluster.cli.messages import plural, printable
from bigcluster.errors import InputError
from bigcluster.options import KMeansOptions, Options
from bigcluster.results.publishing import check_apart, check_place
from bigcluster.results.staging import write_errors
from bigcluster.results.status import work_folder
from bigcluster.runtime.budget import format_size, memory_budget
from bigcluster.runtime.threads import thread_count
from bigcluster.sources import open_source, open_weights, shown
from bigcluster.sources.folders import LocalFolder, open_folder

if TYPE_CHECKING:
    from bigcluster.runtime import Dataset


def planned(job: Job, options: Options) -> "Dataset":
    """Refuses whatever the fit would refuse before it reads a row, and writes nothing."""
    with write_errors(job.output):
        target = open_folder(job.output)
        check_apart(job.output, target, job.inputs)
        if isinstance(target, LocalFolder) and not target.path.parent.is_dir():
            raise InputError(f"cannot write {shown(job.output)}: there is no folder {target.parent}")
        if not work_folder(target).exists():  # The fit may first have to mend what a killed run left.
            check_place(job.output, target, job.overwrite)
    source = open_source(job.data, array=job.array)
    weights = open_weights(job.weights, source)
    from bigcluster import engine

    return engine.plan_fit(source, weights, options, job.memory_limit)


def preview_fit(
    job: Job, options: Options, workers: int | None, scheduler: str | None, memory_limit: str | None
) -> None:
    if workers is not None:
        from bigcluster.clusters.local import worker_size

        threads, memory = worker_size(workers, memory_limit)
        where = f"{plural(workers, 'local process', 'local processes')} of {plural(threads, 'thread')}"
    elif scheduler is not None:
        from bigcluster.clusters.existing import scheduler_address

        memory, where = memory_budget(memory_limit), f"those of {scheduler_address(scheduler)}"
        where += "" if memory_limit else ", whose own memory limits may lower this plan's"
    else:
        memory, where = memory_budget(memory_limit), f"this process, with {plural(thread_count(), 'thread')}"
    preview(job, options, where, memory, {})


def preview(job: Job, options: Options, workers: str, memory: int, scripts: dict[str, str]) -> None:
    data = planned(job, options)
    stored = [source.layout for source in (data.source, data.weights) if source is not None]
    plan: dict[str, Any] = {
        "n_rows": data.n_rows,
        "n_features": data.n_features,
        "n_blocks": data.n_blocks,
        "block_rows": data.block_rows,
        "passes": _passes(options),
        "bytes_per_pass": sum(layout.n_rows * layout.stored_row_bytes for layout in stored),
        "resident": data.resident,
        "workers": workers,
        "memory_per_worker": memory,
    }
    if job.as_json:
        print(json.dumps({**plan, "scripts": scripts}))
        return
    for role, script in scripts.items():
        print(f"The {role}'s job script:\n\n{script}")
    how_often = "once, since they fit in memory" if data.resident else "in each pass, less what memory keeps"
    for name, text in {
        "Input": f"{plural(data.n_rows, 'row')} of {plural(data.n_features, 'column')}",
        "Blocks": f"{data.n_blocks:,} of up to {plural(data.block_rows, 'row')}",
        "Passes": plan["passes"],
        "Bytes to read": f"{format_size(plan['bytes_per_pass'])} uncompressed, {how_often}",
        "Workers": workers,
        "Memory per worker": f"up to {format_size(memory)}",
    }.items():
        print(f"{name + ':':<19}{printable(text)}")


def _passes(options: Options) -> str:
    from bigcluster.solvers.effort import BUDGETS

    if not isinstance(options, KMeansOptions):
        return "2, and more while rows lie beyond the radius"
    if options.max_passes is not None:
        return f"2 to {options.max_passes:,}"
    steps = options.max_iter
    if options.error_tol is None:
        steps = min(steps, BUDGETS[options.effort].steps)
    return f"2, and one for each iteration: on large data up to {steps:,}"
