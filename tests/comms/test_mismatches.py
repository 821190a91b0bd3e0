"""Ranks that disagree on a call."""

import json
from pathlib import Path

import pytest

from costmodel.comms.logs import tally
from costmodel.comms.logs.report import log_json, log_text
from tests.comms.lines import WORLD, call, init, rows


def steps(n, odd=None, counting=True):
    """`n` all-reduces on four ranks. `odd[rank, step]` is another call's arguments, or None for no line."""
    usual = {"name": "AllReduce", "count": 8}
    changes = {(r, at): (odd or {}).get((r, at), {}) for at in range(n) for r in range(4)}
    return [
        call(r, **usual | {"at": at * counting} | change)
        for (r, at), change in changes.items()
        if change is not None
    ]


def mismatches_in(log):
    return [(m["op_count"], [side["ranks"] for side in m["calls"]]) for m in log_json(log)["mismatches"]]


def test_the_command_names_the_rank_and_both_calls(cli):
    path = Path(__file__).parent / "files/ranks-disagree.log"
    text = cli("comms", path).stdout
    assert "rank 2 called all_gather of 4,096 fp32, where ranks 0-1, 3 called all_reduce" in text
    assert "hangs" in text and text.count("all_gather") == 1
    (mismatch,) = json.loads(cli("comms", path, "--json").stdout)["mismatches"]
    assert (mismatch["communicator"], mismatch["op_count"]) == ("c0", 1)
    sides = [(side["ranks"], side["collective"]) for side in mismatch["calls"]]
    assert sides == [([0, 1, 3], "all_reduce"), ([2], "all_gather")]


@pytest.mark.parametrize("counting", [True, False], ids=["by opCount", "by order"])
@pytest.mark.parametrize("change", [{"name": "Reduce"}, {"count": 9}, {"datatype": 2}, {"op": 2}])
def test_any_difference_in_a_call(read, change, counting):
    log = read([*WORLD, *steps(5, {(1, 3): change}, counting)])
    assert mismatches_in(log) == [(3 * counting, [[0, 2, 3], [1]])]
    assert rows(log) == [("all_reduce", 32, 5, [[0, 1, 2, 3]])]


def test_roots_must_agree_only_where_there_is_one(read):
    lines = [
        call(r, name, 8, r // 3, at=at)
        for at, name in enumerate(["AllReduce", "Broadcast"])
        for r in range(4)
    ]
    assert mismatches_in(read([*WORLD, *lines])) == [(1, [[0, 1, 2], [3]])]


def test_what_may_differ(read):
    same_bytes = [call(r, "AllGather", 8 << r % 2, datatype=7 - r % 2, at=1) for r in range(4)]
    own_reductions = [call(r, "AllReduce", 8, op=5 + r, at=2) for r in range(4)]
    sends = [call(0, "Send", 3, 1, at=3), call(1, "Recv", 3, 0, at=3)]
    after = [call(r, "AllReduce", 5, at=4 - r // 2) for r in range(4)]
    log = read([*WORLD, *same_bytes, *own_reductions, *sends, *after])
    assert mismatches_in(log) == [] and "Mismatches" not in log_text(log)


def test_a_line_that_the_log_lacks_is_no_hang(read):
    sized = {(r, at): {"count": at + 1} for r in range(4) for at in range(5)}
    log = read([*WORLD, *steps(5, sized | {(2, 1): None})])
    assert mismatches_in(log) == [] and any("c0 (rank 2: 4 of 5 calls)" in note for note in log.notes)


def test_without_op_counts_a_damaged_line_leaves_only_a_doubt(read):
    sized = {(r, at): {"count": at + 1} for r in range(4) for at in range(5)}
    log = read([*WORLD, *steps(5, sized | {(2, 1): {"count": "?"}}, counting=False)])
    assert mismatches_in(log) == [] and any("seem to disagree" in note for note in log.notes)


def test_op_counts_that_drift_apart(read):
    def drifting(*counts_of_rank_3):
        lines = [call(r, "AllReduce", count, at=k) for r in range(3) for k, count in enumerate((1, 2, 3))]
        lines += [call(3, "AllReduce", count, at=2 * k) for k, count in enumerate(counts_of_rank_3)]
        return read([*WORLD, *lines])

    assert mismatches_in(drifting(1, 2, 3)) == []
    assert mismatches_in(drifting(1, 2, 9)) == [(2, [[0, 1, 2], [3]])]
    lacking_a_line = drifting(1, 3, 4)
    assert mismatches_in(lacking_a_line) == [] and "seem to disagree" in lacking_a_line.notes[0]


def test_a_group_of_calls_in_another_order(read):
    lines = [call(r, "AllReduce", count, at=1) for r in range(4) for count in ((1, 2) if r else (2, 1))]
    assert mismatches_in(read([*WORLD, *lines])) == [(1, [[1, 2, 3], [0]])] * 2


def test_a_mismatch_deep_in_logs_of_a_rank_each(read, monkeypatch):
    monkeypatch.setattr(tally, "_BATCH", 100)
    lines = sorted(steps(700, {(0, 600): {"count": 1}}), key=lambda line: line.split()[0])
    assert mismatches_in(read([*WORLD, *lines])) == [(600, [[1, 2, 3], [0]])]


def test_communicators_are_compared_apart(read):
    pairs = [init(r, r % 2, 2, "0xb", tail=f"busId {{bus}} commId 0x{5 + r // 2}") for r in range(4)]
    lines = [call(r, "AllReduce", count, comm="0xb", size=2) for r, count in enumerate((1, 1, 2, 3))]
    assert [m["communicator"] for m in log_json(read([*WORLD, *pairs, *lines]))["mismatches"]] == ["c2"]


def test_without_inits_processes_are_named(read):
    assert "n0:101 called all_reduce of 9 fp32" in log_text(read(steps(2, {(1, 1): {"count": 9}})))


def test_a_long_list_is_cut_and_says_so(read):
    log = read([*WORLD, *steps(30, {(1, at): {"count": 9} for at in range(30)})])
    assert len(mismatches_in(log)) == 20 and "c0 has 17 more in the JSON" in log_text(log)
    assert any("Only the first 20" in note for note in log.notes)
