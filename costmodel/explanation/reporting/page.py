"""`report`: gathering what the page shows, and filling in its template."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import jinja2
from matplotlib import colormaps
from matplotlib.colors import to_hex

from costmodel.explanation import Explanation, text
from costmodel.explanation.explainer import explain_row
from costmodel.explanation.reporting.agreement import (
    Checked,
    CheckedServing,
    agreement_section,
    serving_section,
)
from costmodel.explanation.reporting.designs import find_best, uncertainty_section
from costmodel.explanation.reporting.front_view import front_view
from costmodel.explanation.reporting.grid_view import grid_view
from costmodel.explanation.reporting.overview import overview, sampled_rows
from costmodel.explanation.reporting.parts import Picture, picture_of, table_of
from costmodel.explanation.reporting.scripts import page_scripts, security_policy
from costmodel.explanation.reporting.source import machine_texts, study_text
from costmodel.explanation.text import Section
from costmodel.planning.pictures import plot_step
from costmodel.programs.caveats import warn_of
from costmodel.studies import Study, StudySource, load_study
from costmodel.studies.serving import SERVING
from costmodel.studies.training import TRAINING
from costmodel.sweeps.sweeper import Sweeper
from schedules.errors import InputError, TooLarge

MOST_BYTES = 9_000_000  # Of scripts, data and pictures. With its text, a page is then under 10 MB.
_LEAST_GRID_BYTES = 500_000


class _Share(NamedTuple):
    label: str
    weight: str
    color: str


class _Explained(NamedTuple):
    title: str
    headline: str
    notes: tuple[str, ...]
    shares: list[_Share]
    sections: list[Section]


def report(
    study: StudySource,
    overrides: Mapping[str, Any] | None = None,
    *,
    agreement: Checked | CheckedServing | None = None,
) -> str:
    """A study as the text of one HTML page, which loads nothing. Save it as UTF-8.

    `agreement` is what `validation.validate`, or `validate_serving`, found for the same study. Without it,
    the page says that the model was not checked. Warnings are raised as usual, and also shown on the page.
    """
    study = load_study(study, overrides)
    sweeper = Sweeper(study)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        sample = sampled_rows(sweeper)
        summary, plots = overview(sweeper, sample)
        best = find_best(sweeper, sample)
        uncertainty, uncertainty_plots = uncertainty_section(sweeper, best)
        explanations = [explain_row(point, row, sweeper.engine) for point, row in best.explained]
        plots += _step_picture(*best.explained[0])
        front = front_view(*best.front, sweeper.engine) if best.front else None
        scripts = page_scripts() if front or study.n_points > 1 else []
        taken = sum(len(picture.source) for picture in (*plots, *best.pictures, *uncertainty_plots))
        taken += sum(map(len, scripts)) + len(json.dumps(front))
        room = max(MOST_BYTES - taken, _LEAST_GRID_BYTES)
        grid = grid_view(sweeper, len(sample), room) if study.n_points > 1 else None
        warn_of(sweeper.caveats)
    cautions = list(dict.fromkeys(str(w.message) for w in caught or () if w.category is UserWarning))
    for caution in cautions:
        warnings.warn(caution, stacklevel=2)

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("costmodel.explanation.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template("report.html.j2").render(
        name=study.name,
        description=study.fields.get("description"),
        summary=summary,
        warnings=cautions,
        scripts=scripts,
        policy=security_policy(scripts),
        grid=grid,
        front=front,
        plots=plots,
        best_plots=best.pictures,
        best=Section(best.caption, [table_of(best.table, study)] if len(best.table) else []),
        explanations=list(_explained(explanations)),
        uncertainty=uncertainty,
        uncertainty_plots=uncertainty_plots,
        agreement=agreement and _agreement(study, agreement),
        agrees=agreement and not agreement.failures,
        study=study_text(study),
        machines=machine_texts(study),
    )


def _agreement(study: Study, checked: Any) -> Section:
    return serving_section(checked) if SERVING in study.fields else agreement_section(checked)


def _step_picture(study: Study, row: int) -> Iterator[Picture]:
    """The timeline of a training step, unless its layout is invalid or has too many passes to draw."""
    if TRAINING in study.fields:
        with suppress(InputError, TooLarge):
            yield picture_of(plot_step(study.point(row)), "Each stage's passes in time, and its memory.")


def _explained(explanations: list[Explanation]) -> Iterator[_Explained]:
    """A part keeps its colour from one design to the next."""
    palette, colors = colormaps["tab10"], dict[str, str]()
    for explanation in explanations:
        shares = []
        for part, time in zip(explanation.parts.part, explanation.parts.time_s, strict=True):
            if time > 0:
                color = colors.setdefault(part, to_hex(palette(len(colors) % palette.N)))
                share = time / explanation.time_s
                shares.append(_Share(f"{part} {text.percent(share)}", f"{100 * share:.2f}", color))
        title = text.point_text(explanation) or explanation.what
        yield _Explained(
            title, text.headline(explanation), explanation.notes, shares, list(text.sections(explanation))
        )
