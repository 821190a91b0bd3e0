"""What holds for the routes of any network, checked against its listed links."""

import itertools
import math
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csgraph, csr_matrix

from costmodel import load_machine
from schedules import NotApplicable
from schedules.errors import TooLarge
from schedules.network import FREE, SWITCH, TOPOLOGIES, NamedLink, Network
from schedules.network.switched import FatTree, Switched
from schedules.steps.long_routes import check_routes, routes_on

N_AXES = {"fat_tree": (2, 3), "dragonfly": (3,), "torus": (1, 2, 3), "mesh": (1, 2)}


@st.composite
def networks(draw, failures=False):
    topologies, rails, inner = [], [], 1
    for _ in range(draw(st.integers(1, 3))):
        kind, shape = draw(st.sampled_from(list(TOPOLOGIES))), ()
        for _ in range(draw(st.sampled_from(N_AXES.get(kind, (1,))))):
            shape += (
                draw(st.sampled_from([n for n in (2, 4, 3, 5, 1) if n * inner * math.prod(shape) <= 64])),
            )
        size, links = math.prod(shape), []
        rails.append(draw(st.sampled_from((inner, 1, 2 * inner)) | st.integers(1, 2 * inner)))
        if kind == "graph":
            links = [NamedLink(m, other) for m in range(1, size) for other in {m - 1, m // 2}]
        plain = TOPOLOGIES[kind](shape, tuple(links))
        pairs = zip(*(end.tolist() for end in plain.ends(plain.links())), strict=True)
        pairs = (
            [(m, SWITCH) for m in range(size)]
            if isinstance(plain, Switched)
            else [p for p in pairs if p[0] < p[1]]
        )
        if pairs and (failures or not draw(st.integers(0, 4))):
            on = st.tuples(st.sampled_from(pairs), st.none() | st.integers(0, rails[-1] - 1))
            links += [NamedLink(*pair, rail, failures) for pair, rail in draw(st.sets(on, max_size=2))]
        shared = (True,) if kind == "fat_tree" and draw(st.booleans()) else ()
        topologies.append(TOPOLOGIES[kind](shape, tuple(links), *shared))
        inner *= size
    return Network(tuple("abc"[: len(rails)]), tuple(topologies), tuple(rails))


def all_pairs(net):
    return np.divmod(np.arange(net.n_ranks**2), net.n_ranks)


def hops_between(wiring, chosen):
    edges = (wiring.start[chosen], wiring.end[chosen])
    return csgraph.shortest_path(csr_matrix((np.ones(len(edges[0])), edges), (wiring.n_nodes,) * 2))


def assert_walks(net, src, dst, routes):
    """Each route leads from its source to its destination over working links that meet."""
    wiring = net.wiring()
    joined = np.isfinite(hops_between(wiring, wiring.link == FREE))
    ends = dict(
        zip(wiring.link.tolist(), zip(wiring.start.tolist(), wiring.end.tolist(), strict=True), strict=True)
    )
    for pair, (here, last) in enumerate(zip(src.tolist(), dst.tolist(), strict=True)):
        for link in routes.at(pair):
            assert joined[here, ends[link][0]]
            here = ends[link][1]
        assert joined[here, last]


@given(networks())
def test_routes_walk_the_listed_links(net):
    src, dst = all_pairs(net)
    routes, listed = net.routes(src, dst), net.wiring().link
    assert_walks(net, src, dst, routes)
    np.testing.assert_array_equal(routes.lengths, net.route_lengths(src, dst))
    links = listed[listed != FREE]
    assert len(links) == len(set(links)) == 2 * sum(map(net.n_links, range(len(net.names))))


@given(networks(failures=True))
def test_routes_go_round_failures_unless_no_way_is_left(net):
    src, dst = all_pairs(net)
    reached = np.isfinite(hops_between(net.wiring(), slice(None))[src, dst])
    routes = net.routes(src[reached], dst[reached])
    assert_walks(net, src[reached], dst[reached], routes)
    for pair in range(0, reached.sum(), 1 + reached.sum() // 5):  # It does not depend on the company.
        assert net.routes(src[reached][[pair]], dst[reached][[pair]]).at(0) == routes.at(pair)
    if not reached.all():
        with pytest.raises(NotApplicable, match="cut the machine in two"):
            net.routes(src, dst)


@given(networks(), st.booleans())
@settings(max_examples=3 * settings.default.max_examples)
def test_a_symmetry_maps_routes_onto_routes(net, swapping):
    src, dst = all_pairs(net)
    routes = net.routes(src, dst)
    homes = net.anchors(routes.values, swapping)
    assert len(set(zip(homes.rank, homes.port, strict=True))) == len(set(routes.values))
    for axis in np.flatnonzero(net.swaps if swapping else net.shifts):
        stride, n = math.prod(net.axes[:axis]), net.axes[axis]
        for by in range(1, n):
            position = np.arange(net.n_ranks) // stride % n
            moved = (
                np.arange(net.n_ranks)
                + ((position ^ by if swapping else (position + by) % n) - position) * stride
            )
            image = net.routes(moved[src], moved[dst])
            np.testing.assert_array_equal(image.starts, routes.starts)
            np.testing.assert_array_equal(net.classify(image.values), net.classify(routes.values))
            rank = np.where(homes.pooled >> axis & 1, homes.rank, moved[homes.rank])
            np.testing.assert_array_equal(net.anchors(image.values, swapping), (rank, *homes[1:]))


@pytest.mark.parametrize(
    ("topology", "shifts", "swaps"),
    [
        (TOPOLOGIES["torus"]((4, 2)), "11", "01"),
        (TOPOLOGIES["mesh"]((4, 1)), "01", "01"),
        (TOPOLOGIES["full"]((8,)), "1", "1"),
        (TOPOLOGIES["switch"]((6,)), "1", "0"),
        (TOPOLOGIES["switch"]((4,), ((0, SWITCH),)), "0", "0"),
        (FatTree((4, 3, 8), (), True), "111", "101"),
        (TOPOLOGIES["dragonfly"]((4, 4, 8)), "101", "100"),
    ],
)
def test_which_axes_are_symmetric(topology, shifts, swaps):
    assert ["".join(str(int(flag)) for flag in flags) for flags in (topology.shifts, topology.swaps)] == [
        shifts,
        swaps,
    ]


def test_a_failed_link_leaves_no_symmetry_on_any_level():
    """Its detours may cross the other levels."""
    broken = FatTree((4, 2), (NamedLink(0, SWITCH, 1, True),))
    net = Network(("gpu", "node", "rack"), (TOPOLOGIES["switch"]((2,)), broken, FatTree((2, 2))), (1, 2, 16))
    assert not any(net.shifts + net.swaps)


@pytest.mark.parametrize(("rails", "symmetric"), [(8, True), (32, True), (1, True), (4, False), (3, False)])
def test_ranks_that_share_some_rails_are_not_alike(rails, symmetric):
    net = Network(("gpu", "node"), (TOPOLOGIES["switch"]((8,)), FatTree((4, 2))), (1, rails))
    assert net.shifts == (symmetric, True, True)


def busiest(topology):
    net = Network(("a",), (topology,), (1,))
    return np.bincount(net.routes(*all_pairs(net)).values).max()


@pytest.mark.parametrize(("shuffled", "allowed"), [(False, 1.0), (True, 1.12)])
def test_a_graph_spreads_its_routes_as_well_as_the_same_mesh(shuffled, allowed):
    mesh = TOPOLOGIES["mesh"]((6, 6))
    name = np.random.default_rng(0).permutation(36) if shuffled else np.arange(36)
    links = [(name[a], name[b]) for a, b in zip(*mesh.ends(mesh.links()), strict=True) if a < b]
    assert busiest(mesh) == 18 * 18 // 6
    assert busiest(TOPOLOGIES["graph"]((36,), tuple(links))) <= allowed * 54


def test_a_graph_spreads_over_all_its_spines():
    """16 leaves and 4 spines: a leaf's 15 routes to the others and its 4 to the spines share 4 links."""
    links = tuple(itertools.product(range(16), range(16, 20)))
    assert busiest(TOPOLOGIES["graph"]((20,), links)) <= 6


def test_long_routes_are_refused_before_they_are_built():
    net = Network(("a",), (TOPOLOGIES["line"]((10**6,)),), (1,))
    with pytest.raises(TooLarge, match="cross 999,999,000 links"):
        net.routes(np.zeros(1000, int), np.full(1000, 999_999))


@pytest.mark.parametrize(("topology", "is_refused"), [("line", True), ("ring", False)])
def test_long_routes_are_refused_as_they_are_written_unless_they_fold(topology, is_refused):
    level = {"name": "a", "topology": topology, "shape": 2**16, "bandwidth": 1e9, "latency": 0}
    net, ranks = load_machine({"levels": [level]}).network, np.arange(2**16)
    refused = pytest.raises(TooLarge, match="at least") if is_refused else nullcontext()
    with routes_on(net, ranks[None]), refused:
        check_routes(ranks, ranks ^ 1)
        check_routes(ranks, (ranks + 2**12) % 2**16)
