import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from costmodel.placement import (
    DPPolicy,
    ShardSpec,
    column_wise,
    replicate,
    resolve_dp_policy,
    row_wise,
    tiled_column_major,
    tiled_row_major,
)
from costmodel.placement.splitting import POLICIES, TILED, Split, share, split_tensor
from schedules.errors import InputError

KIB, MIB = 1 << 10, 1 << 20
CASE = {"shape": (1024, 512), "itemsize": 2, "num_pe": 8}


def layout(shards):
    return [(s.local_pe, s.offset_bytes, s.nbytes) for s in shards]


def test_column_wise_splits_the_second_axis():
    shards = column_wise(**CASE)
    assert layout(shards) == [(i, i * 128 * KIB, 128 * KIB) for i in range(8)]
    assert [(s.rows, s.cols) for s in shards] == [(range(1024), range(64 * i, 64 * i + 64)) for i in range(8)]


def test_row_wise_splits_the_first_axis():
    shards = row_wise((1024, 512), 2, 8)
    assert layout(shards) == [(i, i * 128 * KIB, 128 * KIB) for i in range(8)]
    assert [(s.rows, s.cols) for s in shards] == [
        (range(128 * i, 128 * i + 128), range(512)) for i in range(8)
    ]


def test_each_replica_is_the_whole_tensor():
    assert layout(replicate(**CASE)) == [(i, 0, MIB) for i in range(8)]


@pytest.mark.parametrize(
    ("policy", "corners"),
    [
        (tiled_column_major, [(0, 0), (0, 128), (0, 256), (0, 384), (256, 0)]),
        (tiled_row_major, [(0, 0), (256, 0), (512, 0), (768, 0), (0, 128)]),
    ],
)
def test_tiles_are_dealt_round_robin(policy, corners):
    shards = policy(**CASE, tile_m=256, tile_k=128)
    assert layout(shards) == [(i % 8, i * 64 * KIB, 64 * KIB) for i in range(16)]
    assert [(s.rows.start, s.cols.start) for s in shards[:5]] == corners


def test_uneven_shapes_and_edge_tiles():
    assert [len(s.cols) for s in column_wise((3, 10), 2, 4)] == [3, 3, 2, 2]
    assert layout(row_wise((3, 10), 2, 8)) == [(0, 0, 20), (1, 20, 20), (2, 40, 20)]
    assert [s.nbytes for s in tiled_column_major((5, 3), 1, 2, 4, 2)] == [8, 4, 2, 1]


def test_shapes_that_are_not_matrices():
    assert row_wise((10,), 4, 2) == column_wise((10,), 4, 2) == column_wise((1, 10), 4, 2)
    assert row_wise((2, 3, 5), 4, 2) == row_wise((6, 5), 4, 2)
    assert layout(replicate((), 4, 2)) == [(0, 0, 4), (1, 0, 4)]
    assert row_wise((1 << 70, 1), 1, 2)[1].offset_bytes == 1 << 69


def test_the_default_policy_replicates():
    shards = resolve_dp_policy(DPPolicy(), shape=(4, 4), itemsize=2, num_pe=2, num_cubes=2, target_sip=3)
    assert shards == [ShardSpec(3, cube, pe, 0, 32, range(4), range(4)) for cube in (0, 1) for pe in (0, 1)]


def test_cubes_split_first_and_then_their_pes():
    assert resolve_dp_policy(DPPolicy("Row_Wise", "column_wise"), (4, 6), 2, 2, 2, 1) == [
        ShardSpec(1, 0, 0, 0, 12, range(0, 2), range(0, 3)),
        ShardSpec(1, 0, 1, 12, 12, range(0, 2), range(3, 6)),
        ShardSpec(1, 1, 0, 24, 12, range(2, 4), range(0, 3)),
        ShardSpec(1, 1, 1, 36, 12, range(2, 4), range(3, 6)),
    ]


def test_tiles_at_both_levels_reach_every_pe():
    policy = DPPolicy("tiled_row_major", "tiled_row_major", 2, 2)
    shards = resolve_dp_policy(policy, (4, 4), 1, 2, 2)
    assert [(s.cube, s.pe) for s in shards] == [(0, 0), (1, 0), (0, 1), (1, 1)]


def test_shares_work_on_whole_columns():
    lengths = np.arange(1, 30)
    start, stop = share(lengths[:, None], 6, np.arange(6))
    sizes = np.array([[len(piece) for piece in np.array_split(np.arange(n), 6)] for n in lengths])
    assert (stop == sizes.cumsum(axis=1)).all() and (stop - start == sizes).all()


@st.composite
def splits(draw):
    policy = draw(st.sampled_from(POLICIES))
    tile = [draw(st.integers(1, 9)) for _ in range(2)] if policy in TILED else []
    return Split(policy, draw(st.integers(1, 5)), *tile)


@given(st.tuples(st.integers(1, 20), st.integers(1, 20)), st.integers(1, 4), st.lists(splits(), max_size=4))
def test_shards_tile_the_tensor(shape, itemsize, levels):
    copies = {}
    for part in split_tensor(shape, itemsize, levels):
        assert all(0 <= index < level.count for index, level in zip(part.position, levels, strict=True))
        copy = tuple(i for i, level in zip(part.position, levels, strict=True) if level.policy == "replicate")
        copies.setdefault(copy, []).append(part)
    assert len(copies) == np.prod([level.count for level in levels if level.policy == "replicate"])
    for parts in copies.values():
        held, end = np.zeros(shape, int), 0
        for part in parts:
            held[np.ix_(part.rows, part.cols)] += 1
            assert part.nbytes == len(part.rows) * len(part.cols) * itemsize > 0
            assert part.offset_bytes == end
            end += part.nbytes
        assert (held == 1).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: column_wise((4, 0), 2, 2), r"shape\[1\] is 0"),
        (lambda: column_wise((4, 2.5), 2, 2), r"shape\[1\] is 2.5"),
        (lambda: column_wise("4x4", 2, 2), "tuple or a list"),
        (lambda: row_wise((4, 4), float("nan"), 2), "itemsize is nan"),
        (lambda: row_wise((4, 4), float("inf"), 2), "itemsize is inf"),
        (lambda: replicate((4, 4), 2, 0), "num_pe is 0"),
        (lambda: replicate((4, 4), 2, True), "num_pe is True"),
        (lambda: tiled_row_major((4, 4), 2, 2, 0, 1), "tile_m is 0"),
        (lambda: tiled_row_major((10**9, 10**9), 2, 2, 1, 1), "larger tiles"),
        (lambda: DPPolicy(pe="colum_wise"), 'Did you mean "column_wise"'),
        (lambda: DPPolicy(pe="tiled_row_major"), "needs tile_m and tile_k"),
        (lambda: DPPolicy(tile_m=2), "apply only to"),
        (lambda: resolve_dp_policy("row_wise", (4, 4), 2, 2), "DPPolicy"),
        (lambda: resolve_dp_policy(DPPolicy(), (4, 4), 2, 2, 1, -1), "target_sip is -1"),
        (lambda: ShardSpec(0, 0, 0, 0, 8, [0, 2]), r"range\(start, stop\)"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
