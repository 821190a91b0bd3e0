"""`simulate`, `validate` and the command that prints it."""

import inspect
import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import costmodel
import validation
from costmodel.cli.main import build_app
from costmodel.cli.subcommands import validate as command
from validation import EventEngine, simulate, validate
from validation.engine import layout
from validation.engine.parameters import Parameters

NET = {"name": "net", "topology": "switch", "shape": 4, "bandwidth": "1 GB/s", "latency": "1 us"}
STUDY = {
    "machine": {
        "levels": [NET],
        "memories": {"sram": {"bandwidth": "9 GB/s", "capacity": "1 MiB"}},
        "slots": 2,
    },
    "collective": "all_reduce",
    "sweep": {"algorithm": ["ring", "direct"], "size": ["1 KiB", "64 KiB", "1 GiB"]},
}


def wrong(change):
    """An engine whose answers are the event engine's, changed."""

    class Wrong(EventEngine):
        def price(self, values, detail):
            return change(super().price(values, detail))

    return Wrong


def slower(factor, contended):
    return wrong(lambda p: p._replace(time=p.time * factor) if p.contended == contended else p)


def test_simulate_gives_the_sweeps_table():
    truth, table = simulate(STUDY), costmodel.sweep(STUDY)
    assert list(truth.columns) == list(table.columns)
    assert truth.reason.tolist() == table.reason.tolist() == ["", "", "the slots do not fit in sram"] * 2
    assert truth.time_s[0] == pytest.approx(6 * (256 / 1e9 + 2e-6 + 2 * 256 / 9e9))


def test_points_are_counted_by_kind():
    agreement = validate(STUDY)
    assert (agreement.uncontended.points, agreement.contended.points, agreement.infeasible) == (2, 2, 2)
    assert agreement.compared[1].point == "algorithm=ring, size=64 KiB"
    assert agreement.compared[1].event.time == simulate(STUDY).time_s[1]
    assert agreement.passed


def test_the_seed_chooses_the_sample():
    def rows(seed):
        return [comparison.row for comparison in validate(STUDY, 3, seed).compared]

    assert rows(0) == rows(0) != rows(1)


@pytest.mark.parametrize(
    ("model", "failure"),
    [
        (slower(1 + 1e-8, False), "an uncontended point is off by 1e-08"),
        (slower(1.1, True), "contended points are off by 10%"),
        (slower(float("nan"), True), "contended points are off"),
        (wrong(lambda p: p._replace(contended=True)), "only the model calls it contended"),
        (lambda job: EventEngine(replace(job, machine=replace(job.machine, slots=None))), "it is feasible"),
    ],
)
def test_a_wrong_model_fails(model, failure):
    agreement = validate(STUDY, model=model)
    assert not agreement.passed
    assert failure in agreement.failures[0]


def test_bounds_can_be_given():
    assert validate(STUDY, model=slower(1.1, True), contended_bound=0.11).passed
    assert validate(STUDY, model=slower(1.1, False), bound=0.11).passed


def test_with_auto_the_models_choice_is_simulated():
    def fond_of_rings(job):
        return slower(1e-3, False)(job) if job.algorithm == "ring" else EventEngine(job)

    study = STUDY | {"chunks": 1, "sweep": {"size": ["1 KiB"]}}
    (comparison,) = validate(study, model=fond_of_rings).compared
    assert (
        comparison.event.time == simulate(study | {"algorithm": "ring"}).time_s[0] > simulate(study).time_s[0]
    )


def test_columns_and_limits_on_results_hide_nothing():
    study = STUDY | {"columns": {"us": "time_s * 1e6"}, "constraints": ["time_s < 1 ns"]}
    assert validate(study).compared == validate(STUDY).compared


def test_points_too_large_to_simulate_are_named(monkeypatch):
    monkeypatch.setattr(layout, "MAX_STEPS", 40)  # A ring of 2 ranks sends 4 messages, and one of 4 sends 24.
    study = STUDY | {"algorithm": "ring", "size": 64, "sweep": {"ranks": [2, 4]}}
    agreement = validate(study)
    assert [c.point for c in agreement.compared] == ["ranks=2"]
    assert [s.point for s in agreement.skipped] == ["ranks=4"]
    assert agreement.passed
    monkeypatch.setattr(layout, "MAX_STEPS", 1)
    assert "nothing was checked" in validate(study).failures[0]


@pytest.mark.parametrize("options", [{"samples": 0}, {"bound": -1}, {"contended_bound": float("nan")}])
def test_bad_options_are_refused(options):
    with pytest.raises(costmodel.InputError):
        validate(STUDY, **options)


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.yaml").write_text(json.dumps(STUDY))
    return lambda *args: CliRunner().invoke(build_app(), ["validate", *args])


def test_the_command_has_the_librarys_defaults():
    ours, theirs = (inspect.signature(function).parameters for function in (command.run, validate))
    for name in ("samples", "seed", "bound", "contended_bound"):
        assert ours[name].default == theirs[name].default


def test_the_command_prints_the_agreement_and_fails_past_a_bound(invoke, monkeypatch):
    result = invoke("study.yaml", "--set", "algorithm=ring")
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "passed")
    assert "3 of 3 points" in result.stdout
    monkeypatch.setattr(Parameters, "latencies", lambda *args: {})
    result = invoke("study.yaml")
    assert result.exit_code == 1
    assert "worst uncontended: row 0 (algorithm=ring, size=1 KiB)" in result.stdout
    assert "FAILED: contended points" in result.stdout


def test_the_command_shows_each_reference_and_fails_on_a_miss(invoke, monkeypatch):
    cases = validation.references.references()
    cases = [cases[0], cases[-1]]
    monkeypatch.setattr(validation.references, "references", lambda: cases)
    result = invoke("--references")
    assert result.exit_code == 0
    assert all(text in result.stdout for text in ("KernBench", cases[0].name, cases[1].name, "1 of 1 met"))
    cases[0] = cases[0]._replace(time_s=1.0)
    result = invoke("--references")
    assert (result.exit_code, result.stdout.count("MISSED")) == (1, 1)


@pytest.mark.parametrize("args", [(), ("study.yaml", "--references"), ("--references", "--set", "size=1")])
def test_the_command_takes_a_study_or_the_references(invoke, args):
    assert isinstance(invoke(*args).exception, costmodel.InputError)
