import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedules import Builder, InputError, Span, build, format_schedule, verify
from schedules.collectives import Request
from schedules.network import Group
from schedules.steps.ordering import in_order
from schedules.steps.placing import Frame, Placement
from schedules.steps.schedule import Kind
from schedules.steps.table import StepTable


def builder(n=2):
    return Builder(Request("all_reduce", Group.flat(n)), follow_data=True)


@given(
    st.sampled_from(["ring", "hierarchical", "double_binary_tree", "in_network"]), st.permutations(range(24))
)
def test_in_order_undoes_any_order_of_whole_lanes(name, keys):
    schedule = build(name, ranks=(3, 2), chunks=2)
    shuffled = schedule.take(np.argsort(np.array(keys)[schedule.rank * 4 + schedule.lane], kind="stable"))
    ordered = in_order(shuffled)
    assert format_schedule(ordered) == format_schedule(schedule)
    assert (ordered.waits[:, 1] < ordered.waits[:, 0]).all()
    under_way = np.zeros((6, 6, 4), int)
    for kind, rank, peer, channel in zip(
        ordered.kind, ordered.rank, ordered.peer, ordered.channel, strict=True
    ):
        if kind == Kind.SEND and peer >= 0:
            under_way[rank, peer, channel] += 1
        elif kind == Kind.RECEIVE and peer >= 0:
            under_way[peer, rank, channel] -= 1
        assert under_way.min() >= 0
    if name == "in_network":
        assert ordered.kind.tolist() == [Kind.SEND] * 6 + [Kind.RECEIVE] * 6
    verify(ordered)


def test_in_order_moves_only_what_it_must():
    b = builder(3)
    b.receive(1, 0, 0)
    b.wait(2)
    b.send(0, 1, 0)
    b.wait(2)
    assert in_order(b.finish()).rank.tolist() == [2, 0, 1, 2]


def test_a_cycle_through_lanes_is_named():
    b = builder()
    b.wait(0, b.receive(0, 1, 0), lane=1)
    b.transfer(0, 1, 0, lane=1)
    b.send(1, 0, 0, lane=1, channel=0)
    with pytest.raises(InputError) as caught:
        in_order(b.finish())
    assert str(caught.value) == (
        "The schedule cannot finish: rank 0 waits at step 0 of lane 0 for rank 1, which waits at step 0 of "
        "lane 1 for rank 0, which waits at step 0 of lane 1 for its lane 0."
    )


def test_a_long_cycle_is_cut_short():
    b = builder(100)
    b.receive(b.ranks, (b.ranks - 1) % 100, 0)
    b.send(b.ranks, (b.ranks + 1) % 100, 0)
    with pytest.raises(InputError, match=r"for rank 92, and so on round a cycle of 100 waits\.$"):
        in_order(b.finish())


def test_one_rank_is_printed():
    assert format_schedule(build("ring", ranks=2), rank=1).splitlines() == [
        "all_reduce: ranks 2, steps 10, messages 4, pieces 2",
        "rank 1",
        "  reduce-scatter:",
        "      0  send piece 0 (1/2 of size) to rank 0",
        "      1  receive 1/2 of size from rank 0",
        "      2  reduce it into piece 1",
        "  all-gather:",
        "      3  send piece 1 (1/2 of size) to rank 0",
        "      4  receive 1/2 of size from rank 0 into piece 0",
    ]
    with pytest.raises(InputError, match="no rank 2"):
        format_schedule(build("ring", ranks=2), rank=2)


def test_a_placed_schedule_is_printed():
    steps = StepTable.of(build("chain", ranks=2, chunks=2))
    placed = Placement(8, [(steps, np.array([[6, 3]]))], Frame(home="hbm"))
    text = format_schedule(in_order(placed.expand()), rank=3)
    for part in (
        "rank 3, lane 1",
        "delay launch_latency",
        "load all of size from hbm",
        "send 1/2 of size to rank 6",
        "wait, after lane 0 step",
    ):
        assert part in text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: b.send(0, 3, 0), "rank 3 is outside"),
        (lambda b: b.send(-1, 0, 0), "rank -1 is outside"),
        (lambda b: b.send(1, 1, 0), "to itself"),
        (lambda b: b.send([0, 1], [1, 2, 0], 0), "cannot be paired"),
        (lambda b: b.send(0, 1, 0.5), "Divide with //"),
        (lambda b: b.send(0, 1, -1), "negative"),
        (lambda b: b.send(0, 1, Span(0, -1)), "no negative count"),
        (lambda b: b.send([0, 1], 2, [0, 0, 0]), "a piece or a row each"),
        (lambda b: b.send(0, 1, 0, fraction=np.nan), "not finite"),
        (lambda b: b.send(0, 1, 0, lane=-1), "a lane must be"),
        (lambda b: (b.wait(0), b.cut(2)), "before the first step"),
        (lambda b: (b.wait(0, b.wait(1)), b.finish()), "another rank"),
        (lambda b: b.forward([2, 0, 1], [1, 2, 0], 2, lambda k: Span(0, k + 1)), "same number"),
    ],
)
def test_the_builder_refuses_mistakes(call, message):
    with pytest.raises(InputError, match=message):
        call(builder(3))
