"""The weights of expert exchanges, against tokens that are really drawn and followed through the steps."""

from dataclasses import replace

import numpy as np
import pytest

from schedules import InputError, Routing, Span, VerificationError, build, run_on_buffers, verify
from schedules.algorithms import find
from schedules.checking import buffers
from schedules.collectives import Request
from schedules.routing import Reach
from schedules.steps.schedule import Kind

TOKENS = 6000


def draw_copies(routing, nodes, seed):
    """For each token and rank, how many of the token's experts the rank has."""
    rng, n = np.random.default_rng(seed), sum(nodes)
    rank_of = np.arange(routing.experts) // (routing.experts // n)
    node_of = np.arange(len(nodes)).repeat(nodes)[rank_of]
    is_in_pool = rng.random((TOKENS, len(nodes))).argsort(axis=1) < (routing.max_nodes or len(nodes))
    scores = rng.random((TOKENS, routing.experts)) * is_in_pool[:, node_of]
    chosen = rank_of[np.argsort(-scores, axis=1)[:, : routing.top_k]]
    return (chosen[:, :, None] == np.arange(n)).sum(axis=1)


@pytest.mark.parametrize("max_nodes", [None, 1, 2])
@pytest.mark.parametrize("nodes", [(3, 3, 3, 3), (4, 4, 3, 1)])
def test_shares_are_those_of_drawn_tokens(nodes, max_nodes):
    routing = Routing(4, 48, max_nodes)
    reach, copies = Reach(routing, nodes), draw_copies(routing, nodes, seed=0)
    np.testing.assert_allclose(reach.copies, copies.mean(axis=0), atol=0.04)
    np.testing.assert_allclose(reach.of_rank, (copies > 0).mean(axis=0), atol=0.02)
    assert reach.copies.sum() == pytest.approx(4)
    assert reach.of_node[0] == pytest.approx(copies[:, : nodes[0]].any(axis=1).mean(), abs=0.02)
    some = [0, 1, 5, 11]
    assert reach.any_of(some) == pytest.approx(copies[:, some].any(axis=1).mean(), abs=0.02)
    assert reach.any_but(some) == pytest.approx(np.delete(copies, some, 1).any(axis=1).mean(), abs=0.02)


def test_ranks_may_hold_a_fraction_of_an_expert():
    # Each of 8 experts is on 2 of the 16 ranks, and a token uses one copy. So it reaches 2 ranks exactly.
    assert Reach(Routing(2, 8), (16,)).of_rank.sum() == pytest.approx(2)
    assert Reach(Routing(8, 288), (8,) * 8).any_of(range(64)) == 1


def test_a_limit_too_low_for_top_k_counts_as_the_least_that_is_enough():
    # With two experts a node, a token's eight fill four nodes.
    assert Reach(Routing(8, 64, max_nodes=2), (1,) * 32).of_node.sum() == pytest.approx(4)


@pytest.mark.parametrize(
    ("name", "shape", "nodes"),
    [("forwarding", 12, (4, 4, 4)), ("forwarding", 12, (4, 4, 3, 1)), ("axis_forwarding", (2, 3, 2), None)],
)
def test_a_combine_weighs_the_rows_that_drawn_tokens_fill(monkeypatch, name, shape, nodes):
    group = build(name, "combine", shape).request.group
    request = Request("combine", replace(group, nodes=nodes or group.nodes), routing=Routing(4, 48, 2))
    schedule = find(name).build(request, follow_data=True)
    copies = np.array([draw_copies(request.routing, request.group.nodes, seed) for seed in range(12)])

    filled, step = {}, buffers._Interpreter._step

    def watched(self, row, rank, lane):
        if schedule.kind[row] == Kind.SEND:
            filled[row] = np.count_nonzero(self.read(rank, schedule.data.reads.at(row))) / TOKENS
        return step(self, row, rank, lane)

    monkeypatch.setattr(buffers._Interpreter, "_step", watched)
    # Each expert gives a 1 for each token that it got, so every token comes back as top_k.
    results = run_on_buffers(schedule, copies.transpose(2, 0, 1).reshape(12, -1))
    assert (np.array(results) == 4).all()
    weights = [schedule.amounts[schedule.amount[row]].count for row in filled]
    np.testing.assert_allclose(weights, list(filled.values()), atol=0.02, rtol=0.04)


@pytest.mark.parametrize("collective", ["dispatch", "combine"])
@pytest.mark.parametrize("name", ["forwarding", "axis_forwarding"])
def test_no_message_could_be_lighter(name, collective):
    schedule = build(name, collective, (3, 2, 2), chunks=2, routing=Routing(4, 48, 2))
    verify(schedule)
    for index in np.unique(schedule.amount[schedule.kind == Kind.SEND]):
        amounts = list(schedule.amounts)
        amounts[index] = amounts[index]._replace(count=0.999 * amounts[index].count)
        with pytest.raises(VerificationError, match=r"but carries traffic of .* request\.reach"):
            verify(replace(schedule, amounts=tuple(amounts)))


def test_an_all_to_all_does_not_pass_for_a_dispatch():
    def plain(b):
        b.cut(b.n)
        b.copy(b.ranks, Span(b.ranks), Span(b.output + b.ranks))
        for dst in map(b.shifted, range(1, b.n)):
            b.transfer(b.ranks, dst, Span(dst), Span(b.output + b.ranks))

    build(plain, "dispatch", 4, routing=Routing(top_k=1))
    with pytest.raises(VerificationError, match="carries traffic"):
        build(plain, "dispatch", 4, routing=Routing(top_k=2))


@pytest.mark.parametrize("routing", [(0, 8), (9, 8), (300, 1000), (2, 8, 0)])
def test_an_impossible_routing_is_refused(routing):
    with pytest.raises(InputError, match=r"top_k is|max_nodes is"):
        Routing(*routing)


def test_one_shot_is_an_all_reduce():
    schedule = build("one_shot", "all_reduce", 5)
    verify(schedule)
    np.testing.assert_equal(run_on_buffers(schedule, np.eye(5)), [np.ones(5)] * 5)
