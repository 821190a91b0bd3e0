"""Which ranks a job takes: Megatron-LM's groups, the order of the axes, racks and tori."""

from unittest.mock import patch

import numpy as np
import pytest

import costmodel
from costmodel.studies.architecture_reader import read_model
from costmodel.timing.graphs import timers
from costmodel.workloads.transformer.layout import JobLayout
from costmodel.workloads.transformer.placement import placements
from tests.training.jobs import EXPERTS, GPU, MACHINE, MODEL, NODE, job, row
from validation import simulate

DEEPSEEK = {"model": "deepseek-v3", "seq": 4096, "global_batch": 2048, "zero": 1, "recompute": "selective"}


def placed(machine, **keys):
    layout = JobLayout(read_model(EXPERTS), "bf16", 2048, 8, **keys)
    return layout, placements(costmodel.load_machine(machine), layout)[0]


def test_the_groups_are_megatron_lms():
    """As megatron-core 0.16.1's RankGenerator gives them, for the order tp-cp-ep-dp-pp."""
    layout, placement = placed("dgx_h100", tp=2, cp=2, dp=4, pp=2, ep=4, etp=1)
    assert placement.groups(1, layout.groups("tp"))[0].tolist() == [16, 17]
    assert placement.groups(0, layout.groups("cp"))[:3].tolist() == [[0, 2], [1, 3], [4, 6]]
    assert placement.groups(0, layout.copies.spacing)[1].tolist() == list(range(1, 16, 2))
    assert placement.groups(0, layout.expert_groups("ep"))[1].tolist() == [4, 5, 6, 7]
    assert placement.groups(0, layout.expert_copies.spacing)[1].tolist() == [1, 5, 9, 13]
    layout, placement = placed("dgx_h100", tp=2, cp=2, dp=4, ep=4)
    assert placement.groups(0, layout.expert_groups("ep"))[1].tolist() == [1, 3, 5, 7]


def test_dp_can_lie_outside_pp_while_the_experts_stay_inside():
    layout, placement = placed("dgx_h100", dp=8, pp=2, ep=4, order="tp-cp-ep-pp-dp", shard=4)
    assert placement.stages.tolist() == [[0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]]
    assert placement.groups(1, layout.expert_groups("ep")).tolist() == [[4, 5, 6, 7], [12, 13, 14, 15]]
    assert placement.groups(0, layout.copies.sharing).tolist() == [[0, 1, 2, 3], [8, 9, 10, 11]]
    assert placement.groups(0, layout.copies.replicating)[1].tolist() == [1, 9]


def test_the_order_decides_what_crosses_between_datacentres():
    site = {"name": "site", "topology": "switch", "shape": 2, "bandwidth": "10 GB/s", "latency": "1 ms"}
    more = {"machine": MACHINE | {"levels": [GPU, NODE | {"shape": 2}, site]}, "columns": ["site.bytes"]}
    study = job(more, tp=4, pp=2, dp=2, global_batch=64)
    by_pp, by_dp = costmodel.sweep(study, {"training.order": [["tp", "dp", "pp"], "tp-pp-dp"]})["site.bytes"]
    activations, gradients = 64 * 2 * 2 * 2048 * 2048, 2 * 4 * row(job()).parameters
    assert by_dp / by_pp == pytest.approx(gradients / activations, rel=0.01)


def test_stages_under_one_leaf_share_its_uplinks():
    tree = NODE | {"topology": "fat_tree", "shape": "4x2", "rails": 1, "oversubscription": 16}
    more = {"machine": MACHINE | {"levels": [GPU | {"shape": 1}, tree]}, "columns": ["time_s"]}
    study = job(more, model=MODEL | {"layers": 4}, pp=4, dp=2, order="pp-dp", seq=256, global_batch=2)
    with patch.object(timers, "SMALL_STEPS", 0):  # As a job that is too large to be solved whole.
        assert row(study, engine="model").time_s == pytest.approx(simulate(study).time_s[0], rel=0.15)


def test_racks_of_72_leave_8_gpus_idle_and_beat_nodes_of_8():
    racks = [{"gpu.shape": size, "node.rails": size} for size in (8, 64, 72)]
    training = DEEPSEEK | {"pp": 4, "dp": 64, "ep": 64, "interleave": 4}
    table = costmodel.sweep({"machine": "nvl72_racks", "training": training, "sweep": {"rack": racks}})
    assert table.idle_gpus.tolist() == [0, 0, 32]
    assert table.time_s[2] == pytest.approx(table.time_s[1]) and table.time_s[2] < table.time_s[0]


@pytest.mark.parametrize(
    "keys", [{"tp": 4, "dp": 3}, {"tp": 2, "pp": 5}, {"dp": 3, "pp": 3}, {"cp": 2, "dp": 5}]
)
def test_racks_of_6_are_never_slower_than_racks_of_4(keys):
    racks = [{"gpu.shape": size, "node.rails": size} for size in (4, 6)]
    table = costmodel.sweep(job({"sweep": {"rack": racks}}, global_batch=30, zero=1, **keys), engine="rough")
    assert table.time_s[1] <= table.time_s[0] * (1 + 1e-9)


def test_groups_straddle_racks_if_the_machine_has_no_spare_gpus():
    study = job(
        {"gpu.shape": 6, "node.rails": 6, "sweep": {"node.shape": [2, 3]}}, tp=4, dp=3, global_batch=6
    )
    full, roomy = costmodel.sweep(study, engine="model").time_s
    assert roomy < full < np.inf


@pytest.mark.parametrize(
    ("shape", "tp", "members"), [("4x4x8", 8, range(0, 128, 16)), ("8x4x4", 4, range(0, 32, 8))]
)
def test_on_a_torus_groups_take_whole_axes(shape, tp, members):
    layout, placement = placed({"extends": "tpu_v5p", "chip.shape": shape}, tp=tp, dp=128 // tp, etp=tp)
    assert placement.groups(0, layout.groups("tp"))[0].tolist() == list(members)
    assert sorted(placement.stages.ravel()) == list(range(128))


def test_a_job_takes_a_block_of_a_torus_and_then_further_pods():
    _, placement = placed("tpu_v6e", dp=32)
    assert sorted(placement.stages.ravel()) == list(range(32))  # Two rings of 16.
    layout, placement = placed({"extends": "tpu_v6e", "pod.shape": 2}, tp=16, dp=16, pp=2)
    assert sorted(placement.stages[1]) == list(range(256, 512))
    assert np.ptp(placement.groups(1, layout.groups("tp")) // 16, axis=1).max() == 0


def test_a_pod_is_bound_by_computing_as_the_jax_scaling_book_works_out():
    training = {"model": "llama3-70b", "seq": 4096, "global_batch": 1024, "tp": 4, "cp": 2, "dp": 1024}
    training |= {"zero": 3, "sequence_parallel": True}
    with pytest.warns(UserWarning, match="a slice that is a 4x32x64 torus"):
        step = row({"machine": "torus_pod", "chip.shape": "16x20x28", "training": training})
    assert step.compute_s > 0.8 * step.time_s and step.mfu > 0.3


@pytest.mark.parametrize("machine", ["dgx_h200", "gb300_nvl72", "mi355x", "tpu_v5p", "tpu_v6e"])
def test_each_preset_trains(machine):
    training = {"model": "llama3-8b", "seq": 4096, "global_batch": 64, "dp": 16, "zero": 3, "micro_batch": 4}
    assert 0.2 < row({"machine": machine, "training": training | {"recompute": "full"}}).mfu < 0.6
