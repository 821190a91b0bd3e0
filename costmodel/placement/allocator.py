"""Each PE's allocator, over its HBM slice, its TCM and its cube's SRAM."""

from __future__ import annotations

import itertools
from weakref import WeakValueDictionary

from costmodel.placement import checks
from costmodel.placement.addresses import MEM_KINDS, AddressConfig, base_address, checked_config
from costmodel.placement.pool import Pool
from schedules.errors import InputError

MAX_ALLOCATORS = 1 << 18

# How allocators built one by one find their cube's SRAM. The key is (id(cfg), rack, sip, cube, pe), since
# equal configurations are separate machines. An allocator keeps its cfg alive, so the id is not reused.
_in_use: WeakValueDictionary[tuple[int, ...], PEMemAllocator] = WeakValueDictionary()


class PEMemAllocator:
    """Allocates and frees for one PE: first fit, with freed neighbours merged. Addresses are plain ints.

    Allocators built from the same `cfg` object share their cube's SRAM for as long as any of them lives, and
    any of them may free a block of it. A second allocator for a PE whose first still lives starts a new copy
    of the cube, which those built after it join. So one `cfg` can serve many sets of allocators in turn.

    `alloc_*` raise `AllocationError` when there is no room; `free_*` do unless given exactly a live block.
    """

    def __init__(self, rack_id: int, sip_id: int, cube_id: int, pe_id: int, cfg: AddressConfig) -> None:
        self.cfg = checked_config(cfg)
        self.rack_id = checks.whole(rack_id, "rack_id")
        self.sip_id = _index(sip_id, "sip_id", cfg.sip_count)
        self.cube_id = _index(cube_id, "cube_id", cfg.cubes_per_sip)
        self.pe_id = _index(pe_id, "pe_id", cfg.pes_per_cube)
        cube = f"sip {self.sip_id}, cube {self.cube_id}"
        pe = f"{cube}, pe {self.pe_id}"
        hbm, tcm, sram = (
            base_address(cfg, self.rack_id, self.sip_id, self.cube_id, self.pe_id, kind) for kind in MEM_KINDS
        )
        self._pools: dict[str, Pool] = {
            "hbm": Pool(f"the HBM slice of {pe}", hbm, cfg.hbm_slice_bytes),
            "tcm": Pool(
                f"the TCM of {pe}", tcm + cfg.tcm_scheduler_reserved_bytes, cfg.tcm_allocatable_bytes
            ),
            "sram": Pool(f"the SRAM of {cube}", sram, cfg.sram_bytes_per_cube),
        }
        self._join_cube()

    def _join_cube(self) -> None:
        cube = (id(self.cfg), self.rack_id, self.sip_id, self.cube_id)
        if (*cube, self.pe_id) in _in_use:
            _forget_cube(self.cfg, self.rack_id, self.sip_id, self.cube_id)
        for pe in range(self.cfg.pes_per_cube):
            if (neighbour := _in_use.get((*cube, pe))) is not None:
                self._pools["sram"] = neighbour._pools["sram"]
                break
        _in_use[(*cube, self.pe_id)] = self

    def __repr__(self) -> str:
        return (
            f"PEMemAllocator(rack_id={self.rack_id}, sip_id={self.sip_id}, cube_id={self.cube_id}, "
            f"pe_id={self.pe_id})"
        )

    def memory(self, mem_kind: str) -> Pool:
        """The memory "hbm", "tcm" or "sram", with its `used`, `total` and `free_blocks`."""
        return self._pools[checks.choice(mem_kind, "mem_kind", MEM_KINDS)]

    def alloc_hbm(self, nbytes: int) -> int:
        """The physical address of a new block in the PE's HBM slice."""
        return self._pools["hbm"].alloc(nbytes)

    def alloc_tcm(self, nbytes: int) -> int:
        """The physical address of a new block in the PE's TCM."""
        return self._pools["tcm"].alloc(nbytes)

    def alloc_sram(self, nbytes: int) -> int:
        """The physical address of a new block in the cube's SRAM."""
        return self._pools["sram"].alloc(nbytes)

    def free_hbm(self, pa: int, nbytes: int) -> None:
        """Give back a block from `alloc_hbm`."""
        self._pools["hbm"].free(pa, nbytes)

    def free_tcm(self, pa: int, nbytes: int) -> None:
        """Give back a block from `alloc_tcm`."""
        self._pools["tcm"].free(pa, nbytes)

    def free_sram(self, pa: int, nbytes: int) -> None:
        """Give back a block from `alloc_sram`."""
        self._pools["sram"].free(pa, nbytes)

    @property
    def hbm_used(self) -> int:
        """Bytes allocated in the PE's HBM slice."""
        return self._pools["hbm"].used

    @property
    def hbm_total(self) -> int:
        """Bytes in the PE's HBM slice."""
        return self._pools["hbm"].total

    @property
    def tcm_used(self) -> int:
        """Bytes allocated in the PE's TCM."""
        return self._pools["tcm"].used

    @property
    def tcm_total(self) -> int:
        """Bytes in the PE's TCM, less the scheduler's reserve."""
        return self._pools["tcm"].total

    @property
    def sram_used(self) -> int:
        """Bytes allocated in the cube's SRAM, by any of its PEs."""
        return self._pools["sram"].used

    @property
    def sram_total(self) -> int:
        """Bytes in the cube's SRAM."""
        return self._pools["sram"].total


def make_allocators(cfg: AddressConfig, rack_id: int = 0) -> dict[tuple[int, int, int], PEMemAllocator]:
    """An allocator for every PE of a rack, keyed by (sip, cube, pe). Each call starts with empty memories."""
    count = checked_config(cfg).sip_count * cfg.cubes_per_sip * cfg.pes_per_cube
    if count > MAX_ALLOCATORS:
        raise InputError(
            f"The configuration has {count:,} PEs, above the limit of {MAX_ALLOCATORS:,} allocators. "
            "Build a PEMemAllocator for just the PEs that hold a shard."
        )
    rack_id = checks.whole(rack_id, "rack_id")
    allocators = {}
    for sip, cube in itertools.product(range(cfg.sip_count), range(cfg.cubes_per_sip)):
        _forget_cube(cfg, rack_id, sip, cube)
        for pe in range(cfg.pes_per_cube):
            allocators[sip, cube, pe] = PEMemAllocator(rack_id, sip, cube, pe, cfg)
    return allocators


def _forget_cube(cfg: AddressConfig, rack: int, sip: int, cube: int) -> None:
    """Leave a cube's present allocators to themselves: later ones will not join their SRAM."""
    for pe in range(cfg.pes_per_cube):
        _in_use.pop((id(cfg), rack, sip, cube, pe), None)


def _index(value: object, what: str, count: int) -> int:
    index = checks.whole(value, what)
    if index >= count:
        raise InputError(f"{what} is {index}, outside the machine. It must be from 0 to {count - 1}.")
    return index
