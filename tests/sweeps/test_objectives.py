import pytest

from costmodel import InputError
from costmodel.studies import load_study
from costmodel.studies.objectives import read_objectives

STUDY = {
    "machine": "sip6",
    "collective": "all_reduce",
    "size": 1024,
    "sweep": {"sip.bandwidth": [1e9, 2e9], "buffer_kind": ["tcm", "hbm"]},
    "metrics": {"cost": "sip.bandwidth / 1e9"},
    "columns": {"Latency_ns": "time_s * 1e9"},
}
BOTH = [("cost", False), ("busbw_GBps", True)]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("time_s", [("time_s", False)]),
        ("MAX busbw_GBps", [("busbw_GBps", True)]),
        ("min cost, maximize busbw_GBps", BOTH),
        (["cost", "max: busbw_GBps"], BOTH),
        (["cost", {"max": "busbw_GBps"}], BOTH),
        ({"minimize": ["cost"], "maximize": "busbw_GBps"}, BOTH),
        ({"cost": "min", "busbw_GBps": "Max"}, BOTH),
        ("max(cost, 3), max (cost, 4)", [("max(cost, 3)", False), ("max (cost, 4)", False)]),
        ("max (cost + n_ranks) / sip.count", [("(cost + n_ranks) / sip.count", True)]),
    ],
)
def test_every_way_to_write_objectives(value, expected):
    assert [(o.title, o.maximize) for o in read_objectives(value, load_study(STUDY))] == expected


def test_an_output_column_stands_for_its_expression():
    assert read_objectives("latency_ns", load_study(STUDY))[0].expr.names == ("time_s",)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("tim_s", 'Did you mean "time_s"'),
        ("bottleneck", "is text"),
        ("buffer_kind", "is text"),
        ("cost, max cost", "given twice"),
        ({"minimize": "max cost"}, "both minimized and maximized"),
        ({"cost": "low"}, "has no direction"),
        ("time_s + size", "mixes a time with a size"),
        ("max", "needs a name"),
        ("3", "is a constant"),
        (3, "not a name"),
        ([], "no objective"),
    ],
)
def test_mistakes_are_named(value, message):
    with pytest.raises(InputError, match=message):
        read_objectives(value, load_study(STUDY))
