"""The compiled model against the event engine, on drawn programs and on the shipped study."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import costmodel
from costmodel.placement.splitting import POLICIES
from validation.engine import EventEngine

pytestmark = pytest.mark.filterwarnings("ignore:the axis", "ignore:.*borrows")
names = st.sampled_from(["x", "y"])
policies = st.sampled_from(POLICIES)
placements = st.fixed_dictionaries({"inner": policies, "outer": policies})
collectives = st.sampled_from(
    [
        ("all_reduce", "ring"),
        ("all_reduce", "double_binary_tree"),
        ("all_gather", "bidirectional_ring"),
        ("reduce_scatter", "direct"),
        ("all_to_all", "pairwise"),
        ("broadcast", "chain"),
    ]
)
operations = st.one_of(
    st.builds(lambda kind, x: {kind: x}, st.sampled_from(["write", "read"]), names),
    st.builds(lambda x, y: {"launch": "gemm", "inputs": [x, "w"], "output": y}, names, names),
    st.builds(lambda x, y: {"launch": "add", "inputs": x, "output": y}, names, names),
    st.builds(
        lambda x, to, algorithm, chunks: {"reshard": x, "to": to, "algorithm": algorithm, "chunks": chunks},
        names,
        names | placements,
        st.sampled_from(["pairwise", "direct"]),
        st.integers(1, 2),
    ),
    st.builds(
        lambda pair, x, over, chunks: {pair[0]: x, "algorithm": pair[1], "over": over, "chunks": chunks},
        collectives,
        names,
        st.sampled_from(["inner", "outer", ["inner", "outer"]]),
        st.integers(1, 2),
    ),
    st.builds(
        lambda x, level, k: {"send": x, "from": {level: k}, "to": {level: 1 - k}},
        names,
        st.sampled_from(["inner", "outer"]),
        st.integers(0, 1),
    ),
)
protocols = st.fixed_dictionaries(
    {"efficiency": st.floats(0.3, 1), "step_latency": st.floats(0, 1e-6)},
    optional={"collectives": st.sampled_from([["all_reduce"], ["all_gather", "all_to_all"]])},
)


@st.composite
def studies(draw, topologies, per, overlap):
    levels = [
        {
            "name": name,
            "topology": draw(st.sampled_from(topologies)),
            "shape": draw(st.integers(2, most)),
            "bandwidth": draw(st.floats(1e9, 1e11)),
            "latency": draw(st.floats(1e-8, 1e-6)),
        }
        for name, most in (("inner", 3), ("outer", 2))
    ]
    machine = {
        "levels": levels,
        "memories": {
            "hbm": {"bandwidth": 1e11, "latency": 1e-7, "capacity": 2**24, "per": "outer"},
            "tcm": {"bandwidth": 5e11, "capacity": 2**21},
        },
        "host": {"bandwidth": 1e10, "latency": 1e-6, "per": per},
        "slots": draw(st.sampled_from([None, 1, 3])),
        "compute_rate": 1e12,
        "reduce_bandwidth": 2e11,
        "launch_latency": 5e-7,
    }
    if draw(st.booleans()):
        machine["protocols"] = {"usual": {"efficiency": 0.2}, "quick": draw(protocols)}
    tensors = {
        name: {
            "shape": [rows, "n"],
            "placement": draw(placements),
            "tile": [16, 8],
            "memory": draw(st.sampled_from(["hbm", "tcm"])),
        }
        for name, rows in (("x", "m"), ("y", "m"), ("w", "n"))
    }
    program = []
    for index, step in enumerate(draw(st.lists(operations, min_size=3, max_size=4))):
        step = step | {"name": f"s{index}", "repeat": draw(st.sampled_from([1, 1, 2, 5]))}
        if not {"send", "reshard"} & step.keys() and draw(st.sampled_from([False, False, False, True])):
            step["at"] = {"outer": draw(st.integers(0, 1))}
        if overlap and index and draw(st.booleans()):
            step["after"] = [f"s{k}" for k in draw(st.sets(st.integers(0, index - 1), max_size=2))]
        program.append(step)
    points = {"m": [draw(st.integers(1, 300)), 1777], "n": [draw(st.integers(1, 300)), 401]}
    return {"machine": machine, "tensors": tensors, "program": program, "points": points}


def errors(study):
    model, truth = costmodel.sweep(study), costmodel.sweep(study, engine=EventEngine)
    np.testing.assert_allclose(costmodel.sweep(study, engine="exact").time_s, truth.time_s, rtol=1e-6)
    assert list(model.reason) == list(truth.reason)
    ok = truth.feasible & (truth.time_s > 0)
    assert list(model.time_s[~ok]) == list(truth.time_s[~ok])
    return np.abs(model.time_s[ok] / truth.time_s[ok] - 1).to_numpy(), model.contended[ok].to_numpy()


@given(studies(["full", "ring", "switch"], "inner", overlap=True))
def test_no_drawn_program_beats_its_bound(study):
    table = costmodel.sweep(study | {"metrics": {"least": "bound_s"}}, engine=EventEngine)
    assert (table.least <= table.time_s * (1 + 1e-9))[table.feasible].all()


@given(studies(["full", "full", "ring", "switch"], "inner", overlap=True))
def test_the_engines_agree_on_drawn_programs(study):
    error, contended = errors(study)
    assert (error[~contended] < 1e-9).all()
    assert (error[contended] < 0.1).all()


@pytest.mark.parametrize("hidden, tokens", [(2048, 512), (8192, 16384)])
def test_the_shipped_study(hidden, tokens):
    point = {"hidden": hidden, "tokens": tokens, "compute_rate": "10 TFLOP/s"}
    point |= {"cube.bandwidth": "128 GB/s", "sip.bandwidth": "64 GB/s"}
    model, truth = (costmodel.sweep("transformer-layer", point, engine=e) for e in (None, EventEngine))
    assert model.feasible[0] and model.contended[0]  # The two all-reduces share each rank's reductions.
    assert model.time_s[0] == pytest.approx(truth.time_s[0], rel=0.02)
