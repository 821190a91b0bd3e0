from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedules import Builder, InputError, Span, VerificationError, build, run_on_buffers, verify
from schedules.algorithms import find
from schedules.checking import causality
from schedules.collectives import Request
from schedules.errors import TooLarge
from schedules.network import Group
from schedules.steps.schedule import Kind


def written(*calls, collective="all_reduce", n=2, pieces=1, **more):
    """A schedule from calls such as `("send", 0, 1, 0, {"lane": 1})`. With one piece, scratch starts at 2."""
    b = Builder(Request(collective, Group.flat(n), **more), follow_data=True)
    b.cut(pieces)
    for method, *args in calls:
        options = args.pop() if isinstance(args[-1], dict) else {}
        getattr(b, method)(*args, **options)
    return b.finish()


ADD, LANE = {"reduce": True}, {"lane": 1}
SWAP = ("transfer", [0, 1], [1, 0], 0, ADD)
TO_1 = ("transfer", 0, 1, 0)
BROADCAST = {"collective": "broadcast"}

WRONG = {
    "Rank 0: piece 0, which no step writes, ends without the contribution of rank 1": written((*TO_1, ADD)),
    "Rank 0, step 2: piece 0, last written here, ends without the contribution of rank 2": written(SWAP, n=3),
    "Rank 0, step 5: it counts ranks 0 and 1 twice in piece 0": written(SWAP, SWAP),
    "Rank 0, step 2: it adds input piece 1 to input piece 0": written(
        ("transfer", [0, 1], [1, 0], Span(0, 2), Span(1, 2), ADD), pieces=2
    ),
    "piece 0, last written here, ends as input piece 1 of rank 0, but should be input piece 0": (
        written(("transfer", 0, 1, [0, 1], [1, 0]), pieces=2, **BROADCAST)
    ),
    "Rank 1 ends without piece 0: no step writes it": written(**BROADCAST),
    "Rank 0, step 0: it reads scratch piece 0, which nothing has set": written(("transfer", 0, 1, 2)),
    "Rank 1, step 1: it reads piece 0, which nothing has set": written((*TO_1, ADD), **BROADCAST),
    "it takes piece 1 from the switch": written(("stream", 0, 1), pieces=2),
    "Rank 1, step 0: it receives 1 piece, but rank 0 sends 2 pieces at step 0": written(
        ("transfer", 0, 1, [0, 1], 0), pieces=2
    ),
    "it receives all of size, but rank 0 sends 0.5 x size": written(
        ("send", 0, 1, 0, {"fraction": 0.5}), ("receive", 1, 0, 0)
    ),
    "Rank 0, step 0: it reads 2 pieces and writes 1": written(("copy", 0, [0, 1], 4), pieces=2),
    "rank 0 sends to rank 1 at step 0, and no receive matches": written(("send", 0, 1, 0)),
    "rank 1 receives from rank 0 at step 1, and no send matches": written(TO_1, ("receive", 1, 0, 0)),
    "rank 0 waits at step 0 for rank 1, which waits at step 0 for rank 0": written(
        ("receive", [0, 1], [1, 0], 0), ("send", [0, 1], [1, 0], 0)
    ),
    "step 0 of lane 1: it sends to rank 1 on channel 0, as lane 0 does too": written(
        TO_1, ("send", 0, 1, 0, {"lane": 1, "channel": 0}), ("receive", 1, 0, 0)
    ),
    "it receives from rank 0 on channel 0, as lane 0 does too": written(
        TO_1, ("send", 0, 1, 0), ("receive", 1, 0, 0, {"lane": 1, "channel": 0})
    ),
    "Rank 1, step 0 of lane 1: it writes piece 0, which step 0 of lane 0 writes": written(
        TO_1, (*TO_1, LANE)
    ),
    "it reads piece 0, which step 0 of lane 0 writes": written(
        TO_1, ("transfer", 1, 2, 0, LANE), n=3, **BROADCAST
    ),
    "it adds to piece 0, which step 0 of lane 0 reads": written(
        ("send", [0, 1], [1, 0], 0), ("receive", [0, 1], [1, 0], 0, {**ADD, **LANE, "channel": 0})
    ),
    "multiple of 2 pieces, not 3": written(collective="all_gather", pieces=3),
    "Rank 0 leaves the barrier without hearing from rank 1": written(
        ("transfer", [0, 1, 2], [1, 2, 0], 0), collective="barrier", n=3
    ),
    "Rank 2 leaves the barrier without hearing from rank 0": written(
        ("transfer", [1, 2], 0, 0),
        TO_1,
        ("transfer", 2, 1, 0),
        ("transfer", 1, 2, 0, LANE),
        collective="barrier",
        n=3,
    ),
    "weighs 1/2 of size, but carries traffic of 0.9 x size": written(
        ("transfer", 0, 1, 1, 2), collective="all_to_all", pieces=2, traffic=((0, 0.9), (0, 0))
    ),
}


@pytest.mark.parametrize("message", WRONG)
def test_each_guard_fires(message):
    with pytest.raises(VerificationError) as caught:
        verify(WRONG[message])
    assert message in str(caught.value)


def ordered_by_a_message(reply_lane):
    """Rank 1 stores piece 0 in lane 0 and reads it in lane 1. Only rank 0's reply can put those in order."""
    return written(
        TO_1,
        ("transfer", 1, 0, 0, 2),
        ("send", 0, 1, 0, {"lane": reply_lane, "channel": 1}),
        ("receive", 1, 0, 2, LANE),
        ("transfer", 1, 2, 0, LANE),
        n=3,
        **BROADCAST,
    )


@pytest.mark.parametrize("entries", [1, 2**27])
def test_order_through_messages_counts_however_the_clocks_are_split(monkeypatch, entries):
    monkeypatch.setattr(causality, "_MAX_CLOCK_ENTRIES", entries)
    verify(ordered_by_a_message(reply_lane=0))
    with pytest.raises(VerificationError, match="neither waits for the other"):
        verify(ordered_by_a_message(reply_lane=1))


def test_reductions_from_unordered_lanes_commute():
    schedule = written(
        ("transfer", 1, 0, 0, ADD), ("transfer", 2, 0, 0, ADD | LANE), collective="reduce", n=3
    )
    verify(schedule)
    assert run_on_buffers(schedule, [[1], [10], [100]])[0] == [111]


def test_a_wrong_sum_that_reaches_no_result_is_no_fault():
    schedule = written(SWAP, ("copy", 0, 0, 2), ("reduce", 0, 0, 2))
    verify(schedule)
    assert run_on_buffers(schedule, [[1], [10]]) == [[11], [11]]


def test_a_pipeline_without_its_waits_races():
    schedule = build("hierarchical", ranks=(2, 2), chunks=2)
    with pytest.raises(VerificationError, match="neither waits"):
        verify(replace(schedule, waits=schedule.waits[:0]))


@given(st.sampled_from(["ring", "halving_doubling", "bruck", "chain", "lrab", "in_network"]), st.data())
def test_both_checks_notice_any_missing_step(name, data):
    schedule = build(name, ranks=(3, 2))
    lost = data.draw(st.sampled_from(np.flatnonzero(schedule.kind != Kind.WAIT).tolist()))
    broken = schedule.take(np.delete(np.arange(len(schedule)), lost))
    with pytest.raises(VerificationError):
        verify(broken)
    x = np.random.default_rng(0).integers(1, 10**9, (6, 12))
    with pytest.raises((InputError, AssertionError)):
        np.testing.assert_equal(run_on_buffers(broken, x), [x.sum(axis=0)] * 6)


@pytest.mark.parametrize("check", [verify, lambda schedule: run_on_buffers(schedule, [[1], [2]])])
def test_checks_need_the_pieces(check):
    with pytest.raises(InputError, match="follow_data"):
        check(find("ring").build(Request("all_reduce", Group.flat(2))))


def test_a_huge_cut_is_refused_at_once():
    with pytest.raises(TooLarge):
        verify(written(pieces=2**40, **BROADCAST))
    with pytest.raises(TooLarge):
        written(("transfer", 0, 1, Span(0, 2**40)), pieces=2**40)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([[1, 2]], "need 2 inputs"),
        ([[1, 2], [1]], "one length"),
        ([[1], [1]], "multiple of 2"),
        ([None] * 2, "arrays"),
    ],
)
def test_buffers_of_the_wrong_shape_are_refused(inputs, message):
    with pytest.raises(InputError, match=message):
        run_on_buffers(build("ring", "reduce_scatter", 2), inputs)


def test_a_run_leaves_its_inputs_alone():
    x = np.ones((3, 6))
    run_on_buffers(build("ring", ranks=3), x)
    assert (x == 1).all()
