import itertools
import random

import numpy as np
import pytest
from hypothesis import assume, given

import costmodel
from validation import simulate
from validation.strategies import studies

GB = 1e9


def level(topology, shape, name="net", **more):
    return {"name": name, "topology": topology, "shape": shape, "bandwidth": "100 GB/s", "latency": 0} | more


def study(levels, collective, **more):
    machine = {"levels": levels} | more.pop("machine", {})
    return {"machine": machine, "collective": collective, "algorithm": "direct", "size": "1 GB"} | more


def bound(*args, **more):
    return costmodel.explain(study(*args, **more)).collective_bound


def random_links(n, seed):
    """Two in three have a bandwidth of their own."""
    draw = random.Random(seed)
    pairs = {(draw.randrange(k), k) for k in range(1, n)} | {
        tuple(sorted(draw.sample(range(n), 2))) for _ in range(n)
    }
    bandwidths = [draw.choice((None, 10 * GB, 400 * GB)) for _ in pairs]
    return dict(zip(sorted(pairs), bandwidths, strict=True))


def tightest_by_listing(n, links, plain, need):
    """Over every set of ranks: `need(set)` sizes of 1 GB over the bandwidth of the links that leave it."""
    sets = (set(s) for k in range(1, n) for s in itertools.combinations(range(n), k))
    times = []
    for s in sets:
        crossing = [bandwidth or plain for (a, b), bandwidth in links.items() if (a in s) != (b in s)]
        times.append(np.broadcast_to(need(s) * GB / sum(crossing), plain.shape))
    return np.max(times, axis=0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "collective, need",
    [
        ("all_gather", lambda s: 1 - len(s) / 8),
        ("reduce_scatter", lambda s: 1 - len(s) / 8),
        ("broadcast", lambda s: 0 not in s),
        ("gather", lambda s: (0 in s) * (1 - len(s) / 8)),
    ],
)
def test_it_is_the_tightest_of_all_sets_at_every_swept_bandwidth(collective, need, seed):
    links, plain = random_links(8, seed), np.geomspace(GB, 1e4 * GB, 13)
    written = [
        {"from": a, "to": b} | ({"bandwidth": bandwidth} if bandwidth else {})
        for (a, b), bandwidth in links.items()
    ]
    model = costmodel.compile(
        {"levels": [level("graph", 8, links=written)]}, collective=collective, size=GB, algorithm="direct"
    )
    bounds = model.evaluate({"net.bandwidth": plain}, of="bound_s")
    assert bounds == pytest.approx(tightest_by_listing(8, links, plain, need), rel=1e-7)


def test_two_swept_levels_with_a_slow_link():
    """Two lines of three, whose first ranks, second ranks and third ranks are joined."""
    levels = [level("line", 3, links=[{"from": 0, "to": 1, "bandwidth": 5 * GB}]), level("line", 2, "outer")]
    inner, outer = np.geomspace(GB, 1e3 * GB, 5), np.geomspace(GB, 1e3 * GB, 4)
    model = costmodel.compile({"levels": levels}, collective="all_gather", size=GB, algorithm="ring")
    bounds = model.evaluate({"net.bandwidth": inner, "outer.bandwidth": outer[:, None]}, of="bound_s")
    for row, rate in zip(bounds, outer, strict=True):
        links = {(0, 1): 5 * GB, (3, 4): 5 * GB, (1, 2): None, (4, 5): None} | {
            (k, k + 3): rate for k in range(3)
        }
        assert row == pytest.approx(tightest_by_listing(6, links, inner, lambda s: 1 - len(s) / 6), rel=1e-7)


def test_an_all_to_all_on_a_mesh_meets_its_bisection():
    result = costmodel.explain(study([level("mesh", "6x6")], "all_to_all", size="36 MB"))
    assert result.collective_bound == (
        pytest.approx(18 * 18 * 1e6 / (6 * 100 * GB)),
        "324 MB must enter the ranks before position 3 of net axis 0 at 600 GB/s",
    )
    assert result.time_s == pytest.approx(result.collective_bound.time_s)


@pytest.mark.parametrize("seed", range(3))
def test_a_mesh_written_as_a_graph_has_the_same_bisection(seed):
    at = random.Random(seed).sample(range(36), 36)
    pairs = [(k, k + 1) for k in range(36) if (k + 1) % 6] + [(k, k + 6) for k in range(30)]
    graph = level("graph", 36, links=[{"from": at[a], "to": at[b]} for a, b in pairs])
    assert bound([graph], "all_to_all").time_s == pytest.approx(18 * 18 / 36 / (6 * 100))


def test_oversubscription_and_failures_are_cuts():
    tree = level("fat_tree", "4x2", oversubscription=8)
    assert bound([tree], "all_gather") == (pytest.approx(0.01), "500 MB must enter net leaf 0 at 50 GB/s")
    # The first two columns of a 4x2 mesh are left with one link to the others.
    mesh = level("mesh", "4x2", links=[{"from": 1, "to": 2, "failed": True}])
    assert bound([mesh], "all_to_all").time_s == pytest.approx(4 * 4 / 8 / 100)


def test_the_cut_of_an_irregular_graph_is_named_with_its_link():
    pairs = [(0, 2), (2, 4), (4, 0), (1, 3), (3, 5), (5, 1)]
    links = [{"from": a, "to": b} for a, b in pairs] + [{"from": 4, "to": 5, "bandwidth": "10 GB/s"}]
    for collective, size in (("all_gather", "500 MB"), ("all_to_all", "1.5 GB")):
        why = bound([level("graph", 6, links=links)], collective).why
        assert why in (
            f"{size} must enter ranks 0, 2, 4, over net 5 -> 4, at 10 GB/s",
            f"{size} must enter ranks 1, 3, 5, over net 4 -> 5, at 10 GB/s",
        )


def test_home_and_additions_count():
    machine = {"memories": {"hbm": {"bandwidth": "1 TB/s"}}, "home": "hbm", "reduce_bandwidth": "10 GB/s"}
    result = bound([level("switch", 4)], "reduce_scatter", machine=machine)
    assert result.time_s == pytest.approx(1e-3 + 0.75 / 10 + 0.25e-3)
    assert result.why.startswith("750 MB must be added by the average rank at 10 GB/s, and hbm takes 1.25 ms")


def test_a_machine_too_large_to_search_has_its_levels_cuts():
    levels = [level("switch", 8, "gpu"), level("fat_tree", "32x16x16", oversubscription=[1, 4])]
    table = costmodel.sweep(study(levels, "all_to_all", algorithm="chain", columns=["bound_s"]))
    assert table.bound_s[0] == pytest.approx(4096 * (15 / 16) / (4096 * 100 / 4))  # What leaves a pod.


def test_it_serves_wherever_the_time_does():
    swept = study([level("ring", 4)], "all_gather", algorithm="ring", sweep={"net.bandwidth": [GB, 3 * GB]})
    table = costmodel.sweep(
        swept | {"metrics": {"gap": "time_s / bound_s"}, "constraints": ["bound_s < 0.2 s"]}
    )
    assert table.feasible.tolist() == [False, True] and table.gap[1] == pytest.approx(2)
    assert costmodel.reduce_sweep(swept, top=1, by="max bound_s")["net.bandwidth"].tolist() == [GB]
    searched = swept | {
        "sweep": {"net.bandwidth": {"from": GB, "to": 100 * GB}},
        "objectives": "net.bandwidth",
    }
    best = costmodel.optimize(searched | {"constraints": ["bound_s <= 0.125 s"]})
    assert best["net.bandwidth"][0] == pytest.approx(3 * GB, rel=1e-5)


def test_a_studys_own_bound_s_wins():
    table = costmodel.sweep(study([level("ring", 4)], "all_gather", metrics={"bound_s": "7"}))
    assert table.bound_s.tolist() == [7]


@given(studies())
def test_no_algorithm_beats_it(drawn):
    table = simulate(drawn | {"columns": ["time_s", "bound_s"]})
    assume(np.isfinite(table.time_s[0]))
    assert table.bound_s[0] <= table.time_s[0] * (1 + 1e-9)
