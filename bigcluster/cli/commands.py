"""The commands. Nothing heavy is imported until one of them runs."""

import sys
from dataclasses import asdict, replace
from functools import partial
from typing import Annotated

import typer
from typer import Option

from bigcluster.cli.job import Job
from bigcluster.cli.parameters import (
    Cluster,
    Common,
    Dashboard,
    Detachment,
    DryRun,
    Json,
    Method,
    Nans,
    Queue,
    Result,
    with_groups,
)

# Help is plain text, because rich's would more than double the time that it takes.
app = typer.Typer(
    add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"bigcluster {version('bigcluster')}")
        raise typer.Exit


@app.callback()
def bigcluster(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Cluster arrays of any size, in parallel and within a memory limit.

    New here? Try: bigcluster demo
    """


@app.command()
@with_groups
def fit(
    context: typer.Context, common: Common, method: Method, cluster: Cluster, dry_run: DryRun = False
) -> None:
    """Cluster the rows of DATA, and store labels and centres.

    Example: bigcluster fit points.zarr -k 100 -o result.zarr
    """
    options, job = method.options(context), _job(common, cluster)
    if dry_run:
        from bigcluster.cli.preview import preview_fit

        return preview_fit(job, options, cluster.workers, cluster.scheduler, common.memory_limit)
    return job.fit(options)


@app.command()
@with_groups
def predict(result: Result, common: Common, cluster: Cluster, nan_policy: Nans = "omit") -> None:
    """Label the rows of DATA with the clusters of RESULT.

    Example: bigcluster predict result.zarr new.zarr -o labels.zarr
    """
    _job(common, cluster).predict(result, nan_policy)


@app.command()
@with_groups
def submit(
    context: typer.Context,
    common: Common,
    method: Method,
    queue: Queue,
    detachment: Detachment,
    dashboard: Dashboard = False,
    dry_run: DryRun = False,
) -> None:
    """Fit on the jobs of a SLURM, PBS, SGE or LSF queue.

    Example: bigcluster submit points.zarr -k 100 -o result.zarr --jobs 20 --cores 16 --job-memory 32GB
    """
    options = method.options(context)
    from bigcluster.cli.submit import Order

    Order(common, options, queue, detachment, dashboard).place(dry_run)


@app.command(hidden=True)
def drive() -> None:
    """What the job of `submit --detach` runs, with its order on standard input."""
    from bigcluster.cli.submit import Order

    Order.decode(sys.stdin.buffer.read()).drive()


@app.command()
def status(result: Result, as_json: Json = False) -> None:
    """Show how far the run that writes RESULT is, or why it failed."""
    from bigcluster.cli.status import show_status

    show_status(result, as_json)


@app.command()
def demo() -> None:
    """Make a data set in a new folder, and cluster it."""
    from bigcluster.cli.demo import run_demo

    run_demo()


def _job(common: Common, cluster: Cluster) -> Job:
    job = Job(**asdict(common))
    if cluster.scheduler is not None:
        from bigcluster.clusters.existing import use_scheduler

        tls = cluster.tls_ca_file, cluster.tls_cert, cluster.tls_key
        return replace(job, cluster=partial(use_scheduler, cluster.scheduler, *tls))
    if cluster.workers is not None:
        from bigcluster.clusters.local import local_cluster
        from bigcluster.runtime.budget import default_budget

        start = partial(
            local_cluster, cluster.workers, memory_limit=job.memory_limit, dashboard=cluster.dashboard
        )
        # The plan of a run on threads, so that the number of workers has no bearing on the result.
        budget = str(default_budget()) if job.memory_limit is None else job.memory_limit
        return replace(job, cluster=start, memory_limit=budget)
    return job
