"""What objects show in a notebook."""

from xml.etree import ElementTree

import costmodel
from costmodel.inputs.shipped import shipped
from costmodel.inputs.units import format_time
from tests.notebooks.conftest import RING

MARKUP = "<b>R&D</b>"


def shown(value):
    """The card's text, and the rows of its tables. Parsing it checks that its markup is sound."""
    card = ElementTree.fromstring(value._repr_html_().replace("<details open>", "<details>"))
    return " ".join(card.itertext()), [[cell.text or "" for cell in row] for row in card.iter("tr")]


def test_a_machine_shows_its_values_as_they_were_written():
    optics = {"name": "rack", "topology": "switch", "shape": 2, "bandwidth": "400 Gb/s", "latency": "2 us"}
    machine = costmodel.load_machine({"name": MARKUP, "levels": [*RING["levels"], optics], "slots": 4})
    text, rows = shown(machine)
    assert f"Machine {MARKUP} of 8 ranks" in text and "Memories" not in text
    assert rows[1:3] == [["link", "ring", "4", "1 GB/s", "1 us"], ["rack", "switch", "2", "400 Gb/s", "2 us"]]
    assert ["slots", "4"] in rows
    assert repr(machine) == f"<Machine {MARKUP} of 8 ranks, with the levels link (4), rack (2)>"


def test_every_preset_shows_its_levels_and_memories():
    for machine in map(costmodel.load_machine, shipped("machines")):
        names = {row[0] for row in shown(machine)[1]}
        assert {*(level.name for level in machine.levels), *machine.memories} <= names


def test_a_model_shows_its_time_and_what_it_takes(ring):
    text, rows = shown(ring)
    assert f"takes {format_time(6 * (1e-6 + 1024 / 1e9))}. The bottleneck is link." in text
    assert ["size", "4 KiB"] in rows and len(rows) == 1 + len(ring.defaults)


def test_an_infeasible_model_shows_why():
    model = costmodel.compile(RING, collective="all_reduce", algorithm="in_network")
    assert model.reason and f"it is infeasible: {model.reason}" in shown(model)[0]


def test_an_explanation_shows_what_it_prints():
    study = {"name": MARKUP, "machine": RING, "collective": "all_reduce", "algorithm": "ring", "size": 4096}
    explanation = costmodel.explain(study)
    text, rows = shown(explanation)
    assert text.split() == str(explanation).split()
    assert ["link", "6 us", "6.144 us", "12.14 us", "100.0%"] in rows


def test_a_plan_shows_its_verdict_and_fastest_layouts():
    plan = costmodel.plan("gpt2", "dgx_h100", 2, 1024, 8, {"tp": 1, "pp": 1, "cp": 1}, engine="rough")
    text, (titles, *rows) = shown(plan)
    assert plan.verdict.splitlines()[0] in text
    assert [row[titles.index("step")] for row in rows] == list(map(format_time, plan.table.time_s[:10]))
