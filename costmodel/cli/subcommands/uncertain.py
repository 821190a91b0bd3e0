"""`costmodel uncertain`: what parameters that are known only roughly do to each design."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from costmodel.cli.options import FORMAT, PER, SET, STUDY, Form, open_study
from costmodel.cli.progress import progress_bar
from costmodel.cli.terminal import say
from costmodel.outputs.tables import check_table_path, print_table, write_table


def run(
    study: STUDY,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the table: .csv or .parquet.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw it: .png, .svg or .pdf.")] = None,
    assignments: SET = None,
    samples: Annotated[int | None, typer.Option(metavar="N", help="By default the study's, or 512.")] = None,
    seed: Annotated[
        int | None, typer.Option(help="Chooses the samples. By default the study's, or 0.")
    ] = None,
    per: PER = None,
    form: FORMAT = None,
) -> None:
    """Give each design's percentiles and how often it wins, and rank the uncertain settings."""
    if output:
        check_table_path(output)

    from costmodel.outputs.readable import summary_line
    from costmodel.studies.uncertainty import with_options
    from costmodel.sweeps.sweep import sweep
    from costmodel.uncertainty import plot_uncertainty
    from costmodel.uncertainty.labels import effects_text

    if plot:
        from costmodel.outputs.figures import check_figure_path, save_figure

        check_figure_path(plot)
    loaded = with_options(open_study(study, assignments), samples=samples, seed=seed, per=per)
    with progress_bar(loaded.n_points, loaded.name) as advance:
        table = sweep(loaded, progress=advance)

    if output:
        write_table(table, output)
    if plot:
        save_figure(plot_uncertainty(table, loaded), plot)
    is_csv = form is Form.csv or not (form or output or sys.stdout.isatty())
    if form or not output:
        shown = table if is_csv else table.drop(columns=["algbw_GBps", "busbw_GBps"], errors="ignore")
        print_table(shown, loaded, form.value if form else None)
    print(effects_text(table), end="", file=sys.stderr if is_csv else sys.stdout, flush=True)
    wrote = " and ".join(str(path) for path in (output, plot) if path)
    say(summary_line(table, loaded) + (f"; wrote {wrote}" if wrote else ""))
