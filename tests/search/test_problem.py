import math
import pickle

import numpy as np
import pytest
from scipy.optimize import differential_evolution, minimize

import costmodel
from costmodel import InputError
from costmodel.search import Problem, ask_and_tell, for_differential_evolution, for_minimize, for_pymoo

MIB = 2**20
LEAST = (math.sqrt(6 * MIB) + math.sqrt(MIB)) ** 2  # Time times budget, at the best split.
LOG = {"from": 1e9, "to": 1e12, "scale": "log"}
LRAB = {"collective": "all_reduce", "algorithm": "lrab", "over": ["cube", "sip"], "size": MIB}


@pytest.fixture
def mixed():
    bounds = {
        "sip.bandwidth": ("32 GB/s", "512 GB/s", "log"),
        "chunks": range(1, 4),
        "buffer_kind": ["tcm", "hbm"],
    }
    return Problem.from_bounds("sip6", bounds, **LRAB)


def test_a_batch_equals_the_sweep_and_compiles_each_structure_once(mixed):
    assert [variable.kind for variable in mixed.variables] == ["continuous", "integer", "categorical"]
    grid = {"sip.bandwidth": [40e9, 300e9], "chunks": [1, 2, 3], "buffer_kind": ["tcm", "hbm"]}
    table = costmodel.sweep({"machine": "sip6", **LRAB, "sweep": grid}, engine="model")
    evaluation = mixed.evaluate(dict(zip(grid, np.ix_(*grid.values()), strict=True)))
    assert evaluation.objectives.shape == (2, 3, 2, 1)
    np.testing.assert_allclose(evaluation.objectives.ravel(), table["time_s"], rtol=1e-12)
    compiled = mixed.sweeper.engine.n_compiled
    np.testing.assert_array_equal(mixed.evaluate(table).objectives.ravel(), evaluation.objectives.ravel())
    assert mixed.sweeper.engine.n_compiled == compiled <= 6


@pytest.mark.parametrize("chunks", [1, 2], ids=["formula", "interpolated"])
def test_a_few_points_give_what_a_large_batch_gives(chunks):
    """A few take a tape of their own. The metric is NaN below 64 GB/s, and the last point is out of range."""
    settings = LRAB | {
        "chunks": chunks,
        "sip.energy": "2 pJ/bit * sqrt(sip.bandwidth / (128 GB/s))",
        "cube.bandwidth": "500 GB/s - sip.bandwidth",
        "metrics": {"cost": "max(sqrt(sip.bandwidth / (64 GB/s) - 1), 0.5)"},
        "constraints": ["energy_J / time_s <= 5 W", "cost < 2"],
        "objectives": ["time_s", "max busbw_GBps"],
    }
    problem = Problem.from_bounds("sip6", {"sip.bandwidth": (32e9, 512e9), "size": (1e3, 1e6)}, {
        key: value for key, value in settings.items() if key != "size"
    })  # fmt: skip
    x = np.linspace(0, 1, 300)[:, None] * [1, 0.7]
    landscape = problem.landscape((0, 0))
    batch, numbers = problem.evaluate(x), landscape.numbers(x)
    sloped = landscape.at({}, numbers, slopes=True)
    for index in (0, 40, 150, 250, 299):
        for alone, among in zip(problem.evaluate(x[index]), batch, strict=True):
            np.testing.assert_allclose(alone, among[index], rtol=1e-12)
        for alone, among in zip(
            landscape.at({}, numbers[[index]], slopes=True)[-2:], sloped[-2:], strict=True
        ):
            np.testing.assert_allclose(alone[0], among[index], rtol=1e-9)
    assert landscape._directly({"sip.bandwidth": numbers[40:41, 0], "size": numbers[40:41, 1]}, True)


def test_coordinates_decode_to_named_values_and_it_pickles(mixed):
    point = mixed.decode([0.5, 2.2, 1])
    assert point == {"sip.bandwidth": pytest.approx(128e9), "chunks": 2, "buffer_kind": "hbm"}
    time = mixed.evaluate(point).objectives
    assert pickle.loads(pickle.dumps(mixed)).evaluate([0.5, 2, 1]).objectives == time
    assert mixed.table(point)["time_s"].tolist() == time.tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"buffer_kind": "hbn"}, 'Did you mean "hbm"'),
        ({"chunks": 1.5}, "a whole number from 1 to 3"),
        ({"sip.bandwidth": np.nan}, "sip.bandwidth is nan"),
        ({"chunk": 1}, 'Did you mean "chunks"'),
        ({"sip.bandwidth": [1e11, 2e11], "chunks": [1, 2, 3]}, "do not broadcast"),
    ],
)
def test_bad_points_are_refused(mixed, change, message):
    with pytest.raises(InputError, match=message):
        mixed.evaluate({"sip.bandwidth": 1e11, "chunks": 1, "buffer_kind": "tcm"} | change)


def test_gradients_through_settings_and_metrics_match_finite_differences(split):
    problem = Problem(
        split(
            sweep={"lanes": {"from": 1, "to": 64}, "b.bandwidth": LOG},
            let={"rate": "4 GB/s"},
            metrics={
                "power": "sqrt(lanes) * log2(b.bandwidth / rate + 2) + max(lanes, 3) ** 1.5 / exp(lanes / 50)"
            },
            constraints=None,
            objectives=["time_s * power", "max busbw_GBps"],
            **{"a.bandwidth": "lanes * rate"},
        )
    )
    point = {"lanes": np.array([2.0, 30.0]), "b.bandwidth": np.array([5e10, 2e11])}
    for name, slopes in problem.gradient(point).items():
        up, down = (problem.evaluate(point | {name: point[name] * (1 + h)}).objectives for h in (1e-6, -1e-6))
        np.testing.assert_allclose(slopes, (up - down) / (2e-6 * point[name][:, None]), rtol=1e-5)


@pytest.mark.parametrize(
    ("cost", "slopes"),
    [
        ("lanes + max(lanes - 8, 0) ** 0.5", [1, 1 + 0.5 / 4]),  # The root's own slope is infinite at 0.
        ('lanes * (bottleneck == "a") + ceil(lanes / 5)', [1, 1]),
        ("lanes * lanes + lanes % 5", [2 * 2 + 1, 2 * 24 + 1]),
        ("lanes", [1, 1]),
    ],
)
def test_gradients_beside_kinks_steps_and_text(split, cost, slopes):
    sweep = {"lanes": {"from": 1, "to": 64}}
    problem = Problem(split(sweep=sweep, metrics={"cost": cost}, constraints=None, objectives="cost"))
    assert problem.gradient({"lanes": [2, 24]})["lanes"].ravel() == pytest.approx(slopes)


def test_margins_say_how_far_each_constraint_is_from_holding(split):
    constraints = ["spent <= 400 GB/s", "not (a.bandwidth < 2 * b.bandwidth)", 'bottleneck == "a"']
    evaluation = Problem(split(constraints=constraints)).evaluate(
        {"a.bandwidth": [2e11, 6e11], "b.bandwidth": 5e10}
    )
    assert evaluation.feasible.tolist() == [True, False]
    assert np.sign(evaluation.margins).tolist() == [[-1, -1, -1], [1, -1, 1]]
    np.testing.assert_allclose(evaluation.objectives[:, 0], 6 * MIB / np.array([2e11, 6e11]) + MIB / 5e10)


@pytest.mark.parametrize("relation", ["<=", "=="])
def test_scipy_minimize(split, relation):
    problem = Problem(split(constraints=f"spent {relation} 400 GB/s"))
    result = minimize(**pickle.loads(pickle.dumps(for_minimize(problem))))
    assert result.success and result.nfev < 40
    assert problem.table(result.x)["time_s"][0] == pytest.approx(LEAST / 400e9, rel=1e-5)


def test_minimize_needs_discrete_variables_fixed_and_one_objective(mixed, split):
    result = minimize(**for_minimize(mixed, {"chunks": 2, "buffer_kind": "hbm"}))
    assert mixed.decode(result.x) == {
        "sip.bandwidth": pytest.approx(512e9),
        "chunks": 2,
        "buffer_kind": "hbm",
    }
    with pytest.raises(InputError, match="Give chunks, buffer_kind a value"):
        for_minimize(mixed)
    with pytest.raises(InputError, match="takes one objective"):
        for_minimize(Problem(split(objectives=["time_s", "spent"])))


@pytest.mark.parametrize("relation", ["<=", "=="])
def test_scipy_differential_evolution(split, relation):
    sweep = {"a.bandwidth": LOG, "b.bandwidth": LOG, "algorithm": ["ring", "hierarchical"]}
    problem = Problem(split(sweep=sweep, algorithm=None, constraints=f"spent {relation} 400 GB/s"))
    result = differential_evolution(**for_differential_evolution(problem) | {"tol": 1e-4}, rng=0, popsize=8)
    assert problem.decode(result.x)["algorithm"] == "hierarchical"
    assert problem.table(result.x)["time_s"][0] == result.fun == pytest.approx(LEAST / 400e9, rel=1e-3)


def test_pymoo(split):
    nsga2, pymoo = pytest.importorskip("pymoo.algorithms.moo.nsga2"), pytest.importorskip("pymoo.optimize")
    problem = Problem(split(objectives=["time_s", "spent"]))
    result = pymoo.minimize(
        pickle.loads(pickle.dumps(for_pymoo(problem))), nsga2.NSGA2(40), ("n_gen", 25), seed=1
    )
    table = problem.table(result.X)
    assert len(table) > 20 and table["feasible"].all()
    assert 1 <= (table["time_s"] * table["spent"]).median() / LEAST < 1.05


def test_optuna(split):
    optuna = pytest.importorskip("optuna")
    sweep = {"a.bandwidth": LOG, "b.bandwidth": LOG, "algorithm": ["ring", "hierarchical", "in_network"]}
    problem = Problem(split(sweep=sweep, algorithm=None, objectives="max algbw_GBps"))
    study = optuna.create_study(directions=problem.directions, sampler=optuna.samplers.TPESampler(seed=0))
    ask_and_tell(problem, study, 60, batch=8)
    pruned = [trial for trial in study.trials if trial.state.name == "PRUNED"]
    assert len(study.trials) == 60 and {trial.params["algorithm"] for trial in pruned} == {"in_network"}
    best = max(
        (trial for trial in study.trials if trial.user_attrs["feasible"]), key=lambda trial: trial.value
    )
    assert problem.table(best.user_attrs["settings"])["algbw_GBps"][0] == pytest.approx(best.value)
    assert 0.5 < best.value / (4 * MIB / (LEAST / 400)) <= 1
    with pytest.raises(InputError, match="other directions"):
        ask_and_tell(problem, optuna.create_study(), 1)
