"""What must hold between the two engines on drawn studies, and that these checks catch a wrong engine."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

import costmodel
from costmodel.inputs.expressions import number
from costmodel.machines import load_machine
from costmodel.timing.engine import CompiledEngine
from schedules.network.streams import stream_of
from schedules.steps.schedule import Kind
from validation import simulate
from validation.engine.layout import Layout
from validation.engine.parameters import Parameters
from validation.points import design_of
from validation.strategies import studies


def row(engine, study):
    return engine(study).iloc[0]


def check_agreement(study, model=costmodel.sweep):
    """Returns what kind of case it was."""
    modelled, truth = row(model, study), row(simulate, study)
    for column in ("contended", "feasible", "reason"):
        assert modelled[column] == truth[column], column
    if not truth.feasible:
        assert modelled.time_s == math.inf
        return "infeasible"
    if truth.contended:
        return "contended"
    assert modelled.time_s == pytest.approx(truth.time_s, rel=1e-9, abs=0)
    return "uncontended" if design_of(study).n_ranks > 1 else "alone"


def check_link_bound(study, model=costmodel.sweep):
    time = row(model, study).time_s
    if time < math.inf:
        assert time >= busiest_link_seconds(study) * (1 - 1e-9)


def busiest_link_seconds(study):
    """From the schedule and the machine's parameters, with the help of neither engine."""
    (job,) = design_of(study).jobs
    machine, schedule, network = job.machine, job.build(), job.machine.network
    itemsize = {"int8": 1, "fp16": 2, "fp32": 4}[study["dtype"]]
    sends = np.flatnonzero(schedule.kind == Kind.SEND)
    carried = Counter()
    for step in sends:
        _, cut, count, *_ = schedule.amounts[schedule.amount[step]]
        size = -(-count * study["size"] // (itemsize * cut)) * itemsize if cut else count * study["size"]
        rank, peer = schedule.rank[step], schedule.peer[step]
        if peer >= 0:
            links = network.routes([rank], [peer]).values
        else:  # The first member's send stands for the whole step.
            team = schedule.teams[peer]
            links = stream_of(network, team).links if rank == team.ranks[0] else np.zeros(0, int)
        carried.update(dict.fromkeys(links.tolist(), size))

    longest = 0
    for size, *kind in zip(carried.values(), *network.classify(np.array(list(carried), int)), strict=True):
        level, entry, tier, width = machine.levels[kind[0]], *kind[1:]
        bandwidth = (entry >= 0 and level.links[entry].bandwidth) or machine[f"{level.name}.bandwidth"]
        bandwidth *= width
        for ratio in ("oversubscription", "oversubscription_2")[:tier]:
            bandwidth /= machine[f"{level.name}.{ratio}"]
        if job.protocol:
            bandwidth *= (
                machine[f"{job.protocol}.efficiency"] * machine[f"{job.protocol}.{level.name}.efficiency"]
            )
        longest = max(longest, size / bandwidth)
    return longest


@pytest.mark.parametrize(
    ("sharing", "kind", "share"), [(False, "uncontended", 0.4), (True, "contended", 0.3)]
)
def test_the_engines_agree(sharing, kind, share):
    kinds = Counter()

    @settings(max_examples=2 * settings.default.max_examples)
    @given(studies(sharing=sharing))
    def check(study):
        kinds[check_agreement(study)] += 1

    check()
    assert kinds[kind] >= share * kinds.total(), kinds


@pytest.mark.filterwarnings("ignore:the axis")
@given(studies(most_ranks=8, sharing=False), st.data())
def test_without_contention_more_bandwidth_or_fewer_bytes_is_never_slower(study, data):
    machine = load_machine(study["machine"])
    names = [name for name in machine.definitions if name.endswith("bandwidth") and machine[name] < math.inf]
    name, factor = data.draw(st.sampled_from(names)), data.draw(st.sampled_from((1.1, 3, 100)))
    size = study.pop("size")
    study["sweep"] = {"size": [size, size * 2 // 3], name: [machine[name], factor * machine[name]]}
    table = costmodel.sweep(study)
    assert table.equals(costmodel.sweep(study, threads=1, block_size=1))
    assume(not table.contended.any())
    truth = simulate(study).time_s.to_numpy()
    assert table.time_s.to_numpy() == pytest.approx(truth, rel=1e-9, abs=0)
    for times in (table.time_s.to_numpy().reshape(2, 2), truth.reshape(2, 2)):
        assert (times[1] <= times[0] * (1 + 1e-12)).all()
        assert (times[:, 1] <= times[:, 0] * (1 + 1e-12)).all()


@given(studies())
def test_neither_engine_beats_the_busiest_link(study):
    check_link_bound(study)
    check_link_bound(study, simulate)


def assert_caught(check, **options):
    @settings(phases=[Phase.generate], database=None, max_examples=200, report_multiple_bugs=False)
    @given(studies(**options))
    def search(study):
        check(study)

    with pytest.raises(AssertionError):
        search()


def test_an_event_engine_that_forgets_the_step_latency_is_caught(monkeypatch):
    latencies = Parameters.latencies
    monkeypatch.setattr(Parameters, "latencies", lambda *args: latencies(*args) | {"step": 0})
    assert_caught(check_agreement, sharing=False)


def test_an_event_engine_that_never_sees_contention_is_caught(monkeypatch):
    monkeypatch.setattr(Layout, "contended", False)
    assert_caught(check_agreement)


def test_an_event_engine_that_misjudges_memory_is_caught(monkeypatch):
    monkeypatch.setattr(Parameters, "_fullest_slots", lambda self, name: math.inf)
    assert_caught(check_agreement, sharing=False)


def model_with(change):
    """The model, wrapped so that it prices a changed job."""
    return lambda study: costmodel.sweep(study, engine=lambda job: CompiledEngine()(change(job)))


def test_a_model_that_ignores_slots_is_caught():
    model = model_with(lambda job: replace(job, machine=replace(job.machine, slots=None)))
    assert_caught(lambda study: check_agreement(study, model), sharing=False)


def test_a_model_with_links_a_millionth_too_fast_is_caught():
    assert_caught(lambda study: check_agreement(study, model_with(faster_links(1 + 1e-6))), sharing=False)


def test_a_model_that_beats_the_busiest_link_is_caught():
    assert_caught(lambda study: check_link_bound(study, model_with(faster_links(1.05))))


def faster_links(factor):
    def change(job):
        name = f"{job.machine.levels[0].name}.bandwidth"
        return replace(job, definitions={**job.definitions, name: job.definitions[name] * number(factor)})

    return change
