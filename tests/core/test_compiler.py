"""Pruned paths against a walk of the whole graph, and what the compiler keeps."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import assume, given

import costmodel
from costmodel.timing.compiler.compact import CompactForm
from costmodel.timing.compiler.corners import formula_along
from costmodel.timing.compiler.graph import build_graph
from costmodel.timing.compiler.paths import drop_covered, formula_of, stages_of
from costmodel.timing.contention import flow_classes as classes
from costmodel.timing.engine import CompiledEngine
from validation import simulate, strategies
from validation.points import design_of

LRAB = {
    "machine": "sip6",
    "collective": "all_reduce",
    "algorithm": "lrab",
    "over": ["cube", "sip"],
    "size": 4096,
}


def graph_of(study):
    return build_graph(CompactForm(design_of(study).jobs[0]).costs())


def compiled(study):
    return CompiledEngine()(design_of(study).jobs[0]).whole.parts[0].compiled


def walked(graph, features):
    return graph.times(features)[-1]


def longest(paths, features):
    stages = np.zeros(len(paths.starts))  # The last stays zero, for a base of -1.
    own = paths.vectors @ features
    for stage, (a, b) in enumerate(pairwise(paths.starts)):
        stages[stage] = (own[a:b] + stages[paths.base[a:b]]).max()
    return stages[-2]


@given(strategies.studies())
def test_pruning_loses_no_longest_path(study):
    assume(costmodel.compile(**study, engine="rough").reason == "")
    graph, rng = graph_of(study), np.random.default_rng(0)
    n = graph.classes.vectors.shape[1]
    scale = 1 / graph.classes.vectors.max(axis=0)
    directions = scale * rng.uniform(0, 1, (5, n)) * (rng.uniform(size=(5, n)) < 0.6)
    general, along = [stages_of(graph), formula_of(graph)], formula_along(graph, directions)
    for _ in range(10):
        features = scale * 10 ** rng.uniform(-2, 2, n)
        for paths in filter(None, general):
            assert longest(paths, features) == pytest.approx(walked(graph, features), rel=1e-10)
        features = 10 ** rng.uniform(-2, 2, 5) @ directions
        assert longest(along, features) == pytest.approx(walked(graph, features), rel=1e-10)


def test_symmetry_keeps_the_graph_and_the_formula_small():
    small, large = (graph_of({**LRAB, "sip.shape": shape}) for shape in ("3x2", "16x16"))
    assert len(formula_of(small).base) == len(formula_of(large).base) == 1
    assert len(large.left) < 1000  # For 15,360 messages.


def test_a_path_that_only_a_mix_covers_is_dropped():
    levels = [
        {"name": "gpu", "topology": "switch", "shape": 8, "bandwidth": 4e11, "latency": 1e-6},
        {"name": "node", "topology": "switch", "shape": 16, "bandwidth": 5e10, "latency": 2e-6},
    ]
    graph = graph_of(
        {"machine": {"levels": levels}, "collective": "all_reduce", "algorithm": "ring", "size": 1}
    )
    assert len(formula_of(graph).base) <= 10


def test_a_model_with_no_formula_is_still_exact(monkeypatch):
    one = {**LRAB, "chunks": 8, "reduce_bandwidth": "inf"}  # Its lanes then share nothing.
    study = {**one, "sweep": {"sip.bandwidth": [1e9, 1e11, 1e13], "cube.latency": [0, 1e-6]}}
    truth = simulate(study)
    for limit, value in (("paths.ANY_POINT", (1, 1)), ("corners.MOST_PATHS", 0)):
        monkeypatch.setattr(f"costmodel.timing.compiler.{limit}", value)
        assert compiled(one).formula is None
        table = costmodel.sweep(study)
        np.testing.assert_allclose(table.time_s, truth.time_s, rtol=1e-12)
        assert list(table.bottleneck) == list(truth.bottleneck)


def test_a_sweep_compiles_each_structure_once():
    engine = CompiledEngine()
    axes = {
        "size": list(range(2, 200)),
        "sip.shape": ["3x2", "2x2"],
        "dtype": ["fp16", "fp32"],
        "chunks": [1, 2],
    }
    costmodel.sweep(
        {**{k: v for k, v in LRAB.items() if k != "size"}, "sweep": axes}, engine=engine, block_size=50
    )
    assert engine.n_compiled == 4


def test_covered_rows_are_dropped():
    rows = np.array([[1.0, 2], [2, 1], [1, 1], [2, 1], [0, 3]])
    assert sorted(drop_covered(rows).tolist()) == [[0, 3], [1, 2], [2, 1]]


TREES = {"collective": "all_reduce", "algorithm": "double_binary_tree", "over": ["cube"], "chunks": 4}


def test_the_correction_does_not_depend_on_the_order_of_points():
    sizes = np.geomspace(1e2, 1e6, 30)
    together = costmodel.compile("sip6", **TREES).evaluate({"size": sizes})
    model = costmodel.compile("sip6", **TREES)
    assert [model.evaluate({"size": size}) for size in sizes[::-1]] == together[::-1].tolist()


def test_the_correction_helps_and_is_skipped_past_its_limit(monkeypatch):
    study = {"machine": "sip6", **TREES, "sweep": {"size": [10**4, 10**5, 10**6]}}
    truth, corrected = simulate(study).time_s, costmodel.sweep(study).time_s
    monkeypatch.setattr(classes, "MOST_HOPS", 10)
    with pytest.warns(UserWarning, match="too large for the correction"):
        counted = costmodel.sweep(study).time_s
    assert abs(corrected / truth - 1).max() < min(0.05, abs(counted / truth - 1).max())


def test_symmetric_sharing_needs_no_correction():
    machine = {
        "levels": [{"name": "net", "topology": "switch", "shape": 8, "bandwidth": 5e10, "latency": 1e-6}]
    }
    study = {"machine": machine, "collective": "all_to_all", "algorithm": "direct", "size": 1}
    found = compiled(study)
    assert (found.contended, found.contention.correction, found.contention.error) == (True, None, 0)


def test_the_exact_engine_has_the_gradient_of_its_own_times():
    model = costmodel.compile("sip6", **TREES, engine="exact")
    point = {"size": 3.3e5, "cube.bandwidth": 1.1e11, "cube.latency": 7.3e-8}
    for name, slope in model.gradient(point).items():
        if name != "size":  # Its pieces are rounded.
            rise = model.evaluate(point | {name: point[name] * 1.00001}) - model.evaluate(point)
            assert slope == pytest.approx(rise / (point[name] * 0.00001), rel=1e-3)
