"""Fitting a machine to measured steps."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import costmodel
from costmodel.calibration.least_squares import Parameter
from costmodel.calibration.steps.fitting import fit_steps
from costmodel.calibration.steps.reading import holds_steps, read_steps
from schedules.errors import InputError
from tests.training.jobs import job, row

MEASURED = Path(__file__).parents[2] / "measured"
RUNS = MEASURED / "training" / "simumax_b200.csv"


def test_five_runs_predict_the_rest_through_the_saved_machine(tmp_path):
    table = pd.read_csv(RUNS)
    table.iloc[[0, 3, 10, 17, 28]].to_csv(tmp_path / "steps.csv", index=False)
    fitted = costmodel.calibrate_steps(tmp_path / "steps.csv", "dgx_b200")
    fitted.save(tmp_path / "fitted.yaml")
    assert "On runs left out of it" in str(fitted)
    assert fitted.notes == (
        f"{tmp_path}/steps.csv: 3 columns not used: generation, peak_memory_gb, inferred.",
    )
    notes = costmodel.explain(job({"machine": tmp_path / "fitted.yaml"}, dp=2)).notes
    assert any("the 5 steps that this machine was fitted to" in note for note in notes)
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
    assert holds_steps(path)
    assert [s[1:3] for s in read_steps(path).steps] == [s[1:3] for s in read_steps(RUNS).steps]


@pytest.mark.parametrize(
    ("heading", "time"),
    [
        (
            "layers,hidden,heads,kv_heads,ffn,gated,vocab,seq,global_batch,tp_size,pp_size,dp_size,step_s",
            "0.843",
        ),
        (
            "layers,hidden,heads,num_kv_heads,ffn_hidden_size,swiglu,vocab,seq,global_batch,tp,pp,dp,step_s",
            "0.843 s",
        ),
        (
            "--num-layers,--hidden-size,--num-attention-heads,--num-query-groups,--ffn-hidden-size,--swiglu,"
            "--vocab-size,--seq-length,--global-batch-size,--tensor-model-parallel-size,"
            "--pipeline-model-parallel-size,data_parallel_size,elapsed time per iteration (ms)",
            "843",
        ),
    ],
)
def test_other_names_are_read_and_the_rest_are_named(tmp_path, heading, time):
    cells = f"12,8192,64,8,28672,true,128256,4096,16,1,2,4,{time}"
    (path := tmp_path / "steps.csv").write_text(f"{heading},Owner\n{cells},me\n")
    (step,), unused = read_steps(path)
    assert (step.layout.pp, step.layout.dp, step.seconds, unused) == (2, 4, pytest.approx(0.843), ["owner"])
    assert step.layout.model.parameters == pytest.approx(12.37e9, rel=1e-3)


def test_the_command_takes_rows_that_name_their_model_and_warns_of_unused_columns(cli, tmp_path):
    runs = pd.read_csv(MEASURED / "training_2026" / "megatron_lm_moe.csv").query(
        "gpu == 'H100' and gpus == 32"
    )
    runs.assign(model="qwen3_30b_a3b.json").to_csv(tmp_path / "steps.csv", index=False)
    done = cli("calibrate", "steps.csv", "--machine", "dgx_h100", "--free", "compute.kernel_launch")
    assert "a model of 30.53e9 parameters" in done.stderr
    assert "not used: gpu, generation, framework, inferred." in done.stderr


def test_a_fit_goes_on_where_the_svd_fails():
    sizes, parameters = np.array([1.0, 2, 4]), [Parameter(1, 1), Parameter(1, 1)]

    def predict(values):
        return values[:, :1] + values[:, 1:] * sizes

    with patch("scipy.optimize._lsq.trf.svd", side_effect=np.linalg.LinAlgError) as svd:
        (fitted,) = fit_steps(predict, parameters, 2 + 0.5 * sizes, np.ones((1, 3)), 0.003)
    assert svd.called and fitted == pytest.approx([2, 0.5], rel=0.01)


def test_bad_errors_of_a_fitted_machine_are_named():
    machine = {"extends": "dgx_h100", "calibration": {"steps": {"runs": 3, "median": "low", "p90": "9%"}}}
    with pytest.raises(InputError, match="median"):
        costmodel.explain(job({"machine": machine}))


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


def test_a_run_marked_oom_is_left_out_and_a_dash_is_an_empty_cell(tmp_path):
    table = tmp_path / "steps.csv"
    table.write_text("model,seq,gbs,pp,vp,step time\ngpt2,1024,8,1,N/A,OOM\ngpt2,1024,8,-,N/A,0.5 s\n")
    (step,) = read_steps(table).steps
    assert (step.seconds, step.layout.pp, step.layout.interleave) == (0.5, 1, 1)
    table.write_text("model,seq,gbs,step time\ngpt2,1024,8,843\n")
    with pytest.raises(InputError, match='Write "843 s" or "843 ms"'):
        read_steps(table)
