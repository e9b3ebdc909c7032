"""Whole commands by URL. Each result is compared, file by file, with a calm local run's."""

import os
import subprocess
import sys
import time
from pathlib import Path

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster

import bigcluster
from bigcluster.errors import InputError, Outage
from bigcluster.results import Draft, load_labels, read_status
from bigcluster.sources import open_source, requests

FIT = "-k 40 --max-iter 4 --memory 1GB"


@pytest.fixture
def calm(run, rows, files):
    run(f"fit x.zarr {FIT} -o calm.zarr")
    return files("calm.zarr")


def test_fit_and_predict_from_and_to_s3(run, bucket, calm, files):
    run(f"fit {bucket.upload('x.zarr')} {FIT} -o {bucket.url}/r.zarr")
    assert bucket.files("r.zarr") == calm
    assert {key.split("/")[0] for key in bucket.files()} == {"x.zarr", "r.zarr"}
    assert read_status(f"{bucket.url}/r.zarr").state == "finished"

    np.save("w.npy", np.arange(60_000.0))
    run("predict calm.zarr x.npy --weights w.npy --memory 1GB -o p.zarr")
    data, weights = bucket.upload("x.npy"), bucket.upload("w.npy")
    run(f"predict {bucket.url}/r.zarr {data} --weights {weights} --memory 1GB -o {bucket.url}/p.zarr")
    assert bucket.files("p.zarr") == files("p.zarr")


def test_python_fits_predicts_saves_and_loads(bucket, rows):
    url, local = bucket.upload("x.zarr"), bigcluster.KMeans(5, max_iter=3, random_state=0).fit("x.zarr")
    bigcluster.KMeans(5, max_iter=3, random_state=0).fit(url).save(f"{bucket.url}/m.zarr")
    loaded = bigcluster.load(f"{bucket.url}/m.zarr")
    np.testing.assert_array_equal(loaded.cluster_centers_, local.cluster_centers_)
    np.testing.assert_array_equal(loaded.predict(url).compute(), local.predict(rows))


def test_s3_that_fails_now_and_then(run, bucket, proxy, now_and_then, calm):
    proxy.fault = now_and_then
    run(f"fit {bucket.upload('x.zarr')} {FIT} -o {bucket.url}/r.zarr")
    assert bucket.files("r.zarr") == calm
    assert len(proxy.seen) > 50


def test_a_web_server_that_fails_now_and_then(run, web, now_and_then, calm, files):
    web.fault = now_and_then
    for name in ("x.zarr", "x.npy"):
        run(f"fit {web.url}/{name} {FIT} -o r.zarr --overwrite")
        assert files("r.zarr") == calm
    np.testing.assert_array_equal(load_labels(f"{web.url}/r.zarr"), load_labels("calm.zarr"))


def test_https_needs_a_trusted_certificate(run, secure_web, calm, files):
    command = f"fit {secure_web.url}/x.zarr {FIT} -o r.zarr"
    assert "certificate is not trusted" in run(command, 2)
    trusting = os.environ | {"SSL_CERT_FILE": "ca.pem"}
    subprocess.run([sys.executable, "-m", "bigcluster", *command.split()], env=trusting, check=True)
    assert files("r.zarr") == calm


def test_an_outage_keeps_the_checkpoint_and_no_secret(run, web, calm, files, monkeypatch):
    def read_again(draft, model):
        web.fault = lambda method, path: 403
        open_source(url)

    url = f"{web.url}/x.zarr?sig=hush".replace("//", "//me:hush@")
    with monkeypatch.context() as patch, dask.config.set({"bigcluster.checkpoint-seconds": 0}):
        patch.setattr(Draft, "finish", read_again)
        text = run(f"fit {url} {FIT} -o r.zarr", 2)
    assert "403 Forbidden" in read_status("r.zarr").failure
    assert not any(b"hush" in value for value in [text.encode(), *files(".r.zarr.partial").values()])

    web.fault = lambda method, path: None
    assert "Resuming" in run(f"fit {url.replace('hush', 'renewed')} {FIT} -o r.zarr")
    assert files("r.zarr") == calm


@pytest.mark.parametrize("change", ["nothing", "the model", "the data"])
def test_a_stopped_prediction_resumes_only_if_nothing_changed(run, rows, calm, files, monkeypatch, change):
    def fail(draft, model):
        raise Outage("the disk has gone")

    command = "predict calm.zarr x.npy --memory 1GB -o"
    with monkeypatch.context() as patch, dask.config.set({"bigcluster.checkpoint-seconds": 0}):
        patch.setattr(Draft, "finish", fail)
        run(f"{command} r.zarr", 2)
    run("fit x.npy -k 70000 -o r.zarr", 2)  # A mistake costs no checkpoint.
    if change == "the model":
        run(f"fit x.zarr {FIT} --seed 1 -o calm.zarr --overwrite")
    if change == "the data":
        np.save("x.npy", rows[::-1])
    assert ("Resuming" if change == "nothing" else "Starting afresh") in run(f"{command} r.zarr")
    run(f"{command} direct.zarr")
    assert files("r.zarr") == files("direct.zarr")


def test_a_killed_run_on_s3_goes_on(run, bucket, proxy, calm):
    def kill_within_the_second_labelling(method, path):
        if method == "PUT" and "/checkpoint/passes-" in path:
            recorded.append(path)
        if method == "PUT" and "/labels/c/" in path and len(recorded) >= 2:
            process.kill()

    recorded, command = [], f"fit {bucket.upload('x.zarr')} {FIT} -o {bucket.url}/r.zarr"
    proxy.fault = kill_within_the_second_labelling
    eager = os.environ | {"DASK_BIGCLUSTER__CHECKPOINT_SECONDS": "0"}
    process = subprocess.Popen([sys.executable, "-m", "bigcluster", *command.split()], env=eager)
    assert process.wait(120) == -9
    proxy.fault = lambda method, path: None
    time.sleep(0.1)  # for its last requests
    assert read_status(f"{bucket.url}/r.zarr").state == "dead"
    with pytest.raises(InputError, match="No such file"):
        bigcluster.load(f"{bucket.url}/r.zarr")
    assert "Resuming" in run(command)
    assert bucket.files("r.zarr") == calm


def test_workers_use_their_own_credentials(run, bucket, calm):
    def forget_secret():
        os.environ["AWS_SECRET_ACCESS_KEY"] = "wrong"
        requests.file_system.cache_clear()

    options = {"threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None, "memory_limit": "2GB"}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster, set_as_default=False) as client:
        command = (
            f"fit {bucket.upload('x.zarr')} {FIT} --scheduler {cluster.scheduler_address} -o {bucket.url}"
        )
        run(f"{command}/r.zarr")
        assert bucket.files("r.zarr") == calm
        client.run(forget_secret)
        assert "from worker tcp://127.0.0.1" in run(f"{command}/r2.zarr", 2)


def test_a_profile_gives_the_credentials(run, bucket, rows, monkeypatch):
    key, secret = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    Path("keys").write_text(f"[lab]\naws_access_key_id = {key}\naws_secret_access_key = {secret}\n")
    command = f"fit {bucket.upload('x.npy')} -k 1 -o r.zarr"
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "403" in run(command, 2)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "keys")
    monkeypatch.setenv("AWS_PROFILE", "lab")
    run(command)


def test_impossible_outputs_are_refused(run, bucket, web, rows):
    data = bucket.upload("x.zarr")
    before = bucket.files()
    for output, cause in {
        f"{web.url}/r.zarr?sig=hush": "s3:// or gs://",
        "s3://tests": "BUCKET/NAME",
        f"{data}/": "also an input",
        f"{data}/c": "inside the input",
        bucket.url: "holds the input",
    }.items():
        text = run(f"fit {data} -k 2 --overwrite -o {output}", 2)
        assert cause in text
        assert "hush" not in text
    assert "not a bigcluster result" in run(f"fit x.npy -k 2 --overwrite -o {data}", 2)
    assert "no such bucket" in run("fit s3://absent/x.zarr -k 2 -o r.zarr", 2)
    assert "60,000" in run(f"fit {data} -k 70000 -o {bucket.url}/r.zarr", 2)
    assert bucket.files() == before
