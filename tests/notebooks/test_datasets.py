"""`to_dataset`."""

import sys

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import costmodel
from tests.notebooks.conftest import RING

STUDY = {
    "machine": RING,
    "collective": "all_reduce",
    "sweep": {
        "algorithm": ["ring", "direct"],
        "size": ["16 KiB", "4 KiB", "8 KiB"],
        "wire": [
            {"kind": "copper", "link.bandwidth": "8 Gb/s", "link.latency": "1 us"},
            {"kind": "optical", "link.bandwidth": "16 Gb/s", "link.latency": "2 us"},
        ],
    },
    "metrics": {"rate": "size / time_s", "time_ns": "time_s * 1e9", "odd": "busbw_GBps * time_s"},
}


@pytest.fixture(scope="module")
def table():
    return costmodel.sweep(STUDY, breakdown=True)


def test_each_axis_is_a_dimension_with_units(table):
    data = costmodel.to_dataset(table, STUDY)
    assert dict(data.sizes) == {"algorithm": 2, "size": 3, "wire": 2}
    point = data.sel(algorithm="ring", size=4096, wire="optical")
    assert_allclose(point.time_s, 6 * (2e-6 + 1024 / 2e9))
    assert (point["link.bandwidth"], point.bottleneck, point.feasible.dtype) == (2e9, "link", bool)
    units = {"size": "B", "link.bandwidth": "B/s", "time_s": "s", "time_s.link.latency": "s"}
    units |= {"busbw_GBps": "GB/s", "rate": "B/s", "time_ns": None, "odd": None, "error_estimate": None}
    assert {name: data[name].attrs.get("units") for name in units} == units
    assert not set(data.data_vars) & {"size", "algorithm", "kind", "size_value"}


def test_rows_go_where_their_index_says(table):
    whole = costmodel.to_dataset(table, STUDY)
    xr.testing.assert_identical(costmodel.to_dataset(table.sort_values("time_s"), STUDY), whole)
    small = costmodel.to_dataset(table[table["size"] < 10_000], STUDY)
    xr.testing.assert_equal(small.time_s, whole.time_s.where(whole["size"] < 10_000))


def test_its_coordinates_are_a_point_for_a_model(table, ring):
    data = costmodel.to_dataset(table, STUDY).sel(algorithm="ring")
    xr.testing.assert_allclose(ring.evaluate(data.coords.to_dataset()), data.time_s, atol=0)


def test_a_study_with_its_own_columns_or_no_axis():
    fixed = {"machine": RING, "collective": "all_reduce", "algorithm": "ring", "size": 4096}
    assert costmodel.to_dataset(costmodel.sweep(fixed), fixed).time_s.shape == ()
    changes = {"size": [4096, 8192], "columns": {"size": "size / 1024", "seconds": "time_s"}}
    data = costmodel.to_dataset(costmodel.sweep(fixed, changes), fixed, changes)
    assert (data.size_value.values.tolist(), data.seconds.units) == ([4, 8], "s")


def test_a_table_of_another_grid_is_refused(table):
    for wrong, changes, message in [
        (table, {"size": [1, 2, 3]}, "size is not that of the study's grid"),
        (table, {"size": 4096}, "has no row 4"),
        (table[::-1].reset_index(drop=True), None, "algorithm is not that of"),
        (table.set_index(np.zeros(len(table), int)), None, "not the numbers of its rows"),
        (STUDY, None, "takes a table and then its study"),
    ]:
        with pytest.raises(costmodel.InputError, match=message):
            costmodel.to_dataset(wrong, STUDY, changes)


def test_only_the_conversion_needs_xarray(table, ring, monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    assert ring.evaluate({"size": [4096, 8192]}).shape == (2,)
    with pytest.raises(costmodel.InputError, match="pip install xarray"):
        costmodel.to_dataset(table, STUDY)
