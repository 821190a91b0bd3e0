"""A study's training step, against arithmetic and against the event engine."""

import math
from unittest.mock import patch

import numpy as np
import pytest

import costmodel
from costmodel.inputs.expressions import Scope, parse
from costmodel.programs.design import start_design
from costmodel.programs.job import Detail
from costmodel.studies.architecture_reader import read_model
from costmodel.timing.engine import CompiledEngine
from costmodel.timing.graphs import timers
from costmodel.timing.graphs.measures import Measure
from costmodel.workloads.transformer.design import ready_to_train, with_step
from costmodel.workloads.transformer.layout import JobLayout
from schedules.errors import InputError
from tests.training.jobs import EXPERTS, GPU, IDEAL_GPU, MACHINE, MODEL, NODE, bytes_by_title, job, row
from validation import simulate, trace

SPLIT = {"sequence_parallel": True}


@pytest.mark.parametrize(
    ("keys", "bound"),
    [
        ({"tp": 2, "recompute": "full", "flash": False, "global_batch": 1}, 1e-9),
        ({"pp": 4, "global_batch": 6, "model": MODEL | {"layers": 4}}, 0.005),
        ({"pp": 2, "dp": 2, "interleave": 2, "zero": 1, "global_batch": 4}, 0.02),
        ({"pp": 3, "dp": 2, "global_batch": 6, "model": MODEL | {"layers": 4}}, 0.02),
        ({"zero": 3, "cp": 8, "dp": 2, "seq": 4096}, 0.05),  # dp shares its NICs with cp.
        ({"zero": 3, "cp": 2, "recompute": "selective", "dtype": "fp8", "global_batch": 1}, 0.05),
        ({"model": EXPERTS, "dp": 2, "ep": 2, "tp": 2, "zero": 2, "skew": 1.5, **SPLIT}, 0.05),
    ],
)
def test_the_event_engine_agrees_on_the_flat_program(keys, bound):
    study = job({"columns": ["time_s"]}, **{"model": MODEL | {"layers": 2}, "global_batch": 2} | keys)
    simulated = simulate(study).time_s[0]
    assert row(study, engine="model").time_s == pytest.approx(simulated, rel=bound)
    with patch.object(timers, "SMALL_STEPS", 0):  # As a job that is too large to be solved whole.
        assert row(study, engine="model").time_s == pytest.approx(simulated, rel=bound)


@pytest.mark.parametrize(
    ("pp", "interleave", "batches"), [(1, 1, 3), (4, 1, 1), (4, 1, 9), (4, 2, 8), (2, 4, 2), (4, 2, 4096)]
)
def test_the_bubble_of_equal_stages_is_the_textbooks(pp, interleave, batches):
    # With one token in its vocabulary, the model's two ends add next to nothing to their stages.
    keys = {"model": MODEL | {"vocab": 1}, "global_batch": batches, "pp": pp, "interleave": interleave}
    step = row(job(IDEAL_GPU | {"compute.memory_efficiency": 1, "hbm.bandwidth": 1e20}, **keys))
    assert step.bubble_s / step.compute_s == pytest.approx(
        (pp - 1) / (interleave * batches), rel=1e-3, abs=1e-9
    )


def test_the_bytes_are_those_of_the_papers():
    sent = bytes_by_title(tp=2, pp=2, dp=2, micro_batch=2)
    activations, batches = 2 * 2 * 2048 * 2048, 2
    # Four sums for each of the eight layers, and one each for the embedding and the loss.
    assert sent["tp all_reduce"] == batches * (4 * 8 + 2) * activations
    assert sent["pp send"] == batches * 2 * activations / 2  # Forward and backward, a half from each rank.
    layer = (2048 * (16 + 2 * 4 + 16) * 128 + 3 * 2048 * 4096) / 2 + 2 * 2048
    assert sent["dp all_reduce layer"] == 8 * 4 * layer  # In fp32.


def test_sharded_weights_cost_the_gpu_their_traffic():
    rate, weights = 0.7 * 2e12, 2048 * (16 + 2 * 4 + 16) * 128 + 3 * 2048 * 4096 + 2 * 2048
    compute = [row(job(IDEAL_GPU, dp=2, zero=zero)).compute_s for zero in (1, 2, 3)]
    assert np.diff(compute) == pytest.approx([4 * 8 * each * weights / rate for each in (12, 2 * 8)])


def test_a_step_waits_for_the_slowest_replica_and_the_longest_delay():
    def compute(**more):
        settings = IDEAL_GPU | {"node.shape": 16} | {f"compute.{key}": value for key, value in more.items()}
        return row(job(settings, global_batch=64, dp=64)).compute_s

    random, ideal = np.random.default_rng(0), compute()
    slowest = random.normal(0, 0.03, (4000, 64)).max(axis=1).mean()
    assert compute(replica_spread=0.03) / ideal - 1 == pytest.approx(slowest, rel=0.02)
    longest = random.exponential(0.01, (4000, 64)).max(axis=1).mean()
    assert compute(step_overhead=0.01) - ideal == pytest.approx(longest, rel=0.02)


@pytest.mark.parametrize(
    ("zero", "collective", "dtype", "itemsize"), [(0, "all_reduce", "fp32", 4), (1, "all_gather", "bf16", 2)]
)
def test_groups_that_skip_nodes_take_what_the_collective_takes_on_them(zero, collective, dtype, itemsize):
    layout = JobLayout(read_model(MODEL), "bf16", 2048, 8, tp=16, dp=4, zero=zero)
    started = start_design({"machine": costmodel.load_machine("dgx_h100")}, {})
    design = with_step(ready_to_train(started, {}, 64), layout)
    choice = CompiledEngine().choice(design)
    model = choice.prepared[int(choice.price({}, Detail.TIME)[1])]
    titles = [operation.title for operation in design.program.operations]
    seconds = model.seconds({}, Scope(design.definitions))[Measure(titles.index(f"dp {collective} layer"))]

    alone = {"machine": "dgx_h100", "collective": collective, "size": itemsize * layout.layer().dense}
    expected = row(alone | {"groups": {"tp": 16, "dp": 4}, "over": "dp", "dtype": dtype}).time_s
    assert seconds == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("zero", "each"), [(0, 18), (1, 6 + 12 / 4), (2, 2 + 16 / 4)])
def test_zero_shards_the_state(zero, each):
    result = row(job(dp=4, zero=zero, seq=1))
    assert result.memory_bytes == pytest.approx(each * result.parameters, rel=1e-3)


def test_layers_that_do_not_divide_spare_the_two_ends():
    layout = JobLayout(read_model("llama3-405b"), "bf16", 8192, 16, pp=16, interleave=8)
    assert layout.partition.layers_of_stage(np.arange(16)).tolist() == [7, *[8] * 14, 7]
    assert layout.partition.layers_of_chunks() == [0, *[1] * 126, 0]


def test_the_parts_add_up_and_each_kind_answers_to_its_own_links():
    study = job({"sweep": {"node.bandwidth": [5e9, 50e9]}}, tp=4, pp=2, dp=2, zero=1)
    table = costmodel.sweep(study, breakdown=True)
    assert np.allclose(table.compute_s + table.bubble_s + table.exposed_s, table.time_s)
    assert np.allclose(table.filter(like="exposed_s.").sum(axis=1), table.exposed_s)
    assert np.allclose(table.filter(like="time_s.").sum(axis=1), table.time_s)
    assert np.allclose(table.tokens_per_s, 8 * 2048 / table.time_s)
    slow, fast = table.iloc[0], table.iloc[1]
    assert slow["exposed_s.tp"] == fast["exposed_s.tp"] > 0 == slow["exposed_s.cp"]
    assert slow["exposed_s.dp"] > 2 * fast["exposed_s.dp"] and slow["exposed_s.pp"] > fast["exposed_s.pp"]


def test_a_layout_that_cannot_run_keeps_its_row():
    sweep = {"training.tp": [1, 3], "training.micro_batch": [1, 5, 64]}
    table = costmodel.sweep(job({"sweep": sweep}, global_batch=64))
    assert table.feasible.tolist() == [True] + [False] * 5
    assert table.reason[1] == "dp 1 x micro_batch 5 does not divide global_batch 64"
    assert table.reason[2] == "the tensors do not fit in hbm" and table.memory_bytes[2] > 16 * 2**30
    assert table.reason[3] == "tp 3 does not divide the 16 heads" and math.isnan(table.compute_s[3])


def test_skew_and_a_machines_own_parameters_are_numbers_with_gradients():
    study = job(model=EXPERTS, dp=4, ep=4)
    model = costmodel.compile(
        MACHINE | {"compute": {"matmul_efficiency": 0.5}}, training=study["training"], chunks=1
    )
    point = {"training.skew": 1.5, "compute.matmul_efficiency": 0.5, "gpu.bandwidth": 2e11}
    assert model.evaluate({"training.skew": 1.5}) == pytest.approx(row(study | point, engine="model").time_s)
    for key, slope in model.gradient(point).items():
        rise = model.evaluate(point | {key: point[key] * 1.0001}) - model.evaluate(point)
        assert rise != 0 and slope == pytest.approx(rise / (point[key] * 1e-4), rel=0.01)


def test_explain_report_optimize_and_uncertain_take_a_step():
    study = job({"sweep": {"training.pp": [1, 2]}}, gpus=4, zero=1)
    table, explained = costmodel.sweep(study), costmodel.explain(study, row=1)
    assert explained.breakdown.time_s.sum() == pytest.approx(table.time_s[1])
    assert "a training step" in str(explained) and "tokens_per_s" in (page := costmodel.report(study))
    assert "passes in time, and its memory" in page
    assert "passes in time" not in costmodel.report(job(tp=3))
    assert f"{table.tokens_per_s[1]:,.0f} tokens a second" in explained.notes[0]
    formula = explained.formula
    assert {"matmul_rate", "forward_gemms_s"} < formula.nearby.keys()
    scope = Scope({key: parse(text) for key, text in formula.definitions.items()}, formula.settings)
    assert scope["time_s"] == pytest.approx(table.time_s[1])
    assert costmodel.optimize(study).time_s[0] == table.time_s.min()
    uncertain = costmodel.sweep(study | {"uncertain": {"compute.matmul_efficiency": "10%", "samples": 32}})
    assert (uncertain.time_p5_s < table.time_s).all() and (table.time_s < uncertain.time_p95_s).all()


def test_a_preset_grows_unless_the_study_gives_its_size():
    study = job({"machine": "dgx_h100"}, pp=8, dp=8, tp=8, global_batch=8, zero=1)
    assert row(study).feasible
    assert row(study | {"node.shape": 2}).reason == "the job takes 512 ranks, and dgx_h100 has 16"


@pytest.mark.parametrize(
    ("machine", "dp", "ranks"), [("nvlink_cluster", 136, 1280), ("torus_pod", 20, 256), ("h100", 1, 8)]
)
def test_fat_trees_and_tori_grow_too_but_a_lone_node_does_not(machine, dp, ranks):
    settings = {"machine": costmodel.load_machine(machine)}
    assert ready_to_train(start_design(settings, {}), {}, 8 * dp).machine.n_ranks == ranks
    assert "no network of nodes to grow" in row(job({"machine": "h100"}, dp=16, global_batch=16)).reason


def test_an_oversubscribed_fat_tree_slows_the_groups_that_leave_their_leaf():
    tree = NODE | {"topology": "fat_tree", "shape": "2x2"}
    more = {"machine": MACHINE | {"levels": [GPU, tree]}, "sweep": {"node.oversubscription": [1, 8]}}
    table = costmodel.sweep(job(more, tp=4, dp=4, zero=1), breakdown=True)
    assert table["exposed_s.dp"][1] > 2 * table["exposed_s.dp"][0]
    assert table["exposed_s.tp"][1] == table["exposed_s.tp"][0]


def test_skew_is_nothing_to_a_rank_that_has_every_expert():
    even, skewed = (row(job(model=EXPERTS, skew=skew)) for skew in (1, 2))
    assert (even.time_s, even.memory_bytes) == (skewed.time_s, skewed.memory_bytes)


def test_a_step_too_large_to_simulate_is_traced_as_its_passes():
    study = job({"machine": "dgx_h100"}, model="llama3-70b", global_batch=512, tp=8, pp=4, dp=16, zero=1)
    with pytest.warns(UserWarning, match="too large to simulate"):
        result = trace(study)
    assert result.run.time == pytest.approx(row(study).time_s, rel=0.01)
    passes = {track.rank: len(track.slices) for track in result.tracks if track.name == "passes"}
    assert passes == dict.fromkeys([0, 128, 256, 384], 2 * 32 + 1)
    with pytest.raises(InputError, match="nothing to trace: the tensors do not fit"):
        trace(study, {"hbm.capacity": "8 GiB"})


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (job(tpp=2), '"tpp" is not a key of training'),
        (job(zero=4), "training.zero is 4. Write a whole number from 0 to 3"),
        (job(recompute="some"), "training.recompute is"),
        (job(skew=0.5), "training.skew is 0.5"),
        (job({"collective": "all_reduce"}), "collective does not go with training"),
        (job({"training.tp": 2}, tp=2), "set twice"),
        (job({"machine": {**MACHINE, "compute_rate": None}}), "training needs compute_rate"),
        (job({"machine": {**MACHINE, "memories": None}}), "training needs a memory"),
        ({"machine": MACHINE, "training": {"model": "gpt2"}}, 'training needs "seq"'),
    ],
)
def test_bad_input_is_named(study, message):
    with pytest.raises(InputError, match=message):
        costmodel.sweep(study)
