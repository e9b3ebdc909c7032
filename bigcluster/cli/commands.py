"""The commands and their options. Nothing heavy is imported until one of them runs."""

from dataclasses import MISSING, fields
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from bigcluster.cli.job import Job
from bigcluster.errors import InputError
from bigcluster.options import Effort, KMeansOptions, LeaderOptions, NanPolicy, Options, Precluster

Method = Literal["kmeans", "leader"]
METHODS: dict[str, type[Options]] = {kind.method: kind for kind in (KMeansOptions, LeaderOptions)}

# Help is plain text, because rich's would more than double the time that it takes.
app = typer.Typer(
    add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
)

Data = Annotated[str, Argument(metavar="DATA", help="A zarr array or .npy file with one row per point.")]
Output = Annotated[str, Option("-o", "--output", metavar="PATH", help="The zarr result to write.")]
Weights = Annotated[str | None, Option(metavar="PATH", help="A zarr array or .npy file of row weights.")]
Array = Annotated[str | None, Option(metavar="NAME", help="The array to read, if DATA is a zarr group.")]
Nans = Annotated[NanPolicy, Option(help="Whether a row with NaN or infinity is an error or gets label -1.")]
Memory = Annotated[
    str | None,
    Option(
        "--memory",
        metavar="SIZE",
        help="Peak memory of the process, or of each worker, such as 1GB. By default it follows the machine.",
    ),
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this dask scheduler's workers.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an earlier result, once the new one is whole.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object in place of the table.")]
Quiet = Annotated[bool, Option("-q", "--quiet", help="Show no progress and no table.")]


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
def fit(
    context: typer.Context,
    data: Data,
    output: Output,
    n_clusters: Annotated[
        int | None, Option("-k", "--n-clusters", metavar="K", help="kmeans: the number of clusters.")
    ] = None,
    method: Annotated[Method, Option(help="kmeans finds K clusters; leader groups by a radius.")] = "kmeans",
    effort: Annotated[Effort, Option(help="kmeans: trade time for a lower error.")] = KMeansOptions.effort,
    precluster: Annotated[
        Precluster, Option(help="kmeans: how the first pass summarises the rows.")
    ] = KMeansOptions.precluster,
    n_init: Annotated[
        int, Option(metavar="N", help="kmeans: try this many starts and keep the best.")
    ] = KMeansOptions.n_init,
    max_iter: Annotated[
        int, Option(metavar="N", help="kmeans: stop after this many iterations.")
    ] = KMeansOptions.max_iter,
    max_passes: Annotated[
        int | None, Option(metavar="N", help="kmeans: read the data at most this often, labels included.")
    ] = KMeansOptions.max_passes,
    tol: Annotated[
        float, Option(metavar="X", help="kmeans: stop when the centres move less, relative to the variance.")
    ] = KMeansOptions.tol,
    error_tol: Annotated[
        float | None, Option(metavar="X", help="kmeans: stop when the error changes by less than this share.")
    ] = KMeansOptions.error_tol,
    seed: Annotated[
        int, Option(metavar="N", help="kmeans: the same seed gives the same result.")
    ] = KMeansOptions.seed,
    radius: Annotated[
        float | None,
        Option(
            metavar="X", help="leader: how far a row may be from its leader. By default it follows the data."
        ),
    ] = LeaderOptions.radius,
    max_leaders: Annotated[
        int | None, Option(metavar="N", help="leader: the most clusters to make.")
    ] = LeaderOptions.max_leaders,
    weights: Weights = None,
    array: Array = None,
    nan_policy: Nans = "omit",
    memory_limit: Memory = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Cluster the rows of DATA, and store labels and centres.

    Example: bigcluster fit points.zarr -k 100 -o result.zarr
    """
    job = Job(data, output, weights, array, memory_limit, scheduler, overwrite, as_json, quiet)
    job.fit(_method_options(context, method))


@app.command()
def predict(
    result: Annotated[str, Argument(metavar="RESULT", help="A result of an earlier fit.")],
    data: Data,
    output: Output,
    weights: Weights = None,
    array: Array = None,
    nan_policy: Nans = "omit",
    memory_limit: Memory = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Label the rows of DATA with the clusters of RESULT.

    Example: bigcluster predict result.zarr new.zarr -o labels.zarr
    """
    job = Job(data, output, weights, array, memory_limit, scheduler, overwrite, as_json, quiet)
    job.predict(result, nan_policy)


@app.command()
def demo() -> None:
    """Make a data set in a new folder, and cluster it."""
    from bigcluster.cli.demo import run_demo

    run_demo()


def _method_options(context: typer.Context, method: str) -> Options:
    """The parameters that share their names with the method's options."""
    own = {field.name: field for field in fields(METHODS[method])}
    foreign = {field.name for kind in METHODS.values() for field in fields(kind)} - own.keys()
    values = {}
    for parameter in context.command.params:
        name, flag = str(parameter.name), parameter.opts[0]
        source = context.get_parameter_source(name)
        if name in foreign and source and source.name == "COMMANDLINE":
            raise InputError(f"{flag} does not apply to --method {method}")
        if name in own:
            values[name] = context.params[name]
            if values[name] is None and own[name].default is MISSING:
                raise InputError(f"--method {method} needs {flag}")
    return METHODS[method](**values)
