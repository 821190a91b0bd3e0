from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from schedules import NotApplicable, build, run_on_buffers, verify
from schedules.algorithms import built_in, find
from schedules.collectives import COLLECTIVES, Request
from schedules.errors import TooLarge
from schedules.network import TOPOLOGIES, Group, Network, group_of
from schedules.steps.ordering import in_order
from schedules.steps.schedule import STEP_COLUMNS, Kind

CASES = [(name, collective) for name, a in built_in().items() for collective in a.collectives]
ON_ANY_GROUP = [case for case in CASES if not find(case[0]).needs_grid]
ON_GRIDS = [case for case in CASES if find(case[0]).needs_grid]


@st.composite
def groups(draw):
    """All of a machine, its first ranks (so the last node is short), or any of its ranks in any order."""
    levels = draw(
        st.lists(
            st.sampled_from([(1,), (2,), (3,), (4,), (5,), (7,), (2, 2), (3, 2)]), min_size=1, max_size=3
        ).filter(lambda shapes: np.prod([np.prod(shape) for shape in shapes]) <= 24)
    )
    topologies = tuple(
        TOPOLOGIES[draw(st.sampled_from(["torus", "mesh", "full"]))](shape) for shape in levels
    )
    network = Network(
        tuple("abc"[: len(levels)]), topologies, (1, *[draw(st.integers(1, 7))] * 2)[: len(levels)]
    )
    everyone = list(range(network.n_ranks))
    some = st.lists(st.sampled_from(everyone), min_size=1, unique=True)
    first = st.integers(1, len(everyone)).map(lambda n: everyone[:n])
    return group_of(network, np.array(draw(st.just(everyone) | first | some.map(sorted) | some)))


@st.composite
def grids(draw):
    """All the ranks of some levels of tori and meshes, in order or shuffled."""
    shapes = st.sampled_from([(2, 2), (3, 2), (4, 3), (2, 2, 2), (4, 4), (5, 2), (6, 3), (2, 3, 4)])
    levels = draw(
        st.lists(shapes | st.tuples(st.integers(1, 14)), min_size=1, max_size=2).filter(
            lambda shapes: np.prod([np.prod(shape) for shape in shapes]) <= 24
        )
    )
    topologies = tuple(TOPOLOGIES[draw(st.sampled_from(["torus", "mesh"]))](shape) for shape in levels)
    network = Network(tuple("ab"[: len(levels)]), topologies, (1,) * len(levels))
    everyone = list(range(network.n_ranks))
    return group_of(network, np.array(draw(st.just(everyone) | st.permutations(everyone))))


def inputs_and_results(collective, n, root, block=3):
    """What NumPy says each rank should end with."""
    x = np.random.default_rng(n).integers(-(10**9), 10**9, (n, n * block))
    total, blocks = x.sum(axis=0), x[:, :block]

    def on_root(value):
        return [value if rank == root else None for rank in range(n)]

    return {
        "all_reduce": (x[:, 1:], [total[1:]] * n),
        "reduce_scatter": (x, np.split(total, n)),
        "all_gather": (blocks, [blocks.ravel()] * n),
        "all_to_all": (x, x.reshape(n, n, block).transpose(1, 0, 2).reshape(n, -1)),
        "dispatch": (x, x.reshape(n, n, block).transpose(1, 0, 2).reshape(n, -1)),
        "combine": (x, np.split(total, n)),
        "broadcast": (on_root(x[0]), [x[0]] * n),
        "reduce": (x, on_root(total)),
        "gather": (blocks, on_root(blocks.ravel())),
        "scatter": (on_root(x[0]), np.split(x[0], n)),
        "send_recv": (x, np.roll(x, 1, axis=0)),
        "barrier": ([None] * n, [None] * n),
    }[collective]


@pytest.mark.parametrize(("name", "collective"), ON_ANY_GROUP)
@settings(max_examples=max(8, settings().max_examples // 5))
@given(group=groups(), root=st.integers(0, 1000), chunks=st.integers(1, 3))
@example(group=Group.flat(2), root=1, chunks=2)
@example(group=Group.flat(6), root=5, chunks=1)
@example(group=Group(Group.flat(7).axes, (3, 1, 2, 1)), root=1, chunks=2)
def test_every_algorithm_does_its_collective(name, collective, group, root, chunks):
    check_collective(find(name), Request(collective, group, root % group.size, chunks))


@pytest.mark.parametrize(("name", "collective"), ON_GRIDS)
@settings(max_examples=max(8, settings().max_examples // 5))
@given(group=grids(), root=st.integers(0, 1000), chunks=st.integers(1, 3), data=st.data())
def test_every_grid_algorithm_does_its_collective(name, collective, group, root, chunks, data):
    n_axes = len(group.grid.axes) if group.grid else 0
    bandwidths = data.draw(st.just(()) | st.tuples(*[st.sampled_from([1.0, 0.5, 0.01])] * n_axes))
    request = Request(collective, group, root % group.size, chunks, axis_bandwidths=bandwidths)
    check_collective(find(name), request)


def check_collective(algorithm, request):
    collective, group = request.collective, request.group
    schedule = algorithm.build(request, follow_data=True)
    verify(schedule)
    inputs, wanted = inputs_and_results(collective, group.size, request.root)
    np.testing.assert_equal(run_on_buffers(schedule, inputs), list(wanted))
    assert schedule.n_messages == algorithm.count_messages(request)
    assert in_order(schedule) is schedule

    priced = algorithm.build(request)
    for column in (*STEP_COLUMNS, "waits"):
        np.testing.assert_array_equal(getattr(priced, column), getattr(schedule, column))
    assert priced.amounts == schedule.amounts


@pytest.mark.parametrize("root", ["center", "corner"])
@pytest.mark.parametrize("name", [name for name, a in built_in().items() if "all_reduce" in a.collectives])
def test_named_roots_suit_every_all_reduce(name, root):
    schedule = build(name, "all_reduce", (3, 2, 2), root, chunks=2)
    inputs, wanted = inputs_and_results("all_reduce", 12, 0)
    np.testing.assert_equal(run_on_buffers(schedule, inputs), wanted)


@pytest.mark.parametrize("name", ["direct", "pairwise"])
@given(data=st.data(), n=st.integers(2, 5))
def test_traffic_sets_each_message_and_zeros_send_nothing(name, data, n):
    traffic = data.draw(st.tuples(*[st.tuples(*[st.sampled_from([0.0, 0.1, 1.5])] * n)] * n))
    request = Request("all_to_all", Group.flat(n), traffic=traffic)
    schedule = find(name).build(request, follow_data=True)
    verify(schedule)
    sends = np.flatnonzero(schedule.kind == Kind.SEND)
    sent = {(schedule.rank[s], schedule.peer[s]): schedule.amounts[schedule.amount[s]][1:3] for s in sends}
    assert sent == {
        (r, j): (0, traffic[r][j]) for r in range(n) for j in range(n) if r != j and traffic[r][j]
    }
    assert find(name).count_messages(request) == len(sends)
    x = np.arange(1, n * n + 1).reshape(n, n)
    np.testing.assert_equal(run_on_buffers(schedule, x), list(np.where(traffic, x, 0).T))


def steps_of(schedule, rank, kind=None):
    rows = (schedule.rank == rank) & (True if kind is None else schedule.kind == kind)
    return schedule.take(np.flatnonzero(rows))


def test_every_collective_has_several_algorithms():
    counts = Counter(collective for _, collective in CASES)
    assert min(counts[collective] for collective in COLLECTIVES) >= 3


def test_a_chunked_ring_forwards_each_chunk_before_it_takes_the_next():
    kinds = steps_of(build("ring", "reduce_scatter", 3, chunks=2), 0).kind
    assert "".join("SR+"[kind] for kind in kinds) == "SS" + "R+S" * 2 + "R+" * 2


def test_direct_posts_every_send_before_any_receive():
    steps = steps_of(build("direct", "all_gather", 4), 1)
    assert steps.kind.tolist() == [Kind.SEND] * 3 + [Kind.RECEIVE] * 3
    assert steps.peer.tolist() == [2, 3, 0, 0, 3, 2]


def test_halving_starts_with_the_nearest_partner():
    assert steps_of(build("halving_doubling", ranks=8), 0, Kind.SEND).peer.tolist() == [1, 2, 4, 4, 2, 1]


@pytest.mark.parametrize("nodes", range(2, 20))
def test_the_two_trees_balance_the_load_and_cross_nodes_only_between_leaders(nodes):
    schedule = build("double_binary_tree", ranks=(2, nodes))
    across = (schedule.kind == Kind.SEND) & (schedule.rank // 2 != schedule.peer // 2)
    assert not (schedule.rank[across] % 2).any()
    # An inner node of one tree sends three halves; it must then be a leaf of the other, and send one.
    assert np.bincount(schedule.rank[across]).max() <= 4


@pytest.mark.parametrize(
    ("name", "plain", "chunked"),
    [("ring", 1, 1), ("bidirectional_ring", 2, 2), ("hierarchical", 1, 4), ("double_binary_tree", 2, 4)],
)
def test_lanes(name, plain, chunked):
    assert [build(name, ranks=(3, 2), chunks=chunks).n_lanes for chunks in (1, 2)] == [plain, chunked]


def test_what_does_not_apply_or_fit_is_refused():
    with pytest.raises(NotApplicable, match="lrab does not do gather"):
        build("lrab", "gather")
    with pytest.raises(NotApplicable, match="traffic"):
        find("bruck").build(Request("all_to_all", Group.flat(2), traffic=((0, 1), (1, 0))))
    with pytest.raises(TooLarge, match="hierarchical"):
        build("ring", ranks=100_000)
