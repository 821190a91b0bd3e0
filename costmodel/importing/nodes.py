"""A cluster of the nodes that a topology dump describes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from costmodel.importing.draft import MachineDraft, Sourced, assumed, read
from costmodel.importing.dump import SWITCH, Dump, DumpedGpu, DumpedNic
from costmodel.importing.pcie import Bridges, pcie_level, pcie_link
from costmodel.inputs.text import excerpt
from costmodel.outputs.wording import counted, shortened
from schedules.errors import InputError
from schedules.network.spreading import parts_of


class _Generation(NamedTuple):
    library: str
    name: str
    link_gbps: float  # GB/s of one link between GPUs, one way.
    nic_gbits: int  # Of the NICs that such GPUs usually have.
    switch_reduces: bool = False


# By the least `sm`. The rates are nominal, except that those of 60 and 86 are what NCCL takes (graph/topo.h).
_NVIDIA = {
    100: _Generation("nccl", "blackwell", 50, 400, True),
    90: _Generation("nccl", "hopper", 25, 400, True),
    86: _Generation("nccl", "ampere", 12, 200),
    70: _Generation("nccl", "ampere", 25, 200),
    0: _Generation("nccl", "ampere", 18, 100),
}
# GB/s of one link between AMD's GPUs, by the start of `gcn`: nominal, of the MI350, MI300 and MI200.
_XGMI = {"gfx95": 76.8, "gfx94": 64, "gfx90a": 50}
_OTHER_XGMI = 24  # What RCCL takes for those before them (graph/topo.h).
# By PCI device, from NVIDIA's data sheets: GiB and GB/s of memory, and TFLOP/s of dense 16-bit GEMMs.
_MODELS = {
    "0x20b0": ("A100 SXM 40GB", 40, 1555, 312),
    "0x20b2": ("A100 SXM 80GB", 80, 2039, 312),
    "0x2330": ("H100 SXM", 80, 3350, 989),
    "0x2335": ("H200 SXM", 141, 4800, 989),
    "0x2901": ("B200", 180, 8000, 2250),
}
_NVLS_TYPES = "[fp16, bf16, fp32, fp64, int32, uint32, int64, uint64]"
_MANAGEMENT_MEGABITS = 25_000  # A NIC up to this speed, without GPUDirect, is taken to carry no data.
_PCIE_PAYLOAD = 128 / 130  # Of a link's nominal rate, by the coding of PCIe 3 to 5.
_NOT_GIVEN = "a dump has no latencies"


def cluster_draft(dump: Dump, nodes: int | None) -> MachineDraft:
    draft, first = MachineDraft(), dump.gpus[0]
    generation = _generation(dump.gpus)
    gpu: dict[str, Any] = {"name": "gpu", "shape": read(len(dump.gpus), "the <gpu> elements")}
    gpu |= {"latency": assumed("100 ns", _NOT_GIVEN)} | _between_gpus(dump.gpus, generation, draft.notes)
    node = {
        "name": "node",
        "shape": read(nodes, "--nodes") if nodes else assumed(1, "a dump is of one node; see --nodes"),
        "latency": assumed("500 ns", _NOT_GIVEN),
        "topology": assumed("switch", "no oversubscription; a dump says nothing of the fabric"),
    }
    nics = _data_nics(dump, draft.notes)
    node |= _between_nodes(dump, nics, generation, draft.notes)
    origin = f"gcn {first.gcn}" if first.gcn else f"sm {first.sm}"
    is_known = first.gcn.startswith("gfx94") or first.sm in (80, 90, 100, 103)
    model = (
        read(generation.name, origin) if is_known else assumed(generation.name, f"the nearest to {origin}")
    )
    draft.machine = {
        "levels": [gpu, node],
        "library": {
            "name": read(generation.library, "it wrote the dump"),
            "gpu": model,
            "wire_latency": assumed("100 ns", "the part of gpu.latency that the library's hops already hold"),
        },
        "host": {"bandwidth": _host_link(dump.gpus), "latency": assumed("2 us", _NOT_GIVEN), "per": "gpu"},
    }
    if len(dump.gpus) > 1 and gpu["topology"].value not in ("full", "graph") and not first.links[SWITCH]:
        draft.machine["library"]["nvlink"] = read("false", "some GPUs reach each other only by PCIe")
    if first.slot.cpu.kind:
        draft.machine["library"]["cpu"] = read(first.slot.cpu.kind, "the arch and vendor of <cpu>")
    if nics and generation.library == "nccl" and not first.c2c:
        are_near = all(nic.is_direct and _is_near(nic, dump) for nic in nics)
        reason = "whether each has gdr and shares a PCI switch with a GPU, as LL128 needs"
        draft.machine["library"]["near_nics"] = read(str(are_near).lower(), reason)
    if first.slot.model in _MODELS:
        name, capacity, bandwidth, rate = _MODELS[first.slot.model]
        sheet = f"the data sheet of the {name}, which is device {first.slot.model}"
        hbm = {
            "capacity": assumed(f"{capacity} GiB", sheet),
            "bandwidth": assumed(f"{bandwidth} GB/s", sheet),
        }
        draft.machine |= {"memories": {"hbm": hbm}, "compute_rate": assumed(f"{rate} TFLOP/s", sheet)}
    else:
        draft.notes.append("a dump gives no memory and no compute rate. Add them to price programs.")
    if dump.n_hosts > 1:
        draft.notes.append(f"NVLink joins the dump's {dump.n_hosts} hosts, so together they are one node.")
    return draft


def _generation(gpus: list[DumpedGpu]) -> _Generation:
    first = gpus[0]
    if other := next((gpu for gpu in gpus if (gpu.sm, gpu.gcn) != (first.sm, first.gcn)), None):
        raise InputError(
            f"{other.location}: this GPU is of another kind than the first, and a machine has one."
        )
    if first.gcn:
        rate = next((rate for start, rate in _XGMI.items() if first.gcn.startswith(start)), _OTHER_XGMI)
        gpu = "cdna4" if first.gcn.startswith("gfx95") else "cdna3"
        return _Generation("rccl", gpu, rate, 400 if rate >= _XGMI["gfx94"] else 200)
    return _NVIDIA[max(least for least in _NVIDIA if least <= first.sm)]


def _between_gpus(gpus: list[DumpedGpu], generation: _Generation, notes: list[str]) -> dict[str, Any]:
    def rate(count: int) -> str:
        return f"{count * generation.link_gbps:g} GB/s"

    index_of = {gpu.slot.bus: k for k, gpu in enumerate(gpus)}
    counts: dict[tuple[int, int | str], int] = {
        (k, index_of[bus]): count
        for k, gpu in enumerate(gpus)
        for bus, count in gpu.links.items()
        if index_of.get(bus, -1) > k
    }
    if absent := {bus for gpu in gpus for bus in gpu.links} - {SWITCH, *index_of}:
        notes.append(
            f"links lead to {counted(len(absent), 'GPU')} that the dump leaves out. Dump a job on all."
        )
    set_of = parts_of(len(gpus), *np.array(list(counts), int).reshape(-1, 2).T).tolist()
    if all(gpu.links[SWITCH] for gpu in gpus):
        topology, counts = "switch", {(k, SWITCH): gpu.links[SWITCH] for k, gpu in enumerate(gpus)}
    elif counts and not any(set_of):
        topology = "full" if len(counts) == len(gpus) * (len(gpus) - 1) // 2 else "graph"
    else:
        return pcie_level(gpus, _bridges(gpus, set_of, generation), notes)

    usual = Counter(counts.values()).most_common(1)[0][0]
    each = "GPU" if topology == "switch" else "pair"
    level: dict[str, Any] = {
        "topology": read(topology, "where the links lead"),
        "bandwidth": read(
            rate(usual), f"{counted(usual, 'link')} a {each}, each assumed to have its nominal {rate(1)}"
        ),
    }
    if topology == "switch" and generation.switch_reduces:
        level["in_network"] = assumed(_NVLS_TYPES, "NVLS is on")
    links = [
        read(f"{{from: {a}, to: {b}, bandwidth: {rate(count)}}}", counted(count, "link"))
        for (a, b), count in counts.items()
        if count != usual or topology == "graph"
    ]
    if links:
        level["links"] = links
    return level


def _bridges(gpus: list[DumpedGpu], set_of: list[int], generation: _Generation) -> Bridges | None:
    """None unless every GPU has a link to another."""
    buses = {gpu.slot.bus for gpu in gpus}
    count = min(sum(gpu.links[bus] for bus in buses - {gpu.slot.bus}) for gpu in gpus)
    if not count:
        return None
    origin = f"{counted(count, 'link')} a GPU, each assumed to have its nominal {generation.link_gbps:g} GB/s"
    return Bridges(set_of, count * generation.link_gbps * 1e9, origin)


def _host_link(gpus: list[DumpedGpu]) -> Sourced:
    least = min(sum(gpu.c2c) for gpu in gpus)
    return read(f"{least / 1e9:g} GB/s", "<c2c>") if least else pcie_link(gpus)


def _between_nodes(
    dump: Dump, nics: list[DumpedNic], generation: _Generation, notes: list[str]
) -> dict[str, Any]:
    if not nics:
        notes.append(
            f"the dump has no data NIC, so one of {generation.nic_gbits} Gb/s for each GPU is assumed. NCCL "
            "lists only what its network plugin finds: put in the real ones, or dump where it sees them."
        )
        reason = "the dump has no data NIC"
        return {
            "bandwidth": assumed(f"{generation.nic_gbits} Gb/s", reason),
            "rails": assumed(len(dump.gpus), reason),
        }
    if not all(nic.is_direct for nic in nics):
        notes.append("the NICs have gdr 0, so messages may pass through host memory, which is not modelled.")
    level: dict[str, Any] = {
        "bandwidth": _nic_bandwidth(dump, nics, notes),
        "rails": read(len(nics), shortened(nic.name for nic in nics)),
    }
    if all(nic.reduces for nic in nics):
        level["in_network"] = read("true", "coll, for SHARP")
    return level


def _nic_bandwidth(dump: Dump, nics: list[DumpedNic], notes: list[str]) -> Sourced:
    """A card's ports share its PCIe link. NCCL's channels all have one speed, so the slowest counts."""
    cards: dict[tuple[str, str], list[DumpedNic]] = {}
    for nic in nics:
        if nic.slot:  # Functions of one device differ only after the dot.
            cards.setdefault((nic.slot.cpu.host, nic.slot.bus.partition(".")[0] or nic.name), []).append(nic)
    gbits, held = nics[0].megabits / 1000, list[DumpedNic]()
    for ports in cards.values():
        slot = ports[0].slot
        assert slot is not None
        # A GPU below the same switch does not need the links above it.
        link = slot.bandwidth if _is_near(ports[0], dump) else slot.narrowest
        if link and (share := link * _PCIE_PAYLOAD * 8e-9 / len(ports)) < gbits:
            gbits, held = share, ports
    if not held:
        return read(f"{gbits:g} Gb/s", "the speed of a data NIC")
    notes.append(
        f"{_named(held)}: the card's PCIe link carries only {gbits * len(held):.4g} Gb/s, "
        "which sets the rate of every rail."
    )
    return read(
        f"{gbits:.4g} Gb/s", f"the PCIe link of {excerpt(held[0].name)}, which is slower than its port"
    )


def _data_nics(dump: Dump, notes: list[str]) -> list[DumpedNic]:
    """The fastest of those that are nearest to the GPUs, as NCCL prefers them."""
    nics, is_near = dump.nics, partial(_is_near, dump=dump)

    def keep(is_kept: Callable[[DumpedNic], bool], reason: str) -> list[DumpedNic]:
        if left_out := [nic for nic in nics if not is_kept(nic)]:
            notes.append(f"left out, {reason}: {_named(left_out)}.")
        return [nic for nic in nics if is_kept(nic)]

    nics = keep(lambda nic: nic.is_direct or nic.megabits > _MANAGEMENT_MEGABITS, "as management NICs")
    if any(map(is_near, nics)):
        nics = keep(is_near, "as sharing no PCI switch with a GPU")
    fastest = max((nic.megabits for nic in nics), default=0)
    return keep(lambda nic: nic.megabits == fastest, "as slower than the data NICs")


def _is_near(nic: DumpedNic, dump: Dump) -> bool:
    return nic.slot is not None and any(nic.slot.branch == gpu.slot.branch for gpu in dump.gpus)


def _named(nics: list[DumpedNic]) -> str:
    return shortened(f"{excerpt(nic.name)} ({nic.megabits / 1000:g} Gb/s)" for nic in nics)
