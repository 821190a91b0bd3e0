"""Max-min fair rates of two and three flows, worked by hand, and the times that the solver makes of them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from costmodel.timing.contention import max_min
from costmodel.timing.contention.solver import NOTHING, Delays, FlowGraph, Flows, Numbers, Solver
from schedules.arrays import Ragged


def ragged(lists):
    return Ragged.from_lengths(np.array([len(each) for each in lists]), np.concatenate(lists).astype(int))


class Links:
    """Flows on `routes` of links that have `capacities`."""

    def __init__(self, capacities, routes, limits=None):
        crossed, self.n_flows = ragged(routes), len(routes)
        self.state = max_min.new_sharing(crossed)
        max_min.clear(self.state, self.n_flows)
        self.state.use[:] = 1 / np.array(capacities, float)[crossed.values]
        alone = [min(capacities[link] for link in route) for route in routes]
        self.state.limit[: self.n_flows] = np.minimum(alone, limits or np.inf)

    def rates(self, starting=(), ending=()):
        for flow in ending:
            max_min.remove_flow(self.state, flow)
        for flow in starting:
            max_min.add_flow(self.state, flow)
        with np.errstate(all="ignore"):
            for flow in self.state.changed_flows[: max_min.update_rates(self.state)]:
                max_min.accept_rate(self.state, flow)
        return self.state.rate[: self.n_flows].tolist()


@pytest.mark.parametrize(
    ("capacities", "routes", "limits", "rates"),
    [
        pytest.param([10], [[0], [0]], None, [5, 5], id="two halve a link"),
        pytest.param([10, 4], [[0], [1]], None, [10, 4], id="two that do not meet"),
        pytest.param([10, 2], [[0], [0, 1]], None, [8, 2], id="one takes what the other cannot"),
        pytest.param([10], [[0], [0]], [1, 10], [1, 9], id="one is at its own limit"),
        pytest.param([10, 10], [[0, 1], [0], [1]], None, [5, 5, 5], id="one long flow and two short"),
        pytest.param([10, 4], [[0, 1], [0], [1]], None, [2, 8, 2], id="the narrow link fills first"),
        pytest.param([9, 2], [[0], [0], [0, 1]], None, [3.5, 3.5, 2], id="two share what the third leaves"),
    ],
)
def test_rates(capacities, routes, limits, rates):
    assert Links(capacities, routes, limits).rates(starting=range(len(routes))) == pytest.approx(rates)


def test_a_flow_that_ends_speeds_up_its_neighbour_which_slows_the_next():
    links = Links([10, 4], [[0, 1], [0], [1]])
    assert links.rates(starting=[0, 1, 2]) == pytest.approx([2, 8, 2])
    assert links.rates(ending=[2])[:2] == pytest.approx([4, 6])
    assert links.rates(starting=[2]) == pytest.approx([2, 8, 2])


@given(
    st.lists(st.integers(1, 20), min_size=4, max_size=4),
    st.lists(st.lists(st.integers(0, 3), min_size=1, unique=True), min_size=2, max_size=8),
)
def test_every_flow_has_a_full_link_on_which_no_other_is_faster(capacities, routes):
    links = Links(capacities, routes)
    for flow in range(len(routes)):  # One at a time, so that each update keeps part of the last.
        rates = links.rates(starting=[flow])
    on_link = [[r for r, route in zip(rates, routes, strict=True) if link in route] for link in range(4)]
    assert all(
        sum(of_link) <= capacity * (1 + 1e-9) for of_link, capacity in zip(on_link, capacities, strict=True)
    )
    for rate, route in zip(rates, routes, strict=True):
        full = [link for link in route if sum(on_link[link]) == pytest.approx(capacities[link])]
        assert any(rate == pytest.approx(max(on_link[link])) for link in full)


def test_the_solver_speeds_a_flow_up_when_another_ends():
    """Flows of 10, 20 and 60 bytes share 10 B/s. They end at 3 s, 3 + 2 s and 5 + 4 s."""
    no_delays = Delays(np.zeros(1, int), np.zeros(1, int), np.zeros(0, int), np.zeros(0))
    zeros = np.zeros(3, int)
    flows = Flows(zeros, np.array([10.0, 20, 60]), zeros - 1, ragged([[0]] * 3), np.ones(3), zeros)
    numbers = Numbers(np.zeros((1, 0)), sizes=np.ones((1, 1)), per_byte=np.full((1, 1), 0.1))
    for flow, seconds in enumerate([3, 5, 9]):
        inputs, work = ragged([[], [0], [0], [0], [1 + flow]]), np.array([NOTHING, 0, 1, 2, NOTHING])
        time, _ = Solver(FlowGraph(inputs, work, no_delays, flows)).solve(numbers, budget=10**6)
        assert time == pytest.approx([seconds])
