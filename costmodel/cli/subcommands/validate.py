"""`costmodel validate`: the model against the event engine, or both against known answers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from costmodel.cli.options import SET, open_study
from costmodel.cli.progress import progress_bar
from costmodel.cli.terminal import show
from schedules.errors import InputError

if TYPE_CHECKING:
    from validation import Agreement
    from validation.references import CheckedReference


def run(
    study: Annotated[
        str | None, typer.Argument(metavar="[STUDY]", help="A study file, or a shipped study's name.")
    ] = None,
    assignments: SET = None,
    samples: Annotated[int, typer.Option(help="How many of the study's points to simulate.")] = 32,
    seed: Annotated[int, typer.Option(help="Chooses the points.")] = 0,
    bound: Annotated[float, typer.Option(help="The relative error allowed on an uncontended point.")] = 1e-9,
    contended_bound: Annotated[
        float, typer.Option(help="The relative error allowed at the 95th percentile of contended points.")
    ] = 0.08,
    references: Annotated[
        bool, typer.Option("--references", help="Check both engines against other simulators and arithmetic.")
    ] = False,
) -> None:
    """Check the model against the event engine on a study's points. Exits with 1 past a bound."""
    if references == (study is not None) or (references and assignments):
        raise InputError("give either a study, with any --set, or --references.")

    from validation import check_references, validate, validate_serving
    from validation.references import references as reference_cases

    if study is None:
        cases, outcomes = reference_cases(), []
        with progress_bar(len(cases), "references") as advance:
            for outcome in check_references(cases):
                outcomes.append(outcome)
                advance(1)
        lines, passed = _reference_lines(outcomes), all(outcome.met for outcome in outcomes)
    else:
        loaded = open_study(study, assignments)
        with progress_bar(min(samples, loaded.n_points), loaded.name) as advance:
            if "serving" in loaded.fields:
                served = validate_serving(loaded, samples, seed, advance)
                lines, passed = iter(served.lines), served.passed
            else:
                agreement = validate(
                    loaded, samples, seed, bound=bound, contended_bound=contended_bound, progress=advance
                )
                lines, passed = _agreement_lines(agreement), agreement.passed
    show(*lines)
    if not passed:
        raise typer.Exit(1)


def _agreement_lines(agreement: Agreement) -> Iterator[str]:
    from costmodel.inputs.units import format_time

    yield f"{len(agreement.compared):,} of {agreement.n_points:,} points compared with the event engine"
    if exact := agreement.uncontended:
        worst_error = f"worst error {exact.worst.error:.2g} (bound {agreement.bound:g})"
        yield f"  uncontended {exact.points:6,}  {worst_error}"
    if shared := agreement.contended:
        yield (
            f"  contended   {shared.points:6,}  median {shared.median:.2%}, "
            f"95th percentile {shared.p95:.2%} (bound {100 * agreement.contended_bound:g}%), "
            f"worst {shared.worst.error:.2%}"
        )
    if agreement.infeasible:
        yield f"  infeasible  {agreement.infeasible:6,}  in both engines"
    for errors in (exact, shared):
        if errors and (worst := errors.worst).error > agreement.bound:
            kind = "contended" if errors is shared else "uncontended"
            times = f"model {format_time(worst.model.time)}, event engine {format_time(worst.event.time)}"
            yield f"worst {kind}: row {worst.row} ({worst.point}): {times}"
    yield from (f"skipped: row {row} ({point}): {reason}" for row, point, reason in agreement.skipped)
    yield from [f"FAILED: {failure}" for failure in agreement.failures] or ["passed"]


def _reference_lines(outcomes: list[CheckedReference]) -> Iterator[str]:
    from costmodel.outputs.readable import aligned
    from validation.references import SOURCES

    summary = []
    for source, credit in SOURCES.items():
        of_source = [outcome for outcome in outcomes if outcome.reference.source == source]
        if not of_source:
            continue
        yield f"{source}: {credit}"
        rows = [["line", "case", "known (s)", "model (s)", "event (s)", "worse error", "tolerance", ""]]
        for outcome in of_source:
            case, verdict = outcome.reference, "" if outcome.met else "MISSED"
            times = (f"{time:.6g}" for time in (case.time_s, outcome.model, outcome.event))
            error, tolerance = f"{max(outcome.errors):.2g}", f"{case.tolerance:g}"
            rows.append([str(case.line), case.name, *times, error, tolerance, verdict])
        yield from aligned(rows, (0, 2, 3, 4, 5, 6)).splitlines()
        yield ""
        model, event = (
            max(errors) for errors in zip(*(outcome.errors for outcome in of_source), strict=True)
        )
        met = f"{sum(outcome.met for outcome in of_source)} of {len(of_source)}"
        summary.append([source, f"{met} met;", f"worst error: model {model:.2g}, event engine {event:.2g}"])
    yield from aligned(summary, [1]).splitlines()
    missed = sum(not outcome.met for outcome in outcomes)
    yield f"FAILED: {missed} of {len(outcomes)} missed." if missed else "passed"
