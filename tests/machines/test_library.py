import pytest

import costmodel
from costmodel import InputError, load_machine
from costmodel.inputs.expressions import Scope, evaluate, number
from costmodel.inputs.units import SIZE
from costmodel.programs.design import start_design
from costmodel.programs.library.kernels import NCCL_NAMES
from costmodel.workloads.collective import collective_design

WHOLE = ["dgx_a100", "dgx_h100", "dgx_b200", "mi300x", "nvl72_racks"]


@pytest.mark.parametrize("preset", WHOLE)
def test_a_preset_is_whole_and_grows_by_one_setting(preset):
    machine = load_machine({"extends": preset, "node.shape": 2048})
    assert [level.name for level in machine.levels] == ["gpu", "node"] and machine.n_ranks >= 16384
    assert machine.library and machine["hbm.capacity"] < 2**38 and machine["compute_rate"] < 1e16
    assert "fp8" not in machine.levels[0].in_network


def test_the_library_picks_its_algorithm_and_protocol_by_size_and_type():
    sweep = {"dtype": ["fp16", "fp8"], "size": ["1 KiB", "1 GiB"]}
    table = costmodel.sweep({"machine": "dgx_h100", "collective": "all_reduce", "ranks": 8, "sweep": sweep})
    assert list(table.chosen) == ["ring", "in_network", "ring", "ring"]
    assert list(table.chosen_protocol) == ["ll", "simple", "ll", "simple"]


@pytest.mark.parametrize(
    ("library", "message"),
    [
        ("{name: mpi, gpu: hopper}", "library.name.*mpi"),
        ("{name: rccl, gpu: hopper}", "library.gpu for rccl.*hopper"),
        ("{name: nccl}", "gpu"),
        ("{name: nccl, gpu: hopper, cpu: sparc}", "library.cpu.*sparc"),
        ("nccl", "needs a name and a GPU"),
        ("{name: nccl, gpu: hopper, simple_efficiency: 1.2}", "at most 1"),
        ("{name: nccl, gpu: hopper, lanch: 1 us}", "launch"),
    ],
)
def test_a_bad_library_is_refused_with_its_line(tmp_path, library, message):
    (tmp_path / "m.yaml").write_text(f"extends: wafer\nlibrary: {library}\n")
    with pytest.raises(InputError, match=f"m.yaml:2: .*{message}"):
        load_machine(tmp_path / "m.yaml")


def test_without_a_library_auto_tries_many_depths():
    level = {"name": "link", "topology": "switch", "shape": 8, "bandwidth": 1e9, "latency": 0}
    study = {"machine": {"levels": [level]}, "collective": "broadcast", "size": 16e6}
    study["columns"] = ["time_s", "chosen_chunks"]
    ((time, depth),) = costmodel.sweep(study).itertuples(index=False)
    # Down a chain of 7 links, 64 chunks of 0.25 ms each.
    assert depth == 64 and 16e-3 < time <= (6 + 64) * 0.25e-3 * (1 + 1e-9)
    assert costmodel.sweep(study | {"chunks": 1}).time_s[0] > 2 * time


def chosen(machine="dgx_h100", **study):
    study = {"machine": machine, "collective": "all_reduce", "size": "1 GiB", **study}
    return costmodel.sweep(study | {"columns": ["chosen", "chosen_protocol", "time_s"]}).iloc[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("named", "ranks", "runs"),
    [
        ("ring", 32, "multi_ring"),
        ("double_binary_tree", 32, "multi_tree"),
        ("double_binary_tree", 8, "multi_tree"),
        ("in_network", 4, "in_network"),
        ("nvls_tree", 8, "in_network"),
    ],
)
def test_a_named_algorithm_runs_as_the_library_runs_it(named, ranks, runs):
    row = chosen(algorithm=named, ranks=ranks)
    assert row.chosen == runs and row.time_s < 2 * 2**30 / (4 * 50e9)  # Beyond what half the NICs carry.


def test_an_algorithm_that_the_library_lacks_is_marked():
    with pytest.warns(UserWarning, match="halving_doubling.*borrows"):
        chosen(algorithm="halving_doubling", ranks=8)


def test_ll128_crosses_nodes_only_on_near_nics_or_by_name():
    study = {"collective": "all_gather", "ranks": 16, "size": "8 MiB"}
    far = {"extends": "dgx_h100", "library": {"near_nics": False}}
    assert chosen(**study).chosen_protocol == "ll128" != chosen(far, **study).chosen_protocol
    assert chosen(far, protocol="ll128", **study).time_s == chosen(**study).time_s
    assert chosen(far, **study | {"ranks": 8}).chosen_protocol == "ll128"


def test_fp8_keeps_off_long_rings():
    rows = [chosen("dgx_a100", ranks=32, size="8 GiB", dtype=dtype) for dtype in ("int8", "fp8")]
    assert [row.chosen for row in rows] == ["multi_ring", "multi_tree"]


def test_a_trees_chunks_delay_it_by_the_same_time_at_any_large_size():
    study = {"algorithm": "double_binary_tree", "protocol": "simple", "ranks": 2, "nodes": 2}
    study |= {"library.tree_efficiency": 1, "chunks": 1}
    for size in ("1 GiB", "8 GiB"):
        less, more = (chosen(size=size, **study, **{"library.tree_chunk": c}).time_s for c in (1e6, 2e6))
        assert more - less == pytest.approx(2 * 1e6 / 50e9, rel=0.01)  # One hop up, and one down.


def test_a_racks_peers_on_other_hosts_cost_more_to_post_to():
    study = {"collective": "all_to_all", "size": "1 KiB", "library.remote_peer_overhead": "1 ms"}
    assert chosen("nvl72_racks", ranks=4, **study).time_s < 1e-4
    assert chosen("nvl72_racks", ranks=16, **study).time_s == pytest.approx(12e-3, rel=0.1)


def test_a_barrier_has_no_size():
    assert (
        chosen(collective="barrier", ranks=8).time_s == chosen(collective="barrier", ranks=8, size=1).time_s
    )


def test_ll_between_nodes_is_held_to_nccls_limit_for_a_host():
    row = chosen(collective="all_gather", ranks=32, protocol="ll")
    assert row.time_s == pytest.approx(2**30 * 31 / 32 / 20.4e9, rel=0.02)


def estimates(machine, collective, ranks, nodes):
    """NCCL's estimate of each candidate at 1 B, which is its latency, in microseconds."""
    settings = {"machine": load_machine(machine), "collective": collective, "ranks": ranks, "nodes": nodes}
    design = collective_design(start_design(settings, {"size": number(1, SIZE)}))
    scope = Scope(design.definitions, {})
    return {
        (NCCL_NAMES[job.algorithm], job.protocol): round(float(evaluate(job.estimate, scope)), 1)
        for job in design.jobs
    }


@pytest.mark.parametrize(
    ("collective", "latencies"),
    [
        ("broadcast", {"ring": [9.3, 18.0, 22.4]}),
        ("reduce", {"ring": [9.3, 18.0, 22.4]}),
        ("all_gather", {"ring": [11.6, 22.5, 22.4], "pat": [17.6]}),
        ("all_reduce", {"ring": [16.6, 31.0, 36.4], "tree": [16.8, 31.0, 36.4]}),
    ],
)
def test_the_latencies_that_nccl_prints_for_two_nodes_of_one_gpu(collective, latencies):
    wanted = {
        (algorithm, protocol): latency
        for algorithm, row in latencies.items()
        for protocol, latency in zip(("ll", "ll128", "simple")[-len(row) :], row, strict=True)
    }
    assert estimates("dgx_h100", collective, 2, 2) == wanted


def test_nccl_counts_every_hop_of_a_broadcast_whose_channels_differ():
    assert estimates("dgx_h100", "broadcast", 16, 2)["ring", "ll"] == pytest.approx(6.6 + 16 * 2.7)


def test_amd_hosts_double_the_networks_overhead_and_lower_the_limit_of_ll():
    intel = {"extends": "dgx_a100", "library": {"cpu": "intel"}}
    for machine, overhead, limit in (("dgx_a100", 2, 22.5e9), (intel, 1, 39e9)):
        latency = estimates(machine, "all_gather", 16, 2)["ring", "ll"]
        assert latency == pytest.approx(6.6 + 14 * overhead + 2.7)
        row = chosen(machine, collective="all_gather", ranks=16, protocol="ll")
        assert row.time_s == pytest.approx(2**30 * 15 / 16 / limit, rel=0.02)


def test_pat_runs_only_with_one_gpu_a_node():
    latencies = estimates("dgx_h100", "all_gather", 32, 32)
    assert (latencies["pat", "simple"], latencies["ring", "ll"]) == (117.6, 161.6)
    study = {"collective": "all_gather", "ranks": 32, "size": "64 KiB"}
    assert chosen(nodes=32, **study).chosen == "pat" != chosen(nodes=16, **study).chosen


def test_only_sums_of_fp8_avoid_a_ring():
    study = {"ranks": 12, "nodes": 12, "dtype": "fp8"}
    assert chosen(collective="reduce_scatter", **study).chosen == "pat"
    assert chosen(collective="all_gather", **study).chosen == "ring"
