"""No time beats the bytes over the physical links, whatever a protocol or a library claims."""

import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import costmodel
from costmodel.inputs.shipped import shipped
from costmodel.machines import change_machine
from costmodel.machines.library import PARAMETERS

pytestmark = pytest.mark.filterwarnings("ignore:.*(no one protocol|too large for the correction)")

SIZES = np.array([2.0**16, 2.0**26, 2.0**36])
COLLECTIVES = ["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce", "send_recv"]
FIRST_RELEASE = Path(__file__).parents[1] / "calibration" / "files" / "first_release.yaml"


def must_cross(collective, inside, n):
    """The share of the size that goes one way between `inside` ranks, the root among them, and the others."""
    return {
        "all_gather": max(inside, n - inside) / n,
        "reduce_scatter": max(inside, n - inside) / n,
        "all_to_all": inside * (n - inside) / n,
    }.get(collective, 1)


def wire_time(machine, collective, n):
    """For each byte of the size: the worst of the cuts round rank 0 and round each level's first member."""
    rates, worst, inner = [], 0.0, 1
    for level in machine.levels:
        kind = machine.document["levels"][len(rates)]["topology"]
        links = {"full": level.size - 1, "switch": 1, "fat_tree": 1}.get(kind, 2 * len(level.topology.axes))
        rates.append((inner, level.rails, links * machine[f"{level.name}.bandwidth"]))
        inner *= level.size
    for k, (inside, _, _) in enumerate(rates):
        if inside < n:
            out = sum(math.ceil(rails * inside / ranks) * rate for ranks, rails, rate in rates[k:])
            worst = max(worst, must_cross(collective, inside, n) / out)
    return worst


def check(machine, collective, n, **more):
    times = costmodel.compile(machine, collective=collective, ranks=n, **more).evaluate({"size": SIZES})
    assert (times >= SIZES * wire_time(machine, collective, n) * (1 - 1e-9)).all()
    return times


@st.composite
def machines(draw):
    gpus, greedy = draw(st.sampled_from([2, 4])), st.sampled_from([0.5, 1, 3, 16])
    links = st.fixed_dictionaries({"bandwidth": st.sampled_from([1e10, 1e11]), "latency": st.just(1e-7)})
    inner = {"topology": draw(st.sampled_from(["switch", "full", "ring"])), "in_network": True, "shape": gpus}
    outer = {"topology": "switch", "in_network": draw(st.booleans()), "shape": draw(st.integers(2, 3))}
    outer["rails"] = draw(st.sampled_from([1, 2, gpus, 2 * gpus]))
    document = {"levels": [{"name": "gpu", **inner, **draw(links)}, {"name": "node", **outer, **draw(links)}]}
    if draw(st.booleans()):
        most = {key: 1 for key in PARAMETERS if key.endswith("efficiency")}
        document["library"] = {"name": "nccl", "gpu": "hopper", "choice": "fastest", "ramp": 0, **most}
    figures = dict.fromkeys(("efficiency", "gpu.efficiency", "node.efficiency"), greedy)
    document["protocols"] = {"greedy": draw(st.fixed_dictionaries(figures))}
    return costmodel.load_machine(document)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(machines(), st.sampled_from(COLLECTIVES))
def test_on_any_machine_with_protocols(machine, collective):
    assert np.isfinite(check(machine, collective, machine.n_ranks, chunks=2)).all()


@pytest.mark.parametrize("preset", [*shipped("machines"), pytest.param(FIRST_RELEASE, id="first_release")])
def test_on_every_preset(preset):
    machine = costmodel.load_machine(preset)
    if machine.levels[0].size > 8:
        machine = change_machine(machine, {f"{machine.levels[0].name}.shape": 8})
    for collective in ("all_reduce", "all_gather", "all_to_all"):
        more = {} if machine.library or machine.protocols else {"chunks": 1}
        assert np.isfinite(check(machine, collective, min(machine.n_ranks, 16), **more)[0])


@pytest.mark.parametrize("machine", ["h100_cluster", pytest.param(FIRST_RELEASE, id="first_release")])
def test_a_tree_waits_for_a_slow_node(machine):
    slow = {"network.shape": 8, "network.links": [{"from": 5, "to": "switch", "bandwidth": "10 Gb/s"}]}
    model = costmodel.compile(
        machine, slow, collective="all_reduce", algorithm="double_binary_tree", size=2**30
    )
    assert model.evaluate() >= 2**30 / (8 * 1.25e9)  # It must take in the buffer, through eight NICs.


@pytest.mark.parametrize("machine", ["h100_cluster", pytest.param(FIRST_RELEASE, id="first_release")])
@pytest.mark.parametrize("nodes", [2, 4, 10])
def test_a_rank_with_one_nic_stays_within_it(machine, nodes):
    study = {"machine": machine, "network.shape": nodes, "groups": {"tp": 8, "dp": nodes}, "over": "dp"}
    study |= {"collective": "all_reduce", "size": "8 GiB"}
    assert 40 < costmodel.sweep(study).busbw_GBps[0] <= 50
    if nodes == 2:
        links = costmodel.explain(study).links
        assert set(links.bandwidth[links.level == "network"]) == {50e9} and links.utilisation.max() <= 1
