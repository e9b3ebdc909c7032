"""The options, each declared once, in groups that commands share."""

import inspect
from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import wraps
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from bigcluster.errors import InputError
from bigcluster.options import Effort, KMeansOptions, LeaderOptions, NanPolicy, Options, Precluster

METHODS: dict[str, type[Options]] = {kind.method: kind for kind in (KMeansOptions, LeaderOptions)}

Result = Annotated[str, Argument(metavar="RESULT", help="The result of a fit.")]
Nans = Annotated[NanPolicy, Option(help="Whether a row with NaN or infinity is an error or gets label -1.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object in place of the text.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the plan, and start and write nothing.")]
Dashboard = Annotated[
    bool, Option("--dashboard", help="Serve dask's dashboard, to every user of this machine.")
]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each parameter that is a dataclass, in place of that parameter."""
    parameters = inspect.signature(command).parameters
    groups = {name: each.annotation for name, each in parameters.items() if is_dataclass(each.annotation)}

    @wraps(command)
    def call(**values: Any) -> None:
        made = {
            name: group(**{field.name: values.pop(field.name) for field in fields(group)})  # type: ignore[operator]
            for name, group in groups.items()
        }
        command(**values, **made)

    flat = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        for each in (
            inspect.signature(parameter.annotation).parameters.values() if name in groups else [parameter]
        )
    ]
    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in flat}
    return call


@dataclass(frozen=True)
class Common:
    """Of every command that reads data. The names are those of a `Job`."""

    data: Annotated[str, Argument(metavar="DATA", help="A zarr array or .npy file with one row per point.")]
    output: Annotated[str, Option("-o", "--output", metavar="PATH", help="The zarr result to write.")]
    weights: Annotated[
        str | None, Option(metavar="PATH", help="A zarr array or .npy file of row weights.")
    ] = None
    array: Annotated[
        str | None, Option(metavar="NAME", help="The array to read, if DATA is a zarr group.")
    ] = None
    memory_limit: Annotated[
        str | None,
        Option(
            "--memory",
            metavar="SIZE",
            help="Peak memory of the process, or of each worker, such as 1GB. "
            "By default it follows the machine or the jobs.",
        ),
    ] = None
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace an earlier result, once the new one is whole.")
    ] = False
    as_json: Json = False
    quiet: Annotated[bool, Option("-q", "--quiet", help="Show no progress and no table.")] = False


@dataclass(frozen=True)
class Method:
    """The names are those of the methods' `Options`."""

    n_clusters: Annotated[
        int | None, Option("-k", "--n-clusters", metavar="K", help="kmeans: the number of clusters.")
    ] = None
    method: Annotated[
        Literal["kmeans", "leader"], Option(help="kmeans finds K clusters; leader groups by a radius.")
    ] = "kmeans"
    effort: Annotated[Effort, Option(help="kmeans: trade time for a lower error.")] = KMeansOptions.effort
    precluster: Annotated[Precluster, Option(help="kmeans: how the first pass summarises the rows.")] = (
        KMeansOptions.precluster
    )
    n_init: Annotated[int, Option(metavar="N", help="kmeans: try this many starts and keep the best.")] = (
        KMeansOptions.n_init
    )
    max_iter: Annotated[int, Option(metavar="N", help="kmeans: stop after this many iterations.")] = (
        KMeansOptions.max_iter
    )
    max_passes: Annotated[
        int | None, Option(metavar="N", help="kmeans: read the data at most this often, labels included.")
    ] = KMeansOptions.max_passes
    tol: Annotated[
        float, Option(metavar="X", help="kmeans: stop when the centres move less, relative to the variance.")
    ] = KMeansOptions.tol
    error_tol: Annotated[
        float | None, Option(metavar="X", help="kmeans: stop when the error changes by less than this share.")
    ] = KMeansOptions.error_tol
    seed: Annotated[int, Option(metavar="N", help="kmeans: the same seed gives the same result.")] = (
        KMeansOptions.seed
    )
    radius: Annotated[
        float | None,
        Option(
            metavar="X", help="leader: how far a row may be from its leader. By default it follows the data."
        ),
    ] = LeaderOptions.radius
    max_leaders: Annotated[int | None, Option(metavar="N", help="leader: the most clusters to make.")] = (
        LeaderOptions.max_leaders
    )
    nan_policy: Nans = "omit"

    def options(self, context: typer.Context) -> Options:
        own = {field.name: field for field in fields(METHODS[self.method])}
        foreign = {field.name for kind in METHODS.values() for field in fields(kind)} - own.keys()
        values = {}
        for parameter in context.command.params:
            name, flag = str(parameter.name), parameter.opts[0]
            source = context.get_parameter_source(name)
            if name in foreign and source and source.name == "COMMANDLINE":
                raise InputError(f"{flag} does not apply to --method {self.method}")
            if name in own:
                values[name] = getattr(self, name)
                if values[name] is None and own[name].default is MISSING:
                    raise InputError(f"--method {self.method} needs {flag}")
        return METHODS[self.method](**values)


@dataclass(frozen=True)
class Cluster:
    """Where `fit` and `predict` run, if not on local threads."""

    workers: Annotated[int | None, Option(metavar="N", help="Run on this many local processes.")] = None
    dashboard: Dashboard = False
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on a dask cluster: its address or scheduler file.")
    ] = None
    tls_ca_file: Annotated[str | None, Option(metavar="PATH", help="--scheduler: its CA's certificate.")] = (
        None
    )
    tls_cert: Annotated[str | None, Option(metavar="PATH", help="--scheduler: your certificate.")] = None
    tls_key: Annotated[str | None, Option(metavar="PATH", help="--scheduler: your private key.")] = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.scheduler is not None:
            raise InputError("give --workers or --scheduler, not both")
        if self.dashboard and self.workers is None:
            raise InputError("--dashboard needs --workers")
        if self.scheduler is None and (self.tls_ca_file or self.tls_cert or self.tls_key):
            raise InputError("TLS files need --scheduler: --workers makes credentials of its own")


@dataclass(frozen=True)
class Queue:
    """The names are those of a `Request`."""

    system: Annotated[Literal["slurm", "pbs", "sge", "lsf"], Option(help="The queue system.")] = "slurm"
    jobs: Annotated[int, Option(metavar="N", help="How many jobs to keep going, with a worker each.")] = 1
    cores: Annotated[int | None, Option(metavar="N", help="The cores of each job.")] = None
    job_memory: Annotated[
        str | None, Option(metavar="SIZE", help="The memory of each job. By default it follows --memory.")
    ] = None
    walltime: Annotated[
        str | None, Option(metavar="TIME", help="How long each job may run, such as 02:30:00 or 4h.")
    ] = None
    queue: Annotated[str | None, Option(metavar="NAME", help="The queue or partition.")] = None
    account: Annotated[str | None, Option(metavar="NAME", help="The account or project to charge.")] = None
    interface: Annotated[str | None, Option(metavar="NAME", help="The network to use, such as ib0.")] = None
    directives: Annotated[
        list[str] | None,
        Option("--directive", metavar="TEXT", help="One more, such as --directive=--qos=long. Repeatable."),
    ] = None
    log_dir: Annotated[
        str | None,
        Option(metavar="PATH", help="For the jobs' logs, on shared storage. [default: bigcluster-logs]"),
    ] = None


@dataclass(frozen=True)
class Detachment:
    detach: Annotated[
        bool, Option("--detach", help="Submit the driver as a job too, and return at once.")
    ] = False
    driver_walltime: Annotated[
        str | None, Option(metavar="TIME", help="--detach: how long its job may run. By default --walltime.")
    ] = None
    max_resubmits: Annotated[
        int, Option(metavar="N", min=0, help="--detach: how often it may go on in a new job.")
    ] = 10

    def __post_init__(self) -> None:
        if self.driver_walltime is not None and not self.detach:
            raise InputError("--driver-walltime needs --detach")
