"""Where a model's layers differ, each stage has its own."""

from unittest.mock import patch

import numpy as np
import pytest

import costmodel
from costmodel.inputs.expressions import Scope, evaluate, name
from costmodel.inputs.expressions.arithmetic import as_expr
from costmodel.studies.architecture_reader import read_model
from costmodel.timing.graphs import timers
from costmodel.workloads.transformer.layout import JobLayout
from costmodel.workloads.transformer.memory import held
from tests.training.jobs import EXPERTS, IDEAL_GPU, job, row

HALF_DENSE = EXPERTS | {"layers": 4, "dense_layers": 2, "vocab": 1}


def routed_shares(model, pp, interleave, schedule="1f1b"):
    layout = JobLayout(read_model(model), "bf16", 2048, 8, pp=pp, interleave=interleave, schedule=schedule)
    return layout, [layout.on_stage(layout.layer(), stage).routed_share for stage in range(pp)]


def test_chunks_take_the_layers_in_order():
    # DeepSeek-V3's first three layers are dense, and its first two chunks and its last are a layer short.
    assert routed_shares("deepseek-v3", 16, 1)[1] == [0, *[1] * 15]
    assert routed_shares("deepseek-v3", 16, 2)[1] == pytest.approx([2 / 3, 2 / 3, 3 / 4, *[1] * 13])
    assert routed_shares("deepseek-v3", 16, 1, "dualpipe")[1] == [0.5, *[1] * 14, 0.5]


def test_a_swept_interleave_gives_the_shares_of_each_of_its_values():
    interleaves = np.arange(1, 13)
    expected = np.array([routed_shares("llama4-maverick", 4, v)[1] for v in interleaves.tolist()]).T
    layout, shares = routed_shares("llama4-maverick", 4, name("v"))
    scope = Scope(layout.stage_layers.definitions, {"v": interleaves})
    assert np.array([evaluate(as_expr(share), scope) for share in shares]) == pytest.approx(expected)
    assert np.array(routed_shares("llama4-maverick", 4, interleaves)[1]) == pytest.approx(expected)


def test_the_stage_with_the_experts_is_the_fullest_and_sets_the_pace():
    keys = {"pp": 2, "seq": 64, "global_batch": 4}
    mixed, routed = (row(job(IDEAL_GPU, model=HALF_DENSE | {"dense_layers": n}, **keys)) for n in (2, 0))
    assert mixed.compute_s == pytest.approx(routed.compute_s, rel=1e-3)
    assert mixed.memory_bytes == pytest.approx(routed.memory_bytes, rel=0.01)
    spread = row(job(IDEAL_GPU, model=HALF_DENSE, interleave=2, **keys))
    assert spread.compute_s < 0.9 * mixed.compute_s and spread.memory_bytes < 0.9 * mixed.memory_bytes


def test_the_stages_hold_every_parameter_once():
    layout, _ = routed_shares("nemotron3-nano", 4, 2)
    optimizer = held(layout, layout.layer(), np.arange(4))["optimizer"]
    assert optimizer.sum() == pytest.approx(12 * layout.model.parameters, rel=1e-6) and np.ptp(optimizer[1:3])


def test_a_plans_rows_are_what_their_studies_give():
    settings = {"pp": 2, "tp": 2, "cp": 1, "ep": 2, "zero": 1, "micro_batch": 1, "recompute": "none"}
    plan = costmodel.plan(HALF_DENSE, "dgx_h100", 8, 2048, 8, settings)
    assert set(plan.table.interleave) >= {1, 2}
    for k, planned in plan.table.iterrows():
        with patch.object(timers, "SMALL_STEPS", 0):  # A plan solves no job whole.
            alone = row(plan.study(k), engine="model")
        assert alone.memory_bytes == pytest.approx(planned.memory_bytes)
        assert alone.time_s == pytest.approx(planned.time_s, rel=0.01)
