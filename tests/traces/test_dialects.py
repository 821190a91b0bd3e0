"""Traces as other tools write them. The links take 1 us for each 1,000 bytes."""

import pytest

import costmodel
from benchmarks.traces import node
from costmodel.inputs.chakra.schema import HeaderMessage, NodeType
from tests.traces.nodes import collective, compute, receive
from validation.engine import EventEngine

both_engines = pytest.mark.parametrize("engine", [None, EventEngine], ids=["model", "event"])


def controlled(of_node, *earlier):
    of_node.ctrl_deps.extend(earlier)
    return of_node


def all_to_all(size, **more):
    return [collective(1, size, kind="all_to_all", **more)]


@both_engines
def test_control_dependencies_are_followed_unless_they_lead_nowhere(study, micros, engine):
    graph = [controlled(compute(1, 10), 1, 0), controlled(collective(2, 10_000), 1, 77)]
    graph.append(controlled(compute(3, 10), 2))
    assert micros(study(graph, graph), engine=engine) == [30, 20, 10]


def test_a_control_dependency_gives_way_to_data_in_a_cycle(study, micros):
    """A call that is split around its kernel, as in real traces. The second part still waits for it."""
    call = [controlled(compute(k, 10, *after, is_cpu_op=True), 2) for k, after in ((1, []), (3, [1]))]
    graph = [*call, compute(2, 30, 1)]
    with pytest.warns(UserWarning, match="in a cycle are skipped. Such dependencies: 2"):
        assert micros(study(graph, graph)) == [50, 30, 20]


def test_the_group_0_is_all_ranks_unless_it_is_defined(study, micros):
    ranks = [[collective(1, 4000, pg_name=name)] for name in "0011"]
    assert micros(study(*ranks, comm_groups={0: [0, 1], 1: [2, 3]})) == [4, 0, 4]
    ranks[2:] = [[collective(1, 4000)]] * 2
    assert micros(study(*ranks, comm_groups={1: [2, 3]})) == [6, 0, 6]
    assert micros(study(*ranks, comm_groups={0: [0, 1, 2, 3]})) == [6, 0, 6]


@both_engines
def test_a_group_of_two_implies_the_peer(study, micros, engine):
    def ends(group):
        sent = node(2, NodeType.COMM_SEND, [1], comm_size=10_000, pg_name=group)
        received = node(1, NodeType.COMM_RECV, comm_size=10_000, pg_name=group)
        return [compute(1, 10), sent], [received, compute(2, 10, 1)]

    assert micros(study(*ends("")), engine=engine) == [30, 10, 20]
    (first, third), (second, _) = ends("1"), ends("2")
    fourth = [receive(1, 10_000, 1), compute(2, 15, 1)]  # This end does name its peer.
    source = study(first, second, third, fourth, comm_groups={1: [0, 2], 2: [1, 3]})
    assert micros(source, engine=engine) == [35, 15, 20]


@pytest.mark.parametrize("first", [0, 1])  # An id of 0 is left out of the record.
def test_a_file_may_have_no_header(study, micros, tmp_path, first):
    graph = [compute(first, 20), collective(2, 10_000, first)]
    source = study(graph, graph)
    for path in tmp_path.glob("*.et"):
        path.write_bytes(path.read_bytes()[1 + HeaderMessage(version="0.0.4").ByteSize() :])
    assert micros(source) == [30, 20, 10]


@both_engines
@pytest.mark.parametrize("algorithm", ["direct", "auto"])
def test_an_all_to_all_may_differ_by_rank(study, micros, engine, algorithm):
    """On a switch, rank 1 sends three quarters of its 40,000 bytes up its one link."""
    source = study(*map(all_to_all, (4000, 40_000, 0, 8000)), algorithm=algorithm)
    assert micros(source | {"gpu.topology": "switch"}, engine=engine) == [30, 0, 30]


def test_where_the_large_rank_sits_counts(study):
    """On a line, all that an end rank sends crosses one link, and only two thirds of a middle rank's."""
    sizes, groups = (40_000, 0, 0, 0, 0, 40_000, 0, 0), {1: [0, 1, 2, 3], 2: [4, 5, 6, 7]}
    ranks = [
        [*all_to_all(size, pg_name=str(1 + rank // 4)), compute(2, 100 * (rank // 4), 1)]
        for rank, size in enumerate(sizes)
    ]
    source = study(*ranks, algorithm="direct", comm_groups=groups) | {"gpu.topology": "line"}
    assert costmodel.sweep(source).time_s[0] == pytest.approx(120e-6)


def test_an_algorithm_of_equal_blocks_pads(study):
    padded = costmodel.sweep(study(*[all_to_all(8000)] * 4)).time_s[0]
    with pytest.warns(UserWarning, match="ring moves blocks of one size"):
        assert costmodel.sweep(study(*map(all_to_all, (4000, 8000, 0, 8000)))).time_s[0] == padded
