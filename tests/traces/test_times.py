"""Times of traces, worked by hand. A ring all-reduce of s bytes on n ranks moves 2 s (n - 1) / n."""

import pickle

import pytest

import costmodel
from benchmarks.agreement import modelled, random_trace
from benchmarks.traces import node
from costmodel.inputs.chakra.schema import NodeType
from costmodel.studies import load_study
from costmodel.sweeps.fingerprint import fingerprint
from costmodel.timing.engine import CompiledEngine
from costmodel.timing.graphs import timers
from tests.traces.nodes import collective, compute, receive, send
from validation.engine import EventEngine

both_engines = pytest.mark.parametrize("engine", [None, EventEngine], ids=["model", "event"])


@both_engines
@pytest.mark.parametrize(("size", "time"), [(20_000, 45), (100_000, 115)])
def test_computing_hides_what_it_can(study, micros, engine, size, time):
    graph = [compute(0, 10), collective(1, size, 0), compute(2, 30, 0), compute(3, 5, 1, 2)]
    assert micros(study(graph, graph), engine=engine) == [time, 45, time - 45]


@both_engines
def test_each_unit_does_one_thing_at_a_time(study, micros, engine):
    graph = [compute(0, 10), compute(1, 20), collective(2, 7000), collective(3, 8000)]
    graph += [compute(4, 25, is_cpu_op=True), compute(5, 1, 0, 1, 2, 3, 4)]
    assert micros(study(graph, graph), engine=engine) == [31, 31, 0]
    graph[3] = collective(3, 40_000)
    assert micros(study(graph, graph), engine=engine) == [48, 31, 17]


def test_a_node_that_is_ready_goes_before_a_lower_id_that_is_not(study, micros):
    graph = [compute(1, 10, 7), compute(2, 50), collective(7, 40_000)]
    assert micros(study(graph, graph)) == [60, 60, 0]


@pytest.mark.parametrize(("kind", "time"), [("all_gather", 12), ("reduce_scatter", 3), ("all_reduce", 6)])
def test_the_size_is_a_ranks_input(study, micros, kind, time):
    assert micros(study(*[[collective(0, 4000, kind=kind)]] * 4)) == [time, 0, time]


@both_engines
def test_a_collective_waits_for_its_slowest_rank_and_no_other(study, micros, engine):
    ranks = [
        [compute(0, before), collective(1, 6000, 0, pg_name=group), compute(2, after, 1)]
        for before, after, group in ((10, 1, "1"), (50, 2, "1"), (1, 40, "2"), (2, 3, "2"))
    ]
    assert micros(study(*ranks, comm_groups={1: [0, 1], 2: [2, 3]}), engine=engine) == [58, 52, 6]


def test_ranks_with_one_graph_differ_if_their_partners_do(study, micros):
    first = [[compute(0, t), send(1, 1000, rank + 2, 0)] for rank, t in enumerate((10, 50))]
    second = [[receive(0, 1000, rank), compute(1, 5, 0)] for rank in (0, 1)]
    assert micros(study(*first, *second)) == [56, 50, 6]


@both_engines
def test_messages_are_matched_by_their_tags(study, micros, engine):
    first = [send(0, 1000, 1, comm_tag=7), compute(1, 20), send(2, 3000, 1, 1, comm_tag=5)]
    second = [receive(0, 3000, 0, comm_tag=5), receive(1, 1000, 0, comm_tag=7), compute(2, 30, 1)]
    assert micros(study(first, [*second, compute(3, 2, 0)]), engine=engine) == [33, 32, 1]


@pytest.mark.parametrize("n", [2, 5, 6])
def test_ranks_that_are_alike_may_send_round_a_ring(study, micros, n):
    ranks = [[send(0, 9000, (r + 1) % n), receive(1, 9000, (r - 1) % n), compute(2, 4, 1)] for r in range(n)]
    assert micros(study(*ranks)) == [13, 4, 9]


def test_a_send_has_the_launch_of_its_protocol(study):
    ranks = [
        [send(0, 8, 1 - r), receive(1, 8, 1 - r, 0), send(2, 8, 1 - r, 1), receive(3, 8, 1 - r, 2)]
        for r in (0, 1)
    ]
    source = study(*ranks, machine="dgx_h100", ranks=2)
    model, event = (costmodel.sweep(source, engine=engine).time_s[0] for engine in (None, EventEngine))
    assert model == pytest.approx(event, rel=0.03)


def test_a_roofline_follows_the_machine(study):
    graph = [
        compute(0, 99, num_ops=8 * 10**6, tensor_size=1000),
        compute(1, 99, num_ops=10, tensor_size=4000),
    ]
    source = study(graph, graph, compute_time="roofline", sweep={"compute_rate": [1e12, 1e15]})
    source["machine"] |= {"memories": {"hbm": {"bandwidth": 1e9}}}
    table = costmodel.sweep(source)
    assert list(table.time_s) == list(table.compute_s) == pytest.approx([12e-6, 5e-6])


def test_involved_dim_chooses_levels(study):
    levels = [
        {"name": n, "topology": "full", "shape": 2, "bandwidth": b, "latency": 0}
        for n, b in (("a", 1e9), ("b", 1e8))
    ]
    graph = [
        collective(0, 1000, involved_dim=[True, False]),
        collective(1, 2000, 0, involved_dim=[False, True]),
    ]
    source = study(*[graph] * 4, machine={"levels": levels})
    alone = {
        "machine": source["machine"],
        "collective": "all_reduce",
        "algorithm": "ring",
        "concurrent": True,
    }
    parts = [
        costmodel.sweep(alone | {"over": over, "size": size}).time_s[0]
        for over, size in (("a", 1000), ("b", 2000))
    ]
    assert costmodel.sweep(source).time_s[0] == pytest.approx(sum(parts))


def test_groups_may_come_from_a_metadata_node(study, micros):
    about = node(0, NodeType.METADATA)
    about.inputs.values = """['[{"pg_name": "3", "ranks": [0, 2]}, {"pg_name": "4", "ranks": []}]']"""
    shared = [about, collective(1, 3000, pg_name="4")]
    ends = [*shared, collective(2, 5000, 1, pg_name="3")]
    assert micros(study(ends, shared, ends)) == [9, 0, 9]


def test_what_cannot_be_priced_is_counted_and_keeps_its_order(study, micros):
    graph = [compute(0, 5, is_cpu_op=True), node(1, NodeType.MEM_LOAD, [0], 70), compute(2, 6, 1)]
    with pytest.warns(UserWarning, match=r"job: some nodes cannot be priced.*remote memory \(2\)"):
        assert micros(study(graph, graph)) == [11, 6, 5]


def test_one_ranks_graph_may_stand_for_all(study):
    source = study([collective(0, 4000)], sweep={"ranks": [1, 2, 4]}, **{"gpu.shape": 4})
    with pytest.warns(UserWarning, match="whose graph every rank runs"):
        assert list(costmodel.sweep(source).time_s) == pytest.approx([0, 4e-6, 6e-6])


def test_alike_ranks_and_equal_collectives_are_compiled_once(study, micros):
    def graph(rank):
        return [collective(k, 2000, *range(k)[-1:], pg_name=str(1 + rank // 2)) for k in range(30)]

    groups, engine = {1 + k: [2 * k, 2 * k + 1] for k in range(4)}, CompiledEngine()
    assert micros(study(*map(graph, range(8)), comm_groups=groups), engine=engine) == [60, 0, 60]
    assert engine.n_compiled == 1


def test_a_trace_is_compiled_explained_and_optimized(study):
    graph = [compute(0, 10), collective(1, 20_000, 0)]
    source = study(graph, graph)
    model = pickle.loads(pickle.dumps(costmodel.compile(**source)))
    assert model.evaluate({"gpu.bandwidth": [1e9, 2e9]}) == pytest.approx([30e-6, 20e-6])
    assert "all_reduce" in str(costmodel.explain(source))
    asked = {"sweep": {"gpu.bandwidth": [1e9, 2e9, 4e9]}, "constraints": "exposed_s <= 1.5 * compute_s"}
    best = costmodel.optimize(source | asked | {"objectives": "gpu.bandwidth"})
    assert best["gpu.bandwidth"].iloc[0] == 2e9


def test_a_stream_is_not_resumed_with_another_trace(study):
    prints = [fingerprint(load_study(study(*[[compute(0, micros)]] * 2))) for micros in (1, 1, 2)]
    assert prints[0] == prints[1] != prints[2]


@both_engines
def test_ready_work_runs_while_a_slow_collective_does(study, micros, engine):
    """On a fast network node 1 would be ready first, and node 3 would wait behind it."""
    graph = [collective(0, 20_000), compute(1, 1, 0), compute(2, 6), compute(3, 5, 2)]
    assert micros(study(graph, graph), engine=engine) == [21, 12, 9]


@pytest.mark.parametrize("is_small", [True, False])
@pytest.mark.parametrize("jitter", [0, 1, 5000])
def test_groups_share_a_link_whatever_their_kernels_took(study, monkeypatch, is_small, jitter):
    """Four pairs each sum 1 GB through one NIC of 50 GB/s, which is busy from the first pair's start."""
    if not is_small:
        monkeypatch.setattr(timers, "SMALL_STEPS", 0)
    levels = [
        {"name": "gpu", "topology": "switch", "shape": 4, "bandwidth": 450e9, "latency": 0},
        {"name": "node", "topology": "switch", "shape": 2, "bandwidth": 50e9, "latency": 0, "rails": 1},
    ]
    ranks = [
        [compute(0, 100 + jitter * (rank % 4)), collective(1, 10**9, 0, pg_name=str(1 + rank % 4))]
        for rank in range(8)
    ]
    source = study(*ranks, machine={"levels": levels}, comm_groups={1 + k: [k, k + 4] for k in range(4)})
    row = costmodel.sweep(source | {"columns": ["time_s", "bound_s"]}, engine="model").iloc[0]
    assert row.time_s == pytest.approx(0.0801) and row.time_s >= row.bound_s


@pytest.mark.parametrize("seed", range(500, 508))
def test_random_traces_are_near_the_event_engine_and_above_their_bound(tmp_path, seed):
    source = random_trace(seed, tmp_path)
    (time,), _, (bound,) = modelled([source])
    assert time == pytest.approx(costmodel.sweep(source, engine=EventEngine).time_s[0], rel=0.03)
    assert time >= bound * (1 - 1e-9)


def test_a_trace_whose_order_is_open_is_explained(study):
    ranks = [[collective(0, 40_000, kind="broadcast"), compute(2, 5)] for _ in range(4)]
    ranks[1].append(collective(1, 1000, 0, kind="broadcast", pg_name="1"))
    ranks[2].append(collective(1, 1000, kind="broadcast", pg_name="1"))
    source = study(*ranks, comm_groups={1: [1, 2]}, algorithm="chain")
    assert costmodel.explain(source).breakdown.time_s.sum() == pytest.approx(
        costmodel.sweep(source).time_s[0]
    )
