"""Classes of ranks, skipped passes and classes of flows, against the flat schedule in the event engine."""

import math
from random import Random
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import costmodel
from costmodel.timing.compiler import compact as shortening
from costmodel.timing.compiler.compact import CompactForm
from costmodel.timing.engine import CompiledEngine
from schedules.algorithms import direct
from validation import simulate, strategies
from validation.points import design_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def shortest():
    return patch.multiple(shortening, WORTH_SYMMETRY=0, LOOP_STEPS=0)


def flat():
    return patch.multiple(shortening, WORTH_SYMMETRY=math.inf, LOOP_STEPS=math.inf)


def level(name, topology, shape, bandwidth=5e10, latency=1e-6, **more):
    return {
        "name": name,
        "topology": topology,
        "shape": shape,
        "bandwidth": bandwidth,
        "latency": latency,
    } | more


def nudged(value, random):
    """A study with each of its bandwidths raised in the ninth digit."""
    if isinstance(value, dict):
        return {key: nudged(each, random) for key, each in value.items()}
    if isinstance(value, list):
        return [nudged(each, random) for each in value]
    if isinstance(value, str) and value.endswith(" GB/s"):
        return f"{float(value.split()[0]) * (1 + 1e-9 * random.uniform(0.3, 1))} GB/s"
    return value


def is_erratic(study, time):
    """Whether the event engine's own time moves by more than the bandwidths do."""
    return abs(simulate(nudged(study, Random(0))).time_s[0] / time - 1) > 2e-9


SLIGHTLY_ERRATIC = {
    "machine": {"levels": [level("net", "mesh", "6x4", "50 GB/s", "100 ns")]},
    "collective": "all_to_all",
    "algorithm": "pairwise",
    "size": 2**18,
}


@example(SLIGHTLY_ERRATIC)
@given(strategies.studies(most_ranks=24))
def test_the_exact_engine_on_classes_equals_the_event_engine_on_ranks(study):
    truth = simulate(study)
    with shortest():
        exact = costmodel.sweep(study, engine="exact")
    assert (exact.reason[0], exact.contended[0]) == (truth.reason[0], truth.contended[0])
    assert exact.time_s[0] == pytest.approx(truth.time_s[0], rel=1e-6)
    assert exact.error_estimate[0] == 0 or is_erratic(study, truth.time_s[0])


@given(strategies.studies(most_ranks=24))
def test_classes_carry_and_use_what_their_ranks_do(study):
    found = []
    for form in (flat, shortest):
        with form(), patch.object(shortening, "LOOP_STEPS", math.inf):
            table = costmodel.sweep(study, engine="rough")
            models = (
                [CompiledEngine("rough")(job) for job in design_of(study).jobs] if table.feasible[0] else []
            )
        usage = [{k: sum(v.values()) for k, v in m.whole.parts[0].compiled.usage.items()} for m in models]
        found.append((table.time_s[0], usage))
    assert found[1][0] == pytest.approx(found[0][0], rel=1e-2 * table.contended[0] + 1e-11)
    assert found[1][1] == [pytest.approx(own) for own in found[0][1]]


@st.composite
def long_rings(draw):
    """No link is shared, but links, memories and start times differ."""
    n, rates, waits = draw(st.integers(9, 30)), st.floats(1e9, 1e11), st.floats(0, 1e-5)
    slow = st.fixed_dictionaries({"bandwidth": rates, "latency": waits})
    links = [{"from": k, "to": k - 1} | draw(slow) for k in draw(st.sets(st.integers(1, n - 1), max_size=3))]
    levels = [level("net", "ring", n, draw(rates), draw(waits), links=links)]
    if draw(st.booleans()):
        levels.insert(0, level("gpu", "full", draw(st.integers(2, 3)), draw(rates), draw(waits)))
    optional = {"reduce_bandwidth": rates, "send_overhead": waits}
    optional["memories"] = st.builds(lambda rate: {"m": {"bandwidth": rate}}, rates)
    return {
        "machine": {"levels": levels} | draw(st.fixed_dictionaries({}, optional=optional)),
        "algorithm": draw(st.sampled_from(["ring", "bidirectional_ring", "hierarchical"])),
        "collective": draw(st.sampled_from(["all_reduce", "all_gather", "reduce_scatter"])),
        "chunks": draw(st.integers(1, 3)),
        "late": draw(st.dictionaries(st.integers(0, n - 1), st.floats(0, 1e-3), max_size=2)),
        "sweep": {"size": [1000, 10**6, 10**8]},
    }


@given(long_rings())
def test_skipping_passes_changes_no_time(study):
    with flat():
        whole = costmodel.sweep(study, engine="rough")
    with shortest():
        short = costmodel.sweep(study, engine="rough")
    np.testing.assert_allclose(short.time_s, whole.time_s, rtol=0.1 if whole.contended[0] else 1e-11)


def test_a_ring_with_a_slow_link_and_a_late_rank_skips_and_equals_the_event_engine():
    slow = [{"from": 7, "to": 8, "bandwidth": 1e10}]
    study = {"machine": {"levels": [level("net", "ring", 120, links=slow)]}, "algorithm": "ring", "chunks": 2}
    study |= {"collective": "all_reduce", "late": {90: 2e-4}, "sweep": {"size": [10**4, 10**7]}}
    assert CompactForm(design_of(study | {"sweep": {"size": [1]}}).jobs[0]).costs().schedule.skips
    np.testing.assert_allclose(costmodel.sweep(study).time_s, simulate(study).time_s, rtol=1e-10)


@pytest.mark.parametrize(
    ("algorithm", "collective", "most_steps"),
    [
        ("ring", "all_reduce", 30_000),
        ("direct", "all_to_all", 20_000),
        ("halving_doubling", "all_reduce", 100),
    ],
)
def test_large_symmetric_schedules_stay_short_and_match_their_textbook_times(
    algorithm, collective, most_steps
):
    n, size, rate, latency = 8192, 2**33, 5e10, 1e-6
    study = {"machine": {"levels": [level("net", "switch", n, rate, latency)]}, "size": size}
    study |= {"algorithm": algorithm, "collective": collective}
    rounds, sent = {"ring": (2 * (n - 1), 2), "direct": (1, 1), "halving_doubling": (26, 2)}[algorithm]
    assert CompactForm(design_of(study).jobs[0]).n_steps < most_steps
    table = costmodel.sweep(study)
    assert table.time_s[0] == pytest.approx(rounds * 2 * latency + sent * size * (n - 1) / n / rate)
    assert table.error_estimate[0] == 0


@pytest.mark.parametrize(
    "network", [("switch", 7), ("switch", 16), ("fat_tree", "2x7"), ("fat_tree", "1x2x5")]
)
@pytest.mark.parametrize("work", [("multi_ring", "all_gather"), ("direct", "all_to_all")])
def test_idle_nodes_under_a_switch_leave_the_others_their_symmetry(network, work):
    levels = [level("gpu", "switch", 2, 2e11), level("node", *network, rails=2)]
    study = {"machine": {"levels": levels}, "algorithm": work[0], "collective": work[1]}
    study |= {"ranks": 12, "size": 10**6}
    with shortest():
        symmetry, exact = (
            CompactForm(design_of(study).jobs[0]).symmetry,
            costmodel.sweep(study, engine="exact"),
        )
    assert symmetry.order * len(symmetry.ranks) == 12 and symmetry.order % 3 == 0
    assert exact.time_s[0] == pytest.approx(simulate(study).time_s[0], rel=1e-6)


@pytest.mark.parametrize("network", [("torus", "3x4"), ("fat_tree", "2x3x2"), ("dragonfly", "2x2x3")])
@pytest.mark.parametrize("collective", ["all_to_all", "all_reduce"])
def test_direct_in_an_open_order_has_more_symmetry_and_takes_the_time_of_the_usual_one(
    network, collective, monkeypatch
):
    levels = [level("gpu", "switch", 2, 2e11), level("node", *network, rails=2)]
    study = {"machine": {"levels": levels}, "algorithm": "direct", "collective": collective, "size": 10**6}
    truth = simulate(study).time_s[0]
    with shortest():
        in_order = CompactForm(design_of(study).jobs[0]).symmetry.order
        monkeypatch.setattr(direct, "IN_ORDER", 0)
        assert CompactForm(design_of(study).jobs[0]).symmetry.order > in_order
        assert costmodel.sweep(study, engine="exact").time_s[0] == pytest.approx(truth, rel=1e-6)
