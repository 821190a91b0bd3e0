"""The exact engine decides among designs whose times the model only estimates."""

import numpy as np
import pandas as pd
import pytest

import costmodel
from costmodel.search import NothingFeasible, optimize
from costmodel.sweeps.pareto import pareto_front
from validation.engine import EventEngine

SLOW = 1e10
LEVEL = {"name": "a", "topology": "mesh", "shape": "3x3", "bandwidth": SLOW, "latency": 1e-6}
MESH = {"machine": {"levels": [LEVEL]}, "collective": "all_to_all", "algorithm": "pairwise", "size": 2**20}
RANGE = {"a.bandwidth": {"from": SLOW / 2, "to": SLOW * 2, "scale": "log"}}


def simulated(bandwidth):
    return costmodel.sweep(MESH | {"a.bandwidth": float(bandwidth)}, engine=EventEngine).time_s[0]


@pytest.fixture(scope="module")
def between():
    """A time that the model says the slow mesh beats, and that it does not."""
    estimate, truth = costmodel.sweep(MESH, engine="model").time_s[0], simulated(SLOW)
    assert estimate < 0.997 * truth
    return float(estimate + truth) / 2


def listed(*bandwidths, **more):
    return MESH | {"sweep": {"a.bandwidth": list(bandwidths)}, "objectives": "a.bandwidth"} | more


def test_a_listed_design_that_misses_its_deadline_gives_way_to_the_next(between):
    study = listed(SLOW, 2 * SLOW, 3 * SLOW, constraints=f"time_s <= {between} s")
    assert optimize(study, top=1, max_steps=0)["a.bandwidth"].tolist() == [SLOW]
    assert optimize(study, top=1)["a.bandwidth"].tolist() == [2 * SLOW]


def test_it_says_so_if_only_the_model_finds_a_design_feasible(between):
    with pytest.raises(NothingFeasible, match=r"by the exact engine, the constraint time_s <= .* fails"):
        optimize(listed(SLOW / 2, SLOW, constraints=f"time_s <= {between} s"))


def test_a_listed_design_that_only_the_model_rules_out_can_win(between):
    best = optimize(listed(SLOW / 2, SLOW, constraints=f"time_s >= {between} s", objectives="time_s"), top=1)
    assert best["a.bandwidth"].tolist() == [SLOW]
    assert best["feasible"][0] and best["time_s"][0] == pytest.approx(simulated(SLOW))


def test_the_order_is_the_exact_engines(between):
    direct = costmodel.sweep(MESH | {"algorithm": "direct"}, engine=EventEngine).time_s[0]
    designs = [
        {"algorithm": "pairwise", "launch_latency": 0.0},
        {"algorithm": "direct", "launch_latency": float(between - direct)},
    ]
    study = {key: value for key, value in MESH.items() if key != "algorithm"} | {"sweep": {"way": designs}}
    assert optimize(study, max_steps=0)["algorithm"].tolist() == ["pairwise", "direct"]
    assert optimize(study)["algorithm"].tolist() == ["direct", "pairwise"]
    assert optimize(study, top=1)["time_s"].tolist() == pytest.approx([between])


@pytest.mark.parametrize(
    ("relation", "objective", "least", "most"),
    [
        ("<=", "a.bandwidth", 0.999, 1),  # The model's optimum breaks the constraint.
        (">=", "max a.bandwidth", 1, 1.001),  # It leaves slack.
        ("==", "a.bandwidth", 1 - 1e-8, 1 + 1e-8),
    ],
)
def test_an_optimum_is_moved_to_where_its_constraint_truly_lies(between, relation, objective, least, most):
    study = MESH | {"sweep": RANGE, "constraints": f"time_s {relation} {between} s", "objectives": objective}
    assert simulated(optimize(study, max_steps=0)["a.bandwidth"][0]) > 1.002 * between
    best = optimize(study).iloc[0]
    assert least <= simulated(best["a.bandwidth"]) / between <= most
    assert best["time_s"] == best["exact_time_s"] == pytest.approx(simulated(best["a.bandwidth"]))


def test_a_front_meets_its_constraints_and_no_point_beats_another(between):
    study = MESH | {"sweep": RANGE, "constraints": f"time_s <= {between} s"}
    front = optimize(study | {"objectives": ["time_s", "a.bandwidth"]}, top=6)
    times = np.array([simulated(bandwidth) for bandwidth in front["a.bandwidth"]])
    assert 0.999 * between < times.max() <= between
    assert len(pareto_front(np.column_stack((times, front["a.bandwidth"])))) == len(front) > 3


def test_uncertain_settings_are_sampled_for_the_true_winners(between):
    study = listed(SLOW, 2 * SLOW, 3 * SLOW, constraints=f"time_s <= {between} s")
    plain, rough = optimize(study, top=1), optimize(study | {"uncertain": {"a.latency": "20%"}}, top=1)
    pd.testing.assert_frame_equal(rough[plain.columns], plain)
    assert rough["time_p5_s"][0] < rough["time_s"][0] < rough["time_p95_s"][0]


def test_a_design_that_is_chosen_by_its_samples_is_dropped_if_it_fails(between):
    study = listed(SLOW, 2 * SLOW, constraints=f"time_s <= {between} s", uncertain={"a.latency": "20%"})
    assert optimize(study | {"objectives": "time_p95_s"})["a.bandwidth"].tolist() == [2 * SLOW]


def test_a_power_budget_holds_on_sip6():
    """With each PE at its HBM's whole bandwidth, the budget binds."""
    span = {"from": "32 GB/s", "to": "1024 GB/s", "scale": "log"}
    sizes = {"all_reduce": "1 MiB", "all_gather": "4 MiB", "all_to_all": "768 KiB"}
    settings = {
        "machine": "sip6", "algorithm": "hierarchical", "slots": 2, "hbm.shared": False,
        "program": [{"collective": collective, "size": size} for collective, size in sizes.items()],
        "cube.energy": "0.3 pJ/bit * sqrt(cube.bandwidth / (128 GB/s))",
        "sip.energy": "2 pJ/bit * sqrt(sip.bandwidth / (128 GB/s))",
        "pe.energy": "0.1 pJ/bit", "tcm.energy": "0.1 pJ/bit", "hbm.energy": "4 pJ/bit",
        "idle_power": "0.2 W", "metrics": {"power": "energy_J / time_s"},
    }  # fmt: skip
    links = ["cube.bandwidth", "sip.bandwidth"]
    best = optimize(settings | {"sweep": dict.fromkeys(links, span), "constraints": "power <= 900 W"}).iloc[0]
    truth = costmodel.sweep(settings | {key: float(best[key]) for key in links}, engine="exact")
    assert 895 < truth["power"][0] <= 900
