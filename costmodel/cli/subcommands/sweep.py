"""`costmodel sweep`: price every point of a study."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from costmodel.cli.options import ENGINE, FORMAT, SET, STUDY, EngineName, open_engine, read_overrides
from costmodel.cli.progress import progress_bar
from costmodel.cli.terminal import say
from costmodel.inputs.limits import MAX_AXIS_VALUES, MAX_TABLE_ROWS
from costmodel.inputs.shipped import find_file
from costmodel.outputs.tables import check_table_path, is_folder, print_table, write_table
from costmodel.programs.activity import doing
from schedules.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from costmodel.studies import Study
    from costmodel.sweeps.selection import Selection

_STREAM_FROM = MAX_TABLE_ROWS // 5  # A file of more points is written a block at a time, to spare memory.
_ROWS, _POINTS = "Keep some rows", "Other points"


def _option(*names: str, metavar: str | None = None, panel: str | None = None, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, rich_help_panel=panel, help=help)


# Typer has no option whose value may be left out, so the value of --pareto is an argument.
OBJECTIVES = Annotated[
    str | None,
    typer.Argument(metavar="[OBJECTIVES]", help='After --pareto, such as "cost,max busbw_GBps".'),
]
OUTPUT = Annotated[
    str | None,
    _option("--output", "-o", metavar="PATH", help="Write FILE.csv, FILE.parquet, or a resumable FOLDER/."),
]
TOP = Annotated[str | None, _option(metavar="K", panel=_ROWS, help="The K best feasible rows.")]
BY = Annotated[
    str | None,
    _option(
        metavar="EXPR", panel=_ROWS, help='Least is best, or "max EXPR". Default: objectives, or time_s.'
    ),
]
PARETO = Annotated[
    bool, _option("--pareto", panel=_ROWS, help="The Pareto front of OBJECTIVES, or else of the study's.")
]
WHERE = Annotated[
    list[str] | None, _option(metavar="CONDITION", panel=_ROWS, help='Those where, say, "time_s < 5 us".')
]
SAMPLES = Annotated[
    str | None, _option(metavar="N", panel=_POINTS, help="N Sobol points in place of the {from, to} axes.")
]
SEED = Annotated[str | None, _option(metavar="N", panel=_POINTS, help="Of the samples. 0 by default.")]
POINTS = Annotated[
    Path | None, _option(metavar="FILE", panel=_POINTS, help="A CSV file with a point in each row.")
]
SCHEDULER = Annotated[
    str | None, _option(metavar="ADDRESS", help="Run on a Dask cluster: tcp://HOST:PORT, or local.")
]


class SweepCommand(TyperCommand):
    """Reads `--pareto=a,b` as `--pareto a,b`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        parts = [arg.split("=", 1) if arg.startswith("--pareto=") else [arg] for arg in args]
        return super().parse_args(ctx, [part for split in parts for part in split])


def run(
    study: STUDY,
    objectives: OBJECTIVES = None,
    output: OUTPUT = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw it: .png, .svg or .pdf.")] = None,
    assignments: SET = None,
    engine: ENGINE = EngineName.auto,
    breakdown: Annotated[
        bool, typer.Option("--breakdown", help="Add the parts of the time as columns.")
    ] = False,
    threads: Annotated[int | None, typer.Option(metavar="N", help="By default, one for each core.")] = None,
    scheduler: SCHEDULER = None,
    form: FORMAT = None,
    top: TOP = None,
    by: BY = None,
    pareto: PARETO = False,
    where: WHERE = None,
    samples: SAMPLES = None,
    seed: SEED = None,
    points: POINTS = None,
) -> None:
    """Price every point of a study, and print, write or draw the table or its best rows."""
    if objectives is not None and not pareto:
        raise InputError(f'"{objectives}" is one argument too many. Quote a value that has spaces.')
    if objectives is not None and not _is_study(study) and _is_study(objectives):
        study, objectives = objectives, study
    ranking: dict[str, Any] = {"top": top, "by": by, "pareto": (objectives or pareto) or None}
    is_ranked = any(value is not None for value in ranking.values())
    to_folder = output is not None and is_folder(output)
    if to_folder and (is_ranked or plot or form):
        raise InputError(
            f"{output} is a folder, which takes a stream of rows. "
            "With --top, --pareto, --plot or --format, give -o FILE.csv or FILE.parquet."
        )
    if output is not None and not to_folder:
        if not Path(output).suffix and not output.startswith(("-", "/dev/")):
            raise InputError(f'-o "{output}" must end in .csv or .parquet for a file, or in / for a folder.')
        check_table_path(output)

    from costmodel.studies import load_study

    loaded = load_study(study, read_overrides(assignments) | _other_points(points, samples, seed))

    from costmodel.outputs.readable import measured_error, summary_line
    from costmodel.sweeps.selection import read_selection
    from costmodel.sweeps.sweep import tabulate

    common: dict[str, Any] = {"breakdown": breakdown, "engine": open_engine(engine), "threads": threads}
    common["scheduler"] = scheduler
    if output and (to_folder or (_is_large(loaded) and not (is_ranked or plot or form))):
        _stream(loaded, output, where or None, common)
        return
    if plot:
        from costmodel.outputs.figures import save_figure
        from costmodel.outputs.plots import check_plot

        check_plot(loaded, plot)
    selection = read_selection(loaded, where=where or None, **ranking)
    with progress_bar(loaded.n_points, loaded.name) as advance:
        table = tabulate(loaded, selection, progress=advance, **common)
        # Files come first, so that a reader who closes the pipe early still gets them.
        if output:
            with doing("writing", output):
                write_table(table, output)
        if plot:
            with doing("drawing", str(plot)):
                save_figure(_figure(table.frame, loaded, selection, common["engine"]), plot)
    if form or not output:
        print_table(table.frame, loaded, form.value if form else None)
    summary = summary_line(table, loaded)
    if is_ranked or where:
        summary += f"; chosen from {loaded.n_points:,}"
    summary += measured_error(table.checks)
    if written := [str(path) for path in (output, plot) if path]:
        summary += f"; wrote {' and '.join(written)}"
    say(summary)


def _other_points(points: Path | None, samples: str | None, seed: str | None) -> dict[str, Any]:
    from costmodel.inputs.fields import read_whole

    block = {} if samples is None else {"points": read_whole(samples, "--samples", 1, MAX_AXIS_VALUES)}
    block |= {} if seed is None else {"seed": read_whole(seed, "--seed", 0)}
    return {key: value for key, value in (("points", points), ("samples", block)) if value}


def _is_large(study: Study) -> bool:
    """A row with more than 30 columns counts as more than one."""
    n_columns = len(study.columns) if study.columns else len(list(study.swept())) + len(study.metrics)
    return study.n_points * max(1, n_columns / 30) > _STREAM_FROM


def _stream(study: Study, output: str, where: list[str] | None, options: dict[str, Any]) -> None:
    from costmodel.outputs.readable import measured_error
    from costmodel.outputs.stream_sweep import write_stream
    from costmodel.sweeps.grid import BLOCK_POINTS
    from costmodel.sweeps.selection import read_selection
    from costmodel.sweeps.stream import open_stream
    from costmodel.sweeps.sweeper import Sweeper

    condition = read_selection(study, where=where).where
    with progress_bar(study.n_points, study.name) as advance:
        sweeper = Sweeper(study, options["engine"], options["breakdown"])
        with open_stream(sweeper, options["scheduler"], options["threads"], BLOCK_POINTS, advance) as stream:
            rows, resumed = write_stream(stream, output, condition)
    earlier = f", {resumed:,} of them from an earlier run" if resumed else ""
    error = measured_error(stream.runner.checks.values())
    say(f"{study.name}: {study.n_points:,} points{earlier}{error}; {output} has {rows:,} rows")


def _figure(table: pd.DataFrame, study: Study, selection: Selection, engine: Any) -> Figure:
    """Unless the study asks for another picture, a front is drawn as one objective against another.

    A sweep of `auto` over just sizes and ranks is drawn as a map of the winning algorithms.
    """
    from costmodel.outputs.plots import plot_sweep
    from costmodel.search.plots import plot_selected_front
    from costmodel.search.winners import map_axes, plot_winners

    if len(selection.pareto) > 1 and len(table) and "plot" not in study.fields:
        return plot_selected_front(study, selection, table.index.to_numpy(), engine)
    if "chosen" in table and "plot" not in study.fields and sum(length > 1 for length in study.shape) == 2:
        with suppress(InputError):
            map_axes(list(table))
            return plot_winners(table, study)
    return plot_sweep(table, study)


def _is_study(text: str) -> bool:
    try:
        return os.path.exists(find_file(text, "studies"))
    except InputError:
        return False
