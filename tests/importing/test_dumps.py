"""Machines from NCCL's topology dumps. The small ones here are made up."""

from pathlib import Path

import pytest

import costmodel
from costmodel import InputError, import_machine

FILES = Path(__file__).parent / "files"
PCIE = 'link_speed="16.0 GT/s PCIe" link_width="16"'


def gpu(number, links, kind='sm="90"'):
    rows = "".join(
        f'<nvlink target="{bus}" count="{count}" tclass="{"0x068000" if bus == "s" else "0x030200"}"/>'
        for bus, count in links.items()
    )
    return f'<pci busid="{number}" {PCIE}><gpu dev="{number}" {kind}>{rows}</gpu></pci>\n'


def nic(name, gbps=200, more='gdr="1"'):
    return f'<pci busid="{name}" {PCIE}><nic><net name="{name}" speed="{gbps}000" {more}/></nic></pci>\n'


def branch(*devices):
    return f"<pci>{''.join(devices)}</pci>"


SWITCHED = [gpu(k, {"s": 18}) for k in range(2)]


@pytest.fixture
def imported(tmp_path):
    def read(*devices, nodes=2, text=None):
        (tmp_path / "topo.xml").write_text(text or f"<system>\n<cpu>\n{''.join(devices)}</cpu></system>")
        return import_machine(tmp_path / "topo.xml", nodes)

    return read


def seconds(machine, *pairs):
    """For 1000 GB from the first of each pair to the second, all at once."""
    study = {"collective": "broadcast", "algorithm": "chain", "members": list(pairs), "size": 1e12}
    return costmodel.sweep({"machine": {"levels": machine.document["levels"]}, **study}).time_s[0]


@pytest.mark.parametrize(
    ("name", "gpus", "topology", "nvlink", "nics", "gbps", "generation"),
    [
        ("dgx_a100", 8, "switch", 300, 8, 200, "ampere"),
        ("gcp_a3", 8, "switch", 450, 4, 200, "hopper"),
        ("perlmutter_a100", 4, "full", 100, 4, 200, "ampere"),
        ("hgx_h200", 8, "switch", 450, 8, 400, "hopper"),
        ("modal_b200", 8, "switch", 900, 8, 400, "blackwell"),
    ],
)
def test_real_dumps(samples, name, gpus, topology, nvlink, nics, gbps, generation):
    found = import_machine(samples / "topology" / f"{name}.dump.xml", nodes=3)
    machine = found.machine
    assert (machine.n_ranks, machine.document["levels"][0]["topology"]) == (3 * gpus, topology)
    figures = [machine[key] for key in ("gpu.bandwidth", "node.rails", "node.bandwidth")]
    assert figures == [nvlink * 1e9, nics, gbps * 1e9 / 8] and machine.library.gpu == generation
    assert any("no data NIC" in note for note in found.notes) == (name == "hgx_h200")
    assert machine.library.near_nics == {"dgx_a100": True, "hgx_h200": None}.get(name, False)


@pytest.mark.parametrize(
    ("devices", "near"),
    [
        ([branch(*SWITCHED, nic("a"))], True),
        ([branch(*SWITCHED), nic("a")], False),
        ([branch(*SWITCHED, nic("a", more='gdr="0"'))], False),
    ],
)
def test_the_dump_says_whether_the_nics_are_near(imported, devices, near):
    assert imported(*devices).machine.library.near_nics is near


@pytest.mark.parametrize("name", ["aws_p5", "azure_ndv5"])
def test_a_vendors_skeleton_says_how_to_get_a_dump(samples, name):
    with pytest.raises(InputError, match=r"PCI skeleton.* NCCL_TOPO_DUMP_FILE"):
        import_machine(samples / "topology" / f"{name}.input.xml")


@pytest.mark.parametrize(
    ("devices", "rails", "note"),
    [
        (
            [*SWITCHED, nic("a"), nic("b"), nic("a"), nic("eth0", 10, "")],
            2,
            "management NICs: eth0 (10 Gb/s)",
        ),
        ([*SWITCHED, nic("a"), nic("b", 100), nic("c", 100)], 1, "slower than the data NICs: b"),
        ([branch(*SWITCHED, nic("a")), nic("b"), nic("c", 400)], 1, "no PCI switch with a GPU: b"),
        ([branch(*SWITCHED, nic("eth0", 1, "")), nic("a"), nic("b"), nic("c")], 3, "eth0"),
        ([*SWITCHED, nic("a", 100), nic("b", 100), nic("a+b"), nic("c", more="")], 2, "gdr 0"),
    ],
)
def test_only_data_nics_count(imported, devices, rails, note):
    found = imported(*devices)
    assert (found.machine["node.rails"], found.machine["node.bandwidth"]) == (rails, 25e9)
    assert note in found.notes[0]


def test_missing_nics_are_marked_as_assumed(imported):
    found = imported(*SWITCHED, nic("eth0", 10, ""))
    assert found.text.count("# assumed: the dump has no data NIC") == 2 and found.machine["node.rails"] == 2


def test_a_nic_faster_than_its_slot_is_named_and_sharp_is_read(imported):
    found = imported(*SWITCHED, nic("a", 400, 'gdr="1" coll="1"'))
    assert "PCIe link carries only 252.1 Gb/s" in found.notes[0] and found.machine.levels[1].in_network


def test_uneven_links_are_kept(imported):
    counts = {(0, 1): 2, (1, 2): 1, (2, 3): 2, (0, 3): 1}
    links = [{a + b - k: n for (a, b), n in counts.items() if k in (a, b)} for k in range(4)]
    mesh = imported(*(gpu(k, links[k], 'sm="70"') for k in (3, 1, 0, 2))).machine
    assert [seconds(mesh, [0, other]) for other in (1, 3)] == pytest.approx([1000 / 50, 1000 / 25])
    hurt = imported(*SWITCHED, gpu(2, {"s": 16})).machine
    assert [seconds(hurt, [0, other]) for other in (1, 2)] == pytest.approx([1000 / 450, 1000 / 400])


def test_gpus_that_nvlink_does_not_join_use_pcie(imported):
    found = imported(*(gpu(k, {k ^ 1: 12, 9: 1}) for k in range(4)), gpu(4, {}))
    assert found.machine["gpu.bandwidth"] == 32e9
    assert "1 GPU that the dump leaves out" in found.notes[0] and "so they use PCIe" in found.notes[1]


BRIDGED = [gpu(k, {k ^ 1: 12}) for k in range(8)]


def test_bridged_pairs_use_nvlink_and_share_the_links_above(imported):
    def cpu(first):
        switches = (f"<pci {PCIE}>{BRIDGED[k]}{BRIDGED[k + 1]}</pci>" for k in (first, first + 2))
        return f'<cpu vendor="GenuineIntel" modelid="106">{"".join(switches)}</cpu>'

    found = imported(text=f"<system>{cpu(0)}{cpu(4)}</system>", nodes=1)
    pairs = ([[0, 1], [2, 3]], [[0, 2], [1, 3]], [[0, 4], [2, 6]])
    times = [seconds(found.machine, *members) for members in pairs]
    assert times == pytest.approx([1000 / 300, 2000 / 32, 2000 / 10], rel=1e-5)
    assert 6 < busbw(found.machine, "all_reduce") < 10 and not any("NVLink" in note for note in found.notes)


def test_a_bridged_pair_pools_its_pcie_links(imported):
    machine = imported(*BRIDGED[:4], nodes=1).machine
    assert seconds(machine, [0, 2], [1, 3]) == pytest.approx(1000 / 32)


def test_bridges_that_cross_the_pcie_tree_are_named(imported):
    found = imported(branch(BRIDGED[0], BRIDGED[2]), branch(BRIDGED[1], BRIDGED[3]))
    assert found.machine["gpu.bandwidth"] == 32e9 and "so they use PCIe" in found.notes[0]


@pytest.mark.parametrize(
    ("cpu", "kind"),
    [('vendor="AuthenticAMD"', "amd"), ('arch="arm64"', "arm"), ('vendor="GenuineIntel"', "intel")],
)
def test_the_library_knows_the_kind_of_cpu(imported, cpu, kind):
    assert imported(text=f"<system><cpu {cpu}>{''.join(SWITCHED)}</cpu></system>").machine.library.cpu == kind


def test_rccls_dump(imported):
    gpus = (gpu(k, {j: 1 for j in range(3) if j != k}, 'sm="304" gcn="gfx942"') for k in range(3))
    machine = imported(*(text.replace("nvlink", "xgmi") for text in gpus)).machine
    assert (machine.library.name, machine["gpu.bandwidth"]) == ("rccl", 64e9)


def test_hosts_that_nvlink_joins_are_one_node(imported):
    gpus = "".join(SWITCHED).replace("</gpu>", '<c2c bw="45000" count="5"/></gpu>')
    hosts = "".join(f'<cpu host_hash="{k}">{gpus}{nic("a")}</cpu>' for k in range(3))
    machine = imported(text=f"<system>{hosts}</system>", nodes=None).machine
    assert (machine.n_ranks, machine["node.rails"], machine["host.bandwidth"]) == (6, 3, 225e9)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"text": "<system><cpu>\n<pci/></cpu></system>"}, "PCI skeleton"),
        ({"text": "<graphs/>"}, "topo.xml:1: a topology dump starts with <system>"),
        ({"text": "<system>\n<cpu>"}, "topo.xml:2: not valid XML"),
        ({"text": '<!DOCTYPE a [<!ENTITY b "c">]><system/>'}, "entities"),
        ({"text": "<system>" + "<pci>" * 60}, "nested more than 50"),
        ({"text": "\tGPU0\tGPU1\nGPU0\t X \tNV18\n"}, "nvidia-smi, which has no speeds"),
        (
            {"text": f"<system>{gpu(0, {'s': 'many'})}</system>"},
            'topo.xml:1: the count of <nvlink> is "many"',
        ),
        ({"text": f"<system>{gpu(0, {}, '')}</system>"}, "<gpu> has no sm"),
        ({"text": f"<system>{SWITCHED[0] * 2}</system>"}, "topo.xml:2: .* a busid of its own"),
        (
            {"text": f"<system>{''.join(SWITCHED).replace('90', '80', 1)}</system>"},
            "topo.xml:2: .* another kind",
        ),
        ({"nodes": 0}, "nodes is 0"),
    ],
)
def test_bad_dumps_are_refused(imported, given, cause):
    with pytest.raises(InputError, match=cause):
        imported(*SWITCHED, **given)


def busbw(machine, collective, size="4 GiB"):
    return costmodel.sweep({"machine": machine, "collective": collective, "size": size}).busbw_GBps[0]


def test_gpus_on_different_cpus_are_held_to_the_link_between_them():
    """12.6 GB/s was measured on such a box."""
    machine = import_machine(FILES / "pcie-only.xml", 1).machine
    assert busbw(machine, "all_reduce") == pytest.approx(12.6, rel=0.25)


def test_gpus_share_the_links_of_their_pci_switch_and_their_cpu(imported):
    def cpu(first):
        switches = (f"<pci {PCIE}>{gpu(k, {})}{gpu(k + 1, {})}</pci>" for k in (first, first + 2))
        return f'<cpu vendor="GenuineIntel" modelid="106">{"".join(switches)}</cpu>'

    machine = imported(text=f"<system>{cpu(0)}{cpu(4)}</system>", nodes=1).machine
    pairs = ([[0, 1], [2, 3]], [[0, 2], [1, 3]], [[0, 4], [2, 6]])
    times = [seconds(machine, *members) for members in pairs]
    assert times == pytest.approx([1000 / 32, 2000 / 32, 2000 / 10])
    assert 6 < busbw(machine, "all_reduce") < 10


def test_gpus_in_unequal_runs_are_held_to_the_slowest_link(imported):
    found = imported(text=f"<system><cpu>{gpu(0, {})}{gpu(1, {})}</cpu><cpu>{gpu(2, {})}</cpu></system>")
    assert found.machine["gpu.bandwidth"] == 16e9 and "unequal runs (2, 1)" in found.notes[0]


def test_a_nic_is_held_to_its_slot(imported):
    machine = import_machine(FILES / "nic-narrow-slot.xml", 2).machine
    assert 25 < busbw(machine, "all_gather") <= 31.5
    two_ports = nic("a").replace("</nic>", '<net name="b" speed="200000" gdr="1"/></nic>')
    narrow_bridge = f'<pci link_speed="16.0 GT/s" link_width="8">{nic("a")}</pci>'
    for devices in (two_ports, narrow_bridge):
        assert imported(*SWITCHED, devices).machine["node.bandwidth"] == pytest.approx(15.75e9, rel=1e-3)


def test_nics_count_as_in_nccl(imported):
    machine = import_machine(FILES / "gin-only.xml", 2).machine
    assert [machine[key] for key in ("node.rails", "node.bandwidth", "host.bandwidth")] == [1, 50e9, 64e9]
    functions = (nic(name, more=f'gdr="1" guid="0x5a" port="{port}"') for name, port in ("a1", "b1", "c2"))
    assert imported(*SWITCHED, *functions).machine["node.rails"] == 2


@pytest.mark.parametrize(
    ("name", "link", "nics", "gbps"), [("amd-gcn-number", 64, 4, 200), ("amd-other-gpu", 50, 2, 100)]
)
def test_older_amd_gpus(name, link, nics, gbps):
    machine = import_machine(FILES / f"{name}.xml", 2).machine
    assert (machine.n_ranks, machine.document["levels"][0]["topology"]) == (8, "full")
    figures = [machine[key] for key in ("gpu.bandwidth", "node.rails", "node.bandwidth")]
    assert figures == [link * 1e9, nics, gbps * 1e9 / 8] and machine.library.name == "rccl"


def test_ll128_needs_nvlink(imported):
    assert "ll128" not in costmodel.tuner(import_machine(FILES / "pcie-only.xml", 1).machine).to_conf()
    assert not imported(*BRIDGED).machine.library.nvlink and imported(*SWITCHED).machine.library.nvlink
