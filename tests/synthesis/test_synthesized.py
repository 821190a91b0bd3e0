import numpy as np
import pytest

import costmodel
import schedules
from schedules.synthesis import SYNTHESIZED
from validation import simulate


def machine(topology, shape, **more):
    level = {"name": "net", "topology": topology, "shape": shape, "bandwidth": "100 GB/s", "latency": "1 us"}
    return {"levels": [level | more]}


def study(on, collective="all_gather", **more):
    return {"machine": on, "collective": collective, "algorithm": "synthesized", "size": "1 GiB"} | more


@pytest.mark.parametrize("collective", SYNTHESIZED.collectives)
@pytest.mark.parametrize("name", ["synthesized", "synthesized_small"])
@pytest.mark.parametrize("ranks", [1, 2, (3, 2)])
def test_the_schedule_is_correct_and_the_same_on_every_run(name, collective, ranks):
    schedule = schedules.build(name, collective, ranks, chunks=2)
    schedules.verify(schedule)
    for other in (3, 4):  # These push it out of the cache.
        schedules.build(name, "broadcast", other, chunks=2)
    again = schedules.build(name, collective, ranks, chunks=2)
    assert np.array_equal(again.peer, schedule.peer) and np.array_equal(again.waits, schedule.waits)


def test_a_collective_that_it_lacks_is_refused_by_the_name_given():
    assert costmodel.sweep(study(machine("ring", 4), "gather")).reason[0] == "synthesized does not do gather"


@pytest.mark.parametrize("collective", ["all_gather", "reduce_scatter", "broadcast"])
def test_links_that_many_pairs_share_go_to_those_that_widen_the_cut(collective):
    row = simulate(study(machine("dragonfly", "2x2x3"), collective)).iloc[0]
    assert row.time_s < 1.1 * row.bound_s


def test_a_small_message_crosses_a_switched_network_once():
    time = costmodel.sweep(study(machine("fat_tree", "4x4"), size=32)).time_s[0]
    assert time == pytest.approx(4e-6, rel=0.01)


def test_auto_leaves_it_out():
    model = costmodel.compile(machine("mesh", "2x2"), collective="all_gather")
    assert model.algorithms and not any("synthesized" in name for name in model.algorithms)


def test_a_sweep_of_bandwidths_has_one_schedule_and_says_what_it_was_made_for():
    swept = study(machine("line", 3), sweep={"net.bandwidth": ["10 GB/s", "20 GB/s"]})
    with pytest.warns(UserWarning, match="one schedule, for net.bandwidth 100 GB/s"):
        slow, fast = costmodel.sweep(swept).time_s
    assert slow / fast == pytest.approx(2, rel=1e-3)


@pytest.mark.filterwarnings("error")
def test_a_swept_bandwidth_that_is_set_gets_a_schedule_of_its_own():
    ring = {"topology": "ring", "shape": 4, "bandwidth": "100 GB/s", "latency": "100 ns"}
    rings = study({"levels": [ring | {"name": "a"}, ring | {"name": "b"}]})
    swept, slow = rings | {"sweep": {"b.bandwidth": ["10 GB/s", "100 GB/s"]}}, {"b.bandwidth": "10 GB/s"}
    time = costmodel.sweep(swept, slow).time_s[0]
    assert time == costmodel.sweep(rings | slow).time_s[0] == pytest.approx(10.3e-3, rel=0.01)


def test_too_many_ranks_or_chunks_are_refused_before_any_work():
    with pytest.raises(costmodel.InputError, match="up to 1,024 ranks, and this one has 10,000"):
        costmodel.sweep(study(machine("torus", "100x100")))
    with pytest.raises(costmodel.InputError, match="Leave chunks out"):
        costmodel.sweep(study(machine("torus", "16x16"), chunks=1000))


UNEQUAL = [
    (0, 1, 400),
    (1, 2, 25),
    (2, 3, 200),
    (3, 4, 50),
    (4, 5, 400),
    (5, 0, 50),
    (1, 4, 100),
    (0, 2, 200),
]


@pytest.mark.parametrize(
    "on",
    [
        machine("torus", "3x3"),
        machine("mesh", "4x3", links=[{"from": 5, "to": 6, "failed": True}]),
        machine(
            "graph", 6, links=[{"from": a, "to": b, "bandwidth": f"{rate} GB/s"} for a, b, rate in UNEQUAL]
        ),
    ],
)
def test_large_messages_come_within_a_tenth_of_the_bound(on):
    gather, scatter, both = (
        simulate(study(on, collective)).iloc[0]
        for collective in ("all_gather", "reduce_scatter", "all_reduce")
    )
    assert gather.bound_s <= gather.time_s <= 1.1 * gather.bound_s
    assert scatter.bound_s <= scatter.time_s <= 1.1 * scatter.bound_s
    assert both.time_s <= 1.1 * (gather.bound_s + scatter.bound_s)


def test_a_small_message_takes_the_latency_of_the_farthest_pair_and_explain_names_the_bandwidths():
    explanation = costmodel.explain(study(machine("mesh", "3x3"), size=18))
    assert explanation.time_s == pytest.approx(4e-6, rel=1e-3)
    assert "The schedule was made for net.bandwidth 100 GB/s." in explanation.notes
