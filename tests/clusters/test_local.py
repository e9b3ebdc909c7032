"""Local worker processes, and how `--scheduler` reaches a cluster."""

import json
import os
import socket
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from distributed import Security

from bigcluster import KMeans, local_cluster
from bigcluster.clusters.servers import Invitation
from bigcluster.clusters.worker import as_flags
from bigcluster.errors import InputError

FIT = "fit -k 50 --max-iter 3 --quiet"


def worker_processes(client):
    return [psutil.Process(pid) for pid in client.run(os.getpid).values()]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="class")
def ports_before(listening):
    return listening([psutil.Process()])


@pytest.fixture(scope="class")
def client(ports_before, noise):
    with local_cluster(2, memory_limit="1GB") as client:
        client.wait_for_workers(2, timeout=90)
        yield client


class TestOneCluster:
    @pytest.fixture
    def tls_files(self, client):
        Path("cert.pem").write_text(client.security.tls_client_cert)
        Path("key.pem").write_text(client.security.tls_client_key)

    def test_it_listens_only_for_tls_on_loopback(self, client, ports_before, listening):
        addresses = listening([psutil.Process(), *worker_processes(client)]) - ports_before
        assert {f"tls://{address}" for address in addresses} == {client.scheduler.address, *client.nthreads()}
        assert all(address.startswith("127.0.0.1:") for address in addresses)

    def test_nobody_gets_in_without_its_credentials(self, client):
        stranger = Security.temporary().get_connection_args("client")["ssl_context"]
        anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        member = client.security.get_connection_args("client")["ssl_context"]
        for context in (stranger, anonymous):
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE

        def is_greeted(address, context):
            try:
                with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), 30) as plain:
                    if context is None:
                        plain.sendall(b"GET /health HTTP/1.0\r\n\r\n")
                        return b"HTTP" in plain.recv(100)
                    with context.wrap_socket(plain) as encrypted:
                        return bool(encrypted.recv(100))
            except (ssl.SSLError, ConnectionError):
                return False

        for address in (client.scheduler.address, *client.nthreads()):
            greeted = [is_greeted(address, context) for context in (None, anonymous, stranger, member)]
            assert greeted == [False, False, False, True]

    @pytest.mark.usefixtures("tls_files")
    @pytest.mark.parametrize("way", ["options", "configuration"])
    def test_scheduler_with_tls(self, client, run, noise, contents, configure, way):
        address = client.scheduler.address
        if way == "options":
            Path("scheduler.json").write_text(json.dumps({"address": address}))
            reach = "--scheduler scheduler.json --tls-ca-file cert.pem --tls-cert cert.pem --tls-key key.pem"
        else:
            tls = {"ca-file": "cert.pem", "client.cert": "cert.pem", "client.key": "key.pem"}
            configure({f"distributed.comm.tls.{name}": file for name, file in tls.items()})
            reach = f"--scheduler {address}"
        configure({"scheduler": "threads"})  # so that only --scheduler leads to the cluster

        def tasks():
            return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

        before = tasks()
        run(f"{FIT} --memory 1GB -o local.zarr", noise)
        assert tasks() == before
        assert run(f"{FIT} --memory 1GB -o remote.zarr {reach}", noise) == (0, "", "")
        assert tasks() > before
        assert contents("remote.zarr") == contents("local.zarr")

    @pytest.mark.usefixtures("tls_files")
    @pytest.mark.parametrize(
        ("reach", "cause"),
        [
            ("tls://{place}", "give --tls-ca-file, --tls-cert and --tls-key"),
            ("tcp://{place}", "cannot reach"),
            ("tls://{place} --tls-ca-file other.pem --tls-cert other.pem", "cannot reach"),
            ("tls://{place} --tls-ca-file cert.pem --tls-cert cert.pem --tls-key absent.pem", "absent.pem"),
            ("tls://{place} --tls-ca-file key.pem --tls-cert cert.pem --tls-key key.pem", "in PEM form"),
            ("tcp://{place} --tls-ca-file cert.pem --tls-cert cert.pem --tls-key key.pem", "not encrypted"),
            ("tls://me:hunter2@{place}", "no password"),
        ],
    )
    def test_a_wrong_way_in_is_one_line(self, client, run, noise, configure, reach, cause):
        other = Security.temporary()
        Path("other.pem").write_text(other.tls_client_cert + other.tls_client_key)
        configure({"distributed.comm.timeouts.connect": "0.5s"})
        reach = reach.format(place=client.scheduler.address.removeprefix("tls://"))
        code, _, err = run(f"{FIT} -o r.zarr --scheduler {reach}", noise)
        assert (code, err.count("\n")) == (2, 1)
        assert cause in err
        assert "hunter2" not in err

    def test_a_failed_task_leaves_its_arguments_out_of_the_log(self, client):
        with pytest.raises(ValueError, match="hunter2"):
            client.submit(int, "hunter2").result()
        logs = [file.path for each in worker_processes(client) for file in each.open_files() if file.fd == 2]
        assert len(logs) == 2
        assert not any("hunter2" in Path(log).read_text() for log in logs)

    def test_a_killed_worker_is_replaced(self, client, until):
        before = set(client.nthreads())
        worker_processes(client)[0].kill()
        until(lambda: set(client.nthreads()) - before)
        assert len(client.nthreads()) == 2


def test_workers_give_the_same_bits_and_leave_nothing(run, noise, contents, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    children = psutil.Process().children()
    for output, where in (("local", ""), ("workers", "--workers 2")):
        assert run(f"{FIT} -o {output}.zarr {where}", noise) == (0, "", "")
        assert run(f"predict local.zarr -q -o {output}-labels.zarr {where}", noise) == (0, "", "")
    assert contents("workers.zarr") == contents("local.zarr")
    assert contents("workers-labels.zarr") == contents("local-labels.zarr")
    assert psutil.Process().children() == children
    assert not any(contents(scratch).values())  # Dask leaves empty lock files.


def test_three_lines_need_no_main_guard(noise):
    Path("script.py").write_text(
        "from bigcluster import KMeans, local_cluster\n"
        "with local_cluster(1) as client:\n"
        f"    print(KMeans(5).fit({str(noise)!r}).counts_.sum(), "
        "*client.run(lambda dask_worker: dask_worker.state.executed_count > 0).values())\n"
    )
    script = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=120)
    assert (script.returncode, script.stdout, script.stderr) == (0, "200000 True\n", "")


def test_workers_end_after_a_killed_driver(start, noise, until, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    driver = start("fit -k 500 --n-init 100000 -o r.zarr --workers 1", noise)
    assert any("Solving" in line for line in driver.stderr)
    nursery, worker = psutil.Process(driver.pid).children(recursive=True)
    driver.kill()
    until(lambda: has_ended(worker) and has_ended(nursery), 30)
    assert not [
        file for file in tmp_path.rglob("*") if file.is_file() and b"PRIVATE KEY" in file.read_bytes()
    ]


def test_workers_that_cannot_start_are_a_clear_error(run, noise, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "nonsense")
    code, _, err = run(f"{FIT} -o r.zarr --workers 1", noise)
    assert (code, err.count("\n")) == (2, 1)
    assert "workers keep ending" in err


def test_work_never_falls_back_on_the_driver(noise, until, monkeypatch):
    def fit_after_the_cluster_failed():
        with local_cluster(1) as client:
            until(lambda: client.status == "closed")
            KMeans(5).fit(noise)

    monkeypatch.setenv("PYTHONHASHSEED", "nonsense")
    with pytest.raises(InputError, match="workers keep ending"):
        fit_after_the_cluster_failed()


def test_a_worker_that_comes_too_late_gives_up(tmp_path):
    security = Security.temporary()
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        address = f"tls://127.0.0.1:{closed_port.getsockname()[1]}"
        flags = as_flags(host="127.0.0.1", death_timeout=1, local_directory=str(tmp_path))
        worker = subprocess.run(
            [sys.executable, "-m", "bigcluster.clusters.worker", *flags],
            input=Invitation(address, security.tls_worker_cert, security.tls_worker_key).encode(),
            capture_output=True,
            timeout=60,
        )
    assert worker.returncode
    assert b"timed out" in worker.stderr.splitlines()[-1]


def test_a_dashboard_is_served_only_on_loopback(listening, caplog):
    before = listening([psutil.Process()])
    with local_cluster(1, dashboard=True) as client:
        (http,) = listening([psutil.Process()]) - before - {client.scheduler.address.removeprefix("tls://")}
    assert http.startswith("127.0.0.1:")
    assert f"http://{http}/status" in caplog.text


@pytest.mark.parametrize("workers", [0, 1.5, True, "2"])
def test_a_wrong_number_of_workers(workers):
    with pytest.raises(InputError, match="whole number"), local_cluster(workers):
        pass
