import io
import json
import os
import pty
import subprocess
import sys

import pandas as pd
import pytest

import costmodel
from costmodel import InputError
from costmodel.inputs.shipped import shipped
from schedules.algorithms import built_in

RING = "levels: [{name: net, topology: ring, shape: 4, bandwidth: 1 GB/s, latency: 1 us}]"


def imported_by(cli, *args):
    done = cli(*args, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0, done.stderr[-500:]
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_imports_nothing_heavy(cli):
    modules = imported_by(cli, "--help")
    assert "typer" in modules
    assert not modules & {"numba", "pandas", "matplotlib", "pyarrow", "scipy"}


def test_a_sweep_to_a_file_imports_nothing_needless(cli):
    modules = imported_by(cli, "sweep", "buffer-kinds", "-o", "out.parquet")
    assert "pyarrow" in modules
    assert not modules & {"matplotlib", "rich", "simpy", "hypothesis", "dask", "jinja2", "scipy.stats"}


def test_a_pipe_gets_csv_and_a_file_gets_the_same(invoke, tmp_path):
    piped = invoke("sweep", "buffer-kinds")
    header, first, *_ = piped.splitlines()
    assert header == "buffer_kind,sip_topology,n_sips,n_elem,bytes_per_pe,latency_ns"
    assert first.startswith("hbm,torus_2d,6,128,256,")
    assert invoke("sweep", "buffer-kinds", "-o", "new/a.csv", "--plot", "new/a.png") == ""
    assert (tmp_path / "new/a.csv").read_text() == piped
    assert (tmp_path / "new/a.png").read_bytes().startswith(b"\x89PNG")


def test_a_terminal_gets_a_readable_table():
    ours, theirs = pty.openpty()
    subprocess.run([sys.executable, "-m", "costmodel", "sweep", "buffer-kinds"], stdout=theirs, check=True)
    shown = os.read(ours, 65536).decode()
    os.close(ours), os.close(theirs)
    assert "64 KiB" in shown and "," not in shown


def test_the_event_engine_gives_the_same_table(invoke):
    model, event = (
        pd.read_csv(io.StringIO(invoke("sweep", "topologies", "--set", "size=4KiB", "--engine", engine)))
        for engine in ("model", "event")
    )
    assert len(model) == 3
    assert event.time_s.tolist() == pytest.approx(model.time_s.tolist(), rel=1e-9)


def test_the_breakdown_adds_up(invoke):
    table = pd.read_csv(io.StringIO(invoke("sweep", "topologies", "--breakdown", "--threads", 1)))
    assert table.filter(like="time_s.").sum(axis=1).tolist() == pytest.approx(table.time_s.tolist())


@pytest.mark.parametrize(
    "option", [("-o", "out.xlsx"), ("--plot", "out.gif"), ("--set", "plot={x: sise}", "--plot", "a.png")]
)
def test_a_bad_output_is_refused_before_any_pricing(invoke, monkeypatch, option):
    monkeypatch.setattr("costmodel.sweeps.sweeper.Sweeper.price", lambda *_: pytest.fail("priced"))
    with pytest.raises(InputError, match=r"must end in|\.csv|not a column"):
        invoke("sweep", "topologies", *option)


@pytest.mark.parametrize("engine", ["model", "event"])
def test_predict_gives_the_textbook_ring(invoke, tmp_path, engine):
    (tmp_path / "m.yaml").write_text(RING)
    flags = ("predict", "-m", "m.yaml", "--algorithm", "ring", "--size", "8 KB", "--engine", engine)
    prediction = json.loads(invoke(*flags, "--set", "net.latency=3us", "--json"))
    assert prediction["time_s"] == pytest.approx(6 * (3e-6 + 2000 / 1e9))
    assert (prediction["size"], prediction["n_ranks"], prediction["collective"]) == (8000, 4, "all_reduce")
    assert "18 us" in invoke(*flags)


def test_predict_takes_levels_and_names_its_choice(invoke):
    prediction = json.loads(
        invoke("predict", "-m", "nvlink_cluster", "--over", "gpu", "--n-elem", 1024, "--json")
    )
    assert (prediction["n_ranks"], prediction["size"]) == (8, 2048)
    assert prediction["chosen"] in built_in()
    assert sum(prediction["breakdown"].values()) == pytest.approx(prediction["time_s"])


def test_predicts_parts_add_up_where_sharing_takes_time_away(invoke):
    flags = ("predict", "-m", "dgx_h100", "--size", "64MiB")
    prediction = json.loads(invoke(*flags, "--json"))
    assert prediction["breakdown"]["sharing"] < 0
    assert sum(prediction["breakdown"].values()) == pytest.approx(prediction["time_s"])


def test_predict_calls_a_time_an_estimate_only_if_it_is_one(invoke):
    flags = ("predict", "-m", "wafer", "--ranks", 16, "--collective", "all_to_all", "--algorithm", "pairwise")
    assert "an estimate" in invoke(*flags, "--size", "1MiB", "--engine", "model")
    assert "an estimate" not in invoke(*flags, "--size", "1MiB", "--engine", "exact")


def test_predict_says_why_a_point_is_infeasible(invoke):
    flags = ("predict", "-m", "wafer", "--algorithm", "in_network", "--size", "1MiB")
    assert "in_network needs die.in_network: true" in invoke(*flags)
    assert json.loads(invoke(*flags, "--json"))["time_s"] is None


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--size"),
        (["--size", "1M"], "half a unit"),
        (["--size", "1", "--set", "size=2"], "both give"),
        (["--set", "size=[1, 2]"], "costmodel sweep"),
        (["--size", "1", "--set", "die.bandwidth=50"], "no unit"),
        (["--size", "1", "--ranks", "65"], "has 64"),
    ],
)
def test_predict_refuses(invoke, flags, message):
    with pytest.raises(InputError, match=message):
        invoke("predict", "-m", "wafer", *flags)


def test_list_names_everything(invoke):
    starts = {line.split(" ")[0] for line in invoke("list").splitlines()}
    assert starts >= {*shipped("machines"), *shipped("studies"), *built_in(), "size", "sip.bandwidth"}
    assert "sip6" not in invoke("list", "algorithms")
    rows = [line.split() for line in invoke("list", "settings", "-m", "wafer").splitlines()]
    assert ["die.bandwidth", "1", "TB/s"] in rows and ["die.shape", "8x8"] in rows


def test_init_writes_a_study_that_runs_with_every_comment_taken_in(invoke, tmp_path):
    invoke("init", "new")
    assert costmodel.sweep("new/study.yaml").feasible.all()
    for path in (tmp_path / "new").iterdir():
        text = path.read_text()
        for key in ("rails", "in_network", "home", "slots", "node.bandwidth", "metrics", "constraints"):
            text = text.replace(f"# {key}:", f"{key}:")
        path.write_text(text)
    table = costmodel.sweep("new/study.yaml")
    assert "ports" in table and table.feasible.any()


def test_init_never_overwrites(invoke, tmp_path):
    (tmp_path / "study.yaml").write_text("mine")
    with pytest.raises(InputError, match="nothing was written"):
        invoke("init")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("study.yaml", "mine")]
