"""Drawn combinations of the keys for experts, schedules, overlap and placement, against the event engine."""

from unittest.mock import patch

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from costmodel.studies.training import AXES, DISPATCHES, RECOMPUTE, SCHEDULES
from costmodel.timing.graphs import timers
from tests.training.jobs import EXPERTS, job, row
from validation import simulate

KEYS = {
    "pp": st.sampled_from([2, 1]),
    "tp": st.sampled_from([1, 2]),
    "ep": st.sampled_from([2, 1]),
    "etp": st.sampled_from([1, 2]),
    "dispatch": st.sampled_from(DISPATCHES),
    "schedule": st.sampled_from(SCHEDULES),
    "dtype": st.sampled_from(["bf16", "fp8", "fp4"]),
    "order": st.permutations(AXES).map("-".join),
    "recompute": st.sampled_from(RECOMPUTE),
    "zero": st.integers(0, 3),
    "shard": st.sampled_from([1, 2]),
    **dict.fromkeys(("ep_overlap", "tp_overlap", "sequence_parallel"), st.booleans()),
}


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.fixed_dictionaries(KEYS), st.integers(0, 1))
def test_both_engines_agree(keys, dense_layers):
    model = EXPERTS | {"dense_layers": dense_layers}
    more = {"compute.step_overhead": 0}  # It would hide part of the error.
    study = job(more, model=model, dp=2, global_batch=8 if keys["schedule"] == "dualpipe" else 4, **keys)
    with patch.object(timers, "SMALL_STEPS", 0):  # As a job that is too large to be solved whole.
        modelled = row(
            study | {"columns": ["time_s", "bound_s", "error_estimate", "feasible"]}, engine="model"
        )
    assume(modelled.feasible)
    simulated = simulate(study | {"columns": ["time_s"]}).time_s[0]
    assert modelled.time_s == pytest.approx(simulated, rel=max(modelled.error_estimate, 0.03))
    assert modelled.bound_s <= simulated * (1 + 1e-9)
    assert row(study, engine="exact").time_s == pytest.approx(simulated, rel=1e-6)
