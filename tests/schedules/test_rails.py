"""The algorithms that use every rail: which links they load, and their times worked by hand."""

import numpy as np
import pytest

import costmodel
import validation
from schedules import verify
from schedules.algorithms import find
from schedules.collectives import Request
from schedules.network import TOPOLOGIES, Network, group_of
from schedules.steps.schedule import Kind


def loads(name, inner, size, nodes, rails, collective="all_reduce"):
    """For each level: what each link in use carries, in buffers."""
    topologies = TOPOLOGIES[inner]((size,)), TOPOLOGIES["switch"]((nodes,))
    network = Network(("gpu", "node"), topologies, (1, rails))
    request = Request(collective, group_of(network, np.arange(size * nodes)))
    schedule = find(name).build(request, follow_data=True)
    verify(schedule)
    sends = np.flatnonzero(schedule.kind == Kind.SEND)
    share = np.array([a.count / (a.cut or 1) for a in schedule.amounts])[schedule.amount[sends]]
    routes = network.routes(schedule.rank[sends], schedule.peer[sends])
    carried = np.bincount(routes.values, share[routes.owners])
    used = np.flatnonzero(carried)
    return [carried[used[network.classify(used).level == level]] for level in (0, 1)]


@pytest.mark.parametrize(
    ("size", "nodes"), [*((size, 1) for size in range(2, 10)), (8, 2), (8, 3), (4, 5), (5, 2)]
)
def test_rings_load_every_link_of_a_full_level_equally(size, nodes):
    inside, _ = loads("multi_ring", "full", size, nodes, size)
    assert len(inside) == nodes * size * (size - 1) and np.ptp(inside) < 1e-12


@pytest.mark.parametrize("rails", [1, 2, 3, 8])
def test_there_is_a_ring_for_each_rail(rails):
    _, across = loads("multi_ring", "switch", 8, 3, rails)
    assert across == pytest.approx([2 * 23 / 24 / rails] * (2 * 3 * rails))


@pytest.mark.parametrize("nodes", [2, 5, 8])
def test_trees_use_every_rail_and_every_link_of_a_full_level(nodes):
    inside, across = loads("multi_tree", "full", 4, nodes, 4)
    assert inside == pytest.approx([2 / 4] * (12 * nodes))
    assert len(across) == 2 * 4 * nodes and across.max() <= 2 / 4


def cluster(nodes=4, gpu=True, node=True):
    inside = {"name": "gpu", "topology": "switch", "shape": 4, "bandwidth": 400e9, "in_network": gpu}
    across = {"name": "node", "topology": "switch", "shape": nodes, "bandwidth": 10e9, "in_network": node}
    return {"levels": [level | {"latency": 0} for level in (inside, across)]}


@pytest.mark.parametrize(
    ("name", "buffers", "slack"),  # What the 40 GB/s out of the busiest node carry, and the pipeline's fill.
    [
        ("multi_ring", 2 * 15 / 16, 1.01),
        ("multi_tree", 2, 1.15),
        ("nvls_tree", 2, 1.15),
        ("sharp", 1, 1.05),
        ("nvls_sharp", 1, 1.05),
    ],
)
def test_a_slow_network_sets_the_time(name, buffers, slack):
    study = {"machine": cluster(6 if "tree" in name else 4), "collective": "all_reduce", "size": 4e9}
    study |= {"algorithm": name, "chunks": 1 if name == "multi_ring" else 12}
    truth = validation.simulate(study).time_s[0]
    assert 1 - 1e-6 <= truth / (buffers * 0.1) < slack
    assert costmodel.sweep(study).time_s[0] == pytest.approx(truth, rel=0.05)


def test_a_switch_in_the_node_carries_the_buffer_and_a_slice():
    study = {"machine": cluster(2), "node.bandwidth": 1e18, "collective": "all_reduce", "size": 4e9}
    time = validation.simulate(study | {"algorithm": "nvls_tree", "chunks": 4}).time_s[0]
    assert time == pytest.approx(4e9 * (1 + 1 / 4) / 400e9, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "lacking"), [("nvls_tree", "gpu"), ("sharp", "node"), ("nvls_sharp", "node")]
)
def test_a_switch_that_cannot_reduce_is_named(name, lacking):
    study = {"machine": cluster(**{lacking: False}), "collective": "all_reduce", "size": 8, "algorithm": name}
    assert f"{lacking}.in_network: true" in costmodel.sweep(study).reason[0]
