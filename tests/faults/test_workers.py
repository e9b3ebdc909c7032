"""Workers that die, freeze, come late or cannot do the work."""

import os
import signal
import threading
import time
from functools import cache
from importlib.metadata import version
from operator import add

import dask
import numpy as np
import pytest
from distributed import Client

from bigcluster import KMeans, engine
from bigcluster.errors import InputError, Outage
from bigcluster.options import KMeansOptions
from bigcluster.results import load_labels, new_result
from bigcluster.runtime import Dataset, Demand, show_progress
from bigcluster.runtime.crew import Crew
from bigcluster.sources import open_source

OPTIONS = KMeansOptions(n_clusters=100, max_passes=3)
STREAMED, RESIDENT = "330MB", "1GB"
HEAVY = Demand(work_per_row=10**4, row_bytes=0, result_bytes=8, driver_bytes=0)


def fit(store, limit, output):
    with new_result(output) as draft:
        data = engine.plan_fit(open_source(store), None, OPTIONS, limit)
        assert data.resident == (limit == RESIDENT)
        model = engine.fit(data, OPTIONS, draft.label_sink(data.n_rows, data.block_rows))
        draft.finish(model)
    labels = load_labels(output).compute(scheduler="sync")
    return [each.tobytes() for each in (model.centers, model.errors, labels)], model.passes


@pytest.fixture(scope="module")
def calm(store, tmp_path_factory):
    @cache
    def on_threads(limit):
        with dask.config.set(scheduler="threads"):
            return fit(store, limit, tmp_path_factory.mktemp("calm") / "result.zarr")

    return on_threads


class Saboteur:
    """Acts once in each phase: in a pass when its first rows are done, and else at the start."""

    def __init__(self, act):
        self.act, self.phases, self.open = act, [], []

    def start(self, phase, total):
        self.open.append(phase)
        if total is None:
            self.advance(1)

    def advance(self, n):
        if n and self.open[-1] not in self.phases:
            self.phases.append(self.open[-1])
            self.act(self.open[-1])

    def finish(self):
        self.open.pop()


def count_rows(data):
    return data.reduce("Count", lambda block: len(block.rows), add)


def test_a_worker_killed_in_each_phase(cluster, store, calm, tmp_path):
    cluster.resize(5)
    with show_progress(saboteur := Saboteur(lambda _: cluster.kill(next(iter(cluster.workers))))):
        found = fit(store, STREAMED, tmp_path / "result.zarr")
    assert found == calm(STREAMED)
    assert saboteur.phases == ["Summarising", "Solving", "Pass 2", "Pass 3"]


def test_all_workers_replaced_with_the_rows_that_they_held(cluster, store, calm, tmp_path):
    def replace(phase):
        if phase == "Sampling":
            cluster.kill(next(iter(cluster.workers)))
        elif phase == "Pass 2":
            cluster.kill(*cluster.workers)
            cluster.add()

    cluster.resize(2)
    first_crew = set(cluster.workers)
    with show_progress(saboteur := Saboteur(replace)):
        found = fit(store, RESIDENT, tmp_path / "result.zarr")
    assert found == calm(RESIDENT)
    assert "Pass 3" in saboteur.phases
    assert first_crew.isdisjoint(cluster.addresses())


def test_a_late_worker_takes_part_in_the_pass_under_way(cluster, store, calm, tmp_path):
    def has_read(dask_worker):
        return any("bigcluster-blocks" in str(event[0]) for event in dask_worker.state.log)

    def join(phase):
        if phase == "Summarising":
            cluster.resize(2)
            time.sleep(0.5)  # until the driver next asks who is there
        elif phase == "Solving":
            assert list(cluster.client.run(has_read).values()) == [True, True]

    cluster.resize(1)
    with show_progress(saboteur := Saboteur(join)):
        found = fit(store, STREAMED, tmp_path / "result.zarr")
    assert found == calm(STREAMED)
    assert "Solving" in saboteur.phases


def test_a_worker_that_was_given_up_writes_no_old_labels(cluster, store, tmp_path):
    frozen, labels = tmp_path / "frozen", tmp_path / "labels"
    labels.mkdir()

    class Files:
        def write(self, start, values):
            (labels / str(start)).write_text(str(values))

    def first(block):
        if not block.start and not frozen.exists():
            frozen.write_text(str(os.getpid()))
            signal.raise_signal(signal.SIGSTOP)
        return "old", 0

    def give_up():
        cluster.until(lambda: frozen.exists() and frozen.read_text())
        (name,) = (name for name, each in cluster.workers.items() if each.pid == int(frozen.read_text()))
        names.append(name)
        address = cluster.addresses()[name]

        async def remove(dask_scheduler):  # as it does when heartbeats have stopped for five minutes
            await dask_scheduler.remove_worker(address, stimulus_id="silent")

        cluster.client.run_on_scheduler(remove)

    cluster.resize(2)
    names, data = [], Dataset(open_source(store), None, HEAVY, RESIDENT)
    threading.Thread(target=give_up).start()
    data.label("First", first, add, Files())
    data.label("Second", lambda block: ("new", 0), add, Files())
    zombie = cluster.workers.pop(names[0])
    zombie.send_signal(signal.SIGCONT)
    zombie.wait(60)
    assert [path.read_text() for path in labels.iterdir()] == ["new"] * data.n_blocks


def test_the_default_budget_follows_the_first_worker_to_come(cluster, store):
    cluster.resize(0)
    cluster.add(memory="1GB")
    data = Dataset(open_source(store), None, HEAVY)
    assert (data.memory_limit, count_rows(data)) == (700_000_000, 600_000)

    greedy = Dataset(open_source(store), None, HEAVY._replace(driver_bytes=10**9), "2GB")
    with pytest.raises(InputError, match=r"^worker tcp.* limit of 1000MB, but .* workers with 20\d\dMB$"):
        count_rows(greedy)


def test_a_worker_with_other_data_under_the_path(cluster, tmp_path):
    cluster.resize(1)
    np.save(tmp_path / "rows.npy", np.zeros((10, 2)))
    data = Dataset(open_source(tmp_path / "rows.npy"), None, HEAVY)
    np.save(tmp_path / "rows.npy", np.ones((11, 2)))
    with pytest.raises(InputError, match=r"^worker tcp.* finds other data in .*rows.npy"):
        count_rows(data)


@pytest.mark.parametrize("late", [False, True])
def test_a_worker_of_another_version(cluster, store, tmp_path, late):
    (tmp_path / "bigcluster-0.0.1.dist-info").mkdir()
    (tmp_path / "bigcluster-0.0.1.dist-info/METADATA").write_text("Name: bigcluster\nVersion: 0.0.1\n")

    def join(phase=None):
        cluster.add(PYTHONPATH=str(tmp_path))
        cluster.settle()
        time.sleep(0.5)

    cluster.resize(1)
    if not late:
        join()
    message = f"^worker tcp.* runs bigcluster 0.0.1, but this is {version('bigcluster')}: [^\n]*$"
    with pytest.raises(Outage, match=message), show_progress(Saboteur(join)):
        count_rows(Dataset(open_source(store), None, HEAVY))
    cluster.resize(1)


def test_workers_that_leave_or_never_come(cluster, store):
    cluster.resize(1)
    message = r"^no worker joined tcp://127.* within 0.3 s"
    with dask.config.set({"bigcluster.worker-wait": "300ms"}):
        with pytest.raises(Outage, match=message), show_progress(Saboteur(lambda _: cluster.resize(0))):
            count_rows(Dataset(open_source(store), None, HEAVY))
        with pytest.raises(Outage, match=message):
            Dataset(open_source(store), None, HEAVY)


def test_tasks_that_dask_blames_for_deaths_are_tried_again_but_not_for_ever(cluster, store, tmp_path):
    def set_patience(count, dask_scheduler):
        dask_scheduler.allowed_failures = count

    def fatal(block):
        if not block.start and not (tmp_path / "spared").exists():
            if (tmp_path / "once").exists():
                (tmp_path / "spared").touch()
            os._exit(1)
        return len(block.rows)

    cluster.resize(5)
    cluster.client.run_on_scheduler(set_patience, 0)
    data = Dataset(open_source(store), None, HEAVY)
    try:
        with pytest.raises(InputError, match=r"^workers keep dying in this job, last tcp://127"):
            data.reduce("Die", fatal, add)
        (tmp_path / "once").touch()
        assert data.reduce("Die once", fatal, add) == 600_000
    finally:
        cluster.client.run_on_scheduler(set_patience, 3)
        cluster.kill(*cluster.workers.keys() - cluster.addresses().keys())


def test_a_tiny_fit_needs_no_worker(cluster):
    cluster.resize(0)
    with dask.config.set({"bigcluster.worker-wait": "1ms"}):
        fitted = KMeans(2).fit(np.array([[0.0], [1.0], [10.0], [11.0]]))
        assert fitted.cluster_centers_[fitted.predict(np.array([[9.0]]))] == 10.5


def test_a_closed_client(processes):
    client = Client(scheduler_file=processes.file, set_as_default=False)
    client.close()
    with pytest.raises(Outage, match="client is closed"):
        Crew(client)


def test_a_scheduler_that_dies(own_cluster, store):
    def kill(block):
        os.kill(scheduler, signal.SIGKILL)
        time.sleep(60)

    own_cluster.resize(1)
    scheduler = own_cluster.scheduler.pid
    own_cluster.client.close()
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        Client(scheduler_file=own_cluster.file),
        pytest.raises(Outage, match=r"^the cluster at tcp://127.* has gone"),
    ):
        Dataset(open_source(store), None, HEAVY).reduce("Kill", kill, add)
