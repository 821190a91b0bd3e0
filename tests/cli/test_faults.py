"""What goes wrong around a run, through the real command."""

import csv
import io
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest

from costmodel.cli import progress
from costmodel.programs.activity import doing

COMMAND = [sys.executable, "-m", "costmodel"]
EARLIER = "the earlier output\n"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's devices and limits")


@pytest.fixture
def earlier(tmp_path):
    (tmp_path / "out.csv").write_text(EARLIER)
    return tmp_path / "out.csv"


def assert_whole_and_alone(path):
    assert path.read_text() == EARLIER
    assert list(path.parent.iterdir()) == [path]


def assert_refused(done, cause):
    assert done.returncode == 2, done.stderr
    assert done.stderr.count("\n") == 1 and done.stderr.startswith("error: ") and cause in done.stderr
    assert not done.stdout


def test_ctrl_c_while_writing(earlier):
    with subprocess.Popen(
        [*COMMAND, "sweep", "design-space", "-o", earlier],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while len(os.listdir(earlier.parent)) == 1 and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1] == "interrupted\n"
    assert process.returncode == 130
    assert_whole_and_alone(earlier)


@pytest.mark.parametrize(
    ("option", "name"), [("-o", "out.csv"), ("-o", "out.parquet"), ("--plot", "out.png")]
)
def test_a_full_disk(cli, tmp_path, option, name):
    import matplotlib.font_manager  # noqa: F401 (Its cache must be written while there is room.)

    (tmp_path / name).write_text(EARLIER)
    done = cli(
        "sweep",
        "topologies",
        option,
        name,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert_refused(done, f"{name} cannot be written: File too large")
    assert_whole_and_alone(tmp_path / name)


@linux_only
@pytest.mark.parametrize("args", [("sweep", "buffer-kinds"), ("list", "studies")])
def test_a_full_standard_output(args):
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, *args], stdout=full, stderr=subprocess.PIPE, text=True)
    assert_refused(done, "No space left")


def test_an_unwritable_folder(earlier):
    bound_by_modes = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] * (os.geteuid() == 0)
    if bound_by_modes and (
        not shutil.which("setpriv") or subprocess.run([*bound_by_modes, "true"]).returncode
    ):
        pytest.skip("root may write anywhere")
    earlier.parent.chmod(0o555)
    command = [*bound_by_modes, *COMMAND, "sweep", "topologies", "-o", earlier]
    done = subprocess.run(command, capture_output=True, text=True)
    earlier.parent.chmod(0o755)
    assert_refused(done, "cannot be written")
    assert_whole_and_alone(earlier)


@pytest.mark.parametrize("args", [("sweep", "buffer-kinds"), ("list", "studies")])
def test_a_closed_pipe_is_quiet(args):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, *args], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["swep"], "swep"),
        (["sweep"], "STUDY"),
        (["sweep", "topologies", "--engine", "fast"], "--engine"),
        (["sweep", "topologys"], 'Did you mean "topologies"?'),
        (["sweep", "topologies", "-o", "/dev/stdout"], "--format csv"),
    ],
)
def test_bad_usage_and_bad_input(cli, args, cause):
    assert_refused(cli(*args), cause)


def test_running_out_of_memory():
    script = (
        "import numpy, costmodel.cli.main, costmodel.studies;"
        "costmodel.studies.load_study = lambda *_: numpy.empty(2**60, 'u1');"
        "costmodel.cli.main.main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "sweep", "topologies"], capture_output=True, text=True
    )
    assert_refused(done, "out of memory")


def test_names_stay_text(invoke, tmp_path):
    (tmp_path / "s.yaml").write_text(
        r"""
        name: "$\\oops$ [/bold]"
        machine: nvlink8
        collective: all_reduce
        algorithm: ring
        sweep:
          case: [{label: "=SUM(A1)", size: 1 KiB}, {label: "<b>$\\oops$</b>, [/x]", size: 1 MiB}]
        metrics: {"=twice": 2 * time_s}
        """
    )
    shown = invoke("sweep", "s.yaml", "-o", "s.csv", "--plot", "s.svg", "--format", "table")
    assert r"<b>$\oops$</b>, [/x]" in shown
    rows = list(csv.DictReader(io.StringIO((tmp_path / "s.csv").read_text())))
    assert [row["label"] for row in rows] == ["'=SUM(A1)", r"<b>$\oops$</b>, [/x]"]
    assert "'=twice" in rows[0]
    assert "<b>" not in (tmp_path / "s.svg").read_text()


@pytest.mark.parametrize("terminal", [True, False])
@pytest.mark.parametrize(
    ("delay", "switch", "shows"), [(0.01, "", True), (60, "", False), (0.01, "0", False)]
)
def test_only_a_long_run_says_what_it_is_doing(monkeypatch, terminal, delay, switch, shows):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_DELAY_S", delay)
    monkeypatch.setattr(progress, "_LINE_S", delay)
    monkeypatch.setenv("COSTMODEL_PROGRESS", switch)
    with progress.progress_bar(10, "[/name]") as advance, doing("pricing", "this"), doing("compiling"):
        for count, share in ((2, "20%"), (3, "50%")):
            advance(count)
            deadline = time.monotonic() + (20 if shows else 0.1)
            while share not in screen.getvalue() and time.monotonic() < deadline:
                time.sleep(0.02)
    said = r"\[/name\]: 50% done, about \d+ s left; compiling this"  # The next test has the estimate.
    assert re.search(said, screen.getvalue()) if shows else not screen.getvalue()


def test_the_time_left_follows_the_pace_of_this_run(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    status = progress._Status("s", 100, [], start=0)
    display = progress._Display(status)
    status.advance(50)  # An earlier run's.
    assert display.update() == "s: 50% done, 1 s so far"
    clock[0] = 20
    assert display.update() == "s: 50% done, 20 s so far"
    status.advance(10)
    assert display.update() == "s: 60% done, about 80 s left"  # 10 took 20 s, and 40 are left.
    clock[0] = 25
    status.advance(40)  # All that is left is to write the table.
    assert display.update() == "s: 100% done, 25 s so far"
