import io
import sys

import pandas as pd
import pytest
import yaml

from costmodel.cli.main import main
from costmodel.cli.subcommands import sweep as command


@pytest.fixture
def run(study, tmp_path, monkeypatch, capsys):
    """`costmodel sweep ARGS...` in this process, beside study.yaml. Gives the status, output and messages."""
    sweep = study["sweep"] | {"sip.latency": ["300 ns", "100 ns", "200 ns"]}
    written = study | {"sweep": sweep, "sip.bandwidth": "lanes * 16 GB/s"}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(written, sort_keys=False))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.showwarning", None)  # Restored afterwards, since main sets it.

    def call(*args):
        monkeypatch.setattr(sys, "argv", ["costmodel", "sweep", *args])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


def test_top_prints_lines_of_the_whole_table(run):
    header, *lines = run("study.yaml")[1].splitlines()
    table = pd.read_csv(io.StringIO("\n".join([header, *lines])))
    best = table[table.lanes < 4].sort_values("busbw_GBps", ascending=False, kind="stable").index[:3]
    status, output, message = run(
        "study.yaml", "--top", "3", "--by", "max busbw_GBps", "--where", "lanes < 4"
    )
    assert (status, output.splitlines()) == (0, [header, *(lines[row] for row in best)])
    assert "3 points" in message and "chosen from 360" in message


def test_pareto_takes_objectives_or_the_studys(run):
    by_default = run("study.yaml", "--pareto")
    assert by_default[0] == 0
    assert run("study.yaml", "--pareto", "cost,max busbw_GBps") == by_default
    assert run("--pareto", "cost,max busbw_GBps", "study.yaml") == by_default
    assert run("--pareto", "study.yaml") == by_default
    assert run("study.yaml", "--pareto", "time_s,cost")[1] != by_default[1]


def test_a_front_is_drawn_by_its_objectives(run, monkeypatch):
    figures = []
    monkeypatch.setattr("costmodel.outputs.figures.save_figure", lambda figure, _: figures.append(figure))
    assert run("study.yaml", "--pareto", "time_s,cost", "--plot", "front.png")[0] == 0
    assert figures[0].axes[0].get_xlabel() == "cost (less is better)"
    (line,) = (line for line in figures[0].axes[0].lines if line.get_linestyle() == "-")
    costs, times = (list(values) for values in line.get_data())
    assert len(set(costs)) > 1 and costs == sorted(costs) and times == sorted(times, reverse=True)


def test_a_result_that_ranks_the_rows_is_shown(run):
    table = pd.read_csv(io.StringIO(run("study.yaml", "--top", "3", "--by", "max bound_s")[1]))
    assert table.bound_s.is_monotonic_decreasing and (table.bound_s <= table.time_s).all()


def test_a_folder_is_streamed_and_resumed(run):
    assert "out/ has 72 rows" in run("study.yaml", "-o", "out/", "--where", "lanes == 1")[2]
    assert "360 of them from an earlier run" in run("study.yaml", "-o", "out", "--where", "lanes==1")[2]
    assert len(pd.read_parquet("out")) == 72


def test_a_large_file_is_streamed(run, monkeypatch, tmp_path):
    monkeypatch.setattr(command, "_STREAM_FROM", 100)
    assert "big.csv has 360 rows" in run("study.yaml", "-o", "big.csv")[2]
    assert (tmp_path / "big.csv").read_text() == run("study.yaml")[1]


def test_points_and_samples_flags(run, tmp_path):
    (tmp_path / "p.csv").write_text("lanes,sip.latency\n1,5 ns\n3,7 ns\n")
    table = pd.read_csv(io.StringIO(run("study.yaml", "--points", "p.csv")[1]))
    assert len(table) == 48 and set(table.lanes) == {1, 3}
    sampled = ("study.yaml", "--set", "lanes={from: 1, to: 8}", "--samples", "5")
    assert len(run(*sampled)[1].splitlines()) == 1 + 72 * 5
    assert run(*sampled)[1] == run(*sampled, "--seed", "0")[1] != run(*sampled, "--seed", "1")[1]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["-o", "out/", "--top", "3"], "give -o FILE.csv"),
        (["-o", "out"], "or in / for a folder"),
        (["-o", "study.yaml/"], "is a file"),
        (["-o", "./"], "already holds other files"),
        (["--by", "max", "cost"], "Quote a value"),
        (["--top", "many"], "--top"),
        (["--seed", "3"], "Add --samples"),
        (["--samples", "8"], "{from, to}"),
        (["--points", "none.csv"], "none.csv"),
    ],
)
def test_mistakes_exit_with_one_line(run, args, message):
    status, output, error = run("study.yaml", *args)
    assert (status, output, error.count("\n")) == (2, "", 1) and message in error


def test_the_objectives_may_follow_an_equals_sign(run):
    spaced = run("study.yaml", "--pareto", "time_s,cost")
    assert spaced[0] == 0
    assert spaced[1] != run("study.yaml", "--pareto")[1]
    assert run("study.yaml", "--pareto=time_s,cost") == spaced
    assert run("--pareto=time_s,cost", "study.yaml") == spaced
