"""`costmodel optimize`: the best designs of a study, or its Pareto front."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from costmodel.cli.options import FORMAT, PER, SET, STUDY, open_study
from costmodel.cli.progress import progress_bar
from costmodel.cli.terminal import say
from costmodel.outputs.tables import check_table_path, print_table, write_table
from costmodel.outputs.wording import counted

if TYPE_CHECKING:
    import pandas as pd

    from costmodel.studies import Study


def run(
    study: STUDY,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the table: .csv or .parquet.")
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw the best designs or the front: .png, .svg or .pdf."),
    ] = None,
    winners: Annotated[
        Path | None,
        typer.Option("--map", metavar="FILE", help="Draw which algorithm wins by size and rank count."),
    ] = None,
    assignments: SET = None,
    top: Annotated[
        int | None,
        typer.Option(metavar="K", help="How many designs for each workload, or points of a front."),
    ] = None,
    per: PER = None,
    seed: Annotated[int, typer.Option(help="Chooses where the searches start.")] = 0,
    max_steps: Annotated[
        int | None,
        typer.Option(metavar="N", help="Steps of contended designs to simulate: 100,000; with --map, 0."),
    ] = None,
    form: FORMAT = None,
) -> None:
    """Find a study's best designs, or its Pareto front. Exits with 1 if nothing is feasible."""
    if output:
        check_table_path(output)

    from costmodel.search import NothingFeasible, plot_designs, plot_winners
    from costmodel.search.run import Optimization
    from costmodel.search.second_opinion import MAX_STEPS
    from costmodel.search.winners import map_axes
    from costmodel.uncertainty.labels import effects_text
    from validation.engine import EventEngine

    if pictures := [path for path in (plot, winners) if path]:
        from costmodel.outputs.figures import check_figure_path, save_figure

        for path in pictures:
            check_figure_path(path)
    loaded = open_study(study, assignments, to_search=True)
    search = Optimization(loaded, None, per)
    if winners:  # Each cell of the map needs a winner of its own.
        cells = map_axes([column.name for _, column in loaded.swept()])
        if not set(cells) <= set(search.per):
            search = Optimization(loaded, None, [*search.per, *cells])
    if max_steps is None:  # A map has a winner in each of its many cells, and shows only their names.
        max_steps = 0 if winners else MAX_STEPS
    try:
        with progress_bar(search.size, loaded.name) as advance:
            table = search.run(top, seed, EventEngine if max_steps else None, max_steps, advance)
    except NothingFeasible as error:
        say(f"{loaded.name}: {error}")
        raise typer.Exit(1) from None

    if output:
        write_table(table, output)
    if plot:
        save_figure(plot_designs(table, search.problem), plot)
    if winners:
        save_figure(plot_winners(table, loaded), winners)
    if form or not output:
        print_table(table, loaded, form.value if form else None, only_in_csv=_summarized(table, loaded))
    if "effects" in table.attrs:
        print(effects_text(table), end="", file=sys.stderr)
    say(*_summary(table, loaded))
    if written := [str(path) for path in (output, plot, winners) if path]:
        say(f"wrote {' and '.join(written)}")


def _summarized(table: pd.DataFrame, study: Study) -> list[str]:
    """The columns that say no more than the summary does: the notes, and checks that no row could take."""
    checks = [t for t in ("exact_time_s", "event_time_s") if t in table and table[t].isna().all()]
    return [title for title in (*checks, "event_note") if title in table and title not in study.shadowed]


def _advice(table: pd.DataFrame) -> str:
    """Nothing if every design that was not simulated is past a limit that the option does not move."""
    from costmodel.search.second_opinion import PAST_ANY_LIMIT

    notes = [str(note) for note in table.get("event_note", ()) if note]
    is_hopeless = notes and all(note.startswith(PAST_ANY_LIMIT) for note in notes)
    return "" if is_hopeless else " Raise --max-steps."


def _summary(table: pd.DataFrame, study: Study) -> Iterator[str]:
    from costmodel.outputs.readable import design_names

    objectives, per = list(table.attrs["objectives"]), table.attrs["per"]
    is_one_winner = len(objectives) == 1 and not (per and len(table.drop_duplicates(per)) > 1)
    if is_one_winner:
        other_axes = [title for title in table.attrs["axes"] if title not in objectives]
        best, where = (design_names(table.head(1), study, titles)[0] for titles in (objectives, other_axes))
        yield f"{study.name}: the best has {best}" + (f", with {where}" if where else "")
    else:
        what = (
            f"the front of {' and '.join(objectives)}" if objectives[1:] else f"the best by {objectives[0]}"
        )
        each = f" for each {' and '.join(per)}" if per else ""
        yield f"{study.name}: {what}{each}, {counted(len(table), 'design')}"
    if "exact_time_s" in table and "exact_time_s" not in study.shadowed:
        n_unchecked = int(table["exact_time_s"].isna().sum())
        if n_unchecked < len(table):
            yield f"the exact engine confirms the constraints and the order of {len(table) - n_unchecked:,}"
        if n_unchecked:
            yield f"{n_unchecked:,} too large for the exact engine, and only estimated.{_advice(table)}"
    yield from _event_engine_summary(table, is_one_winner)


def _event_engine_summary(table: pd.DataFrame, is_one_winner: bool) -> Iterator[str]:
    from costmodel.inputs.units import format_time

    if "event_time_s" not in table:
        if "contended" in table and (count := int(table["contended"].sum())):
            yield f"{count:,} contended, with only the model's estimate. To simulate them, raise --max-steps."
        return
    simulated = table[table["event_time_s"].notna()]
    if len(simulated) and "time_s" in table:
        first = simulated.iloc[0]
        if is_one_winner and simulated.index[0] == 0:
            model, event = format_time(first["time_s"]), format_time(first["event_time_s"])
            yield f"it is contended: the model gives {model}, and the event engine {event}"
        worst = (simulated["time_s"] / simulated["event_time_s"] - 1).abs().max()
        if len(simulated) > 1 or not is_one_winner:
            yield f"on {len(simulated):,} contended, the model is within {worst:.2%} of the event engine"
    if "event_note" in table:
        notes = table["event_note"][table["event_note"] != ""]
        why = notes.iloc[0].split(": ", 1)[-1].rstrip(".")
        yield f"{len(notes):,} contended and not simulated: {why}.{_advice(table)}"
