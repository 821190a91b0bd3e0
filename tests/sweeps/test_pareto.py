import numpy as np
import pytest

from costmodel.sweeps.pareto import pareto_front


def by_definition(values):
    valid = ~np.isnan(values).any(axis=1)
    return [
        k
        for k, row in enumerate(values)
        if valid[k] and not ((values[valid] <= row).all(axis=1) & (values[valid] < row).any(axis=1)).any()
    ]


@pytest.mark.parametrize("objectives", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("kind", ["ties", "trade-off", "awkward"])
def test_the_front_is_what_its_definition_says(objectives, kind):
    rng = np.random.default_rng(objectives)
    values = rng.integers(0, 6 if kind == "ties" else 60, (1500, objectives)).astype(float)
    if kind == "trade-off":
        values[:, -1] = rng.integers(0, 3, 1500) - values[:, :-1].sum(axis=1)
    if kind == "awkward":
        values.flat[rng.integers(values.size, size=30)] = [np.nan, np.inf, -np.inf] * 10
    assert pareto_front(values).tolist() == by_definition(values)


@pytest.mark.parametrize("objectives", [2, 3])
def test_the_sieve_for_many_rows_loses_none(objectives):
    rng = np.random.default_rng(1)
    distinct = rng.integers(0, 30, (500, objectives)).astype(float)
    distinct[:, -1] -= distinct[:, 0]
    picks = rng.integers(500, size=40_000)
    expected = np.flatnonzero(np.isin(picks, by_definition(distinct)))
    assert np.array_equal(pareto_front(distinct[picks]), expected)


def test_no_rows_give_no_front():
    assert pareto_front(np.empty((0, 2))).tolist() == []
    assert pareto_front(np.full((3, 2), np.nan)).tolist() == []
