import numpy as np
import pytest

from costmodel.search import optimize, plot_designs
from costmodel.search.plots import plot_selected_front
from costmodel.studies import load_study
from costmodel.sweeps.selection import read_selection


def offer(vendor, gigabits, price):
    return {"vendor": vendor, "nic.bandwidth": f"{gigabits} Gb/s", "price": price}


# A ring of four sends 12 MB in 6 us and 12 MB / bandwidth: 246 us at 400 Gb/s, and 486 us at 200 Gb/s.
NIC = {"name": "nic", "topology": "full", "shape": 4, "bandwidth": "400 Gb/s", "latency": "1 us"}
OFFERS = [offer("_fast $1$", 400, 900), offer("cheap", 200, 500), offer("costly", 200, 700)]
STUDY = {
    "machine": {"levels": [NIC]},
    "collective": "all_reduce",
    "algorithm": "ring",
    "size": "8 MB",
    "sweep": {"offer": [*OFFERS, offer("hopeless", 1, 800), offer("forbidden", 200, 1100)]},
    "constraints": ["price < 1000"],
    "objectives": ["time_s", "price"],
}


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def beaten(axes):
    return axes.collections[0].get_offsets().ravel().tolist()


def test_a_front_has_the_users_labels_and_the_feasible_designs_that_it_beat():
    study = STUDY | {"plot": {"title": "Offers", "x": "price", "x_label": "Dollars a port"}}
    figure = plot_designs(optimize(study), study)
    (axes,) = figure.axes
    assert (figure.get_suptitle(), axes.get_xlabel()) == ("Offers", "Dollars a port (less is better)")
    assert legend(axes) == ["_fast $1$", "cheap", "designs that it beat (1 drawn, 1 further out)"]
    assert beaten(axes) == pytest.approx([700, 486e-6])


def test_a_sweeps_front_is_drawn_against_the_rows_that_meet_its_condition():
    study = load_study(STUDY)
    selection = read_selection(study, pareto="time_s, price", where="price < 750")
    (axes,) = plot_selected_front(study, selection, np.array([1]), None).axes
    assert legend(axes)[-1] == "designs that it beat (1 drawn)"
    assert beaten(axes) == pytest.approx([700, 486e-6])


def test_designs_without_labels_are_named_by_their_settings():
    study = STUDY | {
        "sweep": {"nic.bandwidth": ["200 Gb/s", "400 Gb/s"]},
        "metrics": {"price": "nic.bandwidth / (1 Gb/s)"},
    }
    (axes,) = plot_designs(optimize(study), study).axes
    assert [text.get_text() for text in axes.texts] == ["nic.bandwidth 200 Gb/s", "nic.bandwidth 400 Gb/s"]


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_names_stay_inside_the_axes(scale):
    study = STUDY | {
        "sweep": {"nic.bandwidth": ["100 Gb/s", "400 Gb/s"]},
        "metrics": {"price": "nic.bandwidth / (1 Gb/s)"},
        "plot": {"x": "time_s", "x_scale": scale},
    }
    figure = plot_designs(optimize(study), study)
    figure.draw_without_rendering()
    (axes,) = figure.axes
    assert len(axes.texts) == 2
    assert all(axes.bbox.contains(*name.get_window_extent().max) for name in axes.texts)
