import pandas as pd
import pytest

import costmodel
from costmodel.inputs.display import Units
from costmodel.inputs.units import BANDWIDTH, SIZE, TIME, parse_quantity
from costmodel.outputs.columns import meaning_of
from costmodel.outputs.plots import plot_sweep
from costmodel.outputs.readable import table_text
from costmodel.studies import load_study

NIC = {"name": "nic", "topology": "full", "shape": 4, "bandwidth": "400 Gb/s", "latency": "1 us"}
STUDY = {"machine": {"levels": [NIC]}, "collective": "all_reduce", "algorithm": "ring", "size": "8 MB"}


def shown(study, title, value):
    return meaning_of(title, load_study(study)).units.text(value)


@pytest.mark.parametrize(
    "dimension, written, value, text",
    [
        (BANDWIDTH, ["100 Gb/s"], 50e9, "400 Gb/s"),
        (BANDWIDTH, ["800 Gb/s"], 200e9, "1600 Gb/s"),
        (BANDWIDTH, ["100 Gbps"], 25e9, "200 Gbps"),
        (BANDWIDTH, ["400 Gb/s", "450 GB/s"], 50e9, "400 Gb/s"),
        (BANDWIDTH, ["400 Gb/s", "450 GB/s"], 450e9, "450 GB/s"),
        (BANDWIDTH, ["2 us"], 50e9, "50 GB/s"),
        (SIZE, ["1 MB", "1 GB"], 2**24, "16.78 MB"),
        (SIZE, ["1 KiB", "1 GiB"], 2**24, "16 MiB"),
        (TIME, ["0.5 us"], 5e-7, "0.5 us"),
        (TIME, [], 5e-7, "500 ns"),
    ],
)
def test_a_value_is_shown_in_the_units_that_were_written(dimension, written, value, text):
    assert Units.of(dimension, written).text(value) == text


@pytest.mark.parametrize("value", [12.5e9, 1e9 / 3, 123456789.123, 7e13])
def test_exact_text_reads_back(value):
    assert parse_quantity(Units.of(BANDWIDTH, ["100 Gb/s"]).exact_text(value)) == (value, BANDWIDTH)


def test_a_table_its_plot_and_its_explanation_keep_gigabits():
    study = load_study(STUDY | {"sweep": {"nic.bandwidth": ["100 Gb/s", "400 Gb/s", "1600 Gb/s"]}})
    table = costmodel.sweep(study)
    assert table["nic.bandwidth"].tolist() == [12.5e9, 50e9, 200e9]
    assert table_text(table[["nic.bandwidth"]], study).split()[1::2] == ["100", "400", "1600"]
    figure = plot_sweep(table, study)
    figure.draw_without_rendering()
    ticks = [label.get_text() for label in figure.axes[0].get_xticklabels()]
    assert ticks == ["100 Gb/s", "400 Gb/s", "1600 Gb/s"]
    explanation = costmodel.explain(study, row=0)
    assert explanation.point == {"nic.bandwidth": "100 Gb/s"}
    assert str(explanation).count("100 Gb/s") > 1  # The links' table has it too.


def test_units_come_from_the_machine_and_pass_through_formulas():
    study = STUDY | {"let": {"lane": "25 Gb/s"}, "metrics": {"both": "nic.bandwidth + nic.bandwidth"}}
    study["metrics"] |= {"port": "lane + lane", "gigabits": "nic.bandwidth / (1 Gb/s)"}
    assert shown(study, "both", 100e9) == "800 Gb/s"
    assert shown(study, "port", 6.25e9) == "50 Gb/s"
    assert shown(study, "gigabits", 400) == "400"


def test_things_a_second_are_no_frequency():
    training = {"model": "gpt2", "seq": 1024, "global_batch": 8, "dp": 8}
    metrics = {"each": "tokens_per_s / training.gpus", "steps": "training.dp / time_s", "clock": "1.5 GHz"}
    study = load_study({"machine": "dgx_h100", "training": training, "metrics": metrics})
    table = pd.DataFrame({"tokens_per_s": [123456.0], "each": [15432.0], "steps": [15.07], "clock": [1.5e9]})
    assert table_text(table, study).splitlines()[1].split() == ["123456", "15432", "15.07/s", "1.5", "GHz"]


def test_an_explanation_has_no_gigabytes_where_the_user_wrote_gigabits():
    slow_link = {"From": 0, "To": 1, "Bandwidth": "100 Gb/s"}
    study = STUDY | {"machine": {"levels": [NIC | {"topology": "ring", "links": [slow_link]}]}}
    ring = costmodel.explain(study)
    assert ring.collective_bound.why.endswith(" Gb/s")
    assert "Gb/s)" in str(ring.formula) and "GB/s" not in str(ring)
    synthesized = costmodel.explain(STUDY | {"collective": "all_gather", "algorithm": "synthesized"})
    assert "The schedule was made for nic.bandwidth 400 Gb/s." in synthesized.notes
    assert synthesized.collective_bound.why == "6 MB must enter rank 0 at 1200 Gb/s"  # Over three links.
    swept = {"collective": "all_gather", "algorithm": "synthesized", "sweep": {"nic.bandwidth": [1e9, 2e9]}}
    with pytest.warns(UserWarning, match="one schedule, for nic.bandwidth 400 Gb/s"):
        costmodel.sweep(STUDY | swept)


def test_a_graph_whose_links_alone_have_bandwidths_is_explained_in_their_units():
    links = [{"from": 0, "to": 1, "bandwidth": "100 Gb/s"}]
    level = {"name": "net", "topology": "graph", "shape": 2, "latency": "1 us", "links": links}
    text = str(costmodel.explain(STUDY | {"machine": {"levels": [level]}}))
    assert "at 100 Gb/s" in text and "GB/s" not in text
