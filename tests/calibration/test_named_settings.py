import numpy as np
import pandas as pd
import pytest

from costmodel import InputError, load_machine
from costmodel.calibration import calibrate
from costmodel.machines import change_machine
from validation.engine import EventEngine

TRUE = {"link.bandwidth": 37e9, "link.latency": 2.5e-6, "launch_latency": 11e-6}


def changed(machine, settings):
    return change_machine(load_machine(machine), settings)


def fit(table, machine, free, **options):
    return calibrate(table, machine, free, **{"algorithm": "ring", "held_out": False, **options})


@pytest.fixture
def table(node, timings):
    return timings(changed(node, TRUE), algorithm="ring")


def test_the_event_engines_settings_are_recovered_and_nothing_else_changes(node, timings):
    true = TRUE | {"link.ramp": 3e-6}
    made = timings(changed(node, true), algorithm="ring", engine=EventEngine)
    result = fit(made, node, list(true), held_out=True)
    assert {name: result.machine[name] for name in true} == pytest.approx(true, rel=2e-3)
    assert result.machine["step_latency"] == 0 and not result.machine.protocols
    assert result.unpinned == ((), ())
    assert [errors.model.p90 < 2e-3 for errors in result.held_out.values()] == [True, True]


def test_protocols_are_recovered_though_only_the_fastest_shows(node, timings):
    def with_protocols(quick, slow):
        ring = {"algorithms": ["ring"]}
        return node | {"protocols": {"quick": ring | quick, "wide": ring | slow}}

    true = with_protocols(
        {"efficiency": 0.2}, {"efficiency": 0.9, "launch_latency": 20e-6, "link.latency": 2e-6}
    )
    start = with_protocols(
        {"efficiency": 0.5}, {"efficiency": 0.6, "launch_latency": 5e-6, "link.latency": 1e-6}
    )
    result = calibrate(timings(true, engine=EventEngine), start, held_out=False)
    assert len(result.fitted) == 5  # With the latency of the links, which was right.
    for name in result.fitted:
        assert result.machine[name] == pytest.approx(load_machine(true)[name], rel=0.02)


@pytest.mark.parametrize(
    ("more", "algorithm"),
    [
        ({}, "double_binary_tree"),  # Contended, so the fit has to take in the correction.
        ({"slots": 1, "memories": {"ram": {"bandwidth": 4e11}}}, "ring"),  # Not one formula.
    ],
)
def test_two_levels_are_told_apart(node, timings, more, algorithm):
    net = {"name": "net", "topology": "switch", "shape": 4, "bandwidth": "25 GB/s", "latency": "3 us"}
    machine = node | {"levels": [*node["levels"], net], **more}
    true = {"link.bandwidth": 60e9, "net.bandwidth": 8e9, "net.latency": 7e-6}
    made = timings(changed(machine, true), [(4, 1), (8, 4), (6, 3)], algorithm=algorithm)
    result = fit(made, machine, list(true), algorithm=algorithm)
    assert {name: result.machine[name] for name in true} == pytest.approx(true, rel=0.01)


def test_a_few_wild_rows_do_not_move_the_fit(node, table):
    table.loc[::7, "time_us"] *= 5
    result = fit(table, node, list(TRUE))
    assert {name: result.machine[name] for name in TRUE} == pytest.approx(TRUE, rel=0.01)
    assert result.error.p90 == pytest.approx(0.8, abs=0.01) and result.error.rows == len(table)


def test_a_setting_without_effect_is_named_and_left_alone(node, table):
    result = fit(table, node, [*TRUE, "compute_rate"])
    assert result.unpinned == (("compute_rate",), ())
    assert result.machine["compute_rate"] == np.inf
    assert "too little effect: compute_rate" in str(result)


def test_settings_that_show_only_as_a_sum_are_named_together(node, table):
    result = fit(table, node, [*TRUE, "step_latency"])
    assert result.unpinned == ((), (("link.latency", "step_latency"),))
    # A message crosses two links.
    assert 2 * result.machine["link.latency"] + result.machine["step_latency"] == pytest.approx(
        5e-6, rel=0.01
    )


def test_an_expression_gets_a_factor(node, timings):
    made = timings(node | {"launch_latency": "3 us * n_ranks"}, algorithm="ring")
    result = fit(made, node | {"launch_latency": "2 us * n_ranks"}, "launch_latency")
    assert result.fitted == {"launch_latency": "1.5 * (2 us * n_ranks)"}


def test_a_held_out_row_has_no_say_in_its_prediction(node, timings):
    # Each rank count alone fits exactly, and predicts the other as a half or as double.
    slow = timings(node, [(4, 1)], algorithm="ring").eval("time_us = 2 * time_us")
    result = fit(
        pd.concat([timings(node, [(2, 1)], algorithm="ring"), slow]), node, list(TRUE), held_out=True
    )
    error = result.held_out["one rank count at a time"].model
    assert error.median > 0.4 and error.rows == 22


def test_rows_that_cannot_be_used_are_reported(node, table):
    faults = [
        {"ranks": 16},
        {"ranks": None},
        {"collective": None},
        {"bytes": 0},
        {"ranks": 1},
        {"dtype": "q7"},
    ]
    faults += [{"time_us": 0}, {"collective": "gather"}]
    rows = pd.DataFrame([table.iloc[0].to_dict() | fault for fault in faults])
    result = fit(pd.concat([table, rows]), node, list(TRUE))
    assert len(result.table) == len(table) and len(result.notes) == len(faults)
    for cause in (
        "machine has 8",
        "--ranks",
        "--collective",
        "size of zero",
        "one rank",
        "q7",
        "not do gather",
    ):
        assert any(note.startswith("1 row left out") and cause in note for note in result.notes)


@pytest.mark.parametrize(
    ("change", "free", "message"),
    [
        (
            lambda t: t.assign(ranks=64),
            "link.latency",
            "33 rows left out: ranks is 64, but the machine has 8",
        ),
        (lambda t: t[:0], None, "no measurement to fit"),
        (lambda t: t.drop(columns="time_us"), None, "no column time_us"),
        (lambda t: t.assign(bytes="big"), None, "no number"),
        (lambda t: t.assign(bytes=-1), None, "negative"),
        (lambda t: t, "link.bandwith", "link.bandwidth"),
        (lambda t: t, "link.shape", "changes the schedule"),
        (lambda t: t, [], "no setting to fit"),
    ],
)
def test_bad_input_is_refused(node, table, change, free, message):
    with pytest.raises(InputError, match=message):
        fit(change(table), node, free)


def test_a_machine_with_bare_numbers_is_written_with_units(table, tmp_path):
    level = {
        "name": "link",
        "topology": "switch",
        "shape": (8,),
        "bandwidth": np.float64(37e9),
        "latency": 2.5e-6,
    }
    level["links"] = [{"from": 0, "to": "switch", "bandwidth": 38e9}]
    fit(table, {"levels": [level]}, "launch_latency").save(tmp_path / "m.yaml")
    machine = load_machine(tmp_path / "m.yaml")
    assert (machine["link.bandwidth"], machine.levels[0].links[0].bandwidth) == (37e9, 38e9)
    assert machine["launch_latency"] == pytest.approx(11e-6, rel=0.01)
