"""Where a solved time jumps at every scale, its gradient is that of the trend."""

import numpy as np
import pytest

import costmodel
from costmodel.timing.contention.solver import slopes_by_differences


def test_noise_does_not_hide_a_slope_and_a_kink_nearby_does_not_bend_one():
    def time_at(table):
        noisy, kinked = table.T
        return 3 * noisy + 0.01 * np.sin(1e7 * noisy) + np.maximum(kinked, 5 * kinked - 4.4)

    table = np.column_stack((np.linspace(1, 2, 9), np.ones(9)))
    slopes = slopes_by_differences(time_at, table, table)
    assert slopes[:, 0] == pytest.approx(3, abs=0.1)
    assert slopes[:, 1] == pytest.approx(1)


def test_the_exact_gradient_of_an_erratic_all_to_all_follows_the_trend():
    study = {"collective": "all_to_all", "algorithm": "pairwise", "over": ["cube", "sip"], "size": 3e6}
    model = costmodel.compile("sip6", study | {"sip.bandwidth": 2.03e11}, engine="exact")
    bandwidth = np.array([4.3e10, 7.1e10])
    time, factors = model.evaluate({"cube.bandwidth": bandwidth}), np.linspace(0.75, 1.25, 11)

    # Slopes are of the logarithm of the time by that of the bandwidth.
    nearby = model.evaluate({"cube.bandwidth": bandwidth * (1 + 1e-6)})
    assert abs(nearby / time - 1).max() / 1e-6 > 50
    trend = np.polyfit(factors, model.evaluate({"cube.bandwidth": np.outer(factors, bandwidth)}), 1)[0] / time
    slope = model.gradient({"cube.bandwidth": bandwidth})["cube.bandwidth"] * bandwidth / time
    assert slope == pytest.approx(trend, abs=0.2)
