"""Both engines read one schedule, so a wasteful schedule would fool both. Arithmetic is the third witness."""

import math

import pytest

import costmodel
from schedules.algorithms import built_in
from validation.points import design_of

SIZE, LATENCY, BANDWIDTH, REDUCE_BANDWIDTH = 2 * 8 * 7 * 9 * 5 * 1024, 1e-6, 50e9, 400e9
N, LOG = 8, 3


def price(algorithm, collective, shape=N, topology="full", in_network=False, **settings):
    level = {"name": "net", "topology": topology, "shape": shape, "bandwidth": "50 GB/s", "latency": "1 us"}
    if in_network:
        level["in_network"] = True
    machine = {"levels": [level], "reduce_bandwidth": "400 GB/s"}
    study = {"machine": machine, "collective": collective, "algorithm": algorithm, "size": SIZE, **settings}
    return costmodel.sweep(study).time_s[0]


def drain(part):
    return part * SIZE / BANDWIDTH


def move(part, messages=1):
    """Some messages one after another, which together carry this part of the buffer."""
    return messages * LATENCY + drain(part)


def add(part):
    return part * SIZE / REDUCE_BANDWIDTH


def halves(gather, adding):
    """A reduce-scatter is an all-gather's messages and some adding, and an all-reduce is one of each."""
    return {"all_gather": gather, "reduce_scatter": gather + adding, "all_reduce": 2 * gather + adding}


def tree(broadcast, scatter, adding, depth):
    return {
        "broadcast": broadcast,
        "reduce": broadcast + adding,
        "scatter": scatter,
        "gather": scatter,
        "all_reduce": 2 * broadcast + adding,
        "all_gather": scatter + broadcast,
        "reduce_scatter": broadcast + adding + scatter,
        "barrier": 2 * depth * LATENCY,
    }


def routed(share):
    return {"dispatch": move(share), "combine": move(share) + add((N - 1) * share)}


TOP_K = 8
ON_A_RANK = 1 - math.comb(256 - 32, TOP_K) / math.comb(256, TOP_K)  # A rank has 32 of the 256 experts.
REST = (N - 1) / N  # All blocks but a rank's own.
SHRINKING = move((N - 1) / 2, N - 1)  # Messages of N - 1, N - 2, ... 1 blocks.
RING = halves(move(REST, N - 1), add(REST)) | {"barrier": (N - 1) * LATENCY}
ALONG = {"broadcast": (N - 1) * move(1), "reduce": (N - 1) * (move(1) + add(1))}

# On 8 ranks with a link between every pair.
COSTS = {
    "ring": RING | ALONG | {"all_to_all": SHRINKING, "send_recv": move(1)},
    # The two directions share each rank's adder: always in a reduce-scatter, and in a reduce where they meet.
    "bidirectional_ring": halves(move(REST / 2, N - 1), add(REST))
    | {"broadcast": (N - 1) * move(1 / 2), "reduce": (N - 1) * (move(1 / 2) + add(1 / 2)) + 2 * add(1 / 2)},
    "hierarchical": RING | ALONG | {"all_to_all": move(REST, N - 1)},
    "halving_doubling": halves(move(REST, LOG), add(REST))
    | {"broadcast": 2 * move(REST, LOG), "reduce": 2 * move(REST, LOG) + add(REST)},
    "recursive_doubling": {
        "all_reduce": LOG * (move(1) + add(1)),
        "all_gather": move(REST, LOG),
        "barrier": LOG * LATENCY,
    },
    "direct": halves(move(1 / N), add(REST))
    | dict.fromkeys(["all_to_all", "gather", "scatter"], move(1 / N))
    | {"broadcast": move(1), "reduce": move(1) + add(N - 1), "send_recv": move(1), "barrier": LATENCY}
    | routed(TOP_K / N),
    "forwarding": routed(ON_A_RANK),
    "axis_forwarding": routed(ON_A_RANK),
    "pairwise": RING | {"all_to_all": move(REST, N - 1), "send_recv": move(1)},
    "bruck": halves(move(REST, LOG), add(REST)) | {"all_to_all": LOG * move(1 / 2), "barrier": LOG * LATENCY},
    "pat": {"all_gather": move(REST, LOG), "reduce_scatter": move(REST, LOG) + add(REST)},
    "binomial_tree": tree(LOG * move(1), move(REST, LOG), LOG * add(1), LOG),
    "chain": tree((N - 1) * move(1), SHRINKING, (N - 1) * add(1), N - 1),
    # Each tree is three deep. Its top has one child and the two levels below have two, so five are added.
    "double_binary_tree": {
        "all_reduce": 2 * LOG * move(1 / 2) + 5 * add(1 / 2),
        "barrier": 2 * LOG * LATENCY,
        # The other seven ranks hang from the root in a tree three deep, with four adds on its longest path.
        "broadcast": (1 + LOG) * move(1 / 2),
        "reduce": (1 + LOG) * move(1 / 2) + (2 + 4) * add(1 / 2),  # The root adds both halves.
    },
    "lrab": {"all_reduce": (N - 1) * (move(1) + add(1)), "barrier": (N - 1) * LATENCY},
}


def test_one_shot_takes_one_hop_and_adds_every_other_buffer():
    assert price("one_shot", "all_reduce") == pytest.approx(move(1) + add(N - 1), rel=1e-9)


def test_no_algorithm_is_left_out():
    on_rails = {"multi_ring", "multi_tree", "nvls_tree", "sharp", "nvls_sharp"}  # Worked in test_rails.py.
    on_grids = {"multi_port", "swing", "swing_latency"}  # Worked in test_grids.py.
    assert {*COSTS, "in_network", *on_rails, *on_grids} == set(built_in())
    assert all(set(costs) == set(built_in()[name].collectives) for name, costs in COSTS.items())


@pytest.mark.parametrize(("algorithm", "collective"), [(a, c) for a in COSTS for c in COSTS[a]])
def test_eight_ranks(algorithm, collective):
    assert price(algorithm, collective) == pytest.approx(COSTS[algorithm][collective], rel=1e-9)


@pytest.mark.parametrize("collective", built_in()["in_network"].collectives)
def test_in_network_streams_the_buffer_once_over_two_links(collective):
    wanted = 2 * LATENCY + (0 if collective == "barrier" else drain(1))
    assert price("in_network", collective, topology="switch", in_network=True) == pytest.approx(
        wanted, rel=1e-9
    )


@pytest.mark.parametrize(
    ("algorithm", "collective", "settings", "wanted"),
    [
        # Seven ranks fold into four: a whole buffer in and out, and two rounds between.
        ("recursive_doubling", "all_reduce", {"shape": 7}, 4 * move(1) + 3 * add(1)),
        (
            "halving_doubling",
            "all_reduce",
            {"shape": 7},
            2 * move(1) + add(1) + 2 * move(3 / 4, 2) + add(3 / 4),
        ),
        ("bruck", "all_gather", {"shape": 7}, move(6 / 7, 3)),
        ("pat", "all_gather", {"shape": 7}, move(6 / 7, 3)),
        ("binomial_tree", "broadcast", {"root": 5}, LOG * move(1)),
        # Three rounds of a quarter along the first axis, then two of a twelfth along the second.
        (
            "hierarchical",
            "all_reduce",
            {"shape": "4x3", "topology": "torus"},
            2 * move(11 / 12, 5) + add(11 / 12),
        ),
        ("hierarchical", "broadcast", {"shape": "4x3", "topology": "torus"}, 5 * move(1)),
        # On a mesh, a chain sum to the end and a chain broadcast back.
        ("lrab", "all_reduce", {"shape": 5, "topology": "line"}, 8 * move(1) + 4 * add(1)),
        # The first chunk crosses every hop, and the other three follow it over the last.
        ("chain", "broadcast", {"chunks": 4}, (N - 1) * move(1 / 4) + drain(3 / 4)),
        ("binomial_tree", "broadcast", {"chunks": 4}, LOG * move(1 / 4) + drain(3 / 4)),
        ("chain", "all_reduce", {"chunks": 4}, (N - 1) * (2 * move(1 / 4) + add(1 / 4)) + drain(3 / 4)),
        # With chunks a ring's links never rest, which hides all adding and every latency but the last.
        ("ring", "all_reduce", {"chunks": 4}, move(2 * REST)),
        ("bidirectional_ring", "all_reduce", {"chunks": 4}, move(REST)),
    ],
)
def test_odd_sizes_axes_and_chunks(algorithm, collective, settings, wanted):
    assert price(algorithm, collective, **settings) == pytest.approx(wanted, rel=1e-9)


@pytest.mark.parametrize("n", [2, 5, 6])
@pytest.mark.parametrize("name", [name for name, algorithm in built_in().items() if algorithm.rounds])
def test_the_rounds_by_which_auto_rules_an_algorithm_out_are_really_taken(name, n):
    for collective in built_in()[name].collectives:
        topology = "ring" if built_in()[name].needs_grid else "full"
        level = {"name": "net", "topology": topology, "shape": n, "bandwidth": 1e30, "latency": LATENCY}
        study = {"machine": {"levels": [level]}, "collective": collective, "algorithm": name, "size": SIZE}
        assert costmodel.sweep(study).time_s[0] >= 0.999 * LATENCY * design_of(study).jobs[0].rounds
