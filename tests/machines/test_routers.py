"""Routers that copy and add: `in_network` on rings, lines, tori, meshes and graphs, against arithmetic."""

import numpy as np
import pytest

import costmodel
from schedules.network import TOPOLOGIES, Network
from schedules.network.streams import Team, stream_of
from validation import simulate

SIZE, BANDWIDTH, HOP = 2**20, 4e9, 1e-6
T = SIZE / BANDWIDTH


def level(topology, shape, name="pe", **more):
    keys = {"name": name, "topology": topology, "shape": shape, "bandwidth": BANDWIDTH, "latency": HOP}
    return keys | {"in_network": True} | more


def study(*levels, **more):
    usual = {"collective": "broadcast", "algorithm": "in_network", "size": SIZE}
    return {"machine": {"levels": list(levels)}} | usual | more


def time(*levels, **more):
    """On which both engines agree, and which the bound allows."""
    row = costmodel.sweep(study(*levels, **more, columns=["time_s", "bound_s"])).iloc[0]
    assert row.time_s == pytest.approx(simulate(study(*levels, **more)).time_s[0], rel=1e-9)
    assert row.bound_s <= row.time_s * (1 + 1e-9)
    return row.time_s


@pytest.mark.parametrize(
    ("topology", "shape", "settings", "hops"),
    [
        ("line", 9, {}, 8),
        ("line", 9, {"root": 3}, 5),
        ("ring", 9, {}, 4),
        ("mesh", "5x7", {}, 4 + 6),
        ("mesh", "5x7", {"root": 17, "collective": "reduce"}, 2 + 3),
        ("torus", "4x2x5", {"collective": "reduce"}, 2 + 1 + 2),
        # In to the middle, and out again.
        ("mesh", "5x7", {"collective": "all_reduce"}, 2 * (2 + 3)),
        ("mesh", "16x16", {}, 15 + 15),  # Large enough to be searched for symmetries.
        ("torus", "16x16x4", {"collective": "all_reduce"}, 2 * (8 + 8 + 2)),
        # Part of the grid.
        ("mesh", "5x7", {"members": [6, 7, 11, 12]}, 2),
        ("mesh", "5x7", {"members": [34, 0], "collective": "reduce"}, 4 + 6),
        ("torus", "6x6", {"groups": {"x": 6, "y": 6}, "over": "y"}, 3),
    ],
)
def test_the_size_over_one_link_plus_the_hops(topology, shape, settings, hops):
    assert time(level(topology, shape), **settings) == pytest.approx(T + hops * HOP)


def test_several_levels_go_at_the_slowest_link():
    levels = level("line", 4, "x"), level("line", 3, "y", bandwidth=BANDWIDTH / 2, latency=5 * HOP)
    assert time(*levels) == pytest.approx(2 * T + (3 + 2 * 5) * HOP)
    assert time(*levels, over="x") == pytest.approx(T + 3 * HOP)


@pytest.mark.parametrize(("slow_link", "hops"), [(2, 6), (9, 9 + 1)])
def test_it_waits_for_the_slowest_path_and_not_the_longest(slow_link, hops):
    links = [{"from": 0, "to": 1, "latency": slow_link * HOP}]
    assert time(level("line", 9, links=links), root=2) == pytest.approx(T + hops * HOP)


def test_it_goes_round_the_dead():
    assert time(level("ring", 8, failed=[1])) == pytest.approx(T + 6 * HOP)
    assert T + 14 * HOP <= time(level("mesh", "8x8", failed=[3, 28])) <= T + 18 * HOP


def test_a_graph_has_routers_too():
    links = [{"from": 0, "to": leaf} for leaf in (1, 2, 3)]
    assert time(level("graph", 4, links=links), root=1) == pytest.approx(T + 2 * HOP)


@pytest.mark.parametrize("topology", ["mesh", "torus"])
@pytest.mark.parametrize("inward", [False, True])
def test_the_links_make_a_spanning_tree(topology, inward):
    grid = TOPOLOGIES[topology]((4, 2, 5))
    stream = stream_of(Network(("pe",), (grid,), (1,)), Team(np.arange(40), 13, inward))
    away_from_the_root = grid.ends(stream.links)[0 if inward else 1]
    assert sorted(away_from_the_root) == [rank for rank in range(40) if rank != 13]
    assert np.isin(stream.links, grid.links()).all()


def test_two_trees_share_the_links_that_they_both_hold():
    assert time(level("line", 4), members=[[0, 2], [1, 3]]) == pytest.approx(2 * T + 2 * HOP)
    assert time(level("line", 4), members=[[0, 2], [3, 1]]) == pytest.approx(T + 2 * HOP)


def test_auto_takes_it():
    assert (
        costmodel.sweep(study(level("mesh", "6x6"), algorithm="auto", size=2**10)).chosen[0] == "in_network"
    )


def test_what_cannot_run_says_why():
    def reason(*levels, **more):
        return costmodel.sweep(study(*levels, **more)).reason[0]

    assert "y.in_network: true" in reason(level("line", 2, "x"), level("line", 2, "y", in_network=False))
    assert "meshes and graphs alone" in reason(level("line", 2, "x"), level("switch", 2, "y"))
    assert "does not reduce fp16" in reason(level("line", 3, in_network=["fp32"]), collective="reduce")


def test_a_change_of_topology_keeps_the_routers_but_makes_none_of_a_switch():
    def feasible(topology, **more):
        sweep = {"pe.topology": ["switch", "ring", "line", "full"]}
        return list(costmodel.sweep(study(level(topology, 4), sweep=sweep, **more)).feasible)

    assert feasible("line") == [True, True, True, False]
    assert feasible("switch") == [True, False, False, False]
    assert feasible("switch", **{"pe.in_network": True}) == [True, True, True, False]
