import numpy as np
import pandas as pd
import pytest

import costmodel
from costmodel import InputError

MIB = 2**20
PERCENTILES = ["time_p5_s", "time_p50_s", "time_p95_s"]
RIVALS = [{"a.bandwidth": 60e9, "b.bandwidth": 10e9}, {"a.bandwidth": 40e9, "b.bandwidth": 20e9}]


@pytest.fixture
def rough(split):
    def study(uncertain, **changes):
        plain = {"sweep": {"links": RIVALS}, "constraints": None, "objectives": None}
        return split(**plain | changes, uncertain=uncertain)

    return study


def test_percentiles_of_a_swept_setting_are_those_of_a_uniform_factor(rough):
    table = costmodel.sweep(rough({"b.bandwidth": "30%"}))
    factors = np.array([1.27, 1, 0.73])
    expected = [6 * MIB / row["a.bandwidth"] + MIB / (row["b.bandwidth"] * factors) for row in RIVALS]
    np.testing.assert_allclose(table[PERCENTILES], expected, rtol=2e-3)


def test_factors_on_a_variable_and_on_its_setting_multiply(rough):
    uncertain = {"a.bandwidth": {"from": "100%", "to": "100%"}, "rate": {"from": "2 GB/s", "to": "6 GB/s"}}
    study = rough(uncertain, sweep={"lanes": [10]}, let={"rate": "4 GB/s"}, **{"a.bandwidth": "lanes * rate"})
    expected = 6 * MIB / (2 * 10 * np.array([5.8e9, 4e9, 2.2e9])) + MIB / 1e11
    np.testing.assert_allclose(costmodel.sweep(study)[PERCENTILES].iloc[0], expected, rtol=5e-3)


def test_wins_are_counted_on_the_same_samples_and_the_same_workload(rough):
    """The two tie where the factor is 1, and the first is faster above it: three quarters of the range."""
    sweep = {"size": [MIB, 64 * MIB], "links": RIVALS, "a.latency": [0, 0]}
    uncertain = {"b.bandwidth": {"from": "-20%", "to": "60%"}}
    with pytest.warns(UserWarning, match="a.latency changes no result"):
        table = costmodel.sweep(rough(uncertain, sweep=sweep, size=None))
        together = costmodel.sweep(rough(uncertain | {"per": "none"}, sweep=sweep, size=None))
    np.testing.assert_allclose(table["win_rate"], [0.375, 0.375, 0.125, 0.125] * 2, atol=2e-3)
    assert together["win_rate"][4:].sum() == 0


def test_a_design_wins_only_where_it_meets_the_constraints(rough):
    study = rough({"price": "50%"}, let={"price": 1}, sweep={"a.bandwidth": [50e9, 100e9, 200e9]})
    table = costmodel.sweep(study | {"constraints": "price * a.bandwidth <= 125 GB/s"})
    np.testing.assert_allclose(table["feasible_rate"], [1, 0.75, 0], atol=3e-3)
    np.testing.assert_allclose(table["win_rate"], [0.25, 0.75, 0], atol=3e-3)
    assert np.isinf(table["time_p50_s"]).tolist() == [False, False, True]


def test_settings_are_ranked_by_their_effect(rough):
    study = rough({"b.bandwidth": "50%", "a.bandwidth": "20%"}, sweep=None)
    first, second = costmodel.sweep(study).attrs["effects"]
    assert (first["setting"], second["setting"]) == ("a.bandwidth", "b.bandwidth")
    assert first["effect"] == pytest.approx(6 / 7 * (1 / 0.8 - 1 / 1.2))
    assert (second["at_low"], second["at_high"]) == pytest.approx((1 / 7, -1 / 21))


def test_the_block_size_changes_nothing_and_the_seed_does(rough):
    sweep = {"algorithm": ["ring", "hierarchical"], "size": [MIB, 2 * MIB, 4 * MIB], "links": RIVALS}
    study = rough(
        {"a.bandwidth": "40%", "b.bandwidth": "40%", "samples": 16}, sweep=sweep, algorithm=None, size=None
    )
    table = costmodel.sweep(study)
    for designs in (1, 3, 9):
        again = costmodel.sweep(study, block_size=21 * designs)
        pd.testing.assert_frame_equal(again, table, check_exact=True)
        assert again.attrs == table.attrs
    other = costmodel.sweep(study, {"uncertain": study["uncertain"] | {"seed": 1}})
    assert (other["time_p5_s"] != table["time_p5_s"]).all()


def test_a_percentage_of_zero_draws_a_warning(rough):
    with pytest.warns(UserWarning, match="a.latency is zero"):
        costmodel.sweep(rough({"a.latency": "30%"}))


@pytest.mark.parametrize(
    ("uncertain", "message"),
    [
        ({"a.latncy": "30%"}, 'Did you mean "a.latency"'),
        ({"a.shape": "30%"}, "changes the schedule"),
        ({"spent": "30%"}, "is a metric"),
        ({"n_elem": "30%"}, "Make size uncertain"),
        ({"a.latency": 0.3}, "Write a percentage"),
        ({"a.latency": "100%"}, "zero or below"),
        ({"a.latency": {"from": "-10%", "to": "1 us"}}, "both ends"),
        ({"a.latency": {"from": "1 GB/s", "to": "2 GB/s"}}, "not a time"),
        ({"a.latency": {"from": "-1 us", "to": "1 us"}}, "zero or more"),
        ({"a.bandwidth": {"from": "1 GB/s", "to": "2 GB/s"}}, "is swept"),
        ({"samples": 10}, "names no setting"),
        ({"a.latency": "30%", "samples": 0}, "whole number from 2"),
        (["a.latency"], "names with values"),
    ],
)
def test_mistakes_are_refused(rough, uncertain, message):
    with pytest.raises(InputError, match=message):
        costmodel.sweep(rough(uncertain))


def test_too_many_points_are_refused_before_any_work(rough):
    study = rough(
        {"a.bandwidth": "30%", "samples": 2**20}, sweep={"a.bandwidth": np.linspace(1e9, 2e9, 1000)}
    )
    with pytest.raises(InputError, match="past the limit of 1,000,000,000"):
        costmodel.sweep(study, progress=pytest.fail)
