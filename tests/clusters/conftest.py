import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dask.config
import numpy as np
import psutil
import pytest
import zarr

from bigcluster.cli import run_command
from bigcluster.clusters.systems import SYSTEMS

SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=3 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def _until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value


@pytest.fixture(scope="session")
def until():
    return _until


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    """Gives a command's exit code, output and messages."""

    def run(command, *more):
        capsys.readouterr()
        return run_command([*command.split(), *map(str, more)]), *capsys.readouterr()

    return run


@pytest.fixture
def status(run):
    def status(result):
        code, out, _ = run("status --json", result)
        return json.loads(out) if code == 0 else {}

    return status


@pytest.fixture(scope="session")
def noise(tmp_path_factory):
    """Several blocks, on which k-means does not soon come to rest."""
    import bigcluster.engine  # noqa: F401 (so that no test waits for the compiler)

    path = tmp_path_factory.mktemp("data") / "noise.zarr"
    rows = np.random.default_rng(0).random((200_000, 16), np.float32)
    zarr.create_array(path, data=rows, chunks=(50_000, 16))
    return path


@pytest.fixture(scope="session")
def contents():
    return lambda path: {
        file.relative_to(path): file.read_bytes() for file in Path(path).rglob("*") if file.is_file()
    }


@pytest.fixture(scope="session")
def listening():
    """The TCP addresses on which these processes listen."""
    return lambda processes: {
        f"{each.laddr.ip}:{each.laddr.port}"
        for process in processes
        for each in process.net_connections("tcp")
        if each.status == psutil.CONN_LISTEN
    }


@pytest.fixture
def start():
    """Run a command in a process of its own."""
    with ExitStack() as stack:

        def start(command, *more):
            process = subprocess.Popen(
                [sys.executable, "-m", "bigcluster", *command.split(), *map(str, more)],
                stderr=subprocess.PIPE,
                text=True,
                # A test runner in the background would pass on an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def configure():
    """Change dask's configuration for this test."""
    assert SYSTEMS["slurm"].job_class  # Defaults that were loaded later would be undone with the change.
    with ExitStack() as stack:
        yield lambda settings: stack.enter_context(dask.config.set(settings))


class Slurm:
    def __call__(self, command):
        return subprocess.run(command.split(), capture_output=True, text=True).stdout

    def jobs(self, options=""):
        return self(f"squeue --noheader --format=%i {options}").split()

    def last_job(self):
        return max(map(int, self.jobs("--states=all")), default=0)

    def processes(self, job):
        lines = self(f"scontrol listpids {job}").splitlines()[1:]
        return [psutil.Process(int(line.split()[0])) for line in lines]

    def clear(self):
        self(f"scancel --user={getpass.getuser()}")
        self("scontrol update PartitionName=main State=UP")
        _until(lambda: not self.jobs())


@contextmanager
def _daemon(command, folder):
    with (
        (folder / f"{Path(command[0]).name}.out").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            yield
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()


def _free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


@pytest.fixture(scope="session")
def _slurm_server():
    path = f"{os.environ['PATH']}:/usr/sbin"
    programs = {name: shutil.which(name, path=path) for name in ("munged", "slurmctld", "slurmd", "sbatch")}
    if not all(programs.values()):
        reason = "SLURM is not installed (Debian's slurmctld, slurmd, slurm-client and munge)"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    with ExitStack() as stack:
        # Not pytest's own, whose path may be too long for a socket.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(1024))
        names = {"host": "localhost", "user": getpass.getuser()}
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder, ports=_free_ports(2), **names))
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(folder / "slurm.conf"))
        files = {
            "key-file": "key",
            "socket": "sock",
            "pid-file": "pid",
            "log-file": "log",
            "seed-file": "seed",
        }
        options = [f"--{option}={folder}/munge.{suffix}" for option, suffix in files.items()]
        stack.enter_context(_daemon([programs["munged"], "--foreground", "--force", *options], folder))
        _until((folder / "munge.sock").exists)
        stack.enter_context(_daemon([programs["slurmctld"], "-D"], folder))
        stack.enter_context(_daemon([programs["slurmd"], "-D", "-N", "localhost"], folder))
        slurm = Slurm()
        _until(lambda: slurm("sinfo --noheader --format=%T").strip() == "idle", 30)
        yield slurm


@pytest.fixture
def slurm(_slurm_server):
    """A real SLURM of one node with three cores, and an empty queue."""
    yield _slurm_server
    _slurm_server.clear()
