import os
import shutil
import signal
import socket
import sys

import pandas as pd
import psutil
import pytest

import costmodel
from costmodel import InputError
from costmodel.outputs.stream_sweep import stream_sweep
from costmodel.studies import load_study
from costmodel.sweeps import cluster
from costmodel.sweeps.sweep import reduce_sweep
from costmodel.timing.engine import CompiledEngine
from tests.sweeps.test_every_column import STUDY as EVERY_COLUMN

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    with cluster.local_cluster(2) as workers, distributed.Client(workers, set_as_default=False) as client:
        yield client


def test_a_cluster_gives_the_local_result_and_compiles_once_a_worker(client, study, full, same, tmp_path):
    def logging_engine(job):
        with open(tmp_path / "compiled", "a") as log:
            print(os.getpid(), job.algorithm, job.buffer_kind, file=log)
        return CompiledEngine("auto")(job)

    same(reduce_sweep(study, scheduler=client.scheduler.address, engine=logging_engine, block_size=30), full)
    compiled = (tmp_path / "compiled").read_text().splitlines()
    assert len(compiled) == len(set(compiled))
    assert {int(line.split()[0]) for line in compiled} == set(client.run(os.getpid).values())
    for options in ({"top": 9}, {"pareto": True, "where": "size > 256", "breakdown": True}):
        same(reduce_sweep(study, scheduler=client, block_size=30, **options), reduce_sweep(study, **options))


def test_a_cluster_samples_uncertain_figures(client, study, same):
    rough = study | {"uncertain": {"sip.latency": "60%", "samples": 8}}
    on_cluster = reduce_sweep(rough, top=5, by="time_p95_s", scheduler=client, block_size=400)
    same(on_cluster, reduce_sweep(rough, top=5, by="time_p95_s"))


def test_a_local_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    listening = [c.laddr.ip for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert set(listening) == {"127.0.0.1"}


def test_workers_need_none_of_the_users_files(client, study_files, same, tmp_path):
    study = load_study(study_files / "study.yaml")
    shutil.rmtree(study_files)
    stream_sweep(study, tmp_path / "out", scheduler=client)
    same(pd.read_parquet(tmp_path / "out"), costmodel.sweep(study))


def test_a_mistake_found_on_a_worker_is_an_input_error(client, study):
    with pytest.raises(InputError, match=r"sip\.bandwidth"):
        reduce_sweep(study, {"lanes": [1, -1]}, top=1, scheduler=client)


def test_workers_of_another_release_are_refused(client, study, monkeypatch):
    monkeypatch.setattr(cluster, "release", lambda: "99.0")
    with pytest.raises(InputError, match="Install the same release"):
        reduce_sweep(study, top=1, scheduler=client)


def test_a_worker_killed_midway_changes_nothing(client, study, full, same, tmp_path):
    def killing(pid):
        counts = []

        def progress(count):
            counts.append(count)
            if len(counts) == 2:
                os.kill(pid, signal.SIGKILL)

        return progress

    first, second = client.run(os.getpid).values()
    on_cluster = reduce_sweep(study, pareto=True, scheduler=client, block_size=12, progress=killing(first))
    same(on_cluster, reduce_sweep(study, pareto=True))
    stream_sweep(study, tmp_path, scheduler=client, block_size=12, progress=killing(second))
    same(pd.read_parquet(tmp_path), full)
    assert not {first, second} & set(client.run(os.getpid).values())


def test_a_scheduler_with_no_workers(study, monkeypatch):
    monkeypatch.setattr(cluster, "NO_WORKER_SECONDS", 0.3)
    with cluster.local_cluster(0) as empty, pytest.raises(InputError, match="no workers"):
        reduce_sweep(study, top=1, scheduler=empty.scheduler_address)


def test_a_scheduler_that_does_not_answer(study, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.5)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no Dask scheduler answered"):
            reduce_sweep(study, top=1, scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")


def test_without_dask_the_extra_is_named(study, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"collective-costmodel\[cluster\]"):
        reduce_sweep(study, top=1, scheduler="local")


def test_every_column_is_the_local_one(client, same):
    whole, where = costmodel.sweep(EVERY_COLUMN), "win_rate > 0 or not feasible"
    same(costmodel.reduce_sweep(EVERY_COLUMN, where=where, scheduler=client), whole.query(where))
