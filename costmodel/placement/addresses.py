"""The machine's physical address space.

Cubes follow one another in (rack, sip, cube) order. Within a cube come the PEs' HBM slices, then the PEs'
TCMs (each starting with the scheduler's reserve), then the SRAM.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from costmodel.placement import checks
from schedules.errors import InputError

MEM_KINDS = ("hbm", "tcm", "sram")

# Addresses need an end to every memory, so one without a capacity gets 16 TiB for each of its PEs.
UNSTATED_BYTES_PER_PE = 1 << 44


@dataclass(frozen=True)
class AddressConfig:
    """How many SIPs, cubes and PEs a rack has, and the bytes in their memories. PE n owns HBM slice n."""

    sip_count: int
    cubes_per_sip: int
    pes_per_cube: int
    hbm_bytes_per_cube: int
    hbm_slices_per_cube: int
    tcm_bytes_per_pe: int
    tcm_scheduler_reserved_bytes: int
    sram_bytes_per_cube: int

    def __post_init__(self) -> None:
        checks.settle_whole(
            self, "sip_count", "cubes_per_sip", "pes_per_cube", "hbm_slices_per_cube", least=1
        )
        checks.settle_whole(
            self,
            "hbm_bytes_per_cube",
            "tcm_bytes_per_pe",
            "tcm_scheduler_reserved_bytes",
            "sram_bytes_per_cube",
        )
        if self.hbm_slices_per_cube < self.pes_per_cube:
            raise InputError(
                f"hbm_slices_per_cube is {self.hbm_slices_per_cube}, but each of a cube's "
                f"{self.pes_per_cube} PEs needs a slice of its own."
            )
        if self.tcm_scheduler_reserved_bytes > self.tcm_bytes_per_pe:
            raise InputError(
                f"tcm_scheduler_reserved_bytes is {self.tcm_scheduler_reserved_bytes}, more than the "
                f"{self.tcm_bytes_per_pe} of tcm_bytes_per_pe."
            )

    @property
    def hbm_slice_bytes(self) -> int:
        """Bytes in one PE's HBM slice."""
        return self.hbm_bytes_per_cube // self.hbm_slices_per_cube

    @property
    def tcm_allocatable_bytes(self) -> int:
        """Bytes in one PE's TCM, less the scheduler's reserve."""
        return self.tcm_bytes_per_pe - self.tcm_scheduler_reserved_bytes

    @classmethod
    def from_machine(cls, machine: Any) -> AddressConfig:
        """The configuration of a machine: a preset's name, a path, a dict or a `Machine`.

        Where the levels are not named from pe, cube and sip, the innermost counts as the PEs, the next as the
        cubes, and the rest together as the SIPs. Sizes come from the memories named hbm, tcm and sram, less
        what they reserve. One that the machine lacks holds nothing; one with no capacity holds 16 TiB a PE.
        """
        from costmodel.machines import load_machine

        machine = load_machine(machine)
        if not any(kind in machine.memories for kind in MEM_KINDS):
            raise InputError("The machine has no memory named hbm, tcm or sram. Add one under `memories`.")
        pes, cubes, sips = level_counts({level.name: level.size for level in machine.levels})
        hbm, hbm_reserved = _capacity(machine, "hbm", pes)
        tcm, tcm_reserved = _capacity(machine, "tcm", 1)
        sram, sram_reserved = _capacity(machine, "sram", pes)
        if sram and _sharers(machine, "sram") < pes:
            raise InputError(
                f"The machine's sram is per {machine.memories['sram'].per}, but allocators share it among "
                f"the {pes} PEs of a cube. Give it per the next level out, or name a PE's own memory tcm."
            )
        return cls(sips, cubes, pes, hbm - hbm_reserved, pes, tcm, tcm_reserved, sram - sram_reserved)


@dataclass(frozen=True)
class Address:
    """The owner of a physical address, and the offset in its memory. `pe` is None in a cube's SRAM."""

    rack: int
    sip: int
    cube: int
    pe: int | None
    mem_kind: str
    offset: int


def base_address(cfg: AddressConfig, rack: int, sip: int, cube: int, pe: int, mem_kind: str) -> int:
    """The first address of the memory of that kind which a PE uses."""
    tcm_start, sram_start, cube_bytes = _cube_layout(cfg)
    within = {
        "hbm": pe * cfg.hbm_slice_bytes,
        "tcm": tcm_start + pe * cfg.tcm_bytes_per_pe,
        "sram": sram_start,
    }
    return ((rack * cfg.sip_count + sip) * cfg.cubes_per_sip + cube) * cube_bytes + within[mem_kind]


def decode_address(pa: int, cfg: AddressConfig) -> Address:
    """Whose memory a physical address lies in, and where."""
    pa = checks.whole(pa, "The address")
    tcm_start, sram_start, cube_bytes = _cube_layout(checked_config(cfg))
    if not cube_bytes:
        raise InputError(f"Address {pa:#x} has no owner: the configuration has no memory.")
    cubes, within = divmod(pa, cube_bytes)
    sips, cube = divmod(cubes, cfg.cubes_per_sip)
    rack, sip = divmod(sips, cfg.sip_count)
    if within >= sram_start:
        return Address(rack, sip, cube, None, "sram", within - sram_start)
    if within >= tcm_start:
        pe, offset = divmod(within - tcm_start, cfg.tcm_bytes_per_pe)
        return Address(rack, sip, cube, pe, "tcm", offset)
    pe, offset = divmod(within, cfg.hbm_slice_bytes)
    return Address(rack, sip, cube, pe, "hbm", offset)


def checked_config(cfg: object) -> AddressConfig:
    """The argument, if it is an `AddressConfig`."""
    if not isinstance(cfg, AddressConfig):
        raise InputError(f"cfg is a {type(cfg).__name__}. Give an AddressConfig; see its `from_machine`.")
    return cfg


def _cube_layout(cfg: AddressConfig) -> tuple[int, int, int]:
    """Where a cube's TCMs start, where its SRAM starts, and where it ends."""
    tcm_start = cfg.pes_per_cube * cfg.hbm_slice_bytes
    sram_start = tcm_start + cfg.pes_per_cube * cfg.tcm_bytes_per_pe
    return tcm_start, sram_start, sram_start + cfg.sram_bytes_per_cube


def level_counts(sizes: dict[str, int]) -> tuple[int, int, int]:
    """PEs a cube, cubes a SIP and SIPs, from the levels' sizes by name, innermost first."""
    if list(sizes) == [name for name in ("pe", "cube", "sip") if name in sizes]:
        return sizes.get("pe", 1), sizes.get("cube", 1), sizes.get("sip", 1)
    pes, *outer = sizes.values()
    return pes, math.prod(outer[:1]), math.prod(outer[1:])


def _sharers(machine: Any, kind: str) -> int:
    """How many ranks share one copy of a memory."""
    depth = [level.name for level in machine.levels].index(machine.memories[kind].per)
    return math.prod(level.size for level in machine.levels[:depth])


def _capacity(machine: Any, kind: str, ranks: int) -> tuple[int, int]:
    """The bytes of a memory that fall to so many ranks, and how many of them are reserved."""
    if kind not in machine.memories:
        return 0, 0
    sharers = _sharers(machine, kind)
    stated = machine[f"{kind}.capacity"]
    capacity = UNSTATED_BYTES_PER_PE * sharers if math.isinf(stated) else int(stated)
    return capacity * ranks // sharers, int(machine[f"{kind}.reserved"]) * ranks // sharers
