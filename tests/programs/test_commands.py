import pytest
from pytest import approx

from costmodel import InputError
from costmodel.commands import (
    KernelLaunchMsg,
    KernelRef,
    MemoryReadMsg,
    MemoryWriteMsg,
    ScalarArg,
    TensorArg,
    compile_messages,
    price,
)
from costmodel.placement import AddressConfig, DPPolicy, deploy_tensor, make_allocators, resolve_dp_policy
from schedules.steps.schedule import Kind


@pytest.fixture
def deploy(machine):
    allocators = make_allocators(AddressConfig.from_machine(machine))

    def on_one_node(shape, policy, memory="hbm", dtype="fp16", itemsize=2):
        placement = resolve_dp_policy(DPPolicy(pe=policy), shape, itemsize, 4)
        return deploy_tensor("t", shape, dtype, placement, allocators, memory).shards

    return on_one_node


def write(shard, **more):
    return MemoryWriteMsg(shard.sip, shard.cube, shard.pe, shard.pa, shard.nbytes, **more)


def launch(name, *args):
    args = [arg if isinstance(arg, ScalarArg) else TensorArg(arg) for arg in args]
    return KernelLaunchMsg(KernelRef(name, "builtin"), args)


def test_writes_share_the_host_link_and_a_read_follows_its_write(machine, deploy, engine):
    shards = deploy((1000, 400), "column_wise")
    writes = [write(shard, pattern="zero") for shard in shards]
    assert price(writes, machine, engine) == approx(2e-6 + 8e5 / 2e10 + 2e5 / 1e12)
    read = MemoryReadMsg(0, 0, 0, shards[0].pa, 200_000)
    assert price([writes[0], read], machine, engine) == approx(2 * (2e-6 + 2e5 / 2e10 + 2e5 / 1e12))
    assert price([], machine, engine) == 0


def test_the_address_says_which_memory(machine, deploy, engine):
    no_host = {key: value for key, value in machine.items() if key != "host"}
    assert price([write(deploy((1000, 400), "row_wise", "tcm")[1])], no_host, engine) == approx(2e5 / 4e12)


def test_a_launch_takes_the_longer_of_its_arithmetic_and_its_traffic(machine, deploy, engine):
    a, b = deploy((1000, 400), "replicate"), deploy((400, 400), "column_wise")
    c = deploy((1000, 400), "column_wise")
    gemm = [launch("gemm", a, b, c, ScalarArg("fp32", 1.0))]
    assert price(gemm, machine, engine) == approx(2 * 1000 * 400 * 100 / 1e13)
    assert price(gemm, machine | {"compute_rate": 1e15}, engine) == approx((8e5 + 8e4 + 2e5) / 1e12)
    assert price([launch("relu", c)], machine, engine) == approx(4e5 / 1e12)
    assert price([launch("add", c, c, c)], machine | {"compute_rate": 1e9}, engine) == approx(1e5 / 1e9)


def test_a_gemm_may_state_its_dimensions(machine, deploy):
    a, b = deploy((100, 40), "row_wise"), deploy((40, 60), "replicate")
    c = deploy((100, 60), "row_wise", dtype="fp32", itemsize=4)
    m, k, n = (ScalarArg("int32", size) for size in (100, 40, 60))
    schedule = compile_messages([launch("gemm", a, b, c, m, k, n)], machine).build()
    counts = [schedule.amounts[index].count for index in schedule.amount[schedule.kind == Kind.COMPUTE]]
    assert counts == [2 * 25 * 40 * 60] * 4
    with pytest.raises(InputError, match="give a 6,000 elements, but its shards hold 8,000 bytes"):
        price([launch("gemm", a, b, c, m, n, k)], machine)


def test_bad_messages_are_refused(machine, deploy):
    shards = deploy((8, 8), "row_wise")
    for message, cause in [
        (launch("gem", shards), 'Did you mean "gemm"'),
        (launch("gemm", shards), "three tensors"),
        (launch("add"), "needs some"),
        (KernelLaunchMsg(KernelRef("add", "bultin"), [TensorArg(shards)]), 'Did you mean "builtin"'),
        (write(shards[0], pattern="zer0"), 'Did you mean "zero"'),
        (write(shards[0], src_kind="patern"), 'Did you mean "pattern"'),
        (MemoryWriteMsg(0, 0, 1, shards[0].pa, 8), "is in the hbm of sip 0, cube 0, pe 0, not with"),
        (MemoryReadMsg(0, 0, 0, 0, 2**30 + 1), "run past the end"),
        (MemoryReadMsg(0, 2, 0, 0, 8), "cube is 2, outside the machine"),
        ("write", "is a str"),
    ]:
        with pytest.raises(InputError, match=rf"messages\[1\].*{cause}"):
            price([write(shards[0]), message], machine)
    tcm = make_allocators(AddressConfig.from_machine("sip6"))[0, 0, 0].alloc_tcm(8)
    with pytest.raises(InputError, match="scheduler's reserve"):
        price([MemoryWriteMsg(0, 0, 0, tcm - 8, 8)], "sip6")
