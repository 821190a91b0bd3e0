"""The shipped roofline constants, against measured steps and against what is known of attention kernels."""

import numpy as np
import pandas as pd
import pytest

import costmodel
from measured.steps import machine_of
from measured.systems import HERE
from tests.training.jobs import row

MAX_GPUS, RUNS_OF_A_SOURCE = 512, 8  # Which keep the test quick.


def predicted_seconds(run):
    model = run["layers":"top_k"].dropna().to_dict()
    training = {"model": model, **run["seq":"dtype"].dropna().to_dict()}
    return row({"machine": machine_of(run.rename(str.lower), run.gpus), "training": training}).time_s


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


@pytest.mark.parametrize("seq", [1024, 8192])
@pytest.mark.parametrize("machine", ["dgx_a100", "dgx_h100", "dgx_b200", "mi300x"])
def test_flash_attention_beats_plain_attention(machine, seq):
    model = {"layers": 2, "hidden": 4096, "heads": 32, "vocab": 4096}
    training = {"model": model, "seq": seq, "global_batch": 8, "micro_batch": 8192 // seq, "dp": 1}
    study = {"machine": machine, "training": training, "sweep": {"training.flash": [True, False]}}
    flash, plain = costmodel.sweep(study).time_s
    assert flash < plain < np.inf
