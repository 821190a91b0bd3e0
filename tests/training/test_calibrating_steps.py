"""Fitting a machine to measured steps."""

from pathlib import Path

import pandas as pd
import pytest

import costmodel
from costmodel.calibration.steps.reading import holds_steps, read_steps
from schedules.errors import InputError
from tests.training.jobs import row

MEASURED = Path(__file__).parents[2] / "measured"
RUNS = MEASURED / "training" / "simumax_b200.csv"


def test_five_runs_predict_the_rest_through_the_saved_machine(tmp_path):
    table = pd.read_csv(RUNS)
    table.iloc[[0, 3, 10, 17, 28]].to_csv(tmp_path / "steps.csv", index=False)
    fitted = costmodel.calibrate_steps(tmp_path / "steps.csv", "dgx_b200")
    fitted.save(tmp_path / "fitted.yaml")
    assert "On runs left out of it" in str(fitted) and not fitted.notes
    for _, run in table.iloc[[5, 21, 25]].iterrows():
        keys = {"model": run["layers":"top_k"].to_dict(), **run["seq":"dtype"].to_dict()}
        predicted = row({"machine": tmp_path / "fitted.yaml", "training": keys})
        assert predicted.time_s == pytest.approx(run.step_s, rel=0.05)
        assert predicted.memory_bytes == pytest.approx(run.peak_memory_GB * 2**30, rel=0.1)


def test_the_command_tells_steps_from_collectives_and_warns_of_another_data_sheet(cli, tmp_path):
    pd.read_csv(RUNS)[:2].to_csv(tmp_path / "steps.csv", index=False)
    done = cli("calibrate", "steps.csv", "--machine", "dgx_h100", "--free", "compute.matmul_efficiency")
    assert "matmul_efficiency" in done.stdout and "steps.csv:2: tflops is 2250" in done.stderr
    assert not holds_steps(MEASURED / "h100_sxm.csv")


def test_a_spreadsheets_copy_reads_the_same(tmp_path):
    text = RUNS.read_text().upper().replace(",", ";").replace(".", ",")
    (path := tmp_path / "steps.csv").write_text(f"Our runs\n\n{text}", "utf-16")
    assert holds_steps(path) and [s[1:3] for s in read_steps(path)] == [s[1:3] for s in read_steps(RUNS)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gpus": 9}, "steps.csv:2: gpus is 9, but"),
        ({"step_s": 0}, "steps.csv:2: step_s is 0"),
        ({"step_s": ""}, "steps.csv:2: step_s is empty"),
        ({"micro_batch": 3}, "steps.csv:2: dp 4 x micro_batch 3 does not divide"),
        ({"out_of_memory": True}, "has no runs with a time"),
    ],
)
def test_a_bad_row_is_named(tmp_path, change, message):
    pd.read_csv(RUNS)[:1].assign(**change).to_csv(tmp_path / "steps.csv", index=False)
    with pytest.raises(InputError, match=message):
        read_steps(tmp_path / "steps.csv")
