"""The closed forms against shards that are listed one by one, and against real data."""

import functools
import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import costmodel
from costmodel.inputs.expressions import Scope, evaluate
from costmodel.placement import (
    AddressConfig,
    AllocationError,
    DPPolicy,
    deploy_tensor,
    make_allocators,
    resolve_dp_policy,
)
from costmodel.placement.splitting import POLICIES, TILED, Split, split_tensor
from costmodel.studies import load_study
from costmodel.workloads.structures import Structures
from schedules.steps.schedule import Kind

LEVELS = {"pe": 3, "cube": 2}
MACHINE = {
    "levels": [
        {"name": name, "topology": "full", "shape": size, "bandwidth": 1e9, "latency": 0}
        for name, size in LEVELS.items()
    ]
}
GROUPS = {"tp": 2, "dp": 3}
sizes = st.integers(1, 45)
policies = st.sampled_from(POLICIES)
layouts = st.tuples(st.booleans(), policies, policies, st.tuples(st.integers(1, 4), st.integers(1, 4)))


def masks(layout, shape):
    """Which elements each rank holds. A layout goes by groups or levels, with the outer policy first."""
    by_groups, *names, tile = layout
    counts = list((GROUPS if by_groups else LEVELS).values())[::-1]
    splits = [Split(name, n, *(tile if name in TILED else ())) for name, n in zip(names, counts, strict=True)]
    held = np.zeros((6, *shape), bool)
    for part in split_tensor(shape, 2, splits):
        held[np.ravel_multi_index(part.position, counts)][np.ix_(part.rows, part.cols)] = True
    return held


@functools.cache
def reshard_job(old, new, shape=("m", "n")):
    tensors = {
        name: {
            "shape": shape,
            "placement": dict(zip(GROUPS if by_groups else LEVELS, (inner, outer), strict=True)),
            "tile": tile,
        }
        for name, (by_groups, outer, inner, tile) in (("x", old), ("y", new))
    }
    study = {"machine": MACHINE, "groups": GROUPS, "let": {"m": 1, "n": 1}, "tensors": tensors}
    (job,) = Structures(load_study(study | {"program": [{"reshard": "x", "to": "y"}]})).designs[()].jobs
    return job, job.build()


def messages(job, schedule, point):
    scope = Scope(job.definitions, point)
    for step in np.flatnonzero(schedule.kind == Kind.SEND):
        amount = schedule.amounts[schedule.amount[step]]
        size = amount.count * evaluate(job.quantities[amount.quantity].value, scope)
        yield int(schedule.rank[step]), int(schedule.peer[step]), size


def check_at_shapes(old, new, shapes):
    """Tiled nestings have thousands of formulas, so they are worked out once, for all the shapes."""
    m, n = np.array(shapes).T
    sent = list(messages(*reshard_job(old, new), {"m": m, "n": n}))
    for k, shape in enumerate(shapes):
        check_reshard(old, new, shape, [(a, b, np.broadcast_to(size, m.shape)[k]) for a, b, size in sent])


def check_reshard(old, new, shape, sent):
    data = np.arange(math.prod(shape)).reshape(shape)
    had, needs = masks(old, shape), masks(new, shape)
    memory = np.where(had, data, -1)
    for sender, receiver, size in sent:
        carried = had[sender] & needs[receiver]
        assert size == 2 * carried.sum()
        assert (memory[receiver][carried] == -1).all(), "sent twice, or to a rank that has it"
        memory[receiver][carried] = memory[sender][carried]
    assert (memory == data)[needs].all()
    assert sum(size for *_, size in sent) == 2 * (needs & ~had).sum()


@given(layouts, layouts, st.lists(st.tuples(sizes, sizes), min_size=3, max_size=5))
def test_one_schedule_delivers_every_element_once_at_any_dimensions(old, new, shapes):
    check_at_shapes(old, new, shapes)


@pytest.mark.parametrize("outer, inner", list(itertools.product(POLICIES, POLICIES)))
def test_every_nesting_of_policies(outer, inner):
    old, new = (False, outer, inner, (4, 3)), (True, inner, outer, (2, 5))
    check_at_shapes(old, new, [(1, 1), (2, 7), (23, 31), (48, 30)])


@given(layouts, layouts, sizes, sizes)
def test_a_shape_in_plain_numbers_has_no_empty_message(old, new, m, n):
    sent = list(messages(*reshard_job(old, new, (m, n)), {}))
    check_reshard(old, new, (m, n), sent)
    assert all(size > 0 for *_, size in sent)


def test_dimensions_written_as_multiples_share_one_size_of_message():
    old, new = (False, "row_wise", "row_wise", (1, 1)), (False, "column_wise", "column_wise", (1, 1))
    job, schedule = reshard_job(old, new, ("6 * ceil(m / 6)", "ceil(n / 6) * 6"))
    assert len(set(schedule.amount[schedule.kind == Kind.SEND])) == 1
    check_reshard(old, new, (12, 30), list(messages(job, schedule, {"m": 7, "n": 30})))


def test_copies_of_the_source_send_only_within_their_own_cube():
    old, new = (False, "replicate", "row_wise", (1, 1)), (False, "replicate", "replicate", (1, 1))
    pairs = {(a, b) for a, b, _ in messages(*reshard_job(old, new), {"m": 9, "n": 9})}
    assert pairs == {(a, b) for a in range(6) for b in range(6) if a != b and a // 3 == b // 3}


MEMORIES = {
    "hbm": {"bandwidth": 1e9, "capacity": 2000, "reserved": 100, "per": "cube"},
    "tcm": {"bandwidth": 1e9, "capacity": 900, "reserved": 200, "per": "pe"},
    "sram": {"bandwidth": 1e9, "capacity": 1700, "per": "cube"},
}


@given(st.lists(st.tuples(policies, policies, st.sampled_from(list(MEMORIES))), min_size=1, max_size=3))
def test_the_check_on_columns_agrees_with_the_allocator(drawn):
    machine = MACHINE | {"memories": MEMORIES}
    tensors = {
        f"t{k}": {
            "shape": ["m", "n"],
            "placement": {"cube": cube, "pe": pe},
            "tile": [4, 3],
            "memory": memory,
        }
        for k, (cube, pe, memory) in enumerate(drawn)
    }
    model = costmodel.compile(machine, tensors=tensors, program=[{"write": "t0"}], let={"m": 1, "n": 1})
    cfg = AddressConfig.from_machine(machine)

    def allocates(shape):
        allocators = make_allocators(cfg)
        try:
            for cube, pe, memory in drawn:
                policy = DPPolicy(cube, pe, *((4, 3) if {cube, pe} & set(TILED) else ()))
                deploy_tensor(
                    "t", shape, "fp16", resolve_dp_policy(policy, shape, 2, 3, 2), allocators, memory
                )
        except AllocationError:
            return False
        return True

    for n in (13, 23):
        fits = np.isfinite(model.evaluate({"m": np.arange(1, 400), "n": n}))
        last = int(fits.argmin())  # The rows of the last shape that fits, before the first that does not.
        assert last > 0
        assert allocates((last, n))
        assert not allocates((last + 1, n))
