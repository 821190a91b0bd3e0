"""The keys for experts, overlap, schedules, dtypes, sharding and failures."""

import math
from unittest.mock import patch

import numpy as np
import pytest

import costmodel
from costmodel.timing.graphs import timers
from schedules.errors import InputError
from tests.training.jobs import EXPERTS, IDEAL_GPU, MODEL, bytes_by_title, job, row
from validation import simulate

ACROSS = {"model": EXPERTS | {"experts": 8}, "dp": 8, "ep": 8, "global_batch": 64}  # Two nodes of four.
LAYER = 2048 * (16 + 2 * 4 + 16) * 128 + 3 * 2048 * 4096 + 2 * 2048  # Its parameters.
TOKENS = 2 * 2048 * 2048  # The bytes of a micro-batch.


@pytest.mark.parametrize(
    "keys",
    [
        {"pp": 2, "dp": 2, "schedule": "gpipe", "interleave": 2, "model": MODEL | {"layers": 4}},
        {"pp": 3, "tp": 2, "schedule": "zero_bubble", "tp_overlap": True, "model": MODEL | {"layers": 4}},
        {"pp": 2, "dp": 2, "schedule": "zero_bubble", "zero": 3},
        {"pp": 4, "schedule": "dualpipe", "global_batch": 8, "model": MODEL | {"layers": 5}},
        {"pp": 2, "dp": 2, "ep": 2, "schedule": "dualpipe", "ep_overlap": True, "global_batch": 8},
        {"dp": 4, "ep": 4, "ep_overlap": True, "recompute": "full", "global_batch": 8, "dtype": "fp8"},
        {"tp": 2, "dp": 4, "ep": 4, "etp": 2, "dispatch": "deepep", "global_batch": 8},
        {"pp": 2, "dp": 4, "order": "pp-dp", "zero": 2, "shard": 2},
    ],
)
def test_the_event_engine_agrees(keys):
    model = EXPERTS if "ep" in keys else MODEL | {"layers": 2}
    study = job({"columns": ["time_s"]}, **{"model": model, "global_batch": 4} | keys)
    simulated = simulate(study).time_s[0]
    with patch.object(timers, "SMALL_STEPS", 0):  # As a job that is too large to be solved whole.
        modelled = row(study | {"columns": ["time_s", "bound_s"]}, engine="model")
    assert modelled.time_s == pytest.approx(simulated, rel=0.03)
    assert modelled.bound_s <= simulated


def test_each_schedule_has_its_bubble_and_its_memory():
    # With one token in its vocabulary, the model's two ends add next to nothing to their stages.
    keys = {"model": MODEL | {"vocab": 1}, "global_batch": 16, "pp": 4, "seq": 256}
    only_gemms = {"hbm.bandwidth": 1e20, "compute.attention_efficiency": 1}
    sweep = {"sweep": {"training.schedule": ["1f1b", "gpipe", "zero_bubble", "dualpipe"]}}
    table = costmodel.sweep(job(IDEAL_GPU | only_gemms | sweep, **keys))
    # F = W = 1 and B = 2, but for a little attention.
    assert (48 * table.bubble_s / table.compute_s).tolist() == pytest.approx([9, 9, 3, 2], rel=0.1)

    state = 18 * 2 * LAYER * np.array([1, 1, 1, 2])
    activations = table.memory_bytes - state
    assert (4 * activations / activations[0]).tolist() == pytest.approx([4, 16, 4, 5], rel=0.01)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"pp": 1, "schedule": "dualpipe"}, "dualpipe needs an even pp"),
        ({"pp": 2, "schedule": "dualpipe", "interleave": 2}, "dualpipe does not interleave"),
        ({"pp": 8, "schedule": "dualpipe"}, "at least twice pp 8, and there are 8"),
        ({"model": EXPERTS, "dp": 2, "ep": 4}, "ep 4 does not divide tp x cp x dp, 2"),
        ({"model": EXPERTS, "tp": 2, "dp": 2, "ep": 4, "etp": 2}, "ep 4 x etp 2 does not divide"),
        ({"dp": 4, "shard": 3}, "shard 3 does not divide"),
    ],
)
def test_a_layout_that_breaks_a_rule_says_which(keys, reason):
    assert reason in row(job(**keys)).reason


@pytest.mark.parametrize(("tp", "cp", "dp", "ep", "etp"), [(4, 1, 2, 2, 4), (4, 1, 2, 4, 2), (2, 2, 1, 4, 1)])
def test_etp_is_the_largest_divisor_of_tp_that_leaves_room(tp, cp, dp, ep, etp):
    result = row(job({"columns": ["training.etp", "feasible"]}, model=EXPERTS, tp=tp, cp=cp, dp=dp, ep=ep))
    assert result.tolist() == [etp, True]


def test_experts_send_what_megatron_lm_does():
    keys = {"model": EXPERTS, "tp": 4, "dp": 2, "ep": 2, "sequence_parallel": True, "dispatch": "all_to_all"}
    passes, routed = (
        4 * 2 * 2,
        2 * TOKENS / 4,
    )  # Micro-batches, layers and directions; a rank's tokens, twice.
    pooled, alone = bytes_by_title(**keys, etp=2), bytes_by_title(**keys, etp=1)
    assert pooled["ep all_to_all"] == alone["ep all_to_all"] == passes * 2 * routed
    assert pooled["tp all_gather experts"] == passes * 2 * routed and "tp all_gather experts" not in alone
    assert alone["tp all_gather"] == (passes + 4 * 2) * TOKENS  # For attention, and at the model's two ends.


def test_fp8_narrows_what_is_dispatched_and_stored_and_fp4_more():
    keys = {"model": EXPERTS, "dp": 4, "ep": 4, "dispatch": "deepep"}
    wide, narrow = bytes_by_title(**keys), bytes_by_title(**keys, dtype="fp8")
    assert wide["ep dispatch"] == 2 * narrow["ep dispatch"] == narrow["ep combine"] == 2 * 2 * 2 * TOKENS
    table = costmodel.sweep(job({"sweep": {"training.dtype": ["bf16", "fp8", "nvfp4"]}}, **keys))
    assert (np.diff(table.time_s) < 0).all() and (np.diff(table.memory_bytes) < 0).all()
    assert row(job({"machine": "dgx_h100"}, dtype="fp4")).reason == "hopper has no fp4 GEMMs"


def test_the_default_dispatch_is_the_faster_at_each_point():
    sweep = {"training.dispatch": ["auto", "deepep", "all_to_all"], "gpu.bandwidth": ["1 GB/s", "450 GB/s"]}
    study = job(
        {"machine": "dgx_h100", "sweep": sweep},
        model=EXPERTS | {"experts": 16},
        dp=16,
        ep=16,
        global_batch=16,
    )
    table = costmodel.sweep(study, engine="model")
    default, deepep, all_to_all = table.time_s.to_numpy().reshape(3, 2)
    assert default.tolist() == np.minimum(deepep, all_to_all).tolist()
    assert (
        table.chosen_dispatch[:2].tolist() == np.where(deepep <= all_to_all, "deepep", "all_to_all").tolist()
    )


@pytest.mark.parametrize("more", [{}, {"pp": 2}, {"pp": 2, "schedule": "zero_bubble"}])
def test_exchanges_overlap_by_default_only_across_nodes(more):
    def times(**keys):
        flags = [{}, {"ep_overlap": True}, {"ep_overlap": False}]
        return [row(job(IDEAL_GPU, **ACROSS | more | keys | flag), engine="model").time_s for flag in flags]

    default, on, off = times()
    assert default == on < 0.95 * off
    default, on, off = times(ep=4)
    assert on < off == default


def test_overlap_hides_tp_behind_gemms_but_no_more_than_there_is():
    table = costmodel.sweep(
        job(IDEAL_GPU | {"sweep": {"training.tp_overlap": [False, True]}}, tp=4, sequence_parallel=True)
    )
    assert table.compute_s[1] == pytest.approx(table.compute_s[0])
    assert 0 < table.exposed_s[1] < 0.8 * table.exposed_s[0]


def test_hybrid_sharding_keeps_the_weights_in_a_node_and_sums_the_shards_across():
    sent = bytes_by_title(dp=8, zero=3, shard=4)
    assert sent["dp all_gather layer"] == 2 * 8 * 2 * LAYER
    assert sent["dp all_reduce shards of layer"] == 8 * 4 * LAYER / 4
    hybrid, whole = (row(job(dp=8, zero=3, global_batch=64, **keys)) for keys in ({"shard": 4}, {}))
    assert hybrid.memory_bytes - whole.memory_bytes == pytest.approx(16 * whole.parameters / 8, rel=1e-3)
    assert hybrid.exposed_s < whole.exposed_s


def test_goodput_is_that_of_the_best_interval_in_a_simulated_run():
    keys = {"dp": 8, "mtbf": "2 d", "checkpoint": "5 min", "restart": "0.5 h", "tokens": "10B"}
    result, (mtbf, checkpoint, restart) = row(job(**keys)), (2 * 86400 / 8, 300, 1800)

    def simulated(interval):
        """Between two failures come a restart, whole intervals with their checkpoints, and a loss."""
        lives = np.random.default_rng(0).exponential(mtbf, 400_000)
        return ((lives - restart).clip(0) // (interval + checkpoint)).sum() * interval / lives.sum()

    best = result.checkpoint_interval_s
    assert best == pytest.approx(math.sqrt(2 * checkpoint * mtbf), rel=0.1)  # Young's.
    assert result.goodput == pytest.approx(simulated(best), rel=2e-3)
    assert simulated(best) > max(simulated(best / 1.5), simulated(best * 1.5))
    assert result.train_days == pytest.approx(1e10 / result.tokens_per_s / result.goodput / 86400)


def test_failures_are_swept_as_numbers_and_may_be_left_out():
    sweep = {"training.mtbf": ["1 min", "1000 h", "1e30 h"], "training.tp": [1, 3]}
    table = costmodel.sweep(job({"sweep": sweep}, checkpoint="1 min", tokens=1e9))
    goodput = table.goodput.to_numpy().reshape(3, 2)
    assert 0 < goodput[0, 0] < 0.2 < goodput[1, 0] < goodput[2, 0] <= 1
    assert not goodput[:, 1].any() and np.isinf(table.train_days[1::2]).all()  # Those cannot run.
    plain = row(job(tokens=1e9))
    assert "goodput" not in plain and plain.train_days == pytest.approx(1e9 / plain.tokens_per_s / 86400)


def test_a_study_keeps_its_own_goodput_and_order():
    study = job({"sweep": {"order": [1, 2]}, "metrics": {"goodput": "order / 4"}}, mtbf="1 h")
    assert costmodel.sweep(study).goodput.tolist() == [0.25, 0.5]


def test_a_time_between_failures_with_no_unit_is_offered_hours(tmp_path):
    block = "{model: gpt2, seq: 8, global_batch: 1, checkpoint: 5 mins, mtbf: 50000}"
    (tmp_path / "run.yaml").write_text(f"machine: h100\ntraining: {block}")
    with pytest.raises(InputError, match='Write "50000 h" or "50000 d"'):
        costmodel.sweep(tmp_path / "run.yaml")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"schedule": "dual"}, "training.schedule is .*dualpipe"),
        ({"dispatch": "nccl"}, "training.dispatch is"),
        ({"order": "tp-dp-tp"}, "training.order has tp twice"),
        ({"order": ["tp", "fsdp"]}, 'an axis of training.order is "fsdp"'),
        ({"mtbf": "3 GB"}, "which is not a time"),
        ({"restart": "3 GB"}, 'such as "50 s"'),
        ({"tokens": 0}, "training.tokens is 0"),
        ({"etp": 0}, "training.etp is 0"),
    ],
)
def test_a_bad_value_is_named(keys, message):
    with pytest.raises(InputError, match=message):
        costmodel.sweep(job(**keys))
