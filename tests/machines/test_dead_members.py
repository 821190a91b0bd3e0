"""Members that have failed: who takes part, how routes and algorithms go round them, and what is refused."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import costmodel
from costmodel.programs.ranks import read_groups
from schedules import InputError, NotApplicable, VerificationError, run_on_buffers, verify
from schedules.algorithms import built_in
from schedules.custom.building import build_on
from schedules.network import TOPOLOGIES, Network, group_of
from schedules.network.groups import by_shape, groups_over
from schedules.site import Site, Speeds
from schedules.steps.schedule import Kind
from validation import simulate
from validation.points import design_of

FOLLOWING_AXES = [algorithm for algorithm in built_in().values() if algorithm.follows_axes]


def wafer(shape, failed=(), topology="mesh", **more):
    level = {"name": "pe", "topology": topology, "shape": shape, "bandwidth": "4 GB/s", "latency": "1 ns"}
    return {"levels": [level | {"failed": list(failed)} | more], "step_latency": "5 ns"}


def study(machine, **more):
    return {"machine": machine, "collective": "all_reduce", "algorithm": "hierarchical", "size": 4096} | more


def time(*args, **more):
    return costmodel.sweep(study(*args, **more)).time_s[0]


def network(shape, failed, topology="mesh"):
    return Network(("pe",), (TOPOLOGIES[topology](shape, failed=tuple(sorted(failed))),), (1,))


def schedule_on(net, algorithm, collective, members=None, root=None, chunks=1):
    site = Site(net, net.live_ranks if members is None else members, Speeds())
    return build_on(site, built_in()[algorithm], collective, root, chunks)


@st.composite
def damaged_grids(draw):
    shape = tuple(draw(st.lists(st.integers(2, 5), min_size=1, max_size=3)))
    n = int(np.prod(shape))
    assume(4 <= n <= 36)
    failed = draw(st.sets(st.integers(0, n - 1), min_size=1, max_size=n // 3))
    return network(shape, failed, draw(st.sampled_from(("mesh", "torus"))))


@pytest.mark.parametrize(
    ("algorithm", "collective"),
    [
        ("hierarchical", "all_reduce"),
        ("hierarchical", "all_gather"),
        ("hierarchical", "all_to_all"),
        ("hierarchical", "broadcast"),
        ("lrab", "all_reduce"),
        ("multi_port", "all_reduce"),
        ("multi_port", "reduce_scatter"),
        ("multi_port", "reduce"),
    ],
)
def test_one_dead_pe_costs_at_most_2_2_times_the_healthy_time(algorithm, collective):
    corner, by_the_corner, edge, by_the_edge, middle = [0], [1], [128], [62], [136]
    sweep = {"pe.failed": [[], corner, by_the_corner, edge, by_the_edge, middle], "size": [4096, 2**28]}
    swept = study(wafer("16x16"), algorithm=algorithm, collective=collective, sweep=sweep)
    del swept["size"]
    healthy, *damaged = costmodel.sweep(swept).time_s.to_numpy().reshape(-1, 2)
    assert (damaged <= 2.2 * healthy).all() and (damaged >= 0.9 * healthy).all()


def test_failed_links_and_members_say_the_same_as_failed():
    links = [{"from": 102, "to": other, "failed": True} for other in (103, 101, 118, 86)]
    members = [[rank for rank in range(256) if rank != 102]]
    damaged = time(wafer("16x16", links=links), members=members, dtype="fp32")
    healthy = time(wafer("16x16"), dtype="fp32")
    assert healthy == pytest.approx(2.46e-6, rel=0.01)
    assert damaged == time(wafer("16x16", [102]), dtype="fp32") <= 2.2 * healthy


def test_a_small_buffer_on_a_wafer_moves_few_bytes():
    swept = study(wafer("64x64", energy="1 pJ/B"), dtype="fp32", sweep={"size": [4, 1024, 16384]})
    del swept["size"]
    table = costmodel.sweep(swept | {"columns": ["time_s", "energy_J", "pe.bytes"]})
    assert table["pe.bytes"][0] < table["pe.bytes"][2] / 30
    assert (np.diff(table[["time_s", "energy_J", "pe.bytes"]], axis=0) > 0).all()


def test_a_rank_that_is_left_out_does_not_make_a_flat_ring():
    members = [[rank for rank in range(64) if rank != 27]]
    (job,) = design_of(study(wafer("8x8"), members=members)).jobs
    assert job.build().n_messages == 64 * 2 * (7 + 7)
    assert time(wafer("8x8"), members=members) < 2.2 * time(wafer("8x8"))


def test_a_worked_time():
    """Rank 2 hosts the dead corner of a 2x2 mesh.

    Rank 1 sends to rank 0 and, through it, to the guest. The two messages share a link. The guest then
    hands the buffer to its host for nothing.
    """
    machine = wafer("2x2", [3], latency="1 us") | {"step_latency": 0}
    transfer = 4096 / 4e9
    assert time(machine, collective="broadcast", root=1) == pytest.approx(2 * transfer + 2e-6)


def test_no_link_does_the_work_of_more_than_two():
    ranks = np.arange(49)
    neighbours = [(a, a + 1) for a in ranks[ranks % 7 < 6]] + [(a, a + 7) for a in ranks[:-7]]
    for dead in range(49):
        net = network((7, 7), [dead])
        filled = group_of(net, net.live_ranks).filled
        src, dst = net.live_ranks[filled.players[np.array(neighbours).T]]
        routes = net.routes(np.append(src, dst), np.append(dst, src))
        assert max(Counter(routes.values.tolist()).values()) <= 2


@given(damaged_grids())
def test_routes_join_their_ends_and_pass_no_member_twice_and_no_dead_one(net):
    (topology,), live = net.topologies, net.live_ranks
    src, dst = (live[index] for index in np.nonzero(~np.eye(len(live), dtype=bool)))
    try:
        routes = net.routes(src, dst)
    except NotApplicable as error:
        assert "cut the machine in two" in str(error)
        return
    start, end = (ends.tolist() for ends in topology.ends(routes.values))
    for a, b, first, stop in zip(src, dst, routes.starts, routes.starts[1:], strict=False):
        visited = [a, *end[first:stop]]
        assert visited == [*start[first:stop], b]
        assert len(set(visited)) == len(visited) and set(visited).isdisjoint(topology.failed)


@given(damaged_grids(), st.sampled_from(FOLLOWING_AXES), st.data())
def test_hosted_schedules_are_right(net, algorithm, data):
    assume(group_of(net, net.live_ranks).filled)
    collective, root = data.draw(st.sampled_from(algorithm.collectives)), len(net.live_ranks) - 1
    schedule = schedule_on(net, algorithm.name, collective, root=root, chunks=data.draw(st.integers(1, 2)))
    verify(schedule)
    assert schedule.n_messages == algorithm.count_messages(schedule.request)


@pytest.mark.parametrize(("shape", "failed"), [((3, 3), [4]), ((4, 3), [0, 5, 6])])
def test_a_deep_pipeline_with_two_flows_on_each_bypass_is_right(shape, failed):
    schedule = schedule_on(network(shape, failed), "multi_port", "all_reduce", chunks=8)
    verify(schedule)
    assert schedule.n_messages == built_in()["multi_port"].count_messages(schedule.request)


def test_auto_loses_at_most_2_2_times_next_to_a_corner():
    large = {"algorithm": "auto", "size": 2**28}
    assert time(wafer("4x4", [5]), **large) <= 2.2 * time(wafer("4x4"), **large)


@pytest.mark.parametrize("algorithm", ["hierarchical", "multi_port"])
def test_hosted_schedules_add_real_arrays(algorithm):
    inputs = np.random.default_rng(0).integers(0, 100, (7, 7 * 3))
    schedule = schedule_on(network((3, 3), [4, 5]), algorithm, "reduce_scatter")
    assert np.array_equal(np.concatenate(run_on_buffers(schedule, list(inputs))), inputs.sum(axis=0))


def test_the_verifier_catches_a_guest_that_does_nothing():
    schedule = schedule_on(network((3, 3), [4]), "hierarchical", "all_reduce")
    adds_for_the_guest = (schedule.lane > 0) & (schedule.kind == Kind.REDUCE)
    kind = np.where(adds_for_the_guest, Kind.WAIT, schedule.kind).astype(np.int8)
    with pytest.raises(VerificationError):
        verify(replace(schedule, kind=kind))


def test_groups_of_one_signature_have_the_same_hosts():
    net = network((4, 4, 4), [5, 21, 42], "torus")
    planes = [plane[net.is_live(plane)] for plane in groups_over((4, 4, 4), (0, 1))]
    for shape, rows in by_shape(net, planes).items():
        assert all(group_of(net, row) == shape for row in rows)


def test_the_engines_agree_and_the_bound_holds_with_a_patch_of_dead():
    damaged = study(wafer("6x6", [8, 14, 15, 20, 35]), algorithm="multi_port", columns=["time_s", "bound_s"])
    row = costmodel.sweep(damaged).iloc[0]
    assert row.bound_s < row.time_s == pytest.approx(simulate(damaged).time_s[0], rel=1e-6)


def test_msccl_has_no_guests(tmp_path):
    with pytest.raises(InputError, match="missing ranks"):
        costmodel.synthesize(study(wafer("3x3", [4])), tmp_path / "hosted.xml")


def test_a_dead_member_of_a_line_cuts_it():
    row = costmodel.sweep(study(wafer(5, [2], "line"))).iloc[0]
    assert not row.feasible and "dead members" in row.reason


def test_a_failure_does_not_move_the_root():
    design = design_of(study(wafer("4x4", [2]), collective="broadcast", root=7))
    ((request, members),) = design.program.operations[0].call.groups.items()
    assert members[0, request.root] == 7


@pytest.mark.parametrize(
    ("settings", "groups"),
    [
        ({}, [[0, 1, 4, 5]]),
        ({"ranks": 3}, [[0, 1, 4]]),
        ({"nodes": 2, "ranks": 2}, [[0, 4]]),
        ({"over": "gpu", "concurrent": True}, [[0, 1], [4, 5]]),
        ({"over": "node"}, [[0, 4]]),
        ({"groups": {"tp": 2, "dp": 2}, "over": "dp"}, [[0, 4], [1, 5]]),
        ({"members": [5, 0]}, [[5, 0]]),
    ],
)
def test_who_takes_part_beside_a_dead_node(settings, groups):
    link = {"topology": "switch", "bandwidth": "50 GB/s", "latency": "1 us"}
    levels = [{"name": "gpu", "shape": 2, **link}, {"name": "node", "shape": 3, "failed": [1], **link}]
    assert [
        group.tolist() for group in read_groups(costmodel.load_machine({"levels": levels}), settings)
    ] == groups


def test_a_cluster_with_a_dead_node_is_a_smaller_cluster():
    job = {"machine": "dgx_h100", "node.topology": "switch", "collective": "all_reduce", "size": "64 MiB"}
    damaged = costmodel.sweep(job | {"node.shape": 4, "node.failed": [0]})
    assert damaged.time_s[0] == pytest.approx(costmodel.sweep(job | {"node.shape": 3}).time_s[0])


def test_a_training_job_takes_the_live_ranks_or_is_infeasible():
    training = {"model": "llama3-8b", "seq": 2048, "global_batch": 16, "tp": 8, "pp": 2}
    sweep = {"node.failed": [[], [0], [0, 1]]}
    job = {"machine": "dgx_h100", "node.topology": "switch", "node.shape": 3, "training": training}
    table = costmodel.sweep(job | {"sweep": sweep})
    assert table.time_s[1] == pytest.approx(table.time_s[0])
    assert not table.feasible[2] and "8 that are alive" in table.reason[2]


def test_a_program_runs_on_the_live_ranks():
    program = {"tensors": {"x": {"shape": [1024]}}, "program": [{"all_reduce": "x"}], "dtype": "fp32"}
    machine = wafer("4x4", [5]) | {"memories": {"sram": {"bandwidth": "inf"}}}
    table = costmodel.sweep({"machine": machine, "algorithm": "hierarchical", **program})
    assert table.time_s[0] == pytest.approx(time(machine))


@pytest.mark.parametrize(
    ("failed", "line", "at", "cause"),
    [
        ("[4]", "", 8, "pe.failed has 4, which is not there: the members are 0 to 3"),
        ("[-1]", "", 8, "pe.failed has -1, which is not there"),
        ("[1, 1]", "", 8, "pe.failed has 1 twice"),
        ("[0, 1, 2, 3]", "", 8, "pe.failed has every member"),
        ("true", "", 8, "List the dead members"),
        ("[1.5]", "", 8, "List the dead members by their numbers"),
        ("[[1, 1]]", "", 8, "List the dead members by their numbers"),
        ("[3]", "sweep: {pe.shape: [2x2, 2x1]}", 11, "pe.failed has 3, which is not there"),
        ("[]", "pe.failed: [9]", 11, "pe.failed has 9, which is not there"),
        ("[2]", "root: 2", 11, "root is 2, which is dead: pe.failed has 2"),
        ("[2]", "members: [0, 2]", 11, "members has rank 2, which is dead: pe.failed has 2"),
        ("[2]", "mapping: [0, 2]", 11, "mapping has device 2, which is dead"),
        ("[2]", "ranks: 4", 11, "ranks is 4, but only 3 of the machine's are alive"),
    ],
)
def test_contradictions_are_refused_with_their_line(tmp_path, failed, line, at, cause):
    path = tmp_path / "study.yaml"
    path.write_text(
        "machine:\n  levels:\n    - name: pe\n      topology: mesh\n      shape: 2x2\n"
        f"      bandwidth: 4 GB/s\n      latency: 1 ns\n      failed: {failed}\n"
        f"collective: broadcast\nsize: 1 KiB\n{line}\n"
    )
    with pytest.raises(InputError) as error:
        costmodel.sweep(path)
    assert f"study.yaml:{at}: " in str(error.value) and cause in str(error.value)
