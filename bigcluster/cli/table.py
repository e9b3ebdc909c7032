"""The closing table, shortened to fit the terminal."""

import math
import shutil
from collections.abc import Iterable

import numpy as np

from bigcluster.cli.messages import plural, printable
from bigcluster.model import Model

_MOST_LINES, _LARGEST, _SMALLEST = 20, 10, 3
_GAP, _MORE = "  ", "..."
_LEAST_DIGITS = 4

_STOP_REASONS = {
    "no_change": "no row changed its cluster",
    "tol": "the centres barely moved (--tol)",
    "error_tol": "the error barely changed (--error-tol)",
    "max_iter": "no iterations were left (--max-iter)",
    "max_passes": "no passes were left (--effort, --max-passes)",
}


def closing_text(model: Model, seconds: float, output: str, *, fitted: bool) -> str:
    n_clusters, n_features = model.centers.shape
    lines = [
        *cluster_table(model, shutil.get_terminal_size().columns),
        "",
        f"{plural(model.n_rows, 'row')} of {plural(n_features, 'column')} "
        f"in {plural(n_clusters, 'cluster')}; {plural(model.passes, 'pass', 'passes')}, {seconds:.1f} s.",
        f"Sum of squared distances (inertia): {model.inertia:.7g}",
    ]
    if "radius" in model.details:
        lines.append(f"Leader radius: {model.details['radius']:.7g}")
    if fitted and "stop_reason" in model.details:
        iterations = plural(model.details["n_iter"], "iteration")
        lines.append(f"Stopped after {iterations}: {_STOP_REASONS[model.details['stop_reason']]}.")
    return "\n".join([*lines, f"Wrote {printable(output)}"])


def cluster_table(model: Model, width: int) -> list[str]:
    n_clusters, n_features = model.centers.shape
    shown = np.arange(n_clusters)
    if n_clusters > _MOST_LINES:
        by_size = np.argsort(-model.counts, kind="stable")
        shown = np.concatenate([by_size[:_LARGEST], by_size[-_SMALLEST:]])

    n_labelled = max(int(model.counts.sum()), 1)
    columns = [
        _column("cluster", map(str, shown)),
        _column("size", (f"{count:,}" for count in model.counts[shown])),
        _column("share", (_share(count / n_labelled) for count in model.counts[shown])),
        _column("radius", (_number(radius, _LEAST_DIGITS) for radius in model.radii[shown])),
    ]
    lines = [_GAP.join(cells) + "  |" for cells in zip(*columns, strict=True)]
    heading = " " * len(lines[0]) + " centre"

    for feature in range(n_features):
        name = printable(model.feature_names[feature]) if model.feature_names else f"x{feature}"
        values = model.centers[shown, feature]
        digits = _digits_to_tell_apart(values)
        cells = _column(name, (_number(value, digits) for value in values))
        longer = [line + (_GAP if feature else " ") + cell for line, cell in zip(lines, cells, strict=True)]
        room = width if feature == n_features - 1 else width - len(_GAP + _MORE)
        if feature and len(longer[0]) > room:
            heading += f" ({feature} of {n_features:,} columns)"
            lines = [line + _GAP + _MORE for line in lines]
            break
        lines = longer

    if len(shown) < n_clusters:
        n_hidden = n_clusters - len(shown)
        lines.insert(1 + _LARGEST, f"{_MORE:>7}  {n_hidden:,} more, between the largest and the smallest")
    return [heading, *lines]


def _column(title: str, values: Iterable[str]) -> list[str]:
    cells = [title, *values]
    width = max(map(len, cells))
    return [cell.rjust(width) for cell in cells]


def _share(fraction: float) -> str:
    return "<0.1%" if 0 < fraction < 0.001 else f"{fraction:.1%}"


def _digits_to_tell_apart(values: np.ndarray) -> int:
    """Values far from zero, such as times and coordinates, differ only in their later digits."""
    low, high = float(values.min()), float(values.max())
    if not 0 < high - low < math.inf:
        return _LEAST_DIGITS
    shared = math.floor(math.log10(max(abs(low), abs(high)) / (high - low)))
    return min(_LEAST_DIGITS + max(shared, 0), np.finfo(values.dtype).precision + 2)


def _number(value: float, digits: int) -> str:
    if value == 0:
        return "0"
    if 10 ** (digits - 1) <= abs(float(value)) < 1e10:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".removesuffix(".")
