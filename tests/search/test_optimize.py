import math

import numpy as np
import pandas as pd
import pytest

import costmodel
from costmodel import InputError
from costmodel.search import NothingFeasible, optimize
from costmodel.sweeps.pareto import pareto_front
from schedules.errors import TooLarge
from validation.engine import EventEngine

MIB = 2**20
A, B, BUDGET = 6 * MIB, MIB, 400e9
ROOTS = math.sqrt(A) + math.sqrt(B)
LOG = {"from": 1e9, "to": 1e12, "scale": "log"}
LINEAR = {"from": 1e9, "to": 1e12}
SHAPES = {
    "machine": "sip6", "collective": "all_reduce", "algorithm": "lrab", "over": ["cube", "sip"],
    "sweep": {"sip.shape": {"product": 6, "axes": 2}, "buffer_kind": ["tcm", "hbm"], "size": [4096, MIB]},
}  # fmt: skip
CONTENDED = {
    "machine": {"levels": [{"name": "a", "topology": "ring", "shape": 6, "bandwidth": 1e11, "latency": 0}]},
    "collective": "all_to_all", "size": MIB, "sweep": {"algorithm": ["direct", "pairwise"]},
}  # fmt: skip


@pytest.mark.parametrize("span", [LOG, LINEAR], ids=["log", "linear"])
@pytest.mark.parametrize("relation", ["<=", "<", "=="])
def test_a_budget_is_split_by_square_roots(split, span, relation):
    sweep = {"a.bandwidth": span, "b.bandwidth": span}
    (best,) = optimize(split(sweep=sweep, constraints=f"spent {relation} 400 GB/s")).to_dict("records")
    assert best["a.bandwidth"] == pytest.approx(BUDGET * math.sqrt(A) / ROOTS, rel=1e-3)
    assert best["b.bandwidth"] == pytest.approx(BUDGET * math.sqrt(B) / ROOTS, rel=1e-3)
    assert best["time_s"] == pytest.approx(ROOTS**2 / BUDGET, rel=1e-6)
    assert best["feasible"]
    assert best["spent"] == pytest.approx(BUDGET, rel=1e-9) if relation == "==" else best["spent"] <= BUDGET


def test_a_setting_that_takes_the_rest_may_leave_its_range_during_the_search(split):
    study = split(
        sweep={"a.bandwidth": LINEAR}, constraints=None, **{"b.bandwidth": "400 GB/s - a.bandwidth"}
    )
    assert optimize(study)["a.bandwidth"][0] == pytest.approx(BUDGET * math.sqrt(A) / ROOTS, rel=1e-3)


def test_the_least_cost_that_meets_a_deadline(split):
    best = optimize(split(objectives="spent", constraints="time_s <= 20 us")).iloc[0]
    assert best["spent"] == pytest.approx(ROOTS**2 / 20e-6, rel=1e-5)
    assert best["time_s"] <= 20e-6


@pytest.mark.parametrize("relation", ["<=", "=="])
def test_an_optimum_on_the_kink_of_a_max(split, relation):
    """The largest of w / x under a fixed sum of x is least where all are equal."""
    weights = [1, 2, 5, 8]
    names = [f"x{k}" for k in range(len(weights))]
    study = split(
        sweep={name: {"from": 0.01, "to": 100, "scale": "log"} for name in names},
        metrics={"worst": f"max({', '.join(f'{w} / {x}' for w, x in zip(weights, names, strict=True))})"},
        constraints=f"{' + '.join(names)} {relation} 10",
        objectives="worst",
    )
    assert optimize(study)["worst"][0] == pytest.approx(sum(weights) / 10, rel=1e-4)


def test_a_cost_that_comes_in_steps(split):
    ports = "ceil(a.bandwidth / 50 GB/s) + ceil(b.bandwidth / 50 GB/s)"
    best = optimize(split(metrics={"ports": ports}, constraints="ports <= 8")).iloc[0]
    assert best["time_s"] == pytest.approx(
        min(A / (k * 50e9) + B / ((8 - k) * 50e9) for k in range(1, 8)), rel=1e-3
    )


def test_the_least_memory_that_the_slots_fit_in():
    study = {**SHAPES, "size": MIB, "objectives": "tcm.capacity"}
    best = optimize(study | {"sweep": {"tcm.capacity": {"from": "4 MiB", "to": "64 MiB"}}})["tcm.capacity"][0]
    edge = costmodel.sweep(study | {"sweep": {"tcm.capacity": [int(best * 0.999), best]}})
    assert edge["feasible"].tolist() == [False, True]


def test_listed_designs_are_ranked_as_in_the_full_table_and_sizes_do_not_compete():
    full, best = costmodel.sweep(SHAPES), optimize(SHAPES, top=3)
    expected = full.sort_values(["size", "time_s"], kind="stable").groupby("size").head(3)
    assert best.to_dict("list") == expected.to_dict("list")
    assert optimize(SHAPES)["size"].tolist() == [4096, MIB]
    assert optimize(SHAPES, per="none")["size"].tolist() == [4096] * 5
    with pytest.raises(InputError, match='Did you mean "size"'):
        optimize(SHAPES, per="sise")


def test_structures_are_searched_one_by_one_and_beat_a_grid():
    best = optimize("bandwidth-budget")
    assert sorted(best["sip.shape"]) == ["1x6", "2x3", "3x2", "6x1"]
    assert best["time_s"].is_monotonic_increasing and (best["spent"] <= 512e9).all()
    grid = costmodel.sweep("bandwidth-budget").groupby("sip.shape", observed=True)["time_s"].min()
    assert all(time < grid[shape] for shape, time in zip(best["sip.shape"], best["time_s"], strict=True))


def test_steps_are_kept_to_and_counts_take_every_value(split):
    sweep = {"a.bandwidth": {"from": 50e9, "to": 350e9, "step": 50e9}, "b.bandwidth": LOG}
    best = optimize(split(sweep=sweep)).iloc[0]
    assert (best["a.bandwidth"], best["b.bandwidth"]) == (300e9, pytest.approx(100e9))
    counts = optimize(split(sweep={"a.shape": {"from": 1, "to": 12}}), top=20)
    assert sorted(counts["a.shape"]) == list(range(1, 13))


def test_the_front_of_time_and_budget_is_the_known_curve(split):
    best = optimize(split(objectives=["time_s", "spent"], constraints="spent <= 400 GB/s"), top=8)
    inside = best[best["b.bandwidth"] > 1.01e9]
    assert len(best) == 8 and len(inside) >= 6
    np.testing.assert_allclose(inside["time_s"] * inside["spent"], ROOTS**2, rtol=1e-4)
    assert best["spent"].iloc[[0, -1]].tolist() == pytest.approx([BUDGET, 2e9], rel=1e-5)


def test_a_listed_front_is_that_of_the_full_table():
    sweep = {"sip.shape": {"product": 6, "axes": 2}, "sip.bandwidth": [32e9, 64e9, 128e9]}
    study = {**SHAPES, "size": MIB, "sweep": sweep, "metrics": {"cost": "sip.bandwidth * sip.n_links"}}
    full, best = costmodel.sweep(study), optimize(study | {"objectives": ["max busbw_GBps", "cost"]})
    expected = full.iloc[pareto_front(np.column_stack([-full["busbw_GBps"], full["cost"]]))]
    assert sorted(zip(best["cost"], best["time_s"], strict=True)) == sorted(
        zip(expected["cost"], expected["time_s"], strict=True)
    )


def test_it_says_why_nothing_is_feasible(split):
    with pytest.raises(NothingFeasible, match=r"the constraint spent <= 1 GB/s fails by 100%"):
        optimize(split(constraints="spent <= 1 GB/s"))
    with pytest.raises(NothingFeasible, match="the slots do not fit in tcm"):
        optimize(SHAPES, {"size": "1 GiB", "buffer_kind": "tcm"})
    with pytest.warns(UserWarning, match="1 of the 2 workloads"):
        assert len(optimize(SHAPES, {"size": ["1 KiB", "1 GiB"], "buffer_kind": "tcm"})) == 1


def test_contended_designs_are_run_again_on_the_other_engine():
    best = optimize(CONTENDED, check_with=EventEngine).set_index("algorithm")
    truth = costmodel.sweep(CONTENDED, engine=EventEngine).set_index("algorithm")
    assert best["contended"].all()
    assert best["event_time_s"].to_dict() == truth["time_s"].to_dict()
    assert "event_time_s" not in optimize(SHAPES, check_with=EventEngine)


def test_a_design_too_large_to_simulate_is_said_to_be_so():
    def refusing(job):
        raise TooLarge("it has too many steps")

    for options in ({"check_with": EventEngine, "max_steps": 10}, {"check_with": refusing}):
        best = optimize(CONTENDED, **options)
        assert best["event_time_s"].isna().all()
        assert best["event_note"].str.startswith("too large to simulate").all()


def test_uncertain_figures_are_not_optimized_over_and_runs_repeat(split):
    plain, rough = optimize(split()), optimize(split(uncertain={"a.bandwidth": "50%"}))
    pd.testing.assert_frame_equal(rough[plain.columns], plain)
    assert rough["time_p5_s"][0] < rough["time_s"][0] < rough["time_p95_s"][0]
    with pytest.raises(InputError, match=r'Did you mean "a\.latency"'):
        optimize(split(uncertain={"a.latncy": "50%"}))


def test_the_columns_of_a_study_are_joined_by_its_objectives(split):
    best = optimize(split(columns={"inner": "a.bandwidth"}))
    assert list(best) == ["inner", "time_s"]


def test_too_many_searches_are_refused(split):
    sweep = {"a.bandwidth": LOG, "b.bandwidth": {"from": 1e9, "to": 1e11, "step": 1e6}}
    with pytest.raises(InputError, match="each with a search of its own"):
        optimize(split(sweep=sweep))


def test_estimated_winners_are_checked_with_the_exact_engine():
    best = optimize(CONTENDED).set_index("algorithm")
    truth = costmodel.sweep(CONTENDED, engine=EventEngine).set_index("algorithm")
    assert optimize(CONTENDED, max_steps=0)["error_estimate"].max() > 0
    assert best["time_s"].equals(best["exact_time_s"]) and not best["error_estimate"].any()
    assert best["exact_time_s"].to_dict() == pytest.approx(truth["time_s"].to_dict(), rel=1e-6)
    assert optimize(CONTENDED, max_steps=1).query("error_estimate > 0")["exact_time_s"].isna().all()
    assert "exact_time_s" not in optimize(CONTENDED, max_steps=0)
    assert "exact_time_s" not in optimize(SHAPES)
