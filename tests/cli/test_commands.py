import shlex
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import zarr
from scipy.spatial.distance import cdist


def stored(path):
    return {name: array[...] for name, array in zarr.open_group(path, mode="r").arrays()}


@pytest.mark.parametrize("data", ["points.npy", "points.zarr"])
def test_fit_stores_what_it_reports(run, points, data):
    report = run(f"fit {data} -k 3 -o r.zarr --json").json
    result = stored("r.zarr")
    distances = cdist(points, result["centers"])
    np.testing.assert_array_equal(result["labels"], distances.argmin(axis=1))
    np.testing.assert_array_equal(result["counts"], np.bincount(result["labels"]))
    assert sorted(result["counts"]) == [200, 300, 500]
    assert report["inertia"] == pytest.approx((distances.min(axis=1) ** 2).sum())
    assert (report["n_rows"], report["n_skipped"], report["n_clusters"]) == (1000, 0, 3)
    assert report["passes"] >= 1
    assert report["seconds"] > 0


def test_options_reach_the_fit(run, points):
    given = "--effort fast --precluster leader --n-init 2 --max-iter 7 --max-passes 5 --tol 0 --error-tol 0.5"
    options = run(f"fit points.npy -k 3 -o r.zarr {given} --seed 9 --memory 8GB --json").json["options"]
    expected = {"effort": "fast", "precluster": "leader", "n_init": 2, "max_iter": 7, "max_passes": 5}
    expected |= {"tol": 0, "error_tol": 0.5, "seed": 9, "memory_limit": 8 * 10**9, "nan_policy": "omit"}
    assert expected.items() <= options.items()


def test_the_table_goes_to_standard_output_and_progress_to_standard_error(run, points):
    code, out, err = run("fit points.npy -k 3 -o", "[red]r.zarr")
    assert code == 0
    assert sorted(line.split()[1] for line in out.splitlines()[2:5]) == ["200", "300", "500"]
    assert "Stopped after" in out
    assert out.endswith("Wrote [red]r.zarr\n")
    assert err.startswith("[")
    assert "\x1b" not in out + err


def test_quiet_prints_nothing(run, points):
    assert run("fit points.npy -k 3 -o r.zarr --quiet") == (0, "", "")


def test_weights_and_an_array_in_a_group(run, points):
    weights = np.random.default_rng(1).uniform(size=len(points))
    np.save("weights.npy", weights)
    group = zarr.create_group("group.zarr")
    group.create_array("wanted", data=points)
    group.create_array("other", data=-points)
    assert run("fit group.zarr --array wanted --weights weights.npy -k 1 -o r.zarr").code == 0
    np.testing.assert_allclose(stored("r.zarr")["centers"][0], np.average(points, axis=0, weights=weights))


def test_rows_with_nan_are_skipped_and_counted(run, points):
    points[[3, 700], 1] = np.nan, np.inf
    np.save("holes.npy", points)
    outcome = run("fit holes.npy -k 3 -o r.zarr --json --quiet")
    assert outcome.json["n_skipped"] == 2
    assert outcome.err == "warning: skipped 2 rows with NaN or infinity (label -1)\n"
    assert np.flatnonzero(stored("r.zarr")["labels"] == -1).tolist() == [3, 700]

    code, _, err = run("fit holes.npy -k 3 -o strict.zarr --nan-policy raise --quiet")
    assert (code, err.count("\n")) == (2, 1)
    assert "row 3" in err
    assert "nan_policy" not in err
    assert not Path("strict.zarr").exists()


def test_a_warning_of_the_engine_is_one_line(run):
    np.save("twins.npy", np.tile([[0.0], [1.0]], (5, 1)))
    code, _, err = run("fit twins.npy -k 3 -o r.zarr --quiet")
    assert (code, err.count("\n")) == (0, 1)
    assert err.startswith("warning: ")


def test_leader_keeps_rows_within_the_radius(run, points):
    assert "Leader radius: 2.5" in run("fit points.npy --method leader --radius 2.5 -o r.zarr").out
    result = stored("r.zarr")
    assert np.linalg.norm(points - result["centers"][result["labels"]], axis=1).max() <= 2.5


def test_predict_labels_new_rows(run, points):
    run("fit points.npy -k 3 -o r.zarr")
    np.save("new.npy", new := points[450:550] + 1)
    assert run("predict r.zarr new.npy -o labels.zarr --json").json["n_rows"] == 100
    labels, centers = stored("labels.zarr")["labels"], stored("r.zarr")["centers"]
    np.testing.assert_array_equal(labels, cdist(new, centers).argmin(axis=1))
    assert "Stopped" not in run("predict labels.zarr new.npy -o again.zarr").out


def test_overwrite(run, points):
    run("fit points.npy -k 3 -o r.zarr")
    assert run("fit points.npy -k 2 -o r.zarr --overwrite").code == 0
    assert len(stored("r.zarr")["centers"]) == 2


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fitt", "No such command"),
        ("fit", "DATA"),
        ("fit points.npy -k 3", "-o"),
        ("fit points.npy -o new", "needs -k"),
        ("fit points.npy -o new -k", "-k"),
        ("fit points.npy -o new -k three", "-k"),
        ("fit points.npy -o new -k 0", "-k must be"),
        ("fit points.npy -o new -k 1001", "1,001 clusters from only 1,000 rows"),
        ("fit points.npy -o new -k 1001 --dry-run", "1,001 clusters"),
        ("fit points.npy -o r.zarr -k 3 --dry-run", "--overwrite"),
        ("fit points.npy -o new -k 3 --workers 0", "--workers must be"),
        ("fit points.npy -o new -k 3 --workers 1000000", "--workers must be at most"),
        ("fit points.npy -o new -k 3 --workers 1 --scheduler file", "not both"),
        ("fit points.npy -o new -k 3 --dashboard", "needs --workers"),
        ("fit points.npy -o new -k 3 --tls-key key.pem", "need --scheduler"),
        ("fit points.npy -o new -k 3 --scheduler absent.json", "no scheduler file"),
        ("fit points.npy -o new -k 3 --scheduler points.npy", "holds no address"),
        ("status new", "no run is known"),
        ("fit points.npy -o new -k 3 --efort best", "--effort"),
        ("fit points.npy -o new -k 3 --effort most", "balanced"),
        ("fit points.npy -o new -k 3 --max-passes 1", "--max-passes must be"),
        ("fit points.npy -o new -k 3 --tol nan", "--tol must be"),
        ("fit points.npy -o new -k 3 --radius 1", "--radius does not apply to --method kmeans"),
        ("fit points.npy -o new --method leader --seed 0", "--seed does not apply to --method leader"),
        ("fit points.npy -o new --method leader --radius 0.01 --max-leaders 5", "--max-leaders"),
        ("fit points.npy -o new -k 3 --memory 1MB", "--memory"),
        ("fit points.npy -o new -k 3 --memory lots", "--memory"),
        ("fit points.npy -o new -k 3 --weights points.npy", "weights"),
        ("fit absent.zarr -o new -k 3", "absent.zarr"),
        ("fit r.zarr -o new -k 3 --array nothing", "nothing"),
        ("fit points.npy -o absent/new -k 3", "no folder"),
        ("fit points.npy -o r.zarr -k 3", "--overwrite"),
        ("fit points.npy -o points.zarr -k 3 --overwrite", "not a bigcluster result"),
        ("fit points.zarr -o points.zarr -k 3 --overwrite", "also an input"),
        ("fit r.zarr/centers -o r.zarr -k 2 --overwrite", "holds the input"),
        ("fit points.npy --weights r.zarr/labels -o r.zarr -k 2 --overwrite", "holds the input"),
        ("predict r.zarr points.npy -o r.zarr --overwrite", "also an input"),
        ("predict points.zarr r.zarr -o new", "not a bigcluster result"),
        ("predict r.zarr narrow.npy -o new", "2"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(run, points, snapshot, command, cause):
    run("fit points.npy -k 3 -o r.zarr")
    np.save("narrow.npy", points[:, :2])
    before = snapshot()
    code, out, err = run(command)
    (message,) = [line for line in err.splitlines() if not line.startswith("[")]
    assert (code, out) == (2, "")
    assert message.startswith("error: ")
    assert cause in message
    assert snapshot() == before


def test_a_stray_url_is_repeated_without_its_secrets(run):
    err = run("fit points.npy -k 3 -o r.zarr https://me:hunter2@127.0.0.1/a.zarr?signature=hunter2").err
    assert "127.0.0.1/a.zarr" in err
    assert "hunter2" not in err


def test_version_and_help(run):
    assert run("--version") == (0, f"bigcluster {version('bigcluster')}\n", "")
    assert run("") == run("--help")
    assert "predict" in run("").out


def test_the_demo_destroys_nothing_and_its_suggestions_work(run, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["bigcluster"])
    Path("bigcluster-demo").write_text("mine")
    code, out, _ = run("demo")
    assert code == 0
    assert Path("bigcluster-demo").read_text() == "mine"
    # Each column has unit variance within a group, so this is the error of the planted groups.
    assert stored("bigcluster-demo-2/result.zarr")["errors"].sum() == pytest.approx(4e6, rel=0.01)

    suggestions = [shlex.split(line)[1:] for line in out.partition("Try next:\n")[2].splitlines()]
    assert len(suggestions) >= 3
    for arguments in suggestions:
        if arguments[0] == "-c":
            exec(arguments[1])
        else:
            assert run("", *arguments).code == 0
