"""The robust fit, on problems whose answers can be worked out by hand."""

import numpy as np
import pytest

from costmodel.calibration.least_squares import Loss, Parameter, Prior, Residuals, robust_fit
from costmodel.calibration.steps.fitting import fit_steps

VAGUE = 100


def fit_constants(measured, parameters, weights=None, scale=0.04, free=None):
    """Each measurement is predicted by the product of the parameters."""

    def residuals(x):
        return Residuals(x.sum() - np.log(measured), np.ones((len(measured), len(x))))

    prior = Prior(parameters)
    weights = np.ones(len(measured)) if weights is None else np.array(weights)
    return np.exp(robust_fit(Loss(residuals, weights, scale, prior), prior.mean, free, tolerance=1e-10).x)


def test_an_outlier_has_little_influence():
    # Plain least squares would give the geometric mean, 3 x 100 ** (1 / 5) = 7.5.
    assert fit_constants([3, 3, 3, 3, 300], [Parameter(1, VAGUE)]) == pytest.approx([3], rel=1e-3)


def test_a_measurement_of_weight_zero_is_ignored():
    assert fit_constants([3, 5, 5], [Parameter(5, VAGUE)], [1, 0, 0]) == pytest.approx([3], rel=1e-3)


def test_the_prior_shares_out_what_the_measurements_do_not_decide():
    # The logarithms move in proportion to their variances, 1 to 4.
    assert fit_constants([2**5], [Parameter(1, 5), Parameter(1, 10)]) == pytest.approx([2, 2**4], rel=1e-3)


def test_a_parameter_stops_at_its_limit_and_can_leave_it():
    assert fit_constants([2], [Parameter(0.5, VAGUE, most=1)]) == pytest.approx([1], rel=1e-3)
    assert fit_constants([0.5], [Parameter(1, VAGUE, most=1)]) == pytest.approx([0.5], rel=1e-3)


def test_only_free_parameters_move():
    parameters = [Parameter(2, VAGUE), Parameter(1, VAGUE)]
    assert fit_constants([6], parameters, free=np.array([False, True])) == pytest.approx([2, 3], rel=1e-3)
    assert fit_constants([6], parameters, free=np.array([False, False])) == pytest.approx([2, 1])


def test_fits_to_several_subsets_of_the_runs_share_their_predictions():
    work, calls = np.array([1.0, 2, 4, 8] * 2), []

    def predict(values):
        calls.append(len(values))
        return values[:, [0]] + work / values[:, [1]]

    measured = np.concatenate([2 + work[:4] / 0.5, 1 + work[4:] / 0.8])
    halves = np.repeat(np.eye(2), 4, axis=1)
    values = fit_steps(predict, [Parameter(1.5, 10), Parameter(1, 10, most=1)], measured, halves, 0.03)
    assert values == pytest.approx(np.array([[2, 0.5], [1, 0.8]]), rel=0.01)
    assert len(calls) <= 20 and set(calls) == {
        2 * 3
    }  # For each fit: the point, and a step in each parameter.
