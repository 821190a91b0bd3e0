"""Times worked by hand, from both engines, on the machines of conftest.py."""

import pickle

import numpy as np
import pytest
from pytest import approx

import costmodel
from costmodel.studies import load_study
from costmodel.sweeps.sweeper import Sweeper

X = {"shape": [1000, 400], "placement": {"gpu": "column_wise"}}  # 800 kB, in shards of 200 kB.
WHOLE = {"shape": [1000, 400]}
GEMM = {"a": WHOLE, "b": {"shape": [400, 400], "placement": {"gpu": "column_wise"}}, "c": X}
MULTIPLY = {"launch": "gemm", "inputs": ["a", "b"], "output": "c"}
MULTIPLY_S = 2 * 1000 * 400 * 100 / 1e13
ACROSS = {"all_reduce": "c", "over": "node", "algorithm": "ring"}
ACROSS_S = 2 * (5e-6 + 1e5 / 1e10)


def test_a_write_fills_every_copy_and_a_read_takes_one(run, machine):
    # A node's four shards share its host link.
    assert run(machine, {"x": X}, [{"write": "x"}]).time_s == approx(2e-6 + 8e5 / 2e10 + 2e5 / 1e12)
    assert run(machine, {"x": WHOLE}, [{"write": "x"}]).time_s == approx(2e-6 + 32e5 / 2e10 + 8e5 / 1e12)
    assert run(machine, {"x": WHOLE}, [{"read": "x"}]).time_s == approx(2e-6 + 8e5 / 2e10 + 8e5 / 1e12)


def test_writes_in_a_row_add_up(run, machine):
    row = run(machine, {"x": X}, [{"write": "x", "repeat": 3}])
    assert row.time_s == approx(3 * (2e-6 + 8e5 / 2e10 + 2e5 / 1e12), rel=0.02)


def test_a_launch_takes_the_longer_of_its_arithmetic_and_its_traffic(run, machine):
    slow = run(machine, GEMM, [MULTIPLY], launch_latency=1e-6)
    assert (slow.time_s, slow.bottleneck) == (approx(1e-6 + MULTIPLY_S), "compute")
    fast = run(machine, GEMM, [MULTIPLY], compute_rate=1e15)
    assert (fast.time_s, fast.bottleneck) == (approx((8e5 + 8e4 + 2e5) / 1e12), "hbm")


def test_an_elementwise_launch(run, machine):
    tensors = {"x": X, "y": X | {"memory": "tcm"}}
    step = {"launch": "elementwise", "inputs": "x", "output": "y"}
    assert run(machine, tensors, [step]).time_s == approx(2e5 / 1e12 + 2e5 / 4e12)
    assert run(machine, tensors, [step | {"operations": 50}]).time_s == approx(50 * 1e5 / 1e13)
    assert run(machine, tensors, [step | {"operations": "k"}], let={"k": 70}).time_s == approx(7e6 / 1e13)


def test_a_gemm_split_along_its_inner_dimension_and_transposed(run, bare):
    tensors = {"a": {"shape": [1001, 30], "placement": {"gpu": "row_wise"}}, "c": {"shape": [30, 30]}}
    row = run(bare, tensors, [{"launch": "gemm", "inputs": ["a.T", "a"], "output": "c"}])
    assert row.time_s == approx(2 * 30 * 251 * 30 / 1e13, abs=0)


@pytest.mark.parametrize("algorithm, latencies", [("pairwise", 3), ("direct", 1)])
def test_a_reshard(run, bare, algorithm, latencies):
    row = run(bare, {"x": X}, [{"reshard": "x", "to": {"gpu": "row_wise"}, "algorithm": algorithm}])
    assert (row.time_s, row.contended) == (approx(latencies * (1e-6 + 5e4 / 1e11)), False)


def test_a_tensor_keeps_its_new_placement(run, bare):
    row = run(bare, {"x": X}, [{"reshard": "x", "to": {"gpu": "row_wise"}, "repeat": 5}])
    assert row.time_s == approx(3 * (1e-6 + 5e4 / 1e11))


def test_a_reshard_to_another_memory_copies_what_stays(run, machine):
    row = run(machine, {"x": X, "y": X | {"memory": "tcm"}}, [{"reshard": "x", "to": "y"}])
    assert row.time_s == approx(2e5 / 1e12 + 2e5 / 4e12)


@pytest.mark.parametrize(
    "step, size, over",
    [
        ({"all_reduce": "x"}, 2e5, "node"),
        ({"all_gather": "x"}, 8e5, "gpu"),
        ({"all_to_all": "x"}, 2e5, "gpu"),
        ({"reduce_scatter": "x", "over": "node"}, 2e5, "node"),
        ({"broadcast": "x", "over": "node"}, 2e5, "node"),
        ({"all_reduce": None, "size": "3 MB", "over": "gpu"}, 3e6, "gpu"),
    ],
)
def test_a_collective_takes_its_size_and_ranks_from_its_tensor(machine, step, size, over):
    machine = machine | {"home": "hbm"}
    lone = {"collective": next(iter(step)), "size": size, "over": over, "concurrent": True}
    alone = costmodel.compile(machine, lone, chunks=1)
    program = costmodel.compile(machine, tensors={"x": X}, program=[step], chunks=1)
    assert program.evaluate() == approx(alone.evaluate())


def test_order_overlap_and_repeats(run, bare):
    first, side = MULTIPLY | {"name": "first"}, ACROSS | {"name": "side"}
    for program, expected in [
        ([MULTIPLY, ACROSS], MULTIPLY_S + ACROSS_S),
        ([MULTIPLY, ACROSS | {"after": []}], ACROSS_S),
        ([MULTIPLY, MULTIPLY | {"after": []}], 2 * MULTIPLY_S),  # A rank runs one launch at a time.
        (
            [first, side, MULTIPLY | {"after": "first"}, MULTIPLY | {"after": "side"}],
            2 * MULTIPLY_S + ACROSS_S,
        ),
        ([{"repeat": 3, "steps": [MULTIPLY | {"repeat": 2}, ACROSS]}], 3 * (2 * MULTIPLY_S + ACROSS_S)),
        ([{"repeat": 3, "steps": [ACROSS, MULTIPLY | {"after": []}]}], 3 * ACROSS_S),
        ([{"repeat": 3, "steps": [MULTIPLY, ACROSS | {"background": True}]}], MULTIPLY_S + 3 * ACROSS_S),
        ([MULTIPLY | {"repeat": 0}, ACROSS], ACROSS_S),
    ]:
        row = run(bare, GEMM, program)
        assert (row.time_s, row.contended) == (approx(expected), False), program


def test_only_operations_that_meet_on_a_link_are_contended(run, bare):
    inside = ACROSS | {"over": "gpu"}
    assert not run(bare, GEMM, [inside, ACROSS | {"after": []}, ACROSS]).contended
    both = run(bare, GEMM, [ACROSS, ACROSS | {"after": []}])
    assert (both.time_s, both.contended) == (approx(2 * (5e-6 + 2e5 / 1e10)), True)


def test_a_late_rank_holds_up_every_track(run, bare):
    row = run(bare, GEMM, [MULTIPLY, ACROSS | {"after": []}], late={5: 1e-3})
    assert row.time_s == approx(1e-3 + ACROSS_S)


def test_tensors_and_slots_must_fit_together(run, machine):
    tensors, program = {"x": WHOLE | {"memory": "tcm"}}, [ACROSS | {"all_reduce": "x"}]
    assert run(machine, tensors, program, buffer_kind="tcm").feasible
    row = run(machine, tensors, program, buffer_kind="tcm", slots=1)  # 800 kB and 400 kB, in 1 MiB.
    assert (row.time_s, row.reason) == (np.inf, "the tensors and slots do not fit in tcm")


def test_auto_is_the_best_combination(bare):
    def time(inner, outer):
        steps = [ACROSS | {"over": "gpu", "algorithm": inner}, ACROSS | {"algorithm": outer}]
        study = {"machine": bare, "tensors": {"c": {"shape": ["m"]}}, "program": steps, "chunks": 1}
        return costmodel.sweep(study | {"sweep": {"m": [10, 10**8]}})

    auto = time("auto", "auto")
    for row, chosen in enumerate(auto.chosen):
        assert time(*chosen.split("+")).time_s[row] == auto.time_s[row]
    for pair in (("ring", "ring"), ("direct", "recursive_doubling"), ("binomial_tree", "direct")):
        assert (auto.time_s <= time(*pair).time_s).all()


def test_policy_memory_type_algorithm_and_counts_are_axes_and_dimensions_need_no_compile(machine):
    def study(policy, kind, element, method, n, m):
        return {
            "machine": machine,
            "tensors": {
                "x": {"shape": [m, 64], "placement": {"gpu": policy}, "memory": kind, "dtype": element}
            },
            "program": [{"all_reduce": "x", "over": "node", "algorithm": method, "repeat": n}],
        }

    axes = {
        "policy": ["replicate", "row_wise"],
        "kind": ["hbm", "tcm"],
        "element": ["fp8", "fp32"],
        "method": ["ring", "binomial_tree"],
        "n": [1, 2],
        "m": [101, 5000],
    }
    named = study(*axes)
    table = costmodel.sweep(named | {"sweep": axes})
    assert len(Sweeper(load_study(named | {"sweep": axes})).structures.designs) == 32
    assert set(table.reason) == {"", "the tensors do not fit in tcm"}
    for row in table.iloc[::5].to_dict("records"):
        point = {key: row[key] for key in axes}
        assert costmodel.sweep(study(**point)).time_s[0] == approx(row["time_s"])
        assert costmodel.sweep(named | {"let": point}).time_s[0] == approx(row["time_s"])


def test_a_model_of_a_program_has_gradients_and_can_be_pickled(bare):
    tensors = GEMM | {"a": {"shape": ["m", 400]}, "c": X | {"shape": ["m", 400]}}
    model = costmodel.compile(bare, tensors=tensors, program=[MULTIPLY, ACROSS], let={"m": 1000})
    model = pickle.loads(pickle.dumps(model))
    per_row = (MULTIPLY_S + 2e5 / 1e10) / 1000
    assert model.evaluate({"m": [1000, 3000]}) == approx(1e-5 + per_row * np.array([1000, 3000]))
    assert model.gradient()["m"] == approx(per_row)
    assert model.gradient({"compute_rate": 1e13})["compute_rate"] == approx(
        -MULTIPLY_S / 1e13, rel=1e-12, abs=0
    )
    with pytest.raises(costmodel.InputError, match=r"shape\[0\] is 0. A dimension must be 1 or more"):
        model.evaluate({"m": [5, 0]})


def test_groups_that_do_not_fit_keep_their_row(bare):
    study = {"machine": bare, "groups": {"tp": "n", "dp": 2}, "sweep": {"n": [4, 8]}}
    table = costmodel.sweep(study | {"tensors": {"c": WHOLE}, "program": [ACROSS | {"over": "dp"}]})
    assert table.time_s[0] == approx(2 * (5e-6 + 4e5 / 1e10))
    assert table.reason[1] == "groups make 16 ranks, but there are only 8"


def test_repeats_of_an_in_network_step_stay_apart(run):
    tensors, step = {"x": WHOLE}, {"all_reduce": "x", "algorithm": "in_network"}
    once, thrice = (run("nvlink8", tensors, [step | {"repeat": n}]).time_s for n in (1, 3))
    assert thrice == approx(3 * once)


def test_tensors_alone_are_only_checked_against_capacity(engine, machine):
    study = {"machine": machine, "tensors": {"x": {"shape": ["m"], "dtype": "int8", "memory": "tcm"}}}
    table = costmodel.sweep(study | {"sweep": {"m": [2**20, 2**20 + 1]}}, engine=engine)
    assert list(table.time_s) == [0, np.inf]
