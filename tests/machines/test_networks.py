"""Rails, tiers, spines and failures, with times worked by hand and given by both engines."""

import pytest

import costmodel
from costmodel.machines import change_machine, load_machine
from schedules import InputError
from validation import EventEngine

ENGINES = ({}, {"engine": EventEngine})
GB = 1e9
GPU = {"name": "gpu", "topology": "switch", "shape": 8, "bandwidth": "450 GB/s", "latency": 0}


def cluster(gpus=8, **node):
    node = {"name": "node", "topology": "switch", "shape": 2, "bandwidth": "50 GB/s", "latency": 0, **node}
    return {"levels": [{**GPU, "shape": gpus}, node]}


def time_of(machine, **study):
    study = {"machine": machine, "collective": "all_to_all", "algorithm": "direct", "size": GB, **study}
    model, events = (costmodel.sweep(study, **engine).time_s[0] for engine in ENGINES)
    assert model == pytest.approx(events, rel=0.02)
    return events


def sending(machine, *pairs):
    """The time for 1 GB from the first of each pair to the second, all at once."""
    return time_of(machine, collective="broadcast", algorithm="chain", members=[list(pair) for pair in pairs])


def test_32_nics_of_100_gbps_carry_what_8_of_400_do():
    many, few = (cluster(bandwidth=f"{3200 // n} Gb/s", rails=n) for n in (32, 8))
    assert time_of(many, size="8 GiB") == pytest.approx(time_of(few, size="8 GiB"))
    assert time_of(many, size="8 GiB") == pytest.approx(4 * 2**30 / 50e9)  # 85.9 ms


@pytest.mark.parametrize(
    ("rails", "links", "gbps"),
    [
        (12, [], 75),
        (32, [{"rail": 1, "failed": True}], 150),
        (32, [{"rail": 4, "failed": True}], 200),  # That one is rank 1's.
        (12, [{"rail": 1, "failed": True}], 50),  # Half of it is rank 0's.
        (32, [{"rail": 1, "bandwidth": 10 * GB}, {"rail": 2, "bandwidth": 20 * GB}], 40),
        (32, [{"rail": 1, "bandwidth": 80 * GB}, {"bandwidth": 30 * GB}], 120),
        (8, [{"rail": 0, "bandwidth": 10 * GB}], 10),
        (8, [{"rail": 1, "bandwidth": 10 * GB}], 50),
    ],
)
def test_a_rank_spreads_a_message_evenly_over_its_working_rails(rails, links, gbps):
    machine = cluster(rails=rails, links=[{"from": 0, "to": "switch", **link} for link in links])
    assert sending(machine, (0, 8)) == pytest.approx(1 / gbps)


@pytest.mark.parametrize(("dst", "links"), [(1, 2), (2, 4), (4, 6)])
def test_a_route_climbs_as_many_tiers_as_it_must(dst, links):
    machine = cluster(1, topology="fat_tree", shape="2x2x2", latency=1e-3)
    assert sending(machine, (0, dst)) == pytest.approx(1 / 50 + links * 1e-3)


@pytest.mark.parametrize(
    ("ratios", "by", "slower"),
    [([1, 1], 4, 1), ([1, 2], 2, 1), ([1, 2], 4, 2), ([2, 1], 2, 2), ([2, 3], 4, 6)],
)
def test_each_tier_thins_what_is_left(ratios, by, slower):
    machine = cluster(1, topology="fat_tree", shape="2x2x2", oversubscription=ratios)
    assert sending(machine, *((rank, rank + by) for rank in range(by))) == pytest.approx(slower / 50)


def test_three_tiers_are_not_faster_than_two():
    level = {"topology": "fat_tree", "latency": 1e-6}
    two, three, thin = (
        time_of(cluster(2, shape=shape, oversubscription=ratios, **level))
        for shape, ratios in (("4x4", 1), ("4x2x2", [1, 1]), ("4x2x2", [1, 4]))
    )
    assert two <= three < 1.001 * two < thin / 2


def test_the_ratios_are_swept_and_outlive_a_change_of_shape():
    machine = cluster(1, topology="fat_tree", shape="2x4", oversubscription=2)
    sweep = {"node.shape": ["2x2x2"], "node.oversubscription_2": [1, 3]}
    study = {"collective": "broadcast", "algorithm": "chain", "members": [[k, k + 4] for k in range(4)]}
    table = costmodel.sweep({"machine": machine, **study, "size": GB, "sweep": sweep})
    assert table.time_s.tolist() == pytest.approx([2 / 50, 6 / 50])
    three = load_machine(cluster(topology="fat_tree", shape="2x2x2", oversubscription=[2, 3], spine="shared"))
    for change in ({"node.shape": "4x2"}, {"node.topology": "torus"}):
        assert "node.oversubscription_2" not in change_machine(three, change).definitions


def test_a_study_gives_both_ratios_as_a_machine_does():
    tree = {"topology": "fat_tree", "shape": "2x2x2", "oversubscription": [2, 3]}
    work = {"collective": "all_to_all", "algorithm": "direct", "size": 1e9}
    as_tree, plain = cluster(1, **tree), cluster(1, topology="switch", shape=8)
    changed = work | {"machine": plain} | {f"node.{key}": value for key, value in tree.items()}
    assert costmodel.sweep(changed).time_s[0] == costmodel.sweep(work | {"machine": as_tree}).time_s[0]
    with pytest.raises(InputError, match="move it under sweep"):
        costmodel.sweep(changed | {"node.shape": "4x2"})


def test_an_oversubscribed_switch_draws_a_warning():
    machine = cluster(1, topology="switch", shape=2, oversubscription=4)
    with pytest.warns(UserWarning, match="node.oversubscription changes no result"):
        costmodel.sweep({"machine": machine, "collective": "all_reduce", "algorithm": "ring", "size": 8})


def test_rails_meet_at_a_shared_spine():
    machine = cluster(2, topology="fat_tree", shape="2x1", latency=1e-3, oversubscription=4)
    machine["levels"][0]["bandwidth"] = "10 GB/s"
    assert sending(machine, (0, 3)) == pytest.approx(1 / 10 + 2e-3)  # To the other rail inside the node.
    machine["levels"][1]["spine"] = "shared"
    assert sending(machine, (0, 3)) == pytest.approx(1 / 25 + 4e-3)  # Through a leaf's 2 x 50 / 4 GB/s.
    assert sending(machine, (0, 2)) == pytest.approx(1 / 50 + 2e-3)


def test_the_pods_of_a_shared_spine_pool_the_uplinks_of_all_rails():
    machine = cluster(2, topology="fat_tree", shape="2x1x2", oversubscription=[1, 8])
    assert sending(machine, (0, 4)) == pytest.approx(8 / (2 * 50))
    machine["levels"][1]["spine"] = "shared"
    assert sending(machine, (0, 4)) == pytest.approx(8 / (4 * 50))


def test_a_dragonfly_has_local_and_global_links():
    machine = cluster(1, topology="dragonfly", shape="2x4x5", latency=1e-3, oversubscription=4)
    assert sending(machine, (0, 1)) == pytest.approx(1 / 50 + 2e-3)
    assert sending(machine, (0, 2), (1, 3)) == pytest.approx(2 / 50 + 3e-3)
    # A group's 8 links, thinned to 2, go to 4 others. Router 0 leads to the next group's last router.
    assert sending(machine, (0, 14)) == pytest.approx(1 / 25 + 3e-3)
    assert sending(machine, (2, 8)) == pytest.approx(1 / 25 + 5e-3)


def test_a_fat_tree_reduces_on_each_uplink_once():
    machine = cluster(
        1, topology="fat_tree", shape="4x2x2", oversubscription=[8, 1], latency=1e-3, in_network=True
    )
    study = {"collective": "all_reduce", "algorithm": "in_network"}
    assert time_of(machine, **study) == pytest.approx(1 / 25 + 6e-3, rel=0.3)
    assert time_of(machine, **study, ranks=4) < time_of(machine, **study, ranks=8) < time_of(machine, **study)


@pytest.mark.parametrize("gpus", [1, 3])
def test_a_ring_with_a_failed_link_is_a_line(gpus):
    line = cluster(gpus, topology="line", shape=6, latency=1e-6)
    broken = change_machine(
        load_machine(line), {"node.topology": "ring", "node.links": [{"from": 5, "to": 0, "failed": True}]}
    )
    assert time_of(broken) == pytest.approx(time_of(line))


def test_the_other_rails_share_the_load_of_a_failed_one():
    broken = cluster(links=[{"from": 1, "to": "switch", "rail": 3, "failed": True}])
    # A rail carries 8 messages. Those of rail 3 go over 7 others, so the busiest has 10.
    assert time_of(broken) == pytest.approx(10 / 8 * time_of(cluster()))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_machine_cut_in_two_is_infeasible(engine):
    links = [[{"from": a, "to": a + 1, "failed": True} for a in cuts] for cuts in ([0], [0, 2])]
    study = {"machine": cluster(2, topology="ring", shape=4), "collective": "all_reduce", "size": GB}
    table = costmodel.sweep({**study, "sweep": {"node.links": links}}, **engine)
    assert table.feasible.tolist() == [True, False]
    assert "failed links cut the machine in two" in table.reason[1]


@pytest.mark.parametrize(
    ("node", "wanted"),
    [
        ({"topology": "torus", "shape": "4x4", "rails": 2}, (64, 0, 0)),
        ({"shape": 4, "rails": 32}, (128, 32, 128)),
        ({"topology": "fat_tree", "shape": "32x1", "rails": 1}, (32, 1, 32)),
        ({"topology": "fat_tree", "shape": "32x4"}, (8 * 256, 8 * (4 + 2), 8 * 384)),
        ({"topology": "fat_tree", "shape": "32x1", "spine": "shared"}, (512, 8 + 4, 768)),
        # Al-Fares's tree of k-port switches has 3k^3/4 links and 5k^2/4 switches, with every port in use.
        ({"topology": "fat_tree", "shape": "32x32x64", "rails": 1}, (3 * 64**3 / 4, 5120, 64 * 5120)),
        ({"topology": "fat_tree", "shape": "4x4x2", "oversubscription": [1, 2], "rails": 1}, (80, 16, 128)),
        # Kim's balanced dragonfly, with p = h = 2 and a = 4: 36 routers of 7 ports.
        ({"topology": "dragonfly", "shape": "2x4x9", "rails": 1}, (72 + 54 + 36, 36, 36 * 7)),
    ],
)
def test_what_there_is_to_buy(node, wanted):
    machine = load_machine(cluster(**node))
    assert tuple(machine[f"node.{key}"] for key in ("n_links", "n_switches", "n_ports")) == wanted


def test_a_price_follows_a_swept_oversubscription():
    study = {
        "machine": cluster(1, topology="fat_tree", shape="8x2"),
        "collective": "barrier",
        "algorithm": "bruck",
    }
    study |= {"sweep": {"node.oversubscription": [1, 2, 3]}, "metrics": {"cost": "10 * node.n_links"}}
    assert costmodel.sweep(study).cost.tolist() == [10 * (16 + 2 * uplinks) for uplinks in (8, 4, 3)]


@pytest.mark.parametrize("block", ["let", "metrics"])
def test_a_studys_own_name_wins_over_a_count(block):
    study = {"machine": cluster(), "collective": "barrier", "algorithm": "bruck", block: {"node.n_ports": 7}}
    assert costmodel.sweep({**study, "columns": {"twice": "2 * node.n_ports"}}).twice[0] == 14


@pytest.mark.parametrize(
    ("keys", "line", "cause"),
    [
        (
            "fat_tree | 4x4 | oversubscription: [1, 2]",
            7,
            "has two tiers, which take one ratio, but .* lists 2",
        ),
        (
            "fat_tree | 4x4x2 | oversubscription: [2]",
            7,
            "has three tiers, which take two ratios, but .* lists 1",
        ),
        ("fat_tree | 4x4x2 | oversubscription: 2", 7, r"has three tiers.* Write \[2, 1\] or \[1, 2\]"),
        ("fat_tree | 4x4x2 | oversubscription: [1, 0]", 7, "oversubscription_2 is 0"),
        ("fat_tree | 4x4 | oversubscription_2: 2", 7, "has two tiers, .* so there is no oversubscription_2"),
        ("ring | 4 | oversubscription: [1, 2]", 7, "has no uplinks"),
        ("fat_tree | 4x4x2x2 | rails: 1", 6, "a fat tree's shape is"),
        ("dragonfly | 4x4 | rails: 1", 6, "a dragonfly's shape is"),
        ("ring | 4 | radix: 64", 7, "node.radix is for a fat tree, and node is a ring"),
        ("switch | 4 | radix: 64", 7, "node.radix is for a fat tree, and node is a switch"),
        ("fat_tree | 4x4 | radix: 0", 7, "node.radix is .?0.* 2"),
        ("fat_tree | 4x4 | radix: 1", 7, "node.radix is .?1.* 2"),
        ("fat_tree | 4x4 | radix: 8.5", 7, "node.radix is .?8.5.* whole number"),
        ("switch | 4 | spine: shared", 7, "a switch has no spine"),
        ("fat_tree | 4x4 | spine: sharde", 7, 'Did you mean "shared"'),
        (
            "ring | 4 | rails: 2 | links: | - {from: 0, to: 1, rail: 2}",
            9,
            "rail 2, which is not there: .* 0 to 1",
        ),
        (
            "ring | 4 | links: | - {from: 0, to: 1} | - {from: 0, to: 2}",
            9,
            "0 and 2: they are not neighbours",
        ),
        ("ring | 4 | links: | - {from: 0, to: 1, rail: 0} | - {from: 1, to: 0, rail: 0}", 9, "given twice"),
        ("ring | 4 | links: | - {from: 0, to: switch}", 8, "a ring has no switch"),
        ("ring | 4 | links: | - {from: 0, to: 1, failed: maybe}", 8, "failed, in a link of node"),
    ],
)
def test_a_machine_that_contradicts_itself_is_refused(tmp_path, keys, line, cause):
    topology, shape, *rest = keys.split(" | ")
    lines = ["bandwidth: 1 GB/s", "latency: 1 us", f"topology: {topology}", f"shape: {shape}", *rest]
    (tmp_path / "m.yaml").write_text("\n    ".join(["levels:\n  - name: node", *lines]))
    with pytest.raises(InputError, match=f"m.yaml:{line}: .*{cause}"):
        load_machine(tmp_path / "m.yaml")


@pytest.mark.parametrize(
    ("settings", "sharing"),
    [
        ({}, 4),
        ({"hbm.shared": False}, 1),
        ({"hbm.per": "pe"}, 1),
        ({"members": [[0, 1]]}, 2),
        ({"over": "cube"}, 1),  # One rank of each cube.
    ],
)
def test_ranks_that_use_one_copy_of_a_memory_share_it(settings, sharing):
    fast = {"topology": "switch", "bandwidth": 1e18, "latency": 0}
    machine = {
        "levels": [{"name": "pe", "shape": 4} | fast, {"name": "cube", "shape": 2} | fast],
        "memories": {"tcm": {"bandwidth": 1e18}, "hbm": {"bandwidth": 1e9, "per": "cube"}},
        "home": "hbm",
    }
    study = {"machine": machine, "collective": "all_reduce", "algorithm": "ring", "size": 8e6}
    row = costmodel.sweep(study | settings).iloc[0]
    assert row.time_s == pytest.approx(sharing * 2 * 8e6 / 1e9)  # Each rank loads and stores its buffer.
    assert row.contended == (sharing > 1)


def test_the_pes_of_a_cube_of_sip6_share_its_hbm():
    study = {"machine": "sip6", "collective": "all_reduce", "algorithm": "hierarchical", "over": "pe"}
    table = costmodel.sweep(study | {"size": "1 MiB", "buffer_kind": "hbm"})
    assert table.time_s[0] == pytest.approx(189e-6, rel=0.005)
