"""Large collectives that are priced by excerpts of their schedules, against the whole schedules."""

import math

import pytest

import costmodel
from costmodel.programs import excerpts
from costmodel.timing.compiler.compact import CompactForm
from schedules import InputError
from validation import simulate
from validation.points import design_of

SIZES = {"sweep": {"size": ["4 B", "3 kB", "10 MB"]}}


@pytest.fixture(autouse=True)
def split_small_ones(monkeypatch):
    monkeypatch.setattr(excerpts, "_RANKS_BY_AXIS", 0)
    monkeypatch.setattr(excerpts, "_MESSAGES_ROUND_LINKS", 0)
    monkeypatch.setattr(excerpts, "_MESSAGES_BY_LINE", 0)


def level(name, topology, shape, **more):
    return {"name": name, "topology": topology, "shape": shape, "bandwidth": 4e9, "latency": 3e-8} | more


def is_split(study):
    (job,) = design_of(study | {"sweep": {"size": [1]}}).jobs
    return job.split(math.inf) is not None


@pytest.mark.parametrize("collective", ["all_reduce", "all_gather", "reduce_scatter"])
@pytest.mark.parametrize(
    "levels",
    [[level("pe", "mesh", "7x5")], [level("x", "line", 4), level("y", "torus", "3x4", bandwidth=1e9)]],
    ids=["mesh", "lines and rings"],
)
def test_axis_by_axis_is_exact(levels, collective):
    machine = {"levels": levels, "launch_latency": 1e-6, "step_latency": 5e-9, "reduce_bandwidth": 9e9}
    machine |= {
        "memories": {"sram": {"bandwidth": 2e10, "latency": 1e-8}},
        "home": "sram",
        "send_overhead": 4e-8,
    }
    columns = ["time_s", "error_estimate", "sram.bytes", f"{levels[0]['name']}.bytes"]
    study = {
        "machine": machine,
        "collective": collective,
        "algorithm": "hierarchical",
        "columns": columns,
        **SIZES,
    }
    assert is_split(study)
    assert costmodel.sweep(study).to_numpy() == pytest.approx(simulate(study).to_numpy(), rel=1e-9)
    explanation = costmodel.explain(study, row=2)
    assert explanation.breakdown.time_s.sum() == pytest.approx(explanation.time_s)
    assert explanation.phases.phase.str.contains("along").sum() >= 2


def test_a_slow_link_keeps_the_axes_together():
    slow = level("pe", "mesh", "7x5", links=[{"from": 8, "to": 9, "bandwidth": 1e9}])
    assert not is_split(
        {"machine": {"levels": [slow]}, "collective": "all_reduce", "algorithm": "hierarchical"}
    )


@pytest.mark.parametrize("fault", [{"failed": True}, {"bandwidth": 1e9}, {"latency": 1e-5}])
@pytest.mark.parametrize("outer", [("switch", 12, {}), ("fat_tree", "4x3", {"oversubscription": 2})])
def test_round_irregular_links_is_within_its_estimate(outer, fault):
    node = level("node", *outer[:2], links=[{"from": 5, "to": "switch", "rail": 1, **fault}], **outer[2])
    machine = {"levels": [level("gpu", "switch", 4, bandwidth=4e10), node]}
    study = {"machine": machine, "collective": "all_to_all", "algorithm": "direct", **SIZES}
    assert is_split(study) == (outer[0] == "switch" or "latency" not in fault)
    split, whole = costmodel.sweep(study), costmodel.sweep(study, engine="exact")
    assert ((split.time_s / whole.time_s - 1).abs() <= split.error_estimate).all()
    assert (whole.error_estimate < 1e-6).all() and (split.error_estimate < 0.2).all()
    explanation = costmodel.explain(study, row=2)
    assert explanation.breakdown.time_s.sum() == pytest.approx(explanation.time_s)
    assert 0.8 < explanation.links.utilisation.max() <= 1


def test_the_lines_of_a_mesh_that_no_message_crosses_are_alike():
    machine = {"levels": [level("x", "line", 9), level("y", "line", 40)]}
    study = {"machine": machine, "collective": "all_reduce", "algorithm": "ring", "size": 4096}
    study |= {"over": "x", "concurrent": True}
    assert CompactForm(design_of(study).jobs[0]).symmetry.order == 40
    assert costmodel.sweep(study).time_s[0] == pytest.approx(simulate(study).time_s[0], rel=1e-9)


def test_what_would_not_fit_in_memory_is_refused_before_the_work():
    slow = level("net", "switch", 4000, links=[{"from": 5, "to": "switch", "bandwidth": 1e9}])
    study = {
        "machine": {"levels": [slow]},
        "collective": "all_to_all",
        "algorithm": "pairwise",
        "size": 2**20,
    }
    with pytest.raises(InputError, match="steps differ, and the limit is 16,000,000"):
        costmodel.sweep(study)


def against_the_whole(study, monkeypatch):
    """The estimate, and the results of the whole schedule."""
    study = study | {"columns": ["time_s", "error_estimate", "pe.bytes"], **SIZES}
    assert is_split(study)
    estimate = costmodel.sweep(study)
    monkeypatch.setattr(excerpts, "_RANKS_BY_AXIS", math.inf)
    monkeypatch.setattr(excerpts, "_MESSAGES_BY_LINE", math.inf)
    whole = costmodel.sweep(study)
    assert (abs(estimate.time_s / whole.time_s - 1) <= estimate.error_estimate).all()
    return estimate, whole


@pytest.mark.parametrize(
    ("shape", "failed", "collective", "chunks", "tolerance"),
    [
        ("8x8", [], "all_reduce", 4, 0.05),
        ("8x8", [], "all_gather", 1, 0.05),
        ("4x4x4", [], "reduce_scatter", 2, 0.1),
        ("8x8", [27], "all_reduce", 8, 0.15),
    ],
)
def test_one_line_stands_for_a_square_mesh(monkeypatch, shape, failed, collective, chunks, tolerance):
    machine = {"levels": [level("pe", "mesh", shape, failed=failed)], "reduce_bandwidth": 4e10}
    study = {"machine": machine | {"step_latency": 1e-7}, "collective": collective, "chunks": chunks}
    estimate, whole = against_the_whole(study | {"algorithm": "multi_port"}, monkeypatch)
    assert estimate.time_s[2] == pytest.approx(whole.time_s[2], rel=tolerance)
    assert estimate["pe.bytes"][2] == pytest.approx(whole["pe.bytes"][2], rel=0.1 if failed else 1e-3)


@pytest.mark.parametrize(
    ("collective", "chunks", "failed"),
    [("all_reduce", 1, []), ("all_reduce", 8, []), ("all_gather", 2, []), ("all_reduce", 8, [24 * 7 + 9])],
)
def test_a_short_line_stands_for_a_long_one(monkeypatch, collective, chunks, failed):
    machine = {"levels": [level("pe", "mesh", "24x24", failed=failed)], "reduce_bandwidth": 4e10}
    study = {"machine": machine | {"step_latency": 1e-7, "launch_latency": 1e-5}, "collective": collective}
    study |= {"algorithm": "multi_port", "chunks": chunks, "columns": ["time_s", "pe.bytes"], **SIZES}
    short = costmodel.sweep(study)
    monkeypatch.setattr(excerpts, "_LONGEST_LINE", 24)
    long = costmodel.sweep(study)
    assert short.time_s.to_numpy() == pytest.approx(long.time_s.to_numpy(), rel=0.05 if failed else 0.025)
    assert short["pe.bytes"][2] == pytest.approx(long["pe.bytes"][2], rel=0.03 if failed else 1e-3)


@pytest.mark.parametrize("collective", ["all_reduce", "all_gather", "reduce_scatter"])
def test_the_line_loads_stores_and_adds_what_the_mesh_does(monkeypatch, collective):
    machine = {
        "levels": [level("pe", "mesh", "6x6")],
        "memories": {"sram": {"bandwidth": 1e9}},
        "home": "sram",
    }
    study = {"machine": machine | {"reduce_bandwidth": 4e10}, "collective": collective, "size": 72 * 2**16}
    study |= {"algorithm": "multi_port", "columns": ["time_s", "sram.bytes", "reduce.bytes"]}
    line, whole = costmodel.sweep(study), costmodel.sweep(study, engine="exact")
    assert line.to_numpy() == pytest.approx(whole.to_numpy(), rel=0.01)


def test_a_large_sweep_takes_the_line_where_the_whole_pipeline_is_too_deep(monkeypatch):
    monkeypatch.undo()
    study = {"machine": {"levels": [level("pe", "mesh", "6x6")]}, "collective": "all_reduce", "size": 2**30}
    study |= {"algorithm": "multi_port", "chunks": "auto", "columns": ["time_s", "bound_s"]}
    row = costmodel.sweep(study, engine="model").iloc[0]
    assert row.bound_s < row.time_s < 1.1 * row.bound_s


def test_auto_comes_near_the_bound_on_a_large_mesh():
    study = {"machine": {"levels": [level("pe", "mesh", "256x256")]}, "collective": "all_reduce"}
    study |= {"algorithm": "multi_port", "chunks": "auto", "size": 2**30, "columns": ["time_s", "bound_s"]}
    row = costmodel.sweep(study).iloc[0]
    assert row.bound_s < row.time_s < 1.05 * row.bound_s


@pytest.mark.parametrize(
    "levels",
    [
        [level("pe", "mesh", "6x5")],
        [level("pe", "torus", "6x6")],
        [level("pe", "mesh", "6x6", links=[{"from": 8, "to": 9, "bandwidth": 1e9}])],
        [level("x", "line", 6), level("y", "line", 6, latency=1e-6)],
    ],
)
def test_no_line_stands_for_unlike_ones(levels):
    assert not is_split(
        {"machine": {"levels": levels}, "collective": "all_reduce", "algorithm": "multi_port"}
    )


@pytest.mark.parametrize(("side", "tolerance"), [(4, 1e-9), (64, 0.05)])
def test_a_link_of_the_line_carries_what_one_of_the_mesh_does(side, tolerance):
    study = {"machine": {"levels": [level("pe", "mesh", [side, side])]}, "collective": "all_reduce"}
    explanation = costmodel.explain(study | {"algorithm": "multi_port", "size": 2**20})
    assert any("Only an excerpt" in note for note in explanation.notes)
    assert explanation.links.bytes.max() == pytest.approx(2**20 / 2 * (1 + 1 / side), rel=tolerance)
    assert explanation.breakdown.time_s.sum() == pytest.approx(explanation.time_s)


@pytest.mark.parametrize(("topology", "failed"), [("mesh", [0]), ("mesh", [90, 91, 300]), ("torus", [90])])
def test_the_lines_that_holes_disturb_give_the_time(monkeypatch, topology, failed):
    machine = {"levels": [level("pe", topology, "20x18", failed=failed)], "step_latency": 1e-7}
    study = {"machine": machine, "collective": "all_reduce", "algorithm": "hierarchical"}
    estimate, whole = against_the_whole(study, monkeypatch)
    assert estimate.time_s[2] == pytest.approx(whole.time_s[2], rel=0.03)
    assert estimate["pe.bytes"][2] == pytest.approx(whole["pe.bytes"][2], rel=0.08)


def test_a_dead_pe_on_a_wafer_of_65536_costs_at_most_2_2_times():
    study = {"machine": {"levels": [level("pe", "mesh", "256x256")]}, "collective": "all_reduce"}
    sweep = {"pe.failed": [[], [25_700]], "size": [4096, 2**28]}
    healthy, damaged = costmodel.sweep(
        study | {"algorithm": "hierarchical", "sweep": sweep}
    ).time_s.values.reshape(2, 2)
    assert (healthy <= damaged).all() and (damaged <= 2.2 * healthy).all()
