"""Every kind of file that a release saved opens whole. `saved/save.sh` made them, with the release itself."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import costmodel
from costmodel import InputError
from costmodel.calibration.document import machine_yaml
from costmodel.explanation.reporting.source import machine_texts, study_text
from costmodel.studies import load_study

SAVED = Path(__file__).with_name("saved")
CHECK, TIMINGS = SAVED / "inputs" / "check.yaml", SAVED / "inputs" / "timings.csv"
RELEASES = ["0.1.0", "0.2.0"]
FITS = [f"{release}/{name}" for release in RELEASES for name in ("fitted", "freed")]


def assert_same_rows(table, saved):
    """Where links are shared, both times are estimates."""
    assert set(saved) <= set(table)
    axes = list(saved.columns[: saved.columns.get_loc("time_s")])
    assert table[axes].astype(str).equals(saved[axes].astype(str))
    tolerance = np.where(saved.contended, 0.05, 1e-6)
    assert (abs(table.time_s / saved.time_s - 1) <= tolerance).all()


@pytest.mark.parametrize("name", [*(f"{r}/{s}" for r in RELEASES for s in ("study", "job")), "0.2.0/astra"])
def test_a_saved_study_gives_the_table_that_it_gave(name):
    as_then = {"chunks": 1} if name == "0.1.0/job" else {}  # Its `auto` did not try pipelining.
    if name.endswith("job"):  # Two PEs of one cube each got the whole bandwidth of its HBM.
        as_then["hbm.shared"] = False
    assert_same_rows(costmodel.sweep(SAVED / f"{name}.yaml", as_then), pd.read_csv(SAVED / f"{name}.csv"))


def at_its_depths(machine, name):
    """The `auto` of 0.2.0 tried up to 16 chunks, which matters to the one machine that has no protocols."""
    return {"extends": machine, "auto": {"max_chunks": 16}} if name == "0.2.0/freed" else machine


@pytest.mark.parametrize("name", FITS)
def test_a_fitted_machine_gives_the_times_that_it_gave(name):
    table = costmodel.sweep(CHECK, {"machine": at_its_depths(SAVED / f"{name}.yaml", name)})
    assert_same_rows(table, pd.read_csv(SAVED / f"{name}.csv"))


def test_an_imported_machine_gives_the_times_that_it_gave():
    table = costmodel.sweep(CHECK, {"machine": SAVED / "0.2.0" / "dump.yaml", "group": [{"ranks": 8}]})
    assert_same_rows(table, pd.read_csv(SAVED / "0.2.0" / "dump.csv"))


@pytest.mark.parametrize("name", FITS)
def test_a_machine_is_the_same_when_saved_again_or_extended(name, tmp_path):
    text = machine_yaml(costmodel.load_machine(SAVED / f"{name}.yaml"))
    assert yaml.safe_load(text)["format"] == 2
    (tmp_path / "again.yaml").write_text(text)
    (tmp_path / "extended.yaml").write_text(yaml.safe_dump({"extends": str(SAVED / f"{name}.yaml")}))
    for file in ("again.yaml", "extended.yaml"):
        machine = at_its_depths(tmp_path / file, name)
        assert_same_rows(costmodel.sweep(CHECK, {"machine": machine}), pd.read_csv(SAVED / f"{name}.csv"))


def test_a_refit_of_some_settings_keeps_the_emulated_protocols(tmp_path):
    result = costmodel.calibrate(TIMINGS, SAVED / "0.1.0" / "fitted.yaml", "launch_latency", held_out=False)
    result.save(tmp_path / "again.yaml")
    point = {"collective": "all_reduce", "size": 2**30}
    row = result.table.query("collective == 'all_reduce' and ranks == 16 and bytes == 2**30")
    time = costmodel.compile(tmp_path / "again.yaml", **point).evaluate()
    assert time * 1e6 == pytest.approx(row.predicted_us.item())
    assert time < 2 * 15 / 16 * 2**30 / 50e9 / 2  # Only several rails carry that.


def test_a_whole_refit_gives_the_machine_a_library():
    timings = costmodel.read_measurements(TIMINGS).table.query("ranks == 4 and collective == 'all_reduce'")
    machine = costmodel.calibrate(timings, SAVED / "0.1.0" / "fitted.yaml", held_out=False).machine
    assert machine.library and not machine.protocols and "auto" not in machine.document


@pytest.mark.parametrize("release", RELEASES)
def test_saved_results_are_read_and_plotted(release):
    folder = SAVED / release
    table = pd.read_parquet(folder / "study.parquet")
    assert_same_rows(table, pd.read_csv(folder / "study.csv"))
    assert len(costmodel.plot_sweep(table, folder / "study.yaml").axes[0].lines) >= 3
    assert (
        pd.read_parquet(folder / "streamed").time_s.tolist()
        == table.time_s[table.algorithm == "ring"].tolist()
    )
    measured = costmodel.read_measurements(folder / "measurements.csv").table
    assert measured.time_us.tolist() == pd.read_csv(TIMINGS).time_us.tolist()


@pytest.mark.parametrize("release", RELEASES)
def test_a_streamed_folder_is_refused_for_its_release_and_left_alone(release, tmp_path):
    folder = shutil.copytree(SAVED / release / "streamed", tmp_path / "streamed")
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(
        InputError, match=f"another release of costmodel. It has format 1 from release {release}"
    ):
        costmodel.stream_sweep(SAVED / release / "study.yaml", folder, {"algorithm": "ring"})
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_a_report_shows_an_old_study_in_the_current_format():
    study = load_study(SAVED / "0.1.0" / "study.yaml")
    texts = [study_text(study), *(text for _, text in machine_texts(study))]
    assert [yaml.safe_load(text)["format"] for text in texts] == [2, 2]


def test_a_mistake_in_an_old_machine_is_named_by_its_line(tmp_path):
    lines = (SAVED / "0.1.0" / "fitted.yaml").read_text().splitlines()
    line = lines.index("  tree_ll:") + 1
    lines.insert(line, "    ramps: 1 us")
    (tmp_path / "old.yaml").write_text("\n".join(lines))
    with pytest.raises(InputError, match=f'old.yaml:{line + 1}: "ramps" is not a key'):
        costmodel.load_machine(tmp_path / "old.yaml")
