import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedules import InputError, NotApplicable
from schedules.network import TOPOLOGIES, Network, group_of, groups_over, topology_name
from schedules.network.streams import Team, levels_of, stream_of


def level(kind, *shape, links=()):
    return TOPOLOGIES[kind](shape, links)


def network(*levels, rails=None):
    rail_for_each_rank = np.cumprod([1] + [topology.size for topology in levels[:-1]]).tolist()
    return Network(tuple("abc"[: len(levels)]), levels, rails or tuple(rail_for_each_rank))


def route(net, src, dst):
    return [net.describe(link) for link in net.routes(np.array([src]), np.array([dst])).at(0)]


@pytest.mark.parametrize(
    ("topology", "src", "dst", "wanted"),
    [
        (level("ring", 4), 0, 2, ["0 -> 1", "1 -> 2"]),  # A tie goes upward.
        (level("ring", 4), 3, 1, ["3 -> 0", "0 -> 1"]),
        (level("ring", 5), 0, 3, ["0 -> 4", "4 -> 3"]),
        (level("ring", 3, 2), 5, 0, ["5 -> 0"]),
        (level("ring", 2), 1, 0, ["1 -> 0"]),
        (level("line", 3), 2, 0, ["2 -> 1", "1 -> 0"]),
        (level("mesh", 3, 2), 0, 5, ["0 -> 1", "1 -> 2", "2 -> 5"]),
        (level("torus", 3, 1, 2), 0, 5, ["0 -> 2", "2 -> 5"]),
        (level("full", 4), 3, 1, ["3 -> 1"]),
        (level("switch", 4), 3, 1, ["3 -> switch", "switch -> 1"]),
        (level("fat_tree", 2, 2), 0, 1, ["0 -> leaf 0", "leaf 0 -> 1"]),
        (level("fat_tree", 2, 2), 0, 3, ["0 -> leaf 0", "leaf 0 -> spine", "spine -> leaf 1", "leaf 1 -> 3"]),
        (level("graph", 4, links=((0, 2), (2, 3), (3, 1), (1, 0))), 0, 3, ["0 -> 1", "1 -> 3"]),
        (level("graph", 4, links=((0, 1), (1, 2), (2, 3), (3, 0))), 0, 3, ["0 -> 3"]),
        (level("ring", 4), 2, 2, []),
    ],
)
def test_routes(topology, src, dst, wanted):
    assert route(network(topology), src, dst) == [f"a {link}" for link in wanted]


@given(st.sampled_from(["torus", "mesh"]), st.lists(st.integers(1, 4), min_size=1, max_size=3))
def test_grid_routes_are_shortest_and_use_every_link(kind, shape):
    net = network(level(kind, *shape))
    src, dst = np.divmod(np.arange(net.n_ranks**2), net.n_ranks)
    routes = net.routes(src, dst)
    apart = np.abs(np.subtract(*(np.unravel_index(r, shape, order="F") for r in (src, dst)))).T
    shortest = np.minimum(apart, shape - apart) if kind == "torus" else apart
    np.testing.assert_array_equal(routes.lengths, shortest.sum(axis=1))
    assert (
        len({net.describe(link) for link in set(routes.values)})
        == len(set(routes.values))
        == 2 * net.n_links(0)
    )


@pytest.mark.parametrize(("rails", "rail"), [(4, " (rail 2)"), (2, " (rail 1)"), (1, "")])
def test_a_route_goes_inside_first_and_then_on_that_ranks_rail(rails, rail):
    net = network(level("full", 4), level("ring", 3), rails=(1, rails))
    assert route(net, 4, 10) == ["a 0 -> 2 (b 1)", f"b 1 -> 2{rail}"]
    assert net.n_links(1) == 3 * rails


def test_links_are_classified():
    net = network(level("ring", 3, links=((2, 1),)), level("fat_tree", 2, 2))
    kinds = net.classify(net.routes(np.array([1, 0]), np.array([11, 1])).values)
    assert kinds.level.tolist() == [0, 1, 1, 1, 1, 0]
    assert kinds.entry.tolist() == [0, -1, -1, -1, -1, -1]
    assert kinds.tier.tolist() == [0, 0, 1, 1, 0, 0]
    assert kinds.width.tolist() == [1, 1, 2, 2, 1, 1]


def test_an_in_network_step_needs_one_switch():
    net = network(level("switch", 2), level("ring", 2))
    ends = [
        net.describe(link).removesuffix(" (b 1)") for link in stream_of(net, Team(np.array([2, 3]))).links
    ]
    assert ends == ["a 0 -> switch", "a 1 -> switch", "a switch -> 0", "a switch -> 1"]
    assert levels_of(net, np.array([0, 2])) == [1]  # The ring's routers.
    with pytest.raises(NotApplicable):
        levels_of(net, np.array([0, 3]))
    with pytest.raises(NotApplicable):
        levels_of(network(level("full", 3)), np.array([0, 2]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: level("graph", 3, links=((0, 1),)), "not connected"),
        (lambda: level("fat_tree", 8), "members a leaf by leaves"),
        (lambda: level("ring", 5).between(0, 2), "not neighbours"),
        (lambda: level("switch", 5).between(0, 2), "only through the switch"),
        (lambda: topology_name("tours"), 'Did you mean "torus"'),
    ],
)
def test_impossible_networks_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("members", "sizes", "nodes"),
    [
        (range(24), [4, 3, 2], (4,) * 6),
        (range(8), [4, 2], (4, 4)),
        (range(6), [6], (4, 2)),
        (range(4), [4], (4,)),
        (range(0, 24, 4), [3, 2], (1,) * 6),
        ([0, 4, 1, 5], [4], (1,) * 4),
        ([7], [], (1,)),
    ],
)
def test_a_group_keeps_the_axes_that_cut_it_evenly(members, sizes, nodes):
    group = group_of(network(level("switch", 4), level("mesh", 3, 1, 2)), np.array(members))
    assert ([axis.size for axis in group.axes], group.nodes) == (sizes, nodes)
    assert group.size == len(members)


def test_groups_over_dimensions():
    assert groups_over([2, 3], [0]).tolist() == [[0, 1], [2, 3], [4, 5]]
    assert groups_over([2, 3], [1]).tolist() == [[0, 2, 4], [1, 3, 5]]
    assert groups_over([2, 2, 2], [0, 2]).tolist() == [[0, 1, 4, 5], [2, 3, 6, 7]]


def test_a_graph_keeps_a_link_that_is_named_on_one_rail_when_another_fails():
    links = [(0, 1), (0, 2, None, True), (0, 3, 0)]
    with pytest.raises(NotApplicable):
        route(network(level("graph", 4, links=links)), 0, 2)
    assert len(route(network(level("graph", 4, links=[*links, (1, 2)])), 3, 2)) == 3
