import io

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import costmodel
from costmodel import InputError
from costmodel.cli.main import build_app
from costmodel.search import optimize, plot_designs, plot_winners
from schedules.errors import TooLarge

STUDY = """\
machine: sip6
collective: all_reduce
algorithm: lrab
over: [cube, sip]
size: 64 KiB
sweep:
  buffer_kind: [tcm, hbm]
  sip.bandwidth: {from: 32 GB/s, to: 512 GB/s, points: 3}
uncertain: {sip.latency: 30%, cube.latency: {from: 50 ns, to: 200 ns}}
"""
SMALL_MAP = {"ranks": [2, 16], "size": ["1 KiB", "1 GiB"]}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.yaml").write_text(STUDY)
    return lambda *args: CliRunner().invoke(build_app(), args, catch_exceptions=False)


def test_optimize_shows_both_times_of_a_contended_winner(run, tmp_path):
    result = run("optimize", "bandwidth-budget", "--set", "sip.shape=3x2", "--plot", "best.svg")
    (best,) = pd.read_csv(io.StringIO(result.stdout)).to_dict("records")
    assert best["event_time_s"] == pytest.approx(best["time_s"], rel=0.08)
    assert "and the event engine" in result.stderr
    assert "event engine" in (tmp_path / "best.svg").read_text()


def test_optimize_exits_with_1_if_nothing_is_feasible(run, tmp_path):
    result = run("optimize", "bandwidth-budget", "--set", "budget=10 GB/s", "-o", "best.csv")
    assert result.exit_code == 1 and "no design is feasible" in result.stderr
    assert not (tmp_path / "best.csv").exists()


def test_optimize_draws_the_map(run, tmp_path):
    result = run("optimize", "algorithm-map", "--set", "ranks=[2, 4]", "--map", "map.svg")
    drawn = (tmp_path / "map.svg").read_text()
    assert all(name in drawn for name in pd.read_csv(io.StringIO(result.stdout))["chosen"])
    with pytest.raises(InputError, match="size is not swept"):
        run("optimize", "study.yaml", "--map", "map.svg")


def test_uncertain_prints_the_table_and_the_ranking(run, tmp_path):
    result = run(
        "uncertain",
        "study.yaml",
        "--samples",
        "64",
        "-o",
        "t.parquet",
        "--plot",
        "u.svg",
        "--format",
        "table",
    )
    assert "time_p95_s" in result.stdout and "cube.latency  50 ns to 200 ns" in result.stdout
    assert pd.read_parquet(tmp_path / "t.parquet")["win_rate"].sum() == pytest.approx(1)
    assert "wins 100%" in (tmp_path / "u.svg").read_text()
    with pytest.raises(InputError, match="no uncertain parameter"):
        run("uncertain", "bandwidth-budget")


def test_each_cell_of_the_map_has_the_colour_of_its_winner():
    table = costmodel.sweep("algorithm-map", SMALL_MAP)
    figure = plot_winners(table)
    names = [text.get_text() for text in figure.legends[0].get_texts()]
    cells = figure.axes[0].collections[0].get_array().ravel()
    assert [names[int(cell)] for cell in cells] == table["chosen"].tolist()
    assert len(names) > 1


def test_the_front_is_drawn_for_each_pair_of_objectives(split):
    study = split(objectives=["time_s", "a.bandwidth", "b.bandwidth"])
    table = optimize(study, top=4)
    figure = plot_designs(table, study)
    assert len(figure.axes) == 3
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_xydata(), table[["a.bandwidth", "time_s"]])


def test_a_study_with_no_objectives_is_searched_for_the_least_time(cli, tmp_path):
    (tmp_path / "s.yaml").write_text(
        "machine: nvlink8\ncollective: all_reduce\nalgorithm: ring\nsize: 4 MiB\n"
        "sweep: {gpu.bandwidth: {from: 32 GB/s, to: 512 GB/s, scale: log}}\n"
        "constraints: [gpu.bandwidth <= 100 GB/s]\n"
    )
    done = cli("optimize", "s.yaml", "-o", "best.csv")
    assert done.returncode == 0 and "the best has time_s" in done.stderr
    assert pd.read_csv(tmp_path / "best.csv")["gpu.bandwidth"].item() == pytest.approx(100e9)


def test_a_terminal_leaves_to_the_summary_what_no_engine_could_check(run):
    options = ("optimize", "bandwidth-budget", "--set", "sip.shape=3x2", "--max-steps", "1")
    checks = {"exact_time_s", "event_time_s", "event_note"}
    result = run(*options, "--format", "table")
    assert "time_s" in result.stdout.split() and not checks & set(result.stdout.split())
    assert "steps, and the limit is 1. Raise --max-steps." in result.stderr
    assert checks <= set(pd.read_csv(io.StringIO(run(*options).stdout)))


def test_optimize_does_not_advise_more_steps_where_they_would_not_help(run, monkeypatch):
    def refuse(job):
        raise TooLarge("it has too many operations.")

    monkeypatch.setattr("validation.engine.EventEngine", refuse)
    summary = run("optimize", "bandwidth-budget", "--set", "sip.shape=3x2").stderr
    assert "1 contended and not simulated: it has too many operations.\n" in summary


def test_an_objective_that_is_an_axis_is_named_once(cli, tmp_path):
    level = "{name: net, topology: ring, shape: 4, bandwidth: 50 GB/s, latency: 1 us}"
    (tmp_path / "least.yaml").write_text(
        f"machine: {{levels: [{level}]}}\ncollective: all_reduce\nalgorithm: ring\nsize: 1 MiB\n"
        "sweep: {net.bandwidth: {from: 1 GB/s, to: 200 GB/s}}\n"
        "constraints: [time_s <= 100 us]\nobjectives: [net.bandwidth]\n"
    )
    summary = cli("optimize", "least.yaml").stderr.partition("the best has")[2].splitlines()[0]
    assert summary.count("net.bandwidth") == 1
