"""`costmodel report`: a study as one HTML page."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from costmodel.cli.options import SET, STUDY, open_study
from costmodel.cli.progress import progress_bar
from costmodel.cli.terminal import say
from costmodel.outputs.files import check_output, write_text


def run(
    study: STUDY,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")] = Path(
        "report.html"
    ),
    assignments: SET = None,
    samples: Annotated[
        int, typer.Option(min=0, help="How many points to check on the event engine; 0 for none.")
    ] = 16,
) -> None:
    """Write one self-contained page: plots to explore, best designs, explanations and the study."""
    check_output(output, (".html", ".htm"), "a report")

    from costmodel.explanation.reporting import report
    from validation import validate, validate_serving

    loaded, agreement = open_study(study, assignments), None
    if samples:
        with progress_bar(min(samples, loaded.n_points), "Simulating") as advance:
            check = validate_serving if "serving" in loaded.fields else validate
            agreement = check(loaded, samples, progress=advance)
    with progress_bar(None, loaded.name):
        page = report(loaded, agreement=agreement)
    write_text(output, page)
    for failure in agreement.failures if agreement else ():
        say(f"warning: {failure}")
    say(f"wrote {output}")
