from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from costmodel.placement import (
    AddressConfig,
    AllocationError,
    DPPolicy,
    ShardSpec,
    column_wise,
    decode_address,
    deploy_tensor,
    dtype_itemsize,
    free_tensor,
    make_allocators,
    resolve_dp_policy,
)
from schedules.errors import InputError

MIB = 1 << 20
KINDS = ("hbm", "tcm", "sram")


def deploy(allocators, policy="column_wise", **changes):
    placement = resolve_dp_policy(DPPolicy(pe=policy), (1024, 512), 2, 8, target_sip=1)
    arguments = {"name": "W", "shape": [1024, 512], "dtype": "fp16", "placement": placement}
    return deploy_tensor(allocators=allocators, **arguments | changes)


def state(allocators):
    return [
        (pe.memory(kind).used, pe.memory(kind).free_blocks) for pe in allocators.values() for kind in KINDS
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_deploy_and_free(cfg, allocators, kind):
    empty = state(allocators)
    handle = deploy(allocators, mem_kind=kind)
    assert (handle.name, handle.shape, handle.dtype, handle.itemsize) == ("W", (1024, 512), "fp16", 2)
    assert [(s.sip, s.cube, s.pe, s.nbytes, s.offset_bytes) for s in handle.shards] == [
        (1, 0, pe, MIB // 8, pe * MIB // 8) for pe in range(8)
    ]
    assert len({shard.pa for shard in handle.shards}) == 8
    assert {decode_address(shard.pa, cfg).mem_kind for shard in handle.shards} == {kind}
    assert allocators[1, 0, 3].memory(kind).used == (MIB if kind == "sram" else MIB // 8)
    free_tensor(handle, allocators)
    assert state(allocators) == empty


def test_nbytes_is_the_shapes_whatever_the_shards(allocators):
    assert deploy(allocators, "replicate").nbytes == MIB
    handle = deploy(allocators, placement=[ShardSpec(0, 0, 0, 0, np.int64(100))])
    assert (handle.nbytes, allocators[0, 0, 0].hbm_used) == (MIB, 100)
    assert type(handle.shards[0].pa) is int


def test_a_stale_handle_cannot_free_its_successor(allocators):
    old = deploy(allocators)
    free_tensor(old, allocators)
    with pytest.raises(AllocationError, match="freed already"):
        free_tensor(old, allocators)
    assert deploy(allocators) == old
    with pytest.raises(AllocationError, match="another allocation"):
        free_tensor(old, allocators)


def test_a_refused_free_frees_nothing(allocators):
    handle = deploy(allocators)
    allocators[1, 0, 7].free_hbm(handle.shards[7].pa, MIB // 8)
    before = state(allocators)
    for bad in (handle, replace(handle, shards=handle.shards[:1] * 2)):
        with pytest.raises(AllocationError, match='Tensor "W"'):
            free_tensor(bad, allocators)
    with pytest.raises(InputError, match="what deploy_tensor returned"):
        free_tensor("W", allocators)
    assert state(allocators) == before


specs = st.lists(
    st.builds(ShardSpec, st.just(0), *[st.integers(0, 1)] * 2, st.just(0), st.integers(1, 8)), max_size=8
)


@given(
    specs,
    specs,
    st.sampled_from(KINDS),
    st.sampled_from([ShardSpec(0, 0, 0, 0, 129), ShardSpec(9, 0, 0, 0, 1)]),
)
def test_a_failed_deploy_leaves_nothing(earlier, placement, kind, impossible):
    allocators = make_allocators(AddressConfig(1, 2, 2, 256, 2, 132, 4, 128))
    for handle in [deploy_tensor("a", (1,), "int8", [spec], allocators, kind) for spec in earlier][::2]:
        free_tensor(handle, allocators)
    before = state(allocators)
    with pytest.raises(InputError, match=r'Tensor "b": (No room|There is no allocator)'):
        deploy_tensor("b", (1,), "int8", [*placement, impossible], allocators, kind)
    assert state(allocators) == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dtype": "fp17"}, "not an element type"),
        ({"mem_kind": "dram"}, 'mem_kind is "dram"'),
        ({"name": None}, "name is None"),
        ({"shape": (4, -1)}, r"shape\[1\]"),
        ({"placement": column_wise((8, 8), 2, 8)}, "must be a ShardSpec"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(allocators, changes, message):
    before = state(allocators)
    with pytest.raises(InputError, match=message):
        deploy(allocators, **changes)
    assert state(allocators) == before


def test_an_allocator_under_the_wrong_key_is_refused(allocators):
    with pytest.raises(InputError, match="another PE's"):
        deploy(allocators | {(1, 0, 4): allocators[0, 0, 0]})


def test_element_types():
    names = ("fp16", "f16", "half", "bf16", "fp8", "int8", "float32")
    assert [dtype_itemsize(name) for name in names] == [2, 2, 2, 2, 1, 1, 4]
