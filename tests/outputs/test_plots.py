import numpy as np
import pytest
from matplotlib.colors import to_hex

import costmodel
from costmodel import InputError
from costmodel.outputs.figures import bandwidth_axis, new_figure, save_figure, size_axis, time_axis
from costmodel.outputs.plots import check_plot, plot_sweep
from costmodel.studies import load_study

BASE = {"machine": "nvlink8", "collective": "all_reduce", "algorithm": "ring", "size": 2**20}
SIZES = [2**10, 2**15, 2**20, 2**25]
BANDWIDTHS = [100e9, 200e9, 400e9]


def study_of(sweep, **more):
    return load_study({**{k: v for k, v in BASE.items() if k not in sweep}, "sweep": sweep, **more})


def drawn(study):
    table = costmodel.sweep(study)
    figure = plot_sweep(table, study)
    figure.draw_without_rendering()
    return table, figure, figure.axes[0]


def texts(labels):
    return [label.get_text() for label in labels]


def test_buffer_kinds_is_kernbenchs_picture():
    table, _, axes = drawn("buffer-kinds")
    assert (axes.get_xlabel(), axes.get_ylabel(), axes.get_xscale()) == ("Bytes per PE", "Time (ns)", "log")
    assert texts(axes.get_xticklabels()) == ["256 B", "2 KiB", "16 KiB", "64 KiB"]
    assert texts(axes.get_legend().get_texts()) == ["hbm", "sram", "tcm"]
    assert [to_hex(line.get_color()) for line in axes.lines] == ["#d62728", "#ff7f0e", "#1f77b4"]
    assert np.concatenate([line.get_ydata() for line in axes.lines]).tolist() == table.latency_ns.tolist()


def test_two_numeric_axes_make_a_heat_map_whatever_the_order_of_rows():
    study = study_of({"gpu.bandwidth": BANDWIDTHS, "size": SIZES})
    table = costmodel.sweep(study)
    axes = plot_sweep(table.sort_values("time_s"), study).axes[0]
    assert axes.images[0].get_array().ravel().tolist() == table.time_s.tolist()
    assert texts(axes.get_yticklabels()) == ["100 GB/s", "200 GB/s", "400 GB/s"]


def test_further_axes_are_folded_and_named():
    sweep = {"gpu.bandwidth": BANDWIDTHS, "size": SIZES, "gpu.latency": [1e-7, 1e-6]}
    table, figure, axes = drawn(study_of(sweep, plot={"summary": "max"}))
    assert figure.get_supxlabel() == "Each cell is the greatest over gpu.latency."
    assert axes.images[0].get_array().ravel().tolist() == table.time_s[1::2].tolist()


def test_no_numeric_axis_makes_bars_and_names_the_infeasible():
    table, figure, axes = drawn(study_of({"algorithm": ["ring", "lrab"]}, collective="all_gather"))
    assert [bar.get_width() for bar in axes.patches] == [table.time_s[0], 0]
    assert texts(axes.texts)[1] == "infeasible"
    assert "1 of 2 points" in figure.get_supxlabel()


def test_an_infeasible_point_is_not_drawn_as_no_bandwidth():
    _, _, axes = drawn(study_of({"size": SIZES}, constraints=["size < 2 MiB"], plot={"y": "busbw_GBps"}))
    assert np.isnan(axes.lines[0].get_ydata()).tolist() == [False, False, False, True]


def test_nothing_feasible():
    _, _, axes = drawn(study_of({"size": SIZES}, constraints=["size < 1"]))
    assert texts(axes.texts) == ["No feasible point to draw"]


def test_an_axis_that_columns_hides_is_named():
    sweep = {"size": SIZES, "gpu.bandwidth": BANDWIDTHS}
    table, figure, axes = drawn(study_of(sweep, columns={"bytes": "size", "us": "time_s * 1e6"}))
    assert axes.lines[0].get_ydata().tolist() == table.us[1::3].tolist()
    assert "median over gpu.bandwidth" in figure.get_supxlabel()


def test_a_metric_on_x_makes_a_scatter():
    sweep = {"gpu.bandwidth": BANDWIDTHS, "hbm.bandwidth": [1e12, 2e12]}
    metrics = {"cost": "(gpu.bandwidth + hbm.bandwidth) / 1 GB/s"}
    table, _, axes = drawn(study_of(sweep, metrics=metrics, plot={"x": "cost"}))
    assert axes.lines[0].get_linestyle() == "None"
    assert axes.lines[0].get_xdata().tolist() == table.cost.tolist()


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        ("{titel: a}", 'Did you mean "title"'),
        ("{x: sise}", 'Did you mean "size"'),
        ("{kind: pie}", "plot.kind"),
        ("{colors: {ring: rde}}", "not a colour"),
        ("{title: [a]}", "Write text"),
        ("yes", "names with values"),
    ],
)
def test_a_mistake_in_the_block_gets_its_line(tmp_path, plot, message):
    (tmp_path / "s.yaml").write_text(
        f"machine: nvlink8\ncollective: all_reduce\nsweep: {{size: [1, 2]}}\nplot: {plot}"
    )
    with pytest.raises(InputError, match=rf"s\.yaml:4: .*{message}"):
        check_plot(load_study(tmp_path / "s.yaml"), tmp_path / "s.png")


@pytest.mark.parametrize(
    ("plot", "message"), [({"kind": "heatmap"}, "two axes"), ({"y": "reason"}, "not a number")]
)
def test_a_picture_that_the_table_cannot_give(plot, message):
    with pytest.raises(InputError, match=message):
        drawn(study_of({"size": SIZES}, plot=plot))


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_text_is_never_a_formula(tmp_path, suffix, start):
    figure = new_figure(3, 2)
    axes = figure.subplots()
    axes.bar([r"$\oops$", r"$\frac$"], [1, 1000], log=True)
    axes.set_title(r"$\oops$")
    save_figure(figure, tmp_path / f"f.{suffix}")
    assert (tmp_path / f"f.{suffix}").read_bytes().startswith(start)
    assert "100" in texts(axes.get_yticklabels())


@pytest.mark.parametrize(
    ("label", "ends", "tick"),
    [
        (size_axis, (300, 3e6), "1 MiB"),
        (time_axis, (1e-7, 1e-2), "10 us"),
        (bandwidth_axis, (3e10, 5e11), "200 GB/s"),
    ],
)
def test_axes_are_in_units(label, ends, tick):
    axes = new_figure().subplots()
    axes.plot(ends, ends)
    label(axes.xaxis, log=True)
    assert tick in texts(axes.get_xticklabels())
