"""A plan, against the study of each of its layouts."""

import itertools
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import costmodel
from costmodel.layouts import search
from costmodel.layouts.ranking import ranked
from costmodel.layouts.space import SEARCHED, Space
from costmodel.outputs.figures import save_figure
from costmodel.studies.architecture_reader import read_model
from costmodel.timing.graphs import timers
from costmodel.workloads.transformer.layout import JobLayout
from schedules.errors import InputError
from tests.training.jobs import EXPERTS, MODEL, row

JOB = ["--machine", "dgx_h100", "--gpus", "8", "--seq", "1024", "--global-batch", "8"]


@pytest.mark.parametrize(
    ("model", "settings"), [(MODEL, {}), (EXPERTS, {"training.skew": 1.3, "node.bandwidth": 1e10})]
)
def test_each_row_is_what_its_study_gives(model, settings):
    plan = costmodel.plan(model, "dgx_h100", 16, 2048, 8, settings | {"training.tp": [1, 8]})
    times = plan.table.time_s
    assert (times.cummax() < times * 1.01).all() and set(plan.table.tp) == {1, 8}
    for k in np.linspace(0, len(plan.table) - 1, 4).astype(int):
        planned = plan.table.iloc[k]["time_s":"error_estimate"]
        assert row(plan.study(k)).time_s == pytest.approx(planned.time_s, rel=planned.error_estimate)
        with patch.object(timers, "SMALL_STEPS", 0):  # A plan solves no job whole.
            alone = row(plan.study(k), breakdown=True, engine="model")
        assert alone[planned.index].tolist() == pytest.approx(planned.tolist(), rel=1e-8, abs=1e-12)


def test_the_search_has_every_layout_that_keeps_the_rules():
    model, keys = read_model(EXPERTS), ("tp", "pp", "dp", "cp", "ep", "micro_batch", "interleave")
    given = {"zero": [1], "recompute": [0], "interleave": [1, 2, 4]}
    space = Space(JobLayout(model, "bf16", 2048, 4), costmodel.load_machine("dgx_h100"), 4, given)
    plan = space.layouts([space.arrangement(split) for split in space.splits])
    tried = (dict(zip(keys, each, strict=True)) for each in itertools.product((1, 2, 4), repeat=len(keys)))
    layouts = [JobLayout(model, "bf16", 2048, 4, **each) for each in tried if each["cp"] < 4]
    expected = [
        tuple(getattr(each, key) for key in keys) for each in layouts if each.gpus == 4 and not each.fault
    ]
    assert sorted(plan[list(keys)].itertuples(index=False, name=None)) == sorted(expected)


def test_the_search_finds_what_an_exhaustive_plan_does(monkeypatch):
    monkeypatch.setattr(search, "_FEW_SPLITS", 0)
    job = "llama3-8b", "dgx_a100", 16, 1024, 64, {"node.bandwidth": "25 Gb/s", "order": "tp-cp-ep-dp-pp"}
    searched, whole = costmodel.plan(*job), costmodel.plan(*job, exhaustive=True)
    assert searched.n_layouts < 0.8 * whole.n_layouts and "Of all" in whole.verdict
    for is_wanted in (True, False):
        best, truly_best = (
            plan.table[plan.table.megatron >= is_wanted].time_s.min() for plan in (searched, whole)
        )
        assert best == truly_best


@pytest.fixture(scope="module")
def pipelined():
    return costmodel.plan("llama3-70b", "dgx_h100", 128, 4096, 64, {"tp": 8, "pp": [2, 4], "cp": 1})


def test_a_plan_searches_the_schedule_the_overlap_and_the_sharding(pipelined):
    table = pipelined.table
    assert set(table.schedule) == {"1f1b", "zero_bubble", "dualpipe"} and set(table.tp_overlap) == {
        True,
        False,
    }
    assert (table.shard < table.dp).any()


def test_a_plan_keeps_pipelines_inside_nodes_where_activations_outweigh_gradients():
    fixed = {"tp": 1, "pp": 2, "schedule": "1f1b", "micro_batch": 8, "zero": 0, "node.bandwidth": "0.1 Gb/s"}
    table = costmodel.plan("gpt2", "dgx_h100", 16, 1024, 4096, fixed).table
    assert table.order[0] == "tp-cp-ep-pp-dp" and table.order.nunique() == 2


def test_each_layout_has_one_interleave_and_near_ties_go_to_the_simpler(pipelined):
    assert not pipelined.table.duplicated([key for key in SEARCHED if key != "interleave"]).any()
    plain = pipelined.table.iloc[0][list(SEARCHED)].to_dict() | {"schedule": "1f1b", "recompute": 0, "pp": 4}
    layouts = pd.DataFrame([plain | {"interleave": count} for count in (11, 5, 2, 1)])
    job, times = JobLayout(read_model("llama3-70b"), "bf16", 4096, 64), np.array([1, 1.005, 1.02, np.inf])
    assert ranked(job, layouts, times, np.zeros(4)).tolist() == [1, 0, 2]


def test_an_order_that_gains_nothing_is_listed_only_if_it_is_asked_for():
    job, fixed = ("gpt2", "dgx_h100", 4, 1024, 8), {"tp": 1, "pp": 2, "schedule": "1f1b"}
    usual, other = "tp-cp-ep-dp-pp", "tp-cp-ep-pp-dp"  # In one node, they are equally fast.
    assert set(costmodel.plan(*job, fixed).table.order) == {usual}
    assert set(costmodel.plan(*job, fixed | {"order": [usual, other]}).table.order) == {usual, other}


def test_a_plan_leaves_its_headroom(pipelined):
    assert pipelined.table.memory_bytes.max() <= 0.9 * 80 * 2**30 and "leaves 10% of" in pipelined.verdict
    job = "llama3-8b", "dgx_h100", 4, 4096, 4
    fixed = {"tp": 1, "pp": 1, "cp": 1, "zero": 3, "recompute": "full", "shard": 4}
    (held,) = costmodel.plan(*job, fixed).table.memory_bytes
    too_much = costmodel.plan(*job, fixed | {"headroom": 1.01 - held / 80 / 2**30})
    assert too_much.table.empty and "or a smaller headroom" in too_much.verdict


def test_the_command_writes_the_table_and_says_what_limits_the_best(cli, tmp_path):
    done = cli("plan", "gpt2", *JOB, "-o", "plan.csv", "--set", "zero=1")
    table = pd.read_csv(tmp_path / "plan.csv")
    assert done.returncode == 0 and "It is limited by" in done.stderr
    assert f"--tensor-model-parallel-size {table.tp[table.megatron.argmax()]} " in done.stderr
    assert set(table.zero) == {1}
    assert (table.tp * table.pp * table.dp * table.cp == 8).all() and table.parameters[0] == 124_439_808


def test_a_terminal_gets_the_fastest_of_each_split_in_plain_units(cli):
    header, *rows, _ = cli("plan", "gpt2", *JOB, "--format", "table").stdout.splitlines()
    assert "tokens_per_s" in header and "Hz" not in rows[0]
    assert len({tuple(each.split()[1:6]) for each in rows}) == len(rows) > 5


def test_where_nothing_fits_it_says_by_how_much():
    plan = costmodel.plan("llama3-405b", "dgx_h100", 8, 1024, 8)
    assert plan.table.empty and "more than the 80 GiB" in plan.verdict
    with pytest.raises(InputError, match="has no row 0"):
        plan.study()


@pytest.mark.parametrize(
    ("gpus", "settings", "message"),
    [
        (97, {}, "no layout of gpt2 makes 97 GPUs"),
        (64, {"node.shape": 2}, "takes 64 ranks, and dgx_h100 has 16"),
        (8, {"node.bandwidth": [1e9, 2e9]}, "a plan takes one value of node.bandwidth"),
        (8, {"algorithm": "ring"}, "algorithm does not go with training"),
        (8, {"ep": 2}, "ep 2 does not divide the count of experts"),
        (8, {"tp": 8}, "tp 8 does not divide the 12 heads"),
        (6, {"pp": 3, "schedule": "dualpipe"}, "dualpipe needs an even pp"),
        (8, {"training.tp": [0, 1]}, "training.tp is 0"),
    ],
)
def test_a_plan_that_cannot_be_made_says_why(gpus, settings, message):
    with pytest.raises(InputError, match=message):
        costmodel.plan("gpt2", "dgx_h100", gpus, 1024, 8, settings)


def test_the_picture_shows_the_rows_time_and_memory(tmp_path):
    plan = costmodel.plan(MODEL, "dgx_h100", 4, 1024, 8, {"training.pp": 4, "training.interleave": 1})
    passes, bars = (figure := plan.plot()).axes
    assert passes.dataLim.x1 == pytest.approx(plan.table.time_s[0], rel=0.01)
    assert max(bar.get_x() + bar.get_width() for bar in bars.patches) == pytest.approx(
        plan.table.memory_bytes[0] / 2**30
    )
    save_figure(figure, tmp_path / "step.svg")


def test_a_plan_on_a_dead_node_gives_the_cause():
    dead = {"node.shape": 2, "node.links": [{"from": 1, "to": "switch", "failed": True}], "training.pp": 1}
    plan = costmodel.plan("gpt2", "dgx_h100", 16, 1024, 16, dead)
    assert plan.table.empty and "failed links cut the machine in two" in plan.verdict


def test_an_exhaustive_plan_that_would_not_fit_in_memory_is_refused_at_once():
    with pytest.raises(InputError, match="more than 1,000 programs"):
        costmodel.plan("deepseek-v3", "dgx_h100", 2048, 4096, 4096, exhaustive=True)
