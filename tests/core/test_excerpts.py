"""Large collectives that are priced by excerpts of their schedules, against the whole schedules."""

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


def level(name, topology, shape, **more):
    return {"name": name, "topology": topology, "shape": shape, "bandwidth": 4e9, "latency": 3e-8} | more


def is_split(study):
    (job,) = design_of(study | {"sweep": {"size": [1]}}).jobs
    return job.split() is not None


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
