import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedules.communicator import Communicator, parse_mapping
from schedules.errors import InputError

FOUR = Communicator.world(4)


def test_split_orders_by_key():
    colors = [0, 1, 0, 1]
    groups = FOUR.split(colors, [4, 3, 2, 1])
    assert [groups[color].rank_of(rank) for rank, color in enumerate(colors)] == [1, 1, 0, 0]


def test_ties_go_to_the_parent_rank_not_the_world_rank():
    assert FOUR.subgroup([3, 1, 2]).split([0, 0, 0], [1, 1, -5])[0].members == (2, 3, 1)


def test_colours_ascend_and_none_leaves_a_rank_out():
    groups = FOUR.split([9, None, 2, 9], [0, None, 0, 0])
    assert [(color, group.members) for color, group in groups.items()] == [(2, (2,)), (9, (0, 3))]


def test_splits_nest_and_keep_their_devices():
    odd = Communicator.world(8, "7,6,5,4,3,2,1,0").split(np.arange(8) % 2)[1]
    inner = odd.split([0, 0, 1, 1], [0, 0, 1, 0])[1]
    assert (inner.members, inner.devices, inner.size) == ((7, 5), (0, 2), 2)


def test_a_mapping_is_indexed_by_world_rank():
    assert FOUR.subgroup([3, 0]).mapped([5, 5, 5, 8, 9]).devices == (8, 5)


def test_a_communicator_is_a_value():
    assert {FOUR, FOUR.subgroup(range(4)), Communicator([0, 1, 2, 3], np.arange(4))} == {FOUR}
    with pytest.raises(dataclasses.FrozenInstanceError):
        FOUR.members = (0,)


@pytest.mark.parametrize(
    "value",
    ["3,1,0", " 3, 1 ,0, ", 'export CUDA_VISIBLE_DEVICES="3,1,0"', "[3, 1, 0]", ["3", 1, 0.0], (3, 1, 0)],
)
def test_mapping_spellings(value):
    assert parse_mapping(value) == (3, 1, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Communicator.world(4, "0,2,1,2"), "Rank 1 and rank 3 are both on device 2"),
        (lambda: Communicator.world(0), "not 0"),
        (lambda: Communicator.world(10**12), "1 to 16,777,216"),
        (lambda: Communicator.world(True), "whole number"),
        (lambda: Communicator((0, 1), (0,)), "as many devices"),
        (lambda: Communicator((1, 1), (0, 1)), "Rank 1 is listed twice"),
        (lambda: FOUR.mapped("0,1"), "rank 3 has none"),
        (lambda: FOUR.split([0, 1]), "needs 4 colours, not 2"),
        (lambda: FOUR.split([0] * 4, [1]), "needs 4 keys, not 1"),
        (lambda: FOUR.split([0, 0, -1, 0]), "None leaves a rank out"),
        (lambda: FOUR.split([0, 0, 0.5, 0]), "whole number"),
        (lambda: FOUR.subgroup([]), "at least one"),
        (lambda: FOUR.subgroup([4]), "Rank 4 is outside"),
        (lambda: FOUR.subgroup([-1]), "no rank -1"),
        (lambda: FOUR.subgroup([2, 2]), "Rank 2 is listed twice"),
        (lambda: FOUR.subgroup([1]).rank_of(0), "World rank 0 is not in"),
        (lambda: parse_mapping(""), "no device"),
        (lambda: parse_mapping("0,,1"), "device numbers"),
        (lambda: parse_mapping("GPU-8932f937"), "UUID"),
        (lambda: parse_mapping({0: 1}), "a list of devices"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()


@given(st.text('0123456789,-[] "=x²') | st.lists(st.none() | st.floats() | st.integers() | st.text()))
def test_damaged_mappings_raise_only_input_error(value):
    try:
        devices = parse_mapping(value)
    except InputError:
        return
    assert all(type(device) is int and device >= 0 for device in devices)
