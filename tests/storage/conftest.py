"""Real servers on loopback: SeaweedFS for S3, a web server with TLS, and a proxy that fails on request."""

import http.client
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from uuid import uuid4

import numpy as np
import psutil
import pytest
import zarr

from bigcluster.cli import run_command
from bigcluster.sources import requests

KEY, SECRET = "dummy-key-1f2e", "dummy-secret-9c8d"


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch, tmp_path):
    """No test may find the user's credentials, a cloud's endpoint or a metadata service."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",  # botocore's own retries pause for seconds
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("fsspec.config.conf", {})
    monkeypatch.chdir(tmp_path)
    requests.file_system.cache_clear()
    yield
    requests.file_system.cache_clear()


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


@pytest.fixture(scope="session")
def s3_server():
    """The port of an S3 server, and a client of it that shares no code with bigcluster."""
    if not (weed := shutil.which("weed")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("SeaweedFS (weed) is not on PATH")
    import s3fs

    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        credentials = [{"accessKey": KEY, "secretKey": SECRET}]
        identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            "master.peers": "none",  # or it waits for an election
            "volume.max": 20,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": f"{folder}/filer.sock",
            "s3": "true",
            "s3.config": f"{folder}/s3.json",
            "s3.localSocket": f"{folder}/s3.sock",
            "s3.port.iceberg": 0,
        }
        command = [weed, "server", *(f"-{name}={value}" for name, value in options.items())]
        process = subprocess.Popen(command, cwd=folder, env={"HOME": folder}, stdout=log, stderr=log)

        def await_server(attempt):
            deadline = time.monotonic() + 90
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(OSError):
                    return attempt()
                time.sleep(0.1)
            return pytest.fail(Path(folder, "log").read_text())

        try:
            await_server(lambda: socket.create_connection(("127.0.0.1", ports["s3.port"])).close())
            assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
                patch.setenv("NO_PROXY", "127.0.0.1")
                endpoint = f"http://127.0.0.1:{ports['s3.port']}"
                client = s3fs.S3FileSystem(
                    key=KEY, secret=SECRET, endpoint_url=endpoint, use_listings_cache=False
                )
                client.call_s3("create_bucket", Bucket="tests")
                for _ in range(3):  # After its first write it refuses others for some seconds.
                    await_server(lambda: client.pipe_file("tests/ready", os.urandom(2**16)))
            yield ports["s3.port"], client
        finally:
            process.kill()
            process.wait()
            for name, port in ports.items():  # No option moves these sockets.
                Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)


class Bucket(NamedTuple):
    url: str
    client: object

    def upload(self, name):
        path = Path(name)
        files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
        self.client.pipe({f"{self.url}/{file}": file.read_bytes() for file in files})
        return f"{self.url}/{name}"

    def files(self, name=""):
        start = f"{self.url}/{name}".rstrip("/").removeprefix("s3://") + "/"
        return {
            key.removeprefix(start): self.client.cat_file(key)
            for key in self.client.find(start)
            if key.startswith(start)
        }


@pytest.fixture
def bucket(s3_server, monkeypatch, _only_loopback):
    """An empty prefix of the test's own."""
    port, client = s3_server
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    return Bucket(f"s3://tests/{uuid4().hex}", client)


class Handler(BaseHTTPRequestHandler):
    """Logs requests in `server.seen`. `server.fault(method, path)` may give a status, "drop" or "cut"."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path))
        fault = self.server.fault(self.command, self.path)
        status, headers, data = (fault, {}, b"") if isinstance(fault, int) else self.answer(body)
        if fault in ("drop", "cut"):  # after the request took effect
            self.close_connection = True
            if fault == "drop":
                return
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(data)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond

    def log_message(self, *arguments):
        pass


class Files(Handler):
    def answer(self, body):
        file = self.server.root / unquote(urlsplit(self.path).path).lstrip("/")
        if not file.is_file():
            return 404, {}, b""
        data, headers = file.read_bytes(), {"ETag": f'"{file.stat().st_mtime_ns}"'}
        if self.server.has_ranges and (
            match := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        ):
            first, last = match.groups()
            return (
                206,
                headers,
                data[int(first) : int(last or len(data)) + 1] if first else data[-int(last) :],
            )
        return 200, headers, data


class Forward(Handler):
    def answer(self, body):
        connection = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        connection.request(self.command, self.path, body, headers)
        response = connection.getresponse()
        data, headers = response.read(), dict(response.getheaders())
        connection.close()
        headers.pop("Transfer-Encoding", None)
        return response.status, headers, data


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, address):
        """Clients hang up."""


@contextmanager
def serving(handler, tls=None, **settings):
    with Server(("127.0.0.1", 0), handler) as server:
        vars(server).update(settings, seen=[], fault=lambda method, path: None)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def web(tmp_path):
    """Serves the test's folder."""
    with serving(Files, root=tmp_path, has_ranges=True) as server:
        yield server


@pytest.fixture
def secure_web(tmp_path):
    """The same with TLS, under the authority in ca.pem."""
    import trustme

    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with serving(Files, context, root=tmp_path, has_ranges=True) as server:
        yield server


@pytest.fixture
def proxy(s3_server, bucket, monkeypatch):
    """Between bigcluster and the S3 server."""
    with serving(Forward, upstream=s3_server[0]) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


@pytest.fixture
def now_and_then():
    """A fault for every fifth request, of each kind in turn."""
    faults = [fault for kind in (503, "drop", 500, "cut", 429) for fault in (None, None, kind, None, None)]
    turns = iter(range(10**9))
    return lambda method, path: faults[next(turns) % len(faults)]


@pytest.fixture
def rows():
    """Also stored as x.zarr, in 6 chunks, and as x.npy."""
    values = np.random.default_rng(0).normal(size=(60_000, 6)).astype(np.float32)
    zarr.create_array("x.zarr", data=values, chunks=(10_000, 6))
    np.save("x.npy", values)
    return values


@pytest.fixture
def run(capsys):
    """Run a command, check its exit code, and give all that it printed."""

    def run(command, code=0):
        capsys.readouterr()
        found = run_command(command.split())
        text = "".join(capsys.readouterr())
        assert found == code, text
        assert SECRET not in text
        assert KEY not in text
        return text

    return run


@pytest.fixture
def files():
    return lambda name: {
        file.relative_to(name).as_posix(): file.read_bytes()
        for file in Path(name).rglob("*")
        if file.is_file()
    }
