"""A study that asks for the best layout at each of its points, against a plan of each point."""

import numpy as np
import pytest

import costmodel
from costmodel.layouts.space import SEARCHED
from schedules.errors import InputError
from tests.training.jobs import row

JOB = {"model": "llama3-8b", "gpus": 16, "seq": 1024, "global_batch": 64}
FIXED = {"schedule": "1f1b", "order": "tp-cp-ep-dp-pp", "tp_overlap": False}
STUDY = {"machine": "dgx_a100", "training": JOB | FIXED | {"layout": "auto"}}
NETWORKS = {"sweep": {"node.bandwidth": ["1 Gb/s", "800 Gb/s"]}}


@pytest.fixture(scope="module")
def table():
    return costmodel.sweep(STUDY | NETWORKS, engine="model")


def test_each_point_has_the_layout_that_its_plan_would(table):
    assert table["training.dp"][0] < table["training.dp"][1]  # Gradients stay off the slow network.
    for k, bandwidth in enumerate(table["node.bandwidth"]):
        plan = costmodel.plan("llama3-8b", "dgx_a100", 16, 1024, 64, FIXED | {"node.bandwidth": bandwidth})
        assert table.time_s[k] == pytest.approx(plan.table.time_s.min(), rel=0.02)


def test_a_rows_results_are_those_of_its_own_layout(table):
    for _, best in table.iterrows():
        keys = {key: best[f"training.{key}"] for key in SEARCHED if f"training.{key}" in table}
        keys.setdefault("sequence_parallel", keys["tp"] > 1)
        study = {
            "machine": "dgx_a100",
            "training": JOB | FIXED | keys,
            "node.bandwidth": best["node.bandwidth"],
        }
        results = ["time_s", "memory_bytes", "mfu", "bubble_s", "exposed_s"]
        assert row(study, engine="model")[results].tolist() == pytest.approx(best[results].tolist())
        assert best.memory_bytes <= 0.9 * 80 * 2**30


def test_many_points_choose_among_the_winners_of_a_few():
    many = {"sweep": {"node.bandwidth": np.geomspace(1e8, 1e11, 200), "hbm.capacity": ["1 GiB", "80 GiB"]}}
    table = costmodel.sweep(STUDY | many, engine="model")
    small, large = (part for _, part in table.groupby("hbm.capacity"))
    assert not small.feasible.any() and small.reason.str.contains("hbm").all()
    assert large.feasible.all() and large["training.dp"].nunique() > 1
    assert (np.diff(large.time_s) < 1e-3 * large.time_s[1:]).all()


def test_each_structure_has_its_own_search():
    study = {
        "machine": "dgx_a100",
        "training": {"model": "gpt2", "seq": 1024, "global_batch": 8, "layout": "Best"},
    }
    table = costmodel.sweep(
        study | {"sweep": {"training.gpus": [2, 17], "training.tp": [1, 2]}}, engine="model"
    )
    sizes = table[["training.tp", "training.pp", "training.dp"]].prod(axis=1)
    assert sizes[:2].tolist() == [2, 2] and table.feasible.tolist() == [True, True, False, False]
    assert set(table.reason[2:]) == {"no layout makes 17 GPUs"}


def test_a_row_is_explained_in_its_own_layout(table):
    explanation = costmodel.explain(STUDY | NETWORKS, row=1)
    assert explanation.time_s == pytest.approx(table.time_s[1], rel=0.02)
    assert f"dp {table['training.dp'][1]:.0f}" in " ".join(str(explanation).split())


def test_it_needs_the_count_of_gpus():
    with pytest.raises(InputError, match=r"needs training\.gpus"):
        costmodel.sweep(
            {
                "machine": "dgx_a100",
                "training": {"model": "gpt2", "seq": 8, "global_batch": 8, "layout": "auto"},
            }
        )


def test_a_model_keeps_the_layout_that_is_best_at_its_defaults():
    job = {"model": "gpt2", "gpus": 2, "seq": 1024, "global_batch": 8, **FIXED, "layout": "auto"}
    best = row({"machine": "dgx_a100", "training": job}, engine="model")
    model = costmodel.compile("dgx_a100", training=job)
    assert model.evaluate() == pytest.approx(best.time_s)
    assert f"a training step of gpt2 (tp {best['training.tp']}, pp {best['training.pp']}," in repr(model)
