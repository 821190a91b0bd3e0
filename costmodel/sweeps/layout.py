"""The columns of a study's table, each with one type for all blocks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from costmodel.inputs.expressions import Expr, name
from costmodel.inputs.units import NUMBER, SIZE
from costmodel.jobs.design import Design
from costmodel.studies import Study
from costmodel.studies.axes import Choices, Numbers

_KEEP_WHOLE = ("+", "-", "*", "neg", "min", "max", "abs")


class Output(NamedTuple):
    title: str
    expr: Expr
    whole: bool = False  # Whether every value is a whole number, to be written without a point.
    place: str = ""


def standard_layout(study: Study, designs: Iterable[Design]) -> list[Output]:
    """The study's `columns`, or else the axes, the results and the metrics."""
    designs = list(designs)
    formulas = [(column.title, column.expr, column.place) for column in study.columns or ()]
    if not formulas:
        formulas = [(column.title, name(column.name), "") for _, column in study.swept()]
        formulas += [
            (result.title, name(key), "")
            for key, result in study.results.items()
            if key not in study.own and result.stage == "priced" and result.is_shown(designs)
        ]
        formulas += [(metric.title, name(key), metric.place) for key, metric in study.metrics.items()]
    checks = [_WholeNumbers(study, design) for design in designs[:1]]
    checks += [checks[0].of(design) for design in designs[1:]]
    return [
        Output(title, expr, all(check.is_whole(expr) for check in checks), place)
        for title, expr, place in formulas
    ]


def sampled_layout(study: Study, layout: Iterable[Output]) -> list[Output]:
    """The columns that `uncertain` adds after all others. The study may have placed some itself."""
    taken = {text.lower() for output in layout for text in (output.title, str(output.expr))}
    sampled = {key: result for key, result in study.results.items() if result.stage == "sampled"}
    return [
        Output(result.title, name(key)) for key, result in sampled.items() if key not in taken | study.own
    ]


class _WholeNumbers:
    """Which expressions are whole at every point of a design, told without working them out."""

    def __init__(self, study: Study, design: Design, swept: Mapping[str, bool] | None = None) -> None:
        self.study, self.design = study, design
        self.swept = swept or {c.name: c.is_whole for _, c in study.swept() if isinstance(c, Numbers)}
        self.known = dict(self.swept) | {
            c.name: False for _, c in study.swept() if isinstance(c, Choices) and c.is_label
        }

    def of(self, design: Design) -> _WholeNumbers:
        return _WholeNumbers(self.study, design, self.swept)

    def is_whole(self, expr: Expr) -> bool:
        if expr.op == "number":
            return float(expr.value).is_integer() and expr.dimension in (NUMBER, SIZE)
        if expr.op != "name":
            return expr.op in _KEEP_WHOLE and all(map(self.is_whole, expr.args))
        key = str(expr.value)
        if key not in self.known:
            definition = (
                self.study.metrics[key].expr
                if key in self.study.metrics
                else self.design.definitions.get(key)
            )
            self.known[key] = definition is not None and self.is_whole(definition)
        return self.known[key]
