"""The algorithms for tori and meshes, against arithmetic and the lower bound."""

import numpy as np
import pytest

import costmodel
from costmodel.inputs.expressions import Scope, evaluate_number
from costmodel.programs import excerpts
from costmodel.timing.screening import least_by_cuts
from schedules import build
from schedules.errors import InputError
from schedules.network import TOPOLOGIES, Network, group_of
from schedules.network.grids import find_layout
from schedules.network.groups import by_shape
from schedules.steps.schedule import Kind
from validation.points import design_of

SIZE, LATENCY, BANDWIDTH = 2**12 * 3**3 * 5**2, 1e-6, 50e9
T = SIZE / BANDWIDTH
COLUMNS = ["time_s", "bound_s", "chosen", "reason"]


def level(topology, shape, name="net", **more):
    return {
        "name": name,
        "topology": topology,
        "shape": shape,
        "bandwidth": BANDWIDTH,
        "latency": LATENCY,
    } | more


def row(*levels, **settings):
    study = {
        "machine": {"levels": list(levels)},
        "size": SIZE,
        "collective": "all_reduce",
        "columns": COLUMNS,
    }
    return costmodel.sweep(study | settings).iloc[0]


def pairs_of(topology, shape, seed=0):
    grid = TOPOLOGIES[topology](shape)
    names = np.random.default_rng(seed).permutation(grid.size)
    ends = zip(*grid.ends(grid.links()), strict=True)
    return [(int(names[a]), int(names[b])) for a, b in ends if a < b]


@pytest.mark.parametrize(
    ("algorithm", "collective", "topology", "shape", "hops", "transfers"),
    [
        # Half way round each ring, with all four or six links of a rank busy.
        ("multi_port", "all_gather", "torus", "5x5", 4, 24 / 25 / 4),
        ("multi_port", "reduce_scatter", "torus", "4x4x4", 6, 63 / 64 / 6),
        ("multi_port", "all_reduce", "torus", "4x4", 8, 2 * 15 / 16 / 4),
        ("multi_port", "all_reduce", "ring", 10, 10, 9 / 10),
        ("multi_port", "all_gather", "line", 5, 4, 4 / 5),
        # A quarter goes 3 + 3 hops, and one more to the ranks that are level with the root.
        ("multi_port", "broadcast", "torus", "4x4", 7, 7 / 4),
        ("multi_port", "reduce", "torus", "4x4", 7, 7 / 4),
        # On a ring of four, both partners are neighbours.
        ("swing", "all_reduce", "torus", "4x4", 8, 2 * 15 / 16 / 4),
        ("swing", "all_gather", "torus", "4x4", 4, 15 / 16 / 4),
        ("swing_latency", "all_reduce", "torus", "4x4", 4, 4 / 4),
        # The root sends both halves to both neighbours, and each passes one on.
        ("swing", "broadcast", "ring", 4, 2, 1 + 1 / 2),
        # Halves of 1/2, 1/4 and 1/8 go 1, 1 and 3 hops, and in the last step three share each link.
        ("swing", "reduce_scatter", "ring", 8, 5, (1 / 2 + 1 / 4 + 3 / 8) / 2),
    ],
)
def test_worked_costs(algorithm, collective, topology, shape, hops, transfers):
    time = row(level(topology, shape), algorithm=algorithm, collective=collective).time_s
    assert time == pytest.approx(hops * LATENCY + transfers * T, rel=1e-9)


def test_swing_swings():
    schedule = build("swing_latency", ranks=32)
    sends = (schedule.kind == Kind.SEND) & (schedule.rank == 0) & (schedule.lane == 0)
    assert schedule.peer[sends].tolist() == [1, 32 - 1, 3, 32 - 5, 11]


@pytest.mark.parametrize("collective", ["all_gather", "all_reduce"])
@pytest.mark.parametrize(
    ("topology", "shape"),
    [("torus", "4x4x4"), ("torus", "4x4x8"), ("torus", "16x16x12"), ("torus", "3x2"), ("mesh", "5x5")],
)
def test_auto_is_within_10_percent_of_the_bound(topology, shape, collective):
    study = {"machine": "torus_pod", "chip.topology": topology, "chip.shape": shape, "size": "1 GiB"}
    result = costmodel.sweep(study | {"collective": collective, "columns": COLUMNS}).iloc[0]
    assert result.bound_s <= result.time_s <= 1.1 * result.bound_s


def test_auto_climbs_from_whole_schedules_to_excerpts(monkeypatch):
    monkeypatch.setattr(excerpts, "_MESSAGES_BY_LINE", 5000)  # One chunk has 3,584 messages.
    study = {"machine": "torus_pod", "chip.topology": "mesh", "chip.shape": "8x8", "size": "1 GiB"}
    result = costmodel.sweep(study | {"collective": "all_reduce", "columns": COLUMNS}).iloc[0]
    assert result.bound_s <= result.time_s <= 1.1 * result.bound_s


@pytest.mark.parametrize("collective", ["all_reduce", "all_gather", "all_to_all"])
@pytest.mark.parametrize("topology", ["torus", "mesh"])
def test_the_cut_that_screens_a_direct_exchange_is_below_its_time(monkeypatch, topology, collective):
    monkeypatch.setattr("costmodel.programs.collective._LARGE_GRID", 0)
    study = {"machine": {"levels": [level(topology, "6x4")]}, "collective": collective, "size": 2**30}
    (job,) = design_of(study | {"algorithm": "direct"}).jobs
    least = evaluate_number(least_by_cuts(job), Scope(job.definitions, {"size": 2**30}))
    assert least <= costmodel.sweep(study | {"algorithm": "direct"}).time_s[0] < 2 * least


@pytest.mark.parametrize("collective", ["all_reduce", "broadcast", "reduce"])
@pytest.mark.parametrize(("topology", "shape"), [("torus", "4x2x3"), ("mesh", "5x3"), ("line", 4)])
def test_a_search_finds_no_tighter_cut_of_a_whole_grid(topology, shape, collective):
    """A named link like any other makes the bound search."""
    same = [{"from": 0, "to": 1, "latency": 0}]
    bounds = [
        row(level(topology, shape, links=links), collective=collective, size=2**30, algorithm="ring").bound_s
        for links in ([], same)
    ]
    assert bounds[0] == pytest.approx(bounds[1])


def test_the_split_follows_a_bandwidth_that_the_study_sets():
    def time(outer, **settings):
        levels = level("ring", 4, "inner"), level("ring", 4, "outer", **outer)
        return row(*levels, algorithm="multi_port", chunks=4, size=2**30, **settings).time_s

    assert time({}, **{"outer.bandwidth": 5e9}) == time({"bandwidth": 5e9})


@pytest.mark.parametrize("collective", ["all_gather", "all_reduce"])
@pytest.mark.parametrize("slow", [{"bandwidth": 12e9}, {"bandwidth": 1e9}])
def test_a_slower_axis_takes_less_of_the_buffer(slow, collective):
    levels = level("torus", "3x3", "inner"), level("ring", 4, "outer", **slow)
    result = row(*levels, collective=collective, size=2**30, algorithm="multi_port", chunks="auto")
    assert result.time_s <= 1.1 * result.bound_s


def test_ranks_that_share_a_rail_make_a_slower_axis():
    levels = level("torus", "3x3", "inner"), level("ring", 4, "outer", rails=3)
    time = row(*levels, collective="all_gather", size=2**30, algorithm="multi_port", chunks=32).time_s
    ports = 4 + 2 / 3  # A rank has four links of its own, and shares two with two other ranks.
    assert 1 <= time / (2**30 * 35 / 36 / (ports * BANDWIDTH)) <= 1.05


def test_a_broadcast_uses_every_link_of_the_root():
    result = row(level("torus", "4x3"), collective="broadcast", size=2**30, root=5)
    assert result.chosen == "multi_port" and result.time_s <= 1.15 * 2**30 / BANDWIDTH / 4


def test_swing_wins_at_small_sizes():
    assert row(level("torus", "16x16"), size=1024).chosen == "swing_latency"


@pytest.mark.parametrize(("topology", "shape"), [("torus", (5, 3)), ("mesh", (4, 4)), ("torus", (3, 2, 3))])
def test_a_grid_written_as_a_graph_takes_the_same_time(topology, shape):
    links = [{"from": a, "to": b} for a, b in pairs_of(topology, shape)]
    settings = {"algorithm": "multi_port", "collective": "all_gather", "chunks": 2}
    graph = row(level("graph", int(np.prod(shape)), links=links), **settings)
    assert graph.time_s == pytest.approx(
        row(level(topology, "x".join(map(str, shape))), **settings).time_s, rel=0.02
    )


def test_a_graph_with_a_link_more_or_less_is_no_grid():
    pairs = pairs_of("torus", (5, 5))
    assert find_layout(25, pairs)[:2] == ((5, 5), (True, True))
    extra = next((0, b) for b in range(1, 25) if (0, b) not in pairs and (b, 0) not in pairs)
    assert find_layout(25, pairs[1:]) is None and find_layout(25, [*pairs, extra]) is None
    assert find_layout(4, [(0, 1), (0, 2), (0, 3)]) is None


def test_part_of_a_ring_is_a_line():
    network = Network(("net",), (TOPOLOGIES["torus"]((8, 3)),), (1,))
    assert [
        axis.wraps for axis in group_of(network, np.array([0, 1, 2, 8, 9, 10, 16, 17, 18])).grid.axes
    ] == [False, True]
    shapes = by_shape(network, np.array([[0, 1, 2, 3], [0, 2, 4, 6], [0, 1, 2, 4]]))
    assert [shape.grid and shape.grid.axes[0].wraps for shape in shapes] == [False, True, None]


@pytest.mark.parametrize("algorithm", ["multi_port", "swing", "swing_latency"])
def test_other_groups_are_refused_and_not_tried(algorithm):
    assert "make a grid" in row(level("switch", 8), algorithm=algorithm).reason
    assert "make a grid" in row(level("torus", "3x3"), algorithm=algorithm, members=[0, 4, 5, 7]).reason
    study = {"machine": {"levels": [level("switch", 8)]}, "collective": "all_reduce", "size": SIZE}
    assert algorithm not in {job.algorithm for job in design_of(study).jobs}


POD = {"machine": {"levels": [level("torus", "3x5x3")]}, "group_axes": {"tp": 1, "dp": [0, 2]}}


def test_named_groups_take_whole_axes():
    study = POD | {"collective": "all_gather", "size": SIZE, "algorithm": "multi_port"}
    tp, dp = (design_of(study | {"over": over}).groups for over in ("tp", "dp"))
    assert (len(tp), tp[0].tolist()) == (9, [0, 3, 6, 9, 12])
    assert (len(dp), dp[0].tolist()) == (5, [0, 1, 2, 15, 16, 17, 30, 31, 32])
    assert design_of(study | {"over": "net"}).groups[0].tolist() == list(range(45))
    wanted = [2 * LATENCY + T * 4 / 5 / 2, 2 * LATENCY + T * 8 / 9 / 4]
    assert costmodel.sweep(study | {"sweep": {"over": ["tp", "dp"]}}).time_s.tolist() == pytest.approx(wanted)
    steps = [
        {"collective": "all_gather", "size": SIZE, "algorithm": "multi_port", "over": g} for g in ("tp", "dp")
    ]
    assert costmodel.sweep(POD | {"program": steps}).time_s[0] == pytest.approx(sum(wanted))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"group_axes": {"tp": 3}}, "axis 3, but those of 3x5x3 are 0 to 2"),
        ({"group_axes": {"tp": 0, "dp": [0, 1]}}, "axis 0 twice"),
        ({"group_axes": {"tp": "x"}}, "group_axes.tp"),
        ({"groups": {"tp": 3, "dp": 15}}, "makes the groups {tp: 5, dp: 9}"),
        ({"ranks": 4}, "group_axes and ranks"),
    ],
)
def test_axes_that_make_no_groups_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        costmodel.sweep(POD | {"collective": "all_reduce", "size": SIZE, "over": "tp"} | settings)


def test_auto_goes_deeper_while_the_solved_time_falls():
    """The rough time reaches its floor at 8 chunks."""
    levels = [
        {"name": name, "topology": "ring", "shape": size, "bandwidth": rate, "latency": "1 us"}
        for name, size, rate in (("x", 8, "100 GB/s"), ("y", 4, "10 GB/s"))
    ]
    study = {"machine": {"levels": levels}, "collective": "all_reduce", "size": "1 GiB"}
    time, bound = costmodel.sweep(study | {"columns": ["time_s", "bound_s"]}).iloc[0]
    assert time < 1.05 * bound
