import io
import logging

import numpy as np
import pytest
from rich.console import Console
from rich.progress import Progress

from bigcluster.cli import progress
from bigcluster.cli.messages import one_line_warnings, printable, respell
from bigcluster.cli.table import cluster_table
from bigcluster.model import Model


def model_with(centers, counts=None):
    counts = np.ones(len(centers), np.int64) if counts is None else counts
    spread = np.full(len(centers), float(np.ptp(centers)))
    arrays = {"centers": centers, "counts": counts, "weights": counts, "errors": spread, "radii": spread}
    return Model(method="kmeans", options={}, n_skipped=0, passes=1, **arrays)


@pytest.mark.parametrize("shape", [(1, 1), (3, 4), (20, 9), (21, 2), (4096, 768)])
@pytest.mark.parametrize("unit", [1e-200, 1e-7, 1, 1e6, 1e200])
def test_the_table_fits_80_columns_and_keeps_four_digits(shape, unit):
    centers = np.random.default_rng(0).normal(size=shape) * unit
    lines = cluster_table(model_with(centers, np.arange(shape[0]) * 10**6), 80)
    assert len(lines) <= 22
    assert max(map(len, lines)) <= 80
    for line in lines[2:]:
        if "|" in line:
            shown = [float(cell) for cell in line.partition("|")[2].removesuffix("...").split()]
            np.testing.assert_allclose(shown, centers[int(line.split()[0]), : len(shown)], rtol=5e-4)


@pytest.mark.parametrize(("offset", "dtype"), [(1e5, np.float32), (1.7e9, np.float64), (-1e14, np.float64)])
def test_centres_far_from_zero_can_be_told_apart(offset, dtype):
    centers = (offset + np.array([[0.25], [0.75]])).astype(dtype)
    shown = [float(line.split()[-1]) for line in cluster_table(model_with(centers), 80)[2:]]
    assert shown == centers[:, 0].tolist()


def test_a_long_table_shows_the_largest_and_smallest():
    lines = cluster_table(model_with(np.zeros((100, 1)), np.arange(100)), 80)
    assert [line.split()[0] for line in lines[2:]] == [*map(str, range(99, 89, -1)), "...", "2", "1", "0"]
    assert "87 more" in lines[12]


@pytest.mark.parametrize(
    ("python", "command_line"),
    [
        ("radius must be finite", "--radius must be finite"),
        ("raise max_iter or the radius.", "raise --max-iter or the radius."),
        ("max_iter=1,000 is a lot", "--max-iter 1,000 is a lot"),
        ('use nan_policy="omit".', "use --nan-policy omit."),
        ("pass overwrite=True", "pass --overwrite"),
        ("cannot read a/max_iter or max_iter.npy", "cannot read a/max_iter or max_iter.npy"),
        ("cannot read nan_policy", "cannot read nan_policy"),
    ],
)
def test_options_are_spelled_as_on_the_command_line(python, command_line):
    flags = {
        name: f"--{name}".replace("_", "-") for name in ("radius", "max_iter", "nan_policy", "overwrite")
    }
    assert respell(python, flags, ["fit", "nan_policy"]) == command_line


def test_text_cannot_act_on_the_terminal():
    assert printable("größe\x1b[2J\n\tb\udcff") == r"größe\x1b[2J b\udcff"


def test_a_notice_is_one_line(capsys):
    with one_line_warnings(str):
        logging.getLogger("bigcluster").warning("Compiling\nonce")
    assert capsys.readouterr().err == "Compiling once\n"


def test_a_log_gets_a_line_for_a_new_phase_and_then_only_now_and_again(capsys, monkeypatch):
    lines = progress.Lines()
    for number in range(1, 51):
        lines.start(f"Pass {number}", 4)
        lines.advance(1)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    lines.advance(1)
    told = [line.partition("] ")[2] for line in capsys.readouterr().err.splitlines()]
    assert told == ["Refining (pass 1)", "Refining (pass 50): 50%"]


def test_each_phase_has_one_bar():
    display = Progress(console=Console(file=io.StringIO()))
    bars = progress.Bars(display)
    bars.start("Solving", None)
    bars.start("Pass 1", 2)
    bars.advance(2)
    bars.finish()
    bars.finish()
    bars.start("Pass 2", 4)
    bars.advance(1)
    shown = [(task.description, task.percentage, task.finished) for task in display.tasks]
    assert shown == [("Solving", 100, True), ("Refining (pass 2)", 25, False)]
