"""`costmodel sweep`: price every point of a study."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from costmodel.cli.choices import ENGINE, FORMAT, EngineName, open_engine
from costmodel.cli.options import SET, STUDY, open_study
from costmodel.cli.progress import progress_bar
from costmodel.outputs.escape import terminal_text
from costmodel.outputs.tables import check_table_path, print_table, write_table


def run(
    study: STUDY,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the table: .csv or .parquet.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw it: .png, .svg or .pdf.")] = None,
    assignments: SET = None,
    engine: ENGINE = EngineName.model,
    breakdown: Annotated[
        bool, typer.Option("--breakdown", help="Add the parts of the time as columns.")
    ] = False,
    threads: Annotated[int | None, typer.Option(metavar="N", help="By default, one for each core.")] = None,
    form: FORMAT = None,
) -> None:
    """Price every point of a study, and print, write or draw the table."""
    if output:
        check_table_path(output)

    from costmodel.outputs.readable import summary_line
    from costmodel.sweeps.run import sweep

    loaded = open_study(study, assignments)
    if plot:
        from costmodel.outputs.figures import save_figure
        from costmodel.outputs.plots import check_plot, plot_sweep

        check_plot(loaded, plot)
    with progress_bar(loaded.n_points, loaded.name) as advance:
        table = sweep(
            loaded, breakdown=breakdown, engine=open_engine(engine), threads=threads, progress=advance
        )

    # Files come first, so that a reader who closes the pipe early still gets them.
    if output:
        write_table(table, output)
    if plot:
        save_figure(plot_sweep(table, loaded), plot)
    if form or not output:
        print_table(table, loaded, form.value if form else None)
    wrote = " and ".join(str(path) for path in (output, plot) if path)
    print(terminal_text(summary_line(table, loaded) + (f"; wrote {wrote}" if wrote else "")), file=sys.stderr)
