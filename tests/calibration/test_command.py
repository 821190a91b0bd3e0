import pytest
import yaml

from costmodel import load_machine


@pytest.fixture
def files(node, timings, tmp_path):
    """Timings of four ranks that say neither their collective nor their ranks, and a machine."""
    table = timings(node | {"launch_latency": "9 us"}, [(4, 1)], algorithm="ring")
    table[["bytes", "time_us"]].to_csv(tmp_path / "run.csv", index=False)
    (tmp_path / "node.yaml").write_text(yaml.safe_dump(node))
    return tmp_path / "run.csv", "--machine", "node.yaml"


def test_calibrate_writes_a_machine_a_plot_and_a_report(cli, files, tmp_path):
    options = "--collective all_reduce --ranks 4 --algorithm ring --free launch_latency --free link.bandwidth"
    done = cli("calibrate", *files, *options.split(), "-o", "fitted.yaml", "--plot", "fit.png")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert "launch_latency: 9 us" in done.stderr and "held out: every other size" in done.stderr
    machine = load_machine(tmp_path / "fitted.yaml")
    assert machine.document["format"] == 2 and machine.document["calibration"]["sources"] == ["run.csv"]
    assert machine.measured == ((256, 2**28), (4, 4), (1, 1), ("all_reduce",), (("all_reduce", (1,)),))
    assert str(tmp_path) not in (tmp_path / "fitted.yaml").read_text()
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


def test_without_the_ranks_nothing_is_written(cli, files, tmp_path):
    done = cli("calibrate", *files, "--collective", "all_reduce", "-o", "fitted.yaml")
    assert done.returncode == 2 and "11 rows left out: ranks is unknown. Give --ranks" in done.stderr
    assert not (tmp_path / "fitted.yaml").exists()
