"""The event engine against arithmetic, one timing rule at a time."""

import math
from fractions import Fraction

import numpy as np
import pytest
import simpy
from hypothesis import given
from hypothesis import strategies as st

from costmodel.inputs.expressions import name, number
from costmodel.programs.job import Detail
from costmodel.programs.operations import Transport
from schedules.errors import InputError, TooLarge
from schedules.network.streams import Team
from schedules.steps.schedule import LAUNCH, Kind
from validation.engine import Deadlock, EventEngine, layout
from validation.engine.sharing import Flow, Resource, fill
from validation.points import design_of


def run(steps, point=None, **job):
    return EventEngine(steps.job(**job)).run(point)


def ends(result, activity):
    return sorted(span.end for span in result.timeline if span.activity == activity)


def test_a_message_drains_at_its_slowest_link_and_then_waits_out_the_latencies(script):
    slow = [{"from": 1, "to": 2, "bandwidth": 2, "latency": 7}]
    steps = script("line", 4, {"bandwidth": 10, "latency": 3, "links": slow}, step_latency=1)
    steps.message(0, 3, 100)
    result = run(steps)
    assert result.parts == {"net.bandwidth": 100 / 2, "net.latency": 3 + 7 + 3, "step": 1}
    assert (result.time, result.bottleneck, result.contended) == (64, "net", False)


def test_a_channels_messages_drain_in_turn_but_fly_together(script):
    steps = script(level={"latency": 100})
    for size in (10, 0, 20):
        steps.message(0, 1, size)
    assert ends(run(steps), "read") == [110, 110, 130]


def test_a_flow_speeds_up_when_another_ends_and_slows_when_one_joins(script):
    steps = script("switch")
    steps.message(0, 3, 10)
    steps.add(Kind.DELAY, 1, 4)
    steps.message(1, 3, 2)
    result = run(steps)
    # Alone for 4 s, at half rate while the other moves its 2 bytes, and alone for the last 4 bytes.
    assert ends(result, "drain") == [4 + 2 * 2, 4 + 2 * 2 + 4]
    assert result.contended


def test_what_a_flow_held_back_elsewhere_leaves_goes_to_the_others(script):
    steps = script("switch", 5, {"bandwidth": 6})
    for lane, (src, dst, size) in enumerate([(0, 3, 60), (1, 3, 60), (2, 3, 60), (0, 4, 40)]):
        steps.message(src, dst, size, lane)
    # Three flows into rank 3 get 2 each, so the fourth gets 6 - 2 of rank 0's link, not half of it.
    assert ends(run(steps), "drain") == [40 / 4, 30, 30, 30]


@given(st.data())
def test_progressive_filling_gives_the_rates_of_exact_water_filling(data):
    bandwidths = data.draw(st.lists(st.integers(1, 50), min_size=2, max_size=6))
    route = st.sets(st.integers(0, len(bandwidths) - 1), min_size=1)
    routes = data.draw(st.lists(route, min_size=1, max_size=10))
    rates, rising = [Fraction(0)] * len(routes), set(range(len(routes)))

    def spare(link):
        return bandwidths[link] - sum(
            rate for rate, route in zip(rates, routes, strict=True) if link in route
        )

    while rising:
        used = {link for k in rising for link in routes[k]}
        rise = min(spare(link) / sum(link in routes[k] for k in rising) for link in used)
        rates = [rate + rise * (k in rising) for k, rate in enumerate(rates)]
        rising = {k for k in rising if all(map(spare, routes[k]))}

    links, env = [Resource(bandwidth, "") for bandwidth in bandwidths], simpy.Environment()
    flows = [Flow(1, {links[k]: 1 for k in route}, env.event()) for route in routes]
    for flow in flows:
        for link in flow.resources:
            link.flows[flow] = None
    fill([link for link in links if link.flows])
    assert [flow.rate for flow in flows] == pytest.approx(list(map(float, rates)), rel=1e-12)


def test_two_channels_between_one_pair_share_their_link(script):
    steps = script()
    steps.message(0, 1, 10)
    steps.message(0, 1, 10, lane=1, channel=1)
    result = run(steps)
    assert (ends(result, "drain"), result.contended) == ([20, 20], True)


def test_an_infinite_bandwidth_is_no_limit(script):
    steps = script(level={"latency": 5})
    steps.message(0, 1, 10)
    assert run(steps, {"net.bandwidth": math.inf}).time == 5


def test_a_fat_trees_uplink_is_pooled_and_oversubscribed(script):
    steps = script("fat_tree", "4x2", {"bandwidth": 10, "latency": 1, "oversubscription": 2})
    for member in range(4):
        steps.message(member, 4 + member, 100)
    assert run(steps).time == 4 * 100 / (4 * 10 / 2) + 4


MEMORY = {"bandwidth": 10, "slot_bandwidth": 5, "latency": 1}


def test_a_slot_is_written_beside_the_lane_and_read_in_it(script):
    steps = script(level={"bandwidth": 10}, memories={"sram": MEMORY})
    steps.add(Kind.DELAY, 1, 40)
    steps.message(0, 1, 100)
    steps.message(0, 1, 100)
    result = run(steps)
    assert ends(result, "write") == [10 + 21, 20 + 21]  # The second does not wait for the first.
    assert ends(result, "read") == [40 + 21, 40 + 21 + 21]


@pytest.mark.parametrize(("slots", "time"), [(1, 4 * 11), (2, 2 * 11 + 1), (4, 4 + 10), (None, 4 + 10)])
def test_slots_hold_back_the_sender(script, slots, time):
    steps = script(level={"latency": 10}, slots=slots)
    for _ in range(4):
        steps.message(0, 1, 1)
    assert run(steps).time == time


def test_slots_and_tensors_must_fit_in_each_copy(script):
    steps = script(memories={"sram": MEMORY | {"capacity": 100, "reserved": 30}}, slots=2)
    for src, size in [(0, 10), (0, 20), (0, 5), (2, 30)]:
        steps.message(src, 1, size)
    steps.message(1, 3, 70)
    assert run(steps).time < math.inf  # Rank 1 holds 2 x 20 + 1 x 30, and rank 3 holds 70.
    short = run(steps, {"sram.capacity": 99})
    assert (short.time, short.reason, short.bottleneck) == (math.inf, "the slots do not fit in sram", "")
    assert run(steps, resident={"sram": number(1)}).reason == "the tensors and slots do not fit in sram"


def test_without_slots_only_tensors_need_memory(script):
    steps = script(memories={"sram": MEMORY | {"capacity": 10}})
    steps.message(0, 1, 1000)
    assert run(steps, resident={"sram": number(10)}).reason == ""
    assert run(steps, resident={"sram": number(11)}).reason == "the tensors do not fit in sram"


def test_a_shared_memory_divides_its_bandwidth_and_caps_each_slot_access(script):
    steps = script(
        level={"bandwidth": 100}, memories={"sram": MEMORY | {"slot_bandwidth": 2, "shared": True}}
    )
    steps.message(0, 1, 100)
    steps.add(Kind.LOAD, 1, 10 + 80, "sram", lane=1)
    result = run(steps)
    # The load has all 10 B/s for a second, and then the 8 that the write cannot use.
    assert ends(result, "load") == [1 + 80 / 8 + 1]
    assert (result.time, result.contended) == (1 + 51 + 51, True)


@pytest.mark.parametrize(("second", "time", "contended"), [(Kind.STORE, 13, False), (Kind.LOAD, 23, True)])
def test_the_host_link_has_a_direction_for_loads_and_one_for_stores(script, second, time, contended):
    steps = script(host={"bandwidth": 10, "latency": 3})
    steps.add(Kind.LOAD, 0, 100, "host")
    steps.add(second, 1, 100, "host")
    result = run(steps)
    assert (result.time, result.contended, result.bottleneck) == (time, contended, "host")


def test_an_in_network_step_starts_with_its_last_member_and_holds_every_port(script):
    odd = [{"from": 2, "to": "switch", "bandwidth": 2, "latency": 9}]
    steps = script("switch", 3, {"bandwidth": 10, "latency": 1, "links": odd}, step_latency=4)
    steps.add(Kind.DELAY, 0, 1000)
    team = steps.table.stream(Team(np.arange(3)))
    for kind in (Kind.SEND, Kind.RECEIVE):
        for rank in range(3):
            steps.add(kind, rank, 100, team)
    result = run(steps)
    assert (ends(result, "read"), result.contended) == ([1000 + 100 / 2 + 9 + 9 + 4] * 3, False)


def test_lanes_run_side_by_side_and_wait_for_each_other(script):
    steps = script(reduce_bandwidth=4, compute_rate=2)
    computed = steps.add(Kind.COMPUTE, 0, 30, lane=1)
    steps.add(Kind.REDUCE, 0, 20)
    steps.add(Kind.COPY, 0, 1000, after=computed)
    steps.add(Kind.REDUCE, 0, 8)
    assert run(steps).parts == {"compute": 15, "reduce": 2}


def test_a_protocol_scales_bandwidths_and_adds_latencies_and_ramps(script):
    protocol = {"efficiency": 0.5, "net.efficiency": 0.8, "net.latency": 2, "net.ramp": 3}
    protocol |= {"launch_latency": 20, "step_latency": 200}
    level = {"bandwidth": 10, "latency": 1, "ramp": 6}
    steps = script("switch", 2, level, protocols={"ll": protocol}, launch_latency=10, step_latency=100)
    steps.add(Kind.DELAY, 0, 1, quantity=LAUNCH)
    steps.message(0, 1, 64)
    transport = Transport("ll", tuple((key, name(f"ll.{key}")) for key in protocol))
    assert run(steps, transports=(transport,)).parts == pytest.approx(
        {"launch": 30, "step": 300, "net.bandwidth": 64 / 4, "net.latency": 2 * 3 + math.sqrt(9 * 64 / 4)}
    )


def test_pieces_are_whole_elements_and_points_broadcast():
    machine = {"levels": [{"name": "net", "topology": "ring", "shape": 4, "bandwidth": 1, "latency": 0}]}
    study = {"machine": machine, "collective": "all_reduce", "algorithm": "ring", "dtype": "fp32", "size": 1}
    engine = EventEngine(design_of(study).jobs[0])
    priced = engine.price({"size": np.array([1, 16, 17]), "net.bandwidth": [[1], [2]]}, Detail.BREAKDOWN)
    assert priced.time.tolist() == [[6 * 4, 6 * 4, 6 * 8], [3 * 4, 3 * 4, 3 * 8]]
    assert priced.parts["net.bandwidth"].tolist() == priced.time.tolist()
    assert {priced.bottleneck.names[code] for code in priced.bottleneck.codes.flat} == {"net"}


def test_a_deadlock_is_reported_with_its_cycle(script):
    steps = script()
    steps.add(Kind.RECEIVE, 0, 1, 1)  # Rank 0 is stuck too, but is no part of the cycle.
    for rank, other in [(1, 2), (2, 1)]:
        steps.add(Kind.RECEIVE, rank, 1, other)
        steps.add(Kind.SEND, rank, 1, other)
    steps.add(Kind.SEND, 1, 1, 0)
    with pytest.raises(Deadlock, match="rank 1 waits at step 1 for rank 2, which waits at step 3 for rank 1"):
        run(steps)


def test_lanes_that_wait_for_each_other_are_a_deadlock(script):
    steps = script()
    steps.add(Kind.WAIT, 0, after=1)
    steps.add(Kind.WAIT, 0, lane=1, after=0)
    with pytest.raises(Deadlock, match="rank 0 lane 0 waits at step 0 for rank 0 lane 1") as caught:
        run(steps)
    assert caught.value.cycle == (0, 1)


@pytest.mark.parametrize(
    ("peer", "message"), [(1, "the sends number 0 and the receives 1"), (-1, "in-network")]
)
def test_a_receive_without_its_send_is_refused(script, peer, message):
    steps = script("switch")
    steps.add(Kind.RECEIVE, 0, 1, peer)
    with pytest.raises(InputError, match=message):
        run(steps)


@pytest.mark.parametrize("point", [{"net.bandwidth": 0}, {"net.latency": math.nan}, {LAUNCH: -1}])
def test_a_number_out_of_range_is_refused(script, point):
    steps = script()
    steps.add(Kind.DELAY, 0, 1, quantity=LAUNCH)
    steps.message(0, 1, 1)
    with pytest.raises(InputError, match=next(iter(point))):
        run(steps, point)


def test_a_schedule_too_large_to_simulate_is_refused(script, monkeypatch):
    monkeypatch.setattr(layout, "MAX_STEPS", 1)
    steps = script()
    steps.message(0, 1, 1)
    with pytest.raises(TooLarge, match="2 steps"):
        run(steps)
