"""A slow link, a failed link or a late rank shows in a step's time, wherever in the job it is."""

from unittest.mock import patch

import numpy as np
import pytest

import costmodel
from benchmarks.agreement import modelled, random_job
from costmodel.programs.groups import class_of, one_of_each_class
from costmodel.timing.graphs import timers
from schedules.errors import TooLarge
from tests.training.jobs import MODEL, job, row
from validation import simulate

# The times below are the event engine's with these parameters, so a new fit does not move them.
GPU = {
    **{"matmul_efficiency": 0.703, "attention_efficiency": 0.311, "memory_efficiency": 0.802},
    **{"unhidden_traffic": 0.376, "tp_overlap": 0.0107, "replica_spread": 0.0308},
    **{"unhidden_launches": 0.107, "kernel_launch": "81.96 us", "step_overhead": "22.42 ms"},
}
PAIRS = {"machine": "dgx_h100", "gpu.shape": 2, "node.shape": 4, "columns": ["time_s", "error_estimate"]}
PAIRS |= {f"compute.{key}": value for key, value in GPU.items()}
SLOW_SECOND_STAGE = PAIRS | {
    "node.rails": 2,
    "node.links": [{"from": 3, "to": "switch", "bandwidth": "40 Gb/s"}],
    "training": {
        "model": {"layers": 4, "hidden": 4096, "heads": 32, "vocab": 8192},
        **{"seq": 1024, "global_batch": 8, "pp": 2, "dp": 4, "zero": 1},
    },
}
SHARED_NIC = PAIRS | {
    "node.rails": 1,
    "node.bandwidth": "25 Gb/s",
    "training": {
        "model": {"layers": 4, "hidden": 2048, "heads": 16, "vocab": 8192},
        **{"seq": 2048, "global_batch": 8, "tp": 2, "pp": 4, "zero": 2},
    },
}


def link(node, **more):
    return [{"from": node, "to": "switch", **more}]


@pytest.mark.parametrize(("study", "seconds"), [(SLOW_SECOND_STAGE, 0.2963), (SHARED_NIC, 0.2031)])
def test_untidy_machines_give_the_event_engines_time(study, seconds):
    assert row(study, engine="model").time_s == pytest.approx(seconds, rel=1e-3)
    assert row(study, engine="exact").time_s == pytest.approx(seconds, rel=1e-3)
    with patch.object(timers, "SMALL_STEPS", 0):  # As a job that is too large to be solved whole.
        estimated = row(study, engine="model")
    assert abs(estimated.time_s / seconds - 1) <= estimated.error_estimate < 0.25


def test_a_dead_node_of_any_stage_is_an_infeasible_row_and_a_slow_one_a_slow_row():
    links = [
        [],
        *(link(node, failed=True) for node in (0, 2)),
        *(link(n, bandwidth="1 Gb/s") for n in (2, 1)),
    ]
    training = {"model": "llama3-8b", "seq": 4096, "global_batch": 64, "tp": 8, "pp": 4}
    table = costmodel.sweep(
        {"machine": "dgx_h100", "node.shape": 4, "training": training, "sweep": {"node.links": links}}
    )
    assert table.feasible.tolist() == [True, False, False, True, True]
    assert all("failed" in reason for reason in table.reason[1:3])
    assert table.time_s[3] >= table.time_s[4] > 3 * table.time_s[0]


@pytest.mark.parametrize("node", [0, 37, 63])
def test_one_slow_node_of_64_shows_in_a_job_of_real_size(node):
    study = job(
        {"machine": "dgx_h100", "node.shape": 64}, model="llama3-70b", global_batch=256, tp=8, pp=4, dp=16
    )
    healthy, slow = row(study), row(study | {"node.links": link(node, bandwidth="10 Gb/s")})
    # Its stage's gradients, 4 bytes each of a 32nd of the model, leave each GPU nearly twice.
    gradients = 4 * healthy.parameters / 32 * 2 * 15 / 16 / 1.25e9
    assert slow.time_s > 0.9 * gradients > healthy.time_s


@pytest.mark.parametrize("rank", [0, 5, 7])
def test_a_late_rank_delays_the_step(rank):
    study = job({"columns": ["time_s"]}, model=MODEL | {"layers": 2}, global_batch=4, tp=2, pp=2, dp=2)
    late = study | {"late": {rank: "1 s"}}
    assert row(late).time_s == pytest.approx(simulate(late).time_s[0], rel=0.01)
    assert row(late).time_s > 1 > 2 * row(study).time_s


def test_a_healthy_job_has_one_class_of_groups_and_a_slow_nic_makes_another():
    healthy = costmodel.load_machine({"extends": "dgx_h100", "node.shape": 8})
    slow = costmodel.load_machine(
        {"extends": "dgx_h100", "node.shape": 8, "node.links": link(5, bandwidth=1e9)}
    )
    two_nodes_each = np.arange(64).reshape(4, 16)
    assert one_of_each_class(healthy, two_nodes_each).tolist() == [list(range(16))]
    assert one_of_each_class(slow, two_nodes_each)[:, 0].tolist() == [0, 32]


def test_the_exact_engine_refuses_a_job_that_it_cannot_solve():
    training = {
        "model": "llama3-70b",
        "seq": 4096,
        "global_batch": 4096,
        "tp": 8,
        "pp": 4,
        "dp": 16,
        "zero": 1,
    }
    with pytest.raises(TooLarge, match="operations, and at most"):
        costmodel.sweep({"machine": "dgx_h100", "training": training}, engine="exact")


@pytest.mark.parametrize("seed", range(500, 506))
def test_random_jobs_are_near_the_exact_time_and_above_their_bound(seed):
    study = random_job(seed)
    (time,), _, (bound,) = modelled([study])
    assert time == pytest.approx(row(study, engine="exact").time_s, rel=0.03)
    assert time >= bound * (1 - 1e-9)


def test_the_sends_of_stages_on_one_nic_slow_each_other_in_a_job_of_real_size():
    training = {
        "model": "llama3-8b",
        "seq": 4096,
        "global_batch": 64,
        "tp": 2,
        "dp": 2,
        "pp": 8,
        "interleave": 2,
    }
    study = {
        "machine": "dgx_h100",
        "node.shape": 4,
        "node.rails": 1,
        "node.bandwidth": "25 Gb/s",
        "training": training,
    }
    step, solved = row(study, engine="model"), 5.538  # As the exact engine gives, in half a minute.
    assert abs(step.time_s / solved - 1) < min(0.25, step.error_estimate)


def test_the_links_of_every_stage_are_explained():
    study = job({"machine": "dgx_h100", "node.shape": 4}, tp=8, pp=4, global_batch=4096)
    levels = costmodel.explain(study).levels.set_index("level")
    used = row(study | {"columns": ["gpu.bytes", "node.bytes"]})
    assert levels.links_used.tolist() == [64, 64]
    assert levels["bytes"].tolist() == pytest.approx(used.tolist())


@pytest.mark.parametrize("seed", [3, 154, 158])
def test_the_estimate_covers_ranks_that_a_slow_link_puts_out_of_step(seed):
    study = random_job(seed)
    with patch.object(timers, "SMALL_STEPS", 0):
        (time,), (estimate,), _ = modelled([study])
    assert 0.05 < abs(time / row(study, engine="exact").time_s - 1) <= estimate


def test_stages_that_differ_only_in_their_leaves_of_a_fat_tree_are_alike():
    tree = {"name": "node", "topology": "fat_tree", "shape": "2x4x2"}
    machine = costmodel.load_machine({"extends": "dgx_h100", "levels": [tree]})
    in_both_pods = np.array([0, 8, 64, 72])
    assert class_of(machine, in_both_pods) == class_of(machine, in_both_pods + 32)
    assert class_of(machine, in_both_pods) != class_of(machine, np.array([0, 16, 64, 80]))
    assert class_of(machine, in_both_pods) != class_of(machine, np.array([0, 8, 16, 24]))
