"""The level of GPUs that NVLink does not all join: a tree of bridges, PCI switches and CPUs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from costmodel.importing.draft import Sourced, assumed, read
from costmodel.importing.dump import Cpu, DumpedGpu

_USUAL_PCIE = 16e9  # Generation 3, as NCCL takes it where the dump has no speed.
# Bytes a second between two CPUs, one way, as NCCL takes them (graph/topo.h). Intel's by the least modelid.
_INTEL_LINKS = {0xCF: 40e9, 0x8F: 22e9, 0x55: 10e9, 0: 6e9}
_POWER_LINK, _ARM_LINK, _AMD_LINK = 32e9, 6e9, 16e9
_MOST_SHARED_TIERS = 2  # A fat tree has three tiers, and the top one has no uplink.


class Bridges(NamedTuple):
    """NVLinks that join the GPUs in sets, such as pairs. `bandwidth` is that of one GPU's links together."""

    set_of: Sequence[int]
    bandwidth: float
    origin: str


class _Tier(NamedTuple):
    """Groups of GPUs, each of which reaches the others by one link. `group_of` is by GPU."""

    group_of: Sequence[Hashable]
    bandwidth: float
    link: str

    @property
    def sizes(self) -> list[int]:
        return list(Counter(self.group_of).values())

    @property
    def is_even(self) -> bool:
        return len(set(self.sizes)) == 1

    def nests_with(self, other: _Tier) -> bool:
        """Whether each group of one tier lies within a group of the other."""
        n_overlaps = len(set(zip(self.group_of, other.group_of, strict=True)))
        return n_overlaps == max(len(self.sizes), len(other.sizes))


def pcie_link(gpus: list[DumpedGpu]) -> Sourced:
    if any(gpu.slot.bandwidth for gpu in gpus):
        return read(_rate(_gpu_link(gpus)), "the speed and width of a GPU's PCIe link")
    return assumed(_rate(_USUAL_PCIE), "PCIe 3.0 x16; the dump has no link_speed")


def pcie_level(gpus: list[DumpedGpu], bridges: Bridges | None, notes: list[str]) -> dict[str, Any]:
    """A switch, or a fat tree. Ranks are in the order of the tree, as in NCCL's rings."""
    tiers = _pcie_tiers(gpus)
    notes += [
        f"the GPUs sit in unequal runs ({', '.join(map(str, tier.sizes))}), so each is held to "
        f"{tier.link}, but they do not share it. That suits a ring; an all-to-all is slower."
        for tier in tiers
        if not tier.is_even
    ]
    if bridges and (shared := _bridged_tiers(gpus, bridges, tiers)):
        return _fat_tree(shared, bridges.bandwidth) | {
            "bandwidth": read(_rate(bridges.bandwidth), bridges.origin)
        }
    if any(gpu.links for gpu in gpus) and len(gpus) > 1:
        notes.append(
            "NVLink joins the GPUs neither all together nor in equal sets that fit the PCIe tree, so they "
            "use PCIe. Links between some are left out."
        )
    lone = _Tier(range(len(gpus)), _gpu_link(gpus), "")
    lowest, *shared = _from_tier_up(lone, tiers)
    bandwidth = pcie_link(gpus) if lowest == lone else assumed(_rate(lowest.bandwidth), lowest.link)
    if not shared:
        return {"topology": assumed("switch", "PCIe"), "bandwidth": bandwidth}
    return _fat_tree(shared, lowest.bandwidth) | {"bandwidth": bandwidth}


def _pcie_tiers(gpus: list[DumpedGpu]) -> list[_Tier]:
    """The PCI switches and the CPUs, where there is more than one."""
    uplink = min(gpu.slot.narrowest or _gpu_link(gpus) for gpu in gpus)
    tiers = [
        _Tier([gpu.slot.branch for gpu in gpus], uplink, "a PCI switch's link to its CPU"),
        _Tier([gpu.slot.cpu for gpu in gpus], _cpu_link(gpus[0].slot.cpu), "NCCL's rate between CPUs"),
    ]
    return [tier for tier in tiers if len(tier.sizes) > 1]


def _bridged_tiers(gpus: list[DumpedGpu], bridges: Bridges, tiers: list[_Tier]) -> list[_Tier]:
    """The bridged sets and the tiers above them. Empty if they do not make a fat tree."""
    size = len(gpus) // len(set(bridges.set_of))
    sets = _Tier(bridges.set_of, size * _gpu_link(gpus), "their own PCIe links")
    if not sets.is_even or not all(map(sets.nests_with, tiers)):
        return []
    shared = _from_tier_up(sets, tiers)
    return shared if len(shared) <= _MOST_SHARED_TIERS else []


def _from_tier_up(lowest: _Tier, tiers: list[_Tier]) -> list[_Tier]:
    """`lowest`, and the tiers of larger, equal groups. Any other tier only limits the one below it."""
    kept = [lowest]
    for tier in tiers:
        size = kept[-1].sizes[0]
        if tier.is_even and tier.sizes[0] > size:
            kept.append(tier)
            continue
        n_links = max(1, size // max(tier.sizes))  # Of this tier's, that lead out of a group below.
        if n_links * tier.bandwidth < kept[-1].bandwidth:
            kept[-1] = kept[-1]._replace(bandwidth=n_links * tier.bandwidth, link=tier.link)
    return kept


def _fat_tree(shared: list[_Tier], bandwidth: float) -> dict[str, Any]:
    """`bandwidth` is that of a GPU's link into the first tier."""
    shape, ratios = list[int](), list[Sourced]()
    size_below, uplink_below = 1, bandwidth
    for tier in shared:
        size = tier.sizes[0]
        shape.append(size // size_below)
        offered = shape[-1] * uplink_below
        uplink = min(offered, tier.bandwidth)
        reason = f"{size} GPUs share {_rate(tier.bandwidth)}, {tier.link}"
        ratios.append(assumed(f"{offered / uplink:.6g}", reason))
        size_below, uplink_below = size, uplink
    shape.append(len(shared[-1].sizes))
    return {
        "topology": read("fat_tree", "the tree of bridges, PCI switches and CPUs"),
        "shape": read("x".join(map(str, shape)), "the <gpu> elements in that tree"),
        "oversubscription": ratios if len(ratios) > 1 else ratios[0],
    }


def _gpu_link(gpus: list[DumpedGpu]) -> float:
    return min((gpu.slot.bandwidth for gpu in gpus if gpu.slot.bandwidth), default=_USUAL_PCIE)


def _cpu_link(cpu: Cpu) -> float:
    """A CPU that the dump does not name gets AMD's rate, which is in the middle of the range."""
    if cpu.arch.startswith("ppc"):
        return _POWER_LINK
    if cpu.kind == "arm":
        return _ARM_LINK
    if cpu.kind == "intel":
        return _INTEL_LINKS[max(least for least in _INTEL_LINKS if least <= cpu.model)]
    return _AMD_LINK


def _rate(bandwidth: float) -> str:
    return f"{bandwidth / 1e9:g} GB/s"
