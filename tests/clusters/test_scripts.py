"""Job scripts for every queue system. None of them needs a server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import zarr

from bigcluster.clusters import systems
from bigcluster.clusters.scripts import Request, Scripts, parse_walltime
from bigcluster.clusters.systems import SYSTEMS

DRY_RUN = "submit -k 5 -o r.zarr --dry-run --json"
WISHES = "--cores 8 --job-memory 16GB --walltime 1-02:30:00 --queue long --account lab --interface ib0"


@pytest.fixture
def dry_run(run, noise):
    def dry_run(options, *more):
        code, out, err = run(f"{DRY_RUN} {options}", *more, noise)
        assert code == 0, err
        return json.loads(out)

    return dry_run


@pytest.mark.parametrize(
    ("system", "mark", "directives"),
    [
        ("slurm", "#SBATCH", {"-p long", "-A lab", "--cpus-per-task=8", "--mem=15G", "-t 26:30:00"}),
        ("pbs", "#PBS", {"-q long", "-A lab", "-l select=1:ncpus=8:mem=15GB", "-l walltime=26:30:00"}),
        ("sge", "#$", {"-q long", "-P lab", "-l h_rt=26:30:00", "-cwd"}),
        ("lsf", "#BSUB", {"-q long", '-P "lab"', "-n 8", "-M 16000", "-W 26:30"}),
    ],
)
def test_every_system_gets_its_directives(dry_run, configure, snapshot, system, mark, directives):
    configure({"jobqueue.lsf.lsf-units": "mb"})
    plan = dry_run(f"--system {system} {WISHES} --detach", "--directive=-pe smp 8")
    assert plan["scripts"].keys() == {"driver", "worker"}
    for script in plan["scripts"].values():
        assert {f"{mark} {line}" for line in [*directives, "-pe smp 8"]} <= set(script.splitlines())
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    assert "--nthreads=8 --memory-limit=16000000000 --interface=ib0" in plan["scripts"]["worker"]
    assert plan["memory_per_worker"] == 11_200_000_000
    assert not snapshot()


def test_the_plan_is_that_of_the_fit(run, noise, snapshot):
    fit = "fit -k 50 --max-passes 3 --memory 1GB -o r.zarr --json"
    plan = json.loads(run(f"{fit} --dry-run --workers 2", noise)[1])
    assert not snapshot()
    assert json.loads(run(fit, noise)[1])["passes"] == 3
    labels = zarr.open_array("r.zarr/labels")
    assert (plan["n_blocks"], plan["block_rows"]) == (labels.nchunks, labels.chunks[0])
    assert (plan["bytes_per_pass"], plan["passes"]) == (200_000 * 16 * 4, "2 to 3")
    assert "Memory per worker: up to 1000MB" in run("fit -k 5 --memory 1GB -o new --dry-run", noise)[1]


def test_dasks_own_files_give_defaults_and_are_not_written_to(noise, tmp_path):
    (home := tmp_path / "dask").mkdir()
    (home / "site.yaml").write_text(
        "jobqueue:\n  slurm:\n    cores: 4\n    memory: 8GB\n    queue: short\n    account: lab\n"
        "    job-script-prologue: [module load python]\n    job-extra-directives: [--qos=low]\n"
    )
    command = [
        sys.executable,
        "-m",
        "bigcluster",
        *DRY_RUN.split(),
        "--queue=long",
        "--directive=--nice",
        noise,
    ]
    plan = json.loads(subprocess.check_output(command, env={**os.environ, "DASK_CONFIG": str(home)}))
    directives = {
        f"#SBATCH {line}" for line in ("--cpus-per-task=4", "-p long", "-A lab", "--qos=low", "--nice")
    }
    assert {*directives, "module load python"} <= set(plan["scripts"]["worker"].splitlines())
    assert plan["memory_per_worker"] == 5_600_000_000
    assert [file.name for file in home.iterdir()] == ["site.yaml"]


def test_the_jobs_memory_follows_from_a_budget(dry_run):
    plan = dry_run("--memory 7GB")
    assert plan["memory_per_worker"] == 7 * 10**9
    assert "#SBATCH --mem=10G" in plan["scripts"]["worker"]


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize(
    "name", ["a b", 'it\'s "$(touch hacked)" `touch hacked` \\ %s', "a\n#$ -hold\r\udcff"]
)
def test_paths_stay_text(system, name, tmp_path, monkeypatch):
    (folder := tmp_path / name).mkdir()
    (folder / "secret").write_text("fed")
    monkeypatch.chdir(folder)
    program = "import os, sys; print(ascii([os.getcwd(), sys.argv[1], input()]))"
    script = Scripts(Request(system, job_memory="1GB", log_dir="/logs")).script(
        "job", 60, ["-c", program, name], folder / "secret"
    )
    out = subprocess.check_output(["bash"], input=script, text=True, cwd=tmp_path)
    assert out.strip() == ascii([str(folder), name, "fed"])
    assert "\n#$ -hold" not in script
    assert not list(tmp_path.rglob("hacked"))


def test_no_input_or_output_is_named_in_a_script(dry_run, noise):
    for script in dry_run("--memory 1GB --detach")["scripts"].values():
        assert noise.name not in script
        assert "r.zarr" not in script


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (["--queue=a\n#SBATCH --hold"], "--queue must be a name"),
        (["--account=$(id)"], "--account must be a name"),
        (["--interface=a b"], "--interface must be a name"),
        (["--directive=--nice\ntouch hacked"], "--directive must be one line"),
        (["--directive=nice"], "--directive must be one line"),
        (["--log-dir=100%j"], "choose a --log-dir other"),
        (["--jobs=0"], "--jobs must be"),
        (["--cores=0"], "--cores must be"),
        (["--walltime=10:00"], "--walltime must be"),
        (["--walltime=0s"], "--walltime must be"),
        (["--detach", "--driver-walltime=soon"], "--driver-walltime must be"),
        (["--driver-walltime=1h"], "needs --detach"),
        (["--job-memory=lots"], "--job-memory must be"),
        (["--job-memory=1GB"], "at least --job-memory 1429MB"),
        (["--system=sge", "--cores=4"], "-pe smp 4"),
    ],
)
def test_a_mistake_is_one_line(run, noise, mistake, cause):
    code, out, err = run(f"{DRY_RUN} --memory 1GB", noise, *mistake)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_what_is_missing_is_named(run, noise, monkeypatch):
    assert "--job-memory 16GB" in run(DRY_RUN, noise)[2]
    monkeypatch.setenv("PATH", "")
    assert "there is no bsub here" in run("submit -k 5 -o r.zarr --memory 1GB --system lsf", noise)[2]
    systems._jobqueue.cache_clear()
    monkeypatch.setitem(sys.modules, "dask_jobqueue", None)
    assert 'pip install "bigcluster[jobqueue]"' in run(DRY_RUN, noise)[2]


@pytest.mark.parametrize(("text", "seconds"), [("00:01:30", 90), ("2-00:00:01", 172801), ("1.5h", 5400)])
def test_wall_times(text, seconds):
    assert parse_walltime("walltime", text) == seconds


@pytest.mark.parametrize(
    ("system", "accepted", "listed"),
    [
        ("pbs", "71.head01", "71.head01\n72.head01"),
        ("sge", 'Your job 71 ("w") has been submitted', "job-ID prior\n------\n  71 0.5 w\n  72 0.5 w"),
        ("lsf", "Job <71> is submitted to queue <q1>.", "JOBID USER STAT\n71 me RUN\n72 me PEND"),
    ],
)
def test_the_answers_of_other_systems_are_understood(system, accepted, listed, tmp_path, monkeypatch):
    """Stand-ins for their commands."""
    system = SYSTEMS[system]
    for command, answer in ((system.job_class.submit_command, accepted), (system.list_command, listed)):
        file = Path(command.split()[0])
        file.write_text(f"#!/bin/sh\necho '{answer}'\n")
        file.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert system.submit("", tmp_path) == "71"
    assert system.unfinished() == {"71", "72"}
    file.write_text("#!/bin/sh\necho cannot connect >&2; exit 1\n")
    assert system.unfinished() is None
