"""The shipped roofline constants, against measured steps and against what is known of attention kernels."""

import numpy as np
import pandas as pd
import pytest

import costmodel
from costmodel.calibration.steps.reading import read_steps
from measured.steps import LICENSED, RECENT, Sources, machine_of
from measured.systems import HERE
from tests.training.jobs import EXPERTS, job, row

MAX_GPUS, RUNS_OF_A_SOURCE = 512, 8  # Which keep the test quick.


def predicted_seconds(run):
    model = run["layers":"top_k"].dropna().to_dict()
    training = {"model": model, **run["seq":"dtype"].dropna().to_dict()}
    return row({"machine": machine_of(run.rename(str.lower)), "training": training}).time_s


# Each limit is about 5 points above the error with the shipped constants.
@pytest.mark.parametrize(
    ("source", "limit"),
    [
        ("korthikanti2022", 0.08),
        ("llm_foundry", 0.12),
        ("narayanan2021", 0.08),
        ("nvidia_dgxc", 0.20),
        ("simumax_b200", 0.15),
        ("torchtitan", 0.18),
        ("vtrain_multi", 0.11),
    ],
)
def test_the_median_error_on_measured_steps(source, limit):
    runs = pd.read_csv(HERE / "training" / f"{source}.csv")
    runs = runs[~runs.out_of_memory & (runs.gpus <= MAX_GPUS)]
    runs = runs[:: -(-len(runs) // RUNS_OF_A_SOURCE)]
    errors = [predicted_seconds(run) / run.step_s - 1 for _, run in runs.iterrows()]
    assert np.median(np.abs(errors)) < limit


@pytest.mark.parametrize(
    ("source", "chosen", "limit"),
    [
        ("nemo_2024", "gpus <= 32", 0.12),
        ("megatron_lm_moe", "gpus <= 32", 0.2),
        ("megatron_bridge", "ep > domain and gpus <= 64", 0.25),
        ("tpu_recipes", "gpus <= 32", 0.2),
    ],
)
def test_the_median_error_on_recent_runs(tmp_path, source, chosen, limit):
    pd.read_csv(HERE / RECENT / f"{source}.csv").query(chosen).to_csv(tmp_path / "runs.csv", index=False)
    sources = Sources([tmp_path / "runs.csv"])
    assert np.median(np.abs(sources.times()[0] / sources.seconds - 1)) < limit


def test_every_measured_run_is_read_as_a_valid_layout():
    assert sum(len(read_steps(path).steps) for path in LICENSED) == 452


@pytest.mark.parametrize(
    ("study", "runs"),
    [
        (job(dp=2), "dense models on GPUs"),
        (job(model=EXPERTS, dp=4, ep=4), "experts inside an NVLink domain"),
        (job(model=EXPERTS, tp=2, dp=4, ep=4, global_batch=4), "experts across NVLink domains"),
        (job({"machine": "tpu_v5p", "chip.shape": "2x2"}, dp=4), "models on TPUs"),
    ],
)
def test_an_explanation_says_how_the_engines_agree_and_how_far_real_runs_have_been(study, runs):
    engines, real = costmodel.explain(study).notes[1:3]
    assert engines.startswith("Against the event engine") and real.startswith("Against real runs")
    assert runs in real and "off at the median" in real


def test_a_report_says_both_too():
    page = costmodel.report(job(dp=2))
    assert "Against the event engine" in page and "Against real runs" in page


@pytest.mark.parametrize("seq", [1024, 8192])
@pytest.mark.parametrize("machine", ["dgx_a100", "dgx_h100", "dgx_b200", "mi300x"])
def test_flash_attention_beats_plain_attention(machine, seq):
    model = {"layers": 2, "hidden": 4096, "heads": 32, "vocab": 4096}
    training = {"model": model, "seq": seq, "global_batch": 8, "micro_batch": 8192 // seq, "dp": 1}
    study = {"machine": machine, "training": training, "sweep": {"training.flash": [True, False]}}
    flash, plain = costmodel.sweep(study).time_s
    assert flash < plain < np.inf
