import pickle
from dataclasses import fields, replace

import pytest

from costmodel.commands import (
    KernelLaunchMsg,
    KernelRef,
    MemoryReadMsg,
    MemoryWriteMsg,
    ScalarArg,
    TensorArg,
    TensorArgShard,
)
from costmodel.placement import AddressConfig, DPPolicy, LocalShard, ShardSpec, TensorHandle, TensorShard
from schedules.errors import InputError

GEMM = KernelRef("gemm", "builtin")
SHARD = {"sip": 1, "cube": 2, "pe": 3, "pa": 4, "nbytes": 5, "offset_bytes": 6}
RECORDS = {
    LocalShard: {"local_pe": 1, "offset_bytes": 2, "nbytes": 3, "rows": range(1), "cols": range(3)},
    DPPolicy: {"cube": "row_wise", "pe": "column_wise"},
    ShardSpec: {"sip": 1, "cube": 2, "pe": 3, "offset_bytes": 4, "nbytes": 5},
    AddressConfig: {
        "sip_count": 1,
        "cubes_per_sip": 2,
        "pes_per_cube": 3,
        "hbm_bytes_per_cube": 40,
        "hbm_slices_per_cube": 5,
        "tcm_bytes_per_pe": 60,
        "tcm_scheduler_reserved_bytes": 7,
        "sram_bytes_per_cube": 8,
    },
    TensorShard: SHARD,
    TensorHandle: {
        "name": "W",
        "shape": [2, 3],
        "dtype": "fp16",
        "itemsize": 2,
        "shards": [TensorShard(**SHARD)],
    },
    MemoryWriteMsg: {"dst_sip": 1, "dst_cube": 2, "dst_pe": 3, "dst_pa": 4, "nbytes": 5, "pattern": "zero"},
    MemoryReadMsg: {"src_sip": 1, "src_cube": 2, "src_pe": 3, "src_pa": 4, "nbytes": 5},
    KernelRef: {"name": "gemm", "kind": "builtin"},
    TensorArgShard: SHARD,
    TensorArg: {"shards": [TensorArgShard(**SHARD)]},
    ScalarArg: {"dtype": "fp32", "value": 0.5},
    KernelLaunchMsg: {"kernel_ref": GEMM, "args": [TensorArg([]), ScalarArg("i32", 3)]},
}


@pytest.mark.parametrize("kind", RECORDS)
def test_records_are_frozen_and_hashable_by_position_or_keyword(kind):
    values = RECORDS[kind]
    record = kind(**values)
    assert len({record, kind(*values.values()), replace(record), pickle.loads(pickle.dumps(record))}) == 1
    for name in [*(field.name for field in fields(record)), "other"]:
        with pytest.raises(AttributeError):
            setattr(record, name, 0)


@pytest.mark.parametrize(
    ("kind", "msg_type"),
    [(MemoryWriteMsg, "memory_write"), (MemoryReadMsg, "memory_read"), (KernelLaunchMsg, "kernel_launch")],
)
def test_messages_carry_their_type_and_ids(kind, msg_type):
    message = kind(correlation_id="c0", request_id="r0", **RECORDS[kind])
    assert (message.msg_type, message.correlation_id, message.request_id) == (msg_type, "c0", "r0")


def test_default_kinds():
    assert MemoryWriteMsg(0, 0, 0, 0, 8, "zero").src_kind == "pattern"
    assert (TensorArg([]).arg_kind, ScalarArg("fp16", 1).arg_kind) == ("tensor", "scalar")


def test_a_handles_shards_make_a_tensor_argument():
    assert TensorArg([TensorShard(**SHARD)]).shards == (TensorArgShard(**SHARD),)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MemoryWriteMsg(0, 0, 0, 0, -8, "zero"), "MemoryWriteMsg.nbytes is -8"),
        (lambda: MemoryWriteMsg(0, 0, 0, 0, 8, [0]), "pattern is"),
        (lambda: MemoryReadMsg("c0", "r0", 0, 0, 8), "src_sip is 'c0'"),
        (lambda: MemoryReadMsg(0, 0, 0, 0, 8, msg_type="memory_write"), 'always "memory_read"'),
        (lambda: KernelRef("", "builtin"), "KernelRef.name"),
        (lambda: KernelLaunchMsg("gemm", []), r"KernelRef\(name, kind\)"),
        (lambda: KernelLaunchMsg(GEMM, [3]), "TensorArg or ScalarArg"),
        (lambda: TensorArg([ShardSpec(0, 0, 0, 0, 8)]), "is a ShardSpec"),
        (lambda: ScalarArg("fp17", 1), "not an element type"),
        (lambda: ScalarArg("fp16", "1"), "must be a number"),
    ],
)
def test_bad_messages_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
