"""`costmodel explain`: why one point takes the time that it does."""

from __future__ import annotations

import json
from typing import Annotated

import typer

from costmodel.cli.options import SET, STUDY, open_study
from costmodel.cli.progress import progress_bar


def run(
    study: STUDY,
    assignments: SET = None,
    row: Annotated[
        int | None, typer.Option(help="The row of the study's table, from 0. By default, the best.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Write every table whole, as JSON.")] = False,
) -> None:
    """Explain one point: where its time goes, its links, its bounds, what would help, and its formula."""
    from costmodel.explanation import explain

    with progress_bar(None, "Explaining"):
        explanation = explain(open_study(study, assignments), row=row)
    print(
        json.dumps(explanation.to_dict(), indent=2, allow_nan=False) if as_json else explanation, flush=True
    )
