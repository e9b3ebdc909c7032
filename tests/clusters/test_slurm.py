"""`bigcluster submit` on a real SLURM."""

import json
import signal
import stat
from pathlib import Path

import psutil
import pytest

from bigcluster.results import read_status

SUBMIT = "submit --interface lo --job-memory 2GB -o r.zarr"
LOCAL = "fit --memory 1.4GB -o local.zarr"
SHORT, LONG = "-k 50 --max-iter 3", "-k 50 --max-iter 30 --tol 0 --error-tol 0"
ENDLESS = "-k 500 --n-init 100000"
LOGS = Path("bigcluster-logs")


def private_files(folder=LOGS):
    return list(folder.glob(".*"))


def test_work_starts_with_the_first_worker_and_gives_the_same_bits(slurm, run, noise, contents, monkeypatch):
    folder = Path('it\'s a "$(touch hacked)" `x` ;\n#SBATCH --hold').absolute()
    folder.mkdir()
    monkeypatch.chdir(folder)
    before = slurm.last_job()
    # The node has room for only one of these jobs.
    code, _, err = run(f"{SUBMIT} {SHORT} --jobs 3 --cores 2 --queue main --walltime 5m", noise)
    assert code == 0, err
    assert slurm.last_job() == before + 3
    assert not slurm.jobs("--states=pending,running")
    assert not private_files()
    assert not list(folder.parent.rglob("hacked"))
    assert run(f"{LOCAL} {SHORT}", noise)[0] == 0
    assert contents("r.zarr") == contents("local.zarr")


def test_a_worker_whose_job_ends_is_replaced(slurm, start, run, until, noise, contents, listening):
    driver = start(f"{SUBMIT} {LONG}", noise)
    until(lambda: slurm.jobs("--states=running"))
    (job,) = slurm.jobs()
    until(lambda: listening(slurm.processes(job)))
    addresses = listening([psutil.Process(driver.pid), *slurm.processes(job)])
    assert [address.partition(":")[0] for address in addresses] == ["127.0.0.1"] * 2
    (file,) = private_files()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    key = json.loads(file.read_text())["key"].splitlines()[1]
    assert key not in slurm(f"scontrol write batch_script {job} -")

    slurm(f"scancel {job}")  # what SLURM does at the wall time
    assert driver.wait(90) == 0, driver.stderr.read()
    assert slurm.last_job() == int(job) + 1
    assert not any(key in log.read_text() for log in LOGS.iterdir())
    run(f"{LOCAL} {LONG}", noise)
    assert contents("r.zarr") == contents("local.zarr")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_job(slurm, start, until, noise, number):
    driver = start(f"{SUBMIT} {ENDLESS} --jobs 3 --cores 2", noise)
    until(slurm.jobs)  # perhaps while the others are being submitted
    driver.send_signal(number)
    assert driver.wait(60) == 128 + number, driver.stderr.read()
    assert not slurm.jobs("--states=pending,running")
    assert not private_files()
    assert "Traceback" not in driver.stderr.read()


def test_workers_end_after_a_killed_driver(slurm, start, run, until, noise):
    driver = start(f"{SUBMIT} {ENDLESS}", noise)
    assert any("Solving" in line for line in driver.stderr)
    assert "running on" in run("status r.zarr")[1]
    driver.kill()
    until(lambda: not slurm.jobs(), 30)
    assert "killed on" in run("status r.zarr")[1]


def test_jobs_that_keep_dying_are_a_clear_error(slurm, run, noise, configure):
    configure({"jobqueue.slurm.job-script-prologue": ["echo no such module >&2; exit 1"]})
    before = slurm.last_job()
    code, _, err = run(f"{SUBMIT} {SHORT} --quiet", noise)
    assert (code, err.count("\n")) == (2, 1)
    assert "workers keep ending" in err
    assert "no such module" in err
    assert slurm.last_job() == before + 3
    assert not private_files()


@pytest.mark.parametrize("detach", ["", "--detach"])
@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ("-k 5 --queue absent", "invalid partition"),
        ("-k 200001", "only 200,000 rows"),
        ("-k 5 --memory 100MB", "too small"),
        ("-k 5 --weights absent.npy", "absent.npy"),
        ("-k 5 --log-dir /dev/null/logs", "--log-dir"),
    ],
)
def test_a_mistake_queues_nothing(slurm, run, noise, detach, mistake, cause):
    before = slurm.last_job()
    code, _, err = run(f"{SUBMIT} {mistake} {detach} --quiet", noise)
    assert (code, err.count("\n")) == (2, 1)
    assert cause in err
    assert slurm.last_job() == before
    assert not list(Path().rglob(".*"))


def test_a_detached_fit_goes_on_after_its_wall_time(slurm, run, status, until, noise, contents, monkeypatch):
    monkeypatch.setenv("DASK_BIGCLUSTER__CHECKPOINT_SECONDS", "0")
    command = f"{SUBMIT} {LONG} --detach --driver-walltime 16s --json"
    first = json.loads(run(command, noise)[1])["job_id"]
    until(lambda: status("r.zarr")["resumable"])
    # Without workers, the fit cannot finish in this job.
    slurm("scontrol update PartitionName=main State=DOWN")
    slurm("scancel --name=bigcluster-worker")
    until(lambda: read_status("r.zarr").state == "queued" and len(slurm.jobs()) == 1)
    (second,) = slurm.jobs("--name=bigcluster-driver")
    assert second != first
    assert status("r.zarr")["job_id"] == f"slurm job {second}"
    assert "already queued" in run(command, noise)[2]

    slurm("scontrol update PartitionName=main State=UP")
    until(lambda: not slurm.jobs())
    assert run("status r.zarr")[1] == "r.zarr: finished\n"
    assert "Resuming" in (LOGS / f"bigcluster-driver-{second}.err").read_text()
    assert not private_files()
    run(f"{LOCAL} {LONG}", noise)
    assert contents("r.zarr") == contents("local.zarr")


def test_a_detached_fit_resubmits_only_so_often(slurm, run, status, until, noise):
    run(f"{SUBMIT} {ENDLESS} --cores 3 --detach --driver-walltime 6s --max-resubmits 1", noise)
    until(lambda: not slurm.jobs())
    assert len(list(LOGS.glob("bigcluster-driver-*.err"))) == 2
    assert status("r.zarr")["failure"] == "the driver's wall time ran out after 2 jobs"
    assert not private_files()


def test_status_knows_of_a_job_that_never_ran(slurm, run, status, noise):
    run(f"{SUBMIT} {SHORT} --detach --directive=--hold", noise)
    assert status("r.zarr")["state"] == "queued"
    slurm("scancel --name=bigcluster-driver")
    assert "failed: its job left the queue" in run("status r.zarr")[1]
