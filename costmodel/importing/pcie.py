"""The level of GPUs that NVLink does not join: a tree of PCI switches and CPUs, whose links they share."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from itertools import groupby
from typing import Any, NamedTuple

from costmodel.importing.draft import Sourced, assumed, read
from costmodel.importing.dump import Cpu, DumpedGpu

_USUAL_PCIE = 16e9  # Generation 3, as NCCL takes it where the dump has no speed.
# Bytes a second between two CPUs, one way, as NCCL takes them (graph/topo.h). Intel's by the least modelid.
_INTEL_LINKS = {0xCF: 40e9, 0x8F: 22e9, 0x55: 10e9, 0: 6e9}
_POWER_LINK, _ARM_LINK, _AMD_LINK = 32e9, 6e9, 16e9


class _Tier(NamedTuple):
    """Runs of consecutive GPUs, each of which reaches the others by one link."""

    sizes: list[int]
    bandwidth: float
    link: str


def pcie_link(gpus: list[DumpedGpu]) -> Sourced:
    if any(gpu.slot.bandwidth for gpu in gpus):
        return read(_rate(_own_link(gpus)), "the speed and width of a GPU's PCIe link")
    return assumed(_rate(_USUAL_PCIE), "PCIe 3.0 x16; the dump has no link_speed")


def pcie_level(gpus: list[DumpedGpu], notes: list[str]) -> dict[str, Any]:
    """A switch, or a fat tree with a tier for the PCI switches and one for the CPUs."""
    own = _own_link(gpus)
    uplink = min(gpu.slot.narrowest or own for gpu in gpus)
    tiers = [
        _Tier(_runs(gpus, lambda gpu: gpu.slot.branch), uplink, "a PCI switch's link to its CPU"),
        _Tier(_runs(gpus, lambda gpu: gpu.slot.cpu), _cpu_link(gpus[0].slot.cpu), "NCCL's rate between CPUs"),
    ]
    bandwidth, shared = pcie_link(gpus), list[_Tier]()
    for tier in (tier for tier in tiers if len(tier.sizes) > 1):
        if max(tier.sizes) == 1 or len(set(tier.sizes)) > 1:  # Not shared, or in no way that a tree can say.
            if tier.bandwidth < own:
                own, bandwidth = tier.bandwidth, assumed(_rate(tier.bandwidth), tier.link)
            if max(tier.sizes) > 1:
                notes.append(
                    f"the GPUs sit in unequal runs ({', '.join(map(str, tier.sizes))}), so each is held to "
                    f"{tier.link}, but they do not share it. That suits a ring; an all-to-all is slower."
                )
        elif shared and shared[-1].sizes == tier.sizes:  # One PCI switch for each CPU.
            shared[-1] = min(shared[-1], tier, key=lambda same: same.bandwidth)
        else:
            shared.append(tier)
    if not shared:
        return {"topology": assumed("switch", "PCIe"), "bandwidth": bandwidth}

    shape, ratios, below, offered = [], [], 1, own
    for tier in shared:
        shape.append(tier.sizes[0] // below)
        ratio = max(1.0, shape[-1] * offered / tier.bandwidth)
        ratios.append(
            assumed(f"{ratio:.6g}", f"{tier.sizes[0]} GPUs share {_rate(tier.bandwidth)}, {tier.link}")
        )
        below, offered = tier.sizes[0], shape[-1] * offered / ratio
    return {
        "topology": read("fat_tree", "the tree of PCI switches and CPUs"),
        "shape": read("x".join(map(str, [*shape, len(gpus) // below])), "the <gpu> elements in that tree"),
        "bandwidth": bandwidth,
        "oversubscription": ratios if len(ratios) > 1 else ratios[0],
    }


def _own_link(gpus: list[DumpedGpu]) -> float:
    return min((gpu.slot.bandwidth for gpu in gpus if gpu.slot.bandwidth), default=_USUAL_PCIE)


def _runs(gpus: list[DumpedGpu], key: Callable[[DumpedGpu], Hashable]) -> list[int]:
    """How many GPUs have each key. NCCL orders its rings by the tree, so the GPUs' numbers do not matter."""
    in_tree = sorted(gpus, key=lambda gpu: gpu.slot.branch)
    return [len(list(run)) for _, run in groupby(in_tree, key)]


def _cpu_link(cpu: Cpu) -> float:
    """A CPU that the dump does not name gets AMD's rate, which is in the middle of the range."""
    if cpu.arch.startswith("ppc"):
        return _POWER_LINK
    if cpu.arch in ("arm64", "aarch64"):
        return _ARM_LINK
    if cpu.vendor == "genuineintel":
        return _INTEL_LINKS[max(least for least in _INTEL_LINKS if least <= cpu.model)]
    return _AMD_LINK


def _rate(bandwidth: float) -> str:
    return f"{bandwidth / 1e9:g} GB/s"
