"""Machines from the topology files of ASTRA-sim's ns-3 backend."""

from pathlib import Path

import pytest

from costmodel import InputError, import_machine

STAR = Path(__file__).parent / "files/ns3-network.txt"


@pytest.fixture
def levels(tmp_path):
    def read(n_ranks, links):
        """Each link is its two nodes and its Gb/s."""
        n_nodes = 1 + max(max(a, b) for a, b, _ in links)
        lines = [f"{n_nodes} {n_nodes - n_ranks} {len(links)}", " ".join(map(str, range(n_ranks, n_nodes)))]
        lines += [f"{a} {b} {rate}Gbps 500ns 0" for a, b, rate in links]
        (tmp_path / "net.txt").write_text("\n".join([*lines, "", "First line: total node #, switch node #"]))
        return import_machine(tmp_path / "net.txt").machine.document["levels"]

    return read


def described(level):
    return level["topology"], str(level["shape"]), level["bandwidth"], level.get("oversubscription")


def test_one_switch():
    machine = import_machine(STAR).machine
    assert described(machine.document["levels"][0]) == ("switch", "4", "200 Gb/s", None)
    assert machine["dim0.latency"] == 1e-6


def test_links_that_differ_and_links_between_ranks(levels):
    (star,) = levels(3, [(0, 3, 100), (3, 1, 25), (2, 3, 100)])
    assert [(link["from"], link["bandwidth"]) for link in star["links"]] == [(1, "25 Gb/s")]
    (ring,) = levels(4, [(k, (k + 1) % 4, 100) for k in range(4)])
    assert (ring["topology"], len(ring["links"])) == ("graph", 4)


def test_two_and_three_tiers(levels):
    edge = [(k, 8 + k // 2, 100) for k in range(8)]
    (two,) = levels(8, edge + [(leaf, spine, 50) for leaf in range(8, 12) for spine in (12, 13)])
    assert described(two) == ("fat_tree", "2x4", "100 Gb/s", 2)
    pods = [(8 + k, 12 + k // 2, 200) for k in range(4)]
    (three,) = levels(8, [*edge, *pods, (12, 14, 100), (13, 14, 100)])
    assert described(three) == ("fat_tree", "2x2x2", "100 Gb/s", 1) and three["oversubscription_2"] == 4


def test_servers_on_rails(levels):
    servers = [(k, 8 + k // 2, 2400) for k in range(8)]
    rails = [(k, 12 + k % 2 + 2 * (k // 4), 400) for k in range(8)]
    inner, outer = levels(8, servers + rails + [(leaf, 16, 400) for leaf in range(12, 16)])
    assert described(inner) == ("switch", "2", "2400 Gb/s", None)
    assert described(outer) == ("fat_tree", "2x2", "400 Gb/s", 2) and outer["spine"] == "shared"
    rails = [(k, 12 + k % 2, 400) for k in range(8)]
    assert described(levels(8, servers + rails)[1]) == ("switch", "4", "400 Gb/s", None)
    assert levels(8, [*servers, *rails, (12, 14, 1600), (13, 14, 1600)])[1]["spine"] == "shared"


def test_servers_on_a_fabric_with_no_rails(levels):
    servers = [(k, 8 + k // 2, 2400) for k in range(8)]
    inner, outer = levels(8, servers + [(k, 12, 400) for k in range(8)])
    assert (described(inner), described(outer)) == (
        ("switch", "2", "2400 Gb/s", None),
        ("switch", "4", "400 Gb/s", None),
    )
    racks = [(k, 12 + k // 4, 400) for k in range(8)]
    outer = levels(8, [*servers, *racks, (12, 14, 400), (13, 14, 400)])[1]
    assert described(outer) == ("fat_tree", "2x2", "400 Gb/s", 4) and outer["spine"] == "shared"
    lone = levels(2, [(0, 2, 2400), (1, 2, 2400), (0, 3, 400), (1, 3, 400)])
    assert [level["shape"] for level in lone] == [2, 1]


def test_two_switches_for_each_rack_count_as_one(levels):
    edge = [(k, 8 + k // 4 * 2 + plane, 100) for k in range(8) for plane in (0, 1)]
    (tree,) = levels(8, edge + [(leaf, 12 + leaf % 2, 200) for leaf in range(8, 12)])
    assert described(tree) == ("fat_tree", "4x2", "200 Gb/s", 2)


def test_two_switches_that_are_joined_directly(levels):
    (tree,) = levels(8, [*((k, 8 + k // 4, 100) for k in range(8)), (8, 9, 100)])
    assert described(tree) == ("fat_tree", "4x2", "100 Gb/s", 4)


def test_the_logical_topology_is_named(tmp_path):
    (tmp_path / "dims.json").write_text('{"logical-dims": ["2", "2"]}')
    assert "logical-dims (2, 2) is not modelled" in import_machine([STAR, tmp_path / "dims.json"]).notes[-1]


@pytest.mark.parametrize(
    ("links", "cause"),
    [
        ([(0, 4), (1, 4), (2, 4), (3, 5), (4, 6), (5, 6)], "leaf switches differ in their ranks"),
        ([(0, 4), (2, 4), (1, 5), (3, 5), (4, 6), (5, 6)], "do not serve consecutive ranks"),
        ([(0, 4), (1, 4), (2, 5), (3, 5)], "do not join all the ranks"),
        ([(0, 4), (1, 4), (2, 5), (3, 5), (4, 5), (4, 6), (5, 6)], "not in two or three tiers"),
        ([(0, 4), (1, 4), (2, 4), (2, 3)], "linked to each other"),
        ([*((k, 4) for k in range(4)), (0, 5), (2, 5)], "must have one link to a switch"),
        ([(0, 4), (1, 4), (2, 4)], "rank 3 has no link"),
    ],
)
def test_other_networks_are_refused(levels, links, cause):
    with pytest.raises(InputError, match=f"net.txt: .*{cause}"):
        levels(4, [(a, b, 100) for a, b in links])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("5 1 4", "5 1 5", "counts 1 switches and 5 links, but it lists 1 and 4"),
        ("5 1 4", "5 1", "net.txt:1: the first line must count"),
        ("3 4 200Gbps", "3 9 200Gbps", "net.txt:6: a node is 9"),
        ("3 4 200Gbps", "3 4 0Gbps", "net.txt:6: the rate is 0"),
        ("3 4 200Gbps 0.001ms", "3 4 200Gbps", "net.txt:6: the link is"),
    ],
)
def test_a_damaged_file_names_its_line(tmp_path, old, new, cause):
    (tmp_path / "net.txt").write_text(STAR.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        import_machine(tmp_path / "net.txt")
