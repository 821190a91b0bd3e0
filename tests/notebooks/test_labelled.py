"""Points of xarray arrays."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from costmodel import InputError

SIZE = xr.DataArray([4096, 8192, 16384], dims="message")
BANDWIDTH = xr.DataArray([1e9, 2e9, 4e9], coords={"generation": ["old", "now", "next"]})
POINT = {"size": SIZE, "link.bandwidth": BANDWIDTH}


def test_arrays_of_one_length_on_two_dimensions_make_a_grid(ring):
    times = ring.evaluate(POINT)
    xr.testing.assert_allclose(times.drop_vars("size"), 6 * (1e-6 + SIZE / 4 / BANDWIDTH), atol=0)
    assert (times.name, times.units, times["size"].units) == ("time_s", "s", "B")


def test_arrays_on_one_dimension_go_together_whatever_their_order_of_axes(ring):
    sizes = xr.DataArray([[4096, 8192], [16384, 32768]], dims=("a", "b"))
    times = ring.evaluate({"size": sizes, "link.bandwidth": (sizes * 1e6).T, "link.latency": "0 us"})
    assert times.dims == ("a", "b")
    assert_allclose(times, 6 / 4 / 1e6)


def test_gradients_breakdowns_and_error_estimates_are_labelled(ring):
    slope = ring.gradient(POINT)["link.bandwidth"]
    xr.testing.assert_allclose(slope.drop_vars("size"), -1.5 * SIZE / BANDWIDTH**2, atol=0)
    assert slope.units == "s/(B/s)"
    parts = ring.breakdown(POINT)
    assert parts["link.latency"].dims == ("message", "generation")
    xr.testing.assert_allclose(sum(parts.values()), ring.evaluate(POINT), atol=0)
    assert ring.error_estimate(POINT).sel(generation="now").values.tolist() == [0, 0, 0]


def test_a_units_attribute_is_read(ring):
    gigabits = xr.DataArray([8, 16, 32], BANDWIDTH.coords, attrs={"units": "Gb/s"})
    xr.testing.assert_equal(ring.evaluate(POINT | {"link.bandwidth": gigabits}), ring.evaluate(POINT))


def test_a_dataset_is_a_point(ring):
    grid = xr.Dataset({"link.bandwidth": BANDWIDTH}, coords={"size": SIZE.values})
    assert_allclose(ring.evaluate(grid).sel(size=8192, generation="now"), 6 * (1e-6 + 2048 / 2e9))


@pytest.mark.parametrize(
    ("latency", "message"),
    [
        (np.array([1e-6, 2e-6, 3e-6]), "plain array among labelled ones"),
        (xr.DataArray([1e-6, 2e-6], dims="message"), '"message" has 3 values in size and 2 in link.latency'),
        (xr.DataArray([1, 2, 3], {"generation": ["next", "now", "old"]}), "coordinates .* differ"),
        (xr.DataArray([1, 2], dims="x", attrs={"units": "GB"}), 'has the units "GB", but it is a time'),
        (xr.DataArray([1, -2], dims="x"), "must be zero or more"),
    ],
)
def test_mistakes(ring, latency, message):
    with pytest.raises(InputError, match=message):
        ring.evaluate(POINT | {"link.latency": latency})


@pytest.mark.parametrize("unit, counts", [("ns", [1000, 2000]), ("us", [1, 2])])
def test_a_timedelta_is_a_time_in_its_own_unit(ring, unit, counts):
    latency = xr.DataArray(np.array(counts, f"timedelta64[{unit}]"), dims="cable")
    times = ring.evaluate({"link.latency": latency, "size": 0})
    assert_allclose(times, [6e-6, 12e-6])
    with pytest.raises(InputError, match=r"size holds timedelta64.* but it is a size"):
        ring.evaluate({"size": latency})
