import pickle
from dataclasses import replace
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from costmodel.placement import (
    Address,
    AddressConfig,
    AllocationError,
    PEMemAllocator,
    decode_address,
    make_allocators,
)
from schedules.errors import InputError

MIB, GIB = 1 << 20, 1 << 30
KINDS = ("hbm", "tcm", "sram")


def test_totals_and_use(cfg):
    pe = PEMemAllocator(rack_id=0, sip_id=1, cube_id=2, pe_id=3, cfg=cfg)
    assert (pe.hbm_total, pe.tcm_total, pe.sram_total) == (6 * GIB, 12 * MIB, 32 * MIB)
    hbm, tcm, sram = pe.alloc_hbm(5 * GIB), pe.alloc_tcm(20), pe.alloc_sram(30)
    assert (pe.hbm_used, pe.tcm_used, pe.sram_used) == (5 * GIB, 20, 30)
    assert decode_address(hbm, cfg) == Address(0, 1, 2, 3, "hbm", 0)
    assert decode_address(tcm, cfg) == Address(0, 1, 2, 3, "tcm", 4 * MIB)
    assert decode_address(sram, cfg) == Address(0, 1, 2, None, "sram", 0)
    pe.free_hbm(hbm, 5 * GIB)
    pe.free_tcm(tcm, 20)
    pe.free_sram(sram, 30)
    assert (pe.hbm_used, pe.tcm_used, pe.sram_used) == (0, 0, 0)


def test_too_large_a_request_says_what_was_needed_and_what_is_free(allocators):
    with pytest.raises(AllocationError, match=r"need 7516192768 B \(7 GiB\).*\(6 GiB\) is free") as caught:
        allocators[0, 0, 0].alloc_hbm(7 * GIB)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.needed, error.free) == (7 * GIB, 6 * GIB)
    with pytest.raises(AllocationError, match="TCM"):
        allocators[0, 0, 0].alloc_tcm(12 * MIB + 1)


def test_first_fit_and_merging(allocators):
    pe = allocators[0, 0, 0]
    a, b, c, _ = (pe.alloc_hbm(n * GIB) for n in (2, 1, 1, 2))
    pe.free_hbm(a, 2 * GIB)
    pe.free_hbm(c, GIB)
    with pytest.raises(AllocationError, match=r"\(3 GiB\) is free.*largest free block.*\(2 GiB\)"):
        pe.alloc_hbm(3 * GIB)
    assert pe.alloc_hbm(GIB) == a  # Best fit would take c.
    pe.free_hbm(b, GIB)
    assert pe.alloc_hbm(3 * GIB) == a + GIB


def test_double_foreign_and_partial_frees_are_refused(allocators):
    pe, other = allocators[0, 0, 0], allocators[0, 0, 1]
    pa = pe.alloc_hbm(64)
    other.alloc_hbm(64)
    for free, address, nbytes, cause in [
        (other.free_hbm, pa, 64, "another memory"),
        (pe.free_tcm, pa, 64, "another memory"),
        (pe.free_hbm, pa, 32, "has 64 B"),
        (pe.free_hbm, pa + 32, 32, "no block starts"),
    ]:
        with pytest.raises(AllocationError, match=cause):
            free(address, nbytes)
    assert pe.hbm_used == other.hbm_used == 64
    pe.free_hbm(pa, 64)
    with pytest.raises(AllocationError, match="freed already"):
        pe.free_hbm(pa, 64)


def test_pes_built_one_by_one_share_their_cubes_sram(cfg):
    first = PEMemAllocator(0, 0, 0, 5, cfg)
    pa = first.alloc_sram(20 * MIB)
    second = PEMemAllocator(0, 0, 0, 1, cfg)
    assert second.sram_used == 20 * MIB
    with pytest.raises(AllocationError, match="SRAM"):
        second.alloc_sram(20 * MIB)
    assert second.alloc_sram(MIB) == pa + 20 * MIB
    for other_cube in [(1, 0, 0, 2), (0, 1, 0, 2), (0, 0, 1, 2)]:
        assert PEMemAllocator(*other_cube, cfg).sram_used == 0
    assert PEMemAllocator(0, 0, 0, 2, replace(cfg)).sram_used == 0


def test_sram_is_forgotten_with_its_allocators(cfg):
    PEMemAllocator(0, 0, 0, 0, cfg).alloc_sram(MIB)
    assert PEMemAllocator(0, 0, 0, 1, cfg).sram_used == 0


def test_one_config_serves_separate_sets_of_allocators(cfg):
    old = [PEMemAllocator(0, 0, 0, pe, cfg) for pe in (3, 4)]
    old[0].alloc_sram(1)
    new = [PEMemAllocator(0, 0, 0, pe, cfg) for pe in (3, 4)]
    new[0].alloc_sram(2)
    whole = make_allocators(cfg)
    whole[0, 0, 0].alloc_sram(4)
    assert [old[1].sram_used, new[1].sram_used, whole[0, 0, 7].sram_used] == [1, 2, 4]


@st.composite
def configs(draw):
    sips, cubes, pes = (draw(st.integers(1, 3)) for _ in range(3))
    hbm, tcm, sram = (draw(st.integers(0, 150)) for _ in range(3))
    slices, reserved = pes + draw(st.integers(0, 1)), draw(st.integers(0, tcm))
    return AddressConfig(sips, cubes, pes, hbm, slices, tcm, reserved, sram)


@given(configs(), st.integers(0, 1 << 32))
def test_live_blocks_never_overlap_and_freeing_all_restores_one_block(cfg, seed):
    random = Random(seed)
    pes = [pe for rack in (0, 1) for pe in make_allocators(cfg, rack).values()]
    live, held = [], set()
    for _ in range(400):
        if live and random.random() < 0.35:
            memory, pa, nbytes = live.pop(random.randrange(len(live)))
            memory.free(pa, nbytes)
            held -= set(range(pa, pa + nbytes))
            continue
        pe, kind, nbytes = random.choice(pes), random.choice(KINDS), random.randint(1, 20)
        memory = pe.memory(kind)
        starts = range(memory.base, memory.base + memory.total - nbytes + 1)
        lowest = next((pa for pa in starts if held.isdisjoint(range(pa, pa + nbytes))), None)
        if lowest is None:
            with pytest.raises(AllocationError):
                memory.alloc(nbytes)
            continue
        assert memory.alloc(nbytes) == lowest
        live.append((memory, lowest, nbytes))
        held |= set(range(lowest, lowest + nbytes))
        owner = (pe.rack_id, pe.sip_id, pe.cube_id, None if kind == "sram" else pe.pe_id, kind)
        for address in (decode_address(lowest, cfg), decode_address(lowest + nbytes - 1, cfg)):
            assert (address.rack, address.sip, address.cube, address.pe, address.mem_kind) == owner
    for memory, pa, nbytes in live:
        memory.free(pa, nbytes)
    for memory in (pe.memory(kind) for pe in pes for kind in KINDS):
        assert memory.used == 0
        assert memory.free_blocks == (((memory.base, memory.total),) if memory.total else ())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda cfg: replace(cfg, sip_count=0), "sip_count is 0"),
        (lambda cfg: replace(cfg, hbm_slices_per_cube=4), "slice of its own"),
        (lambda cfg: replace(cfg, tcm_bytes_per_pe=MIB), "more than"),
        (lambda cfg: PEMemAllocator(0, 2, 0, 0, cfg), "sip_id is 2, outside"),
        (lambda cfg: PEMemAllocator(0, 0, 0, 8, cfg), "pe_id is 8, outside"),
        (lambda cfg: PEMemAllocator(0, 0, 0, 0, cfg).alloc_hbm(0), "nbytes is 0"),
        (lambda cfg: make_allocators("sip6"), "from_machine"),
        (lambda cfg: make_allocators(replace(cfg, sip_count=10**9)), "limit"),
        (lambda cfg: decode_address(-1, cfg), "address is -1"),
        (lambda cfg: decode_address(0, AddressConfig(1, 1, 1, 0, 1, 0, 0, 0)), "no memory"),
    ],
)
def test_bad_input_is_named(cfg, call, message):
    with pytest.raises(InputError, match=message):
        call(cfg)
