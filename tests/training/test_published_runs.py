"""Single published runs and layouts, with the presets as they are shipped."""

import pytest

import costmodel
from tests.training.jobs import row

FP8 = {"zero": 1, "dtype": "fp8", "sequence_parallel": True}


def step(machine, model, more=None, **keys):
    return row({"machine": machine, "training": {"model": model, **keys}} | (more or {}))


def test_deepseek_v3_with_experts_across_nodes():
    keys = {"gpus": 256, "seq": 4096, "global_batch": 4096, "pp": 8, "interleave": 2, "ep": 32}
    result = step("dgx_b200", "deepseek-v3", recompute="selective", **keys, **FP8)
    assert result.time_s == pytest.approx(19.7, rel=0.15) and result.chosen_dispatch == "deepep"


def test_llama_3_70b_in_fp8():
    keys = {"gpus": 64, "seq": 8192, "global_batch": 256, "tp": 4, "pp": 8, "interleave": 5}
    assert step("dgx_h100", "llama3-70b", tp_overlap=True, **keys, **FP8).time_s == pytest.approx(
        19.7, rel=0.15
    )


def test_llama_3_405b_on_long_sequences():
    """Meta measured 380 TFLOP/s. The measured runs that decide the fit had slower attention."""
    keys = {"seq": 131072, "global_batch": 128, "tp": 8, "pp": 16, "cp": 16, "dp": 8, "interleave": 8}
    study = {"machine": "dgx_h100", "training": {"model": "llama3-405b", "zero": 2, **keys}}
    study["training"]["sequence_parallel"] = True
    assert 989 * row(study).mfu == pytest.approx(380, rel=0.2)
    lone_kernel = {"compute.attention_efficiency": 0.54}
    assert 989 * row(study | lone_kernel).mfu == pytest.approx(380, rel=0.05)


def test_qwen3_235b_with_ep_above_dp():
    keys = {"gpus": 256, "seq": 4096, "global_batch": 8192, "tp": 2, "pp": 8, "interleave": 4, "ep": 32}
    columns = {"columns": ["time_s", "training.etp"]}
    result = step("dgx_h100", "qwen3-235b-a22b", columns, dispatch="all_to_all", **keys, **FP8)
    assert result.tolist() == [pytest.approx(76.6, rel=0.2), 1]


def test_ep_may_span_cp():
    keys = {"seq": 4096, "global_batch": 8, "cp": 2, "dp": 4, "ep": 8, "zero": 1}
    assert step("dgx_h200", "qwen3-30b-a3b", **keys).feasible


def test_experts_stay_in_a_node_beside_cp():
    keys = {"seq": 8192, "global_batch": 64, "cp": 2, "dp": 16, "ep": 8, "zero": 1, "recompute": "full"}
    study = {"machine": "dgx_h100", "training": {"model": "qwen3-30b-a3b", **keys}}
    table = costmodel.sweep(study, {"node.bandwidth": ["400 Gb/s", "100 Gb/s"]}, breakdown=True)
    assert table.time_s[0] == pytest.approx(2.71, rel=0.15)
    assert table["exposed_s.ep"][0] == pytest.approx(table["exposed_s.ep"][1])


def test_selective_recomputation_saves_only_the_inputs_of_a_dense_models_blocks():
    keys = {"seq": 6144, "global_batch": 16, "dp": 8, "zero": 1}
    none, selective = (step("h100", "llama3-8b", recompute=what, **keys) for what in ("none", "selective"))
    assert none.memory_bytes == pytest.approx(92.3e9, rel=1e-3) and not selective.feasible
    assert none.memory_bytes - selective.memory_bytes == pytest.approx(32 * 2 * 2 * 4096 * 6144)


def test_a_gb300_is_faster_than_a_gb200_at_the_same_nominal_rate():
    keys = {"seq": 8192, "global_batch": 128, "dp": 8, "micro_batch": 2}
    gb200, gb300 = (
        step(machine, "llama3-8b", **keys, **FP8).time_s for machine in ("nvl72_racks", "gb300_nvl72")
    )
    assert gb300 < 0.95 * gb200 and gb200 == pytest.approx(4.4, rel=0.15)
