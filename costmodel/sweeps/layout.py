"""The columns of a study's table, each with one type for all blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from costmodel.inputs.expressions import Expr, name
from costmodel.inputs.units import NUMBER, SIZE
from costmodel.machines.energy import ENERGY_J
from costmodel.programs.design import Design
from costmodel.studies import Study
from costmodel.studies.axes import Choices, Numbers
from costmodel.studies.objectives import Objective
from costmodel.studies.results import LATENCY_PARTS, energy_of
from costmodel.studies.training import SHORTLIST, TRAINING

_BREAKDOWN = ("exposed_s.KIND", "memory_bytes.PART", *LATENCY_PARTS)
_KEEP_WHOLE = ("+", "-", "*", "neg", "min", "max", "abs")


class Output(NamedTuple):
    title: str
    expr: Expr
    whole: bool = False  # Whether every value is a whole number, to be written without a point.
    location: str = ""  # Where the study defines it, for error messages.


def standard_layout(study: Study, designs: Iterable[Design], breakdown: bool = False) -> list[Output]:
    """The study's `columns`, or else the axes, the results and the metrics.

    The `breakdown` of a training step adds its exposed time by kind, and that of a deployment the
    parts of its latencies and its memory.
    """
    outputs = [Output(column.title, column.expr, True, column.place) for column in study.columns or ()]
    unseen: dict[str, Callable[[Design], bool]] = {}  # Results that only some designs call for, by title.
    if not outputs:
        results = {
            k: r
            for k, r in study.results.items()
            if k not in study.shadowed and r.stage == "priced" and r.shown
        }
        outputs = [Output(column.title, name(column.name), True) for _, column in study.swept()]
        outputs += [Output(key, name(key), True) for key in _chosen_keys(study)]
        outputs += [Output(result.title, name(key), True) for key, result in results.items()]
        outputs += [Output(m.title, name(key), True, m.place) for key, m in study.metrics.items()]
        unseen = {result.title: result.shown for result in results.values() if callable(result.shown)}
    taken = {output.title for output in outputs}
    kinds = [(k, r.title) for k, r in study.results.items() if breakdown and (r.member[0] or k) in _BREAKDOWN]
    outputs += [Output(title, name(key)) for key, title in kinds if title not in taken]
    swept = {c.name: c.is_whole for _, c in study.swept() if isinstance(c, Numbers)}
    swept |= {c.name: False for _, c in study.swept() if isinstance(c, Choices) and c.is_label}
    if "parameters" in study.results and "parameters" not in study.shadowed:
        swept["parameters"] = True
    for design in designs:
        check = _WholeNumbers(study, design, swept)
        outputs = [o._replace(whole=False) if o.whole and not check.is_whole(o.expr) else o for o in outputs]
        unseen = {title: is_shown for title, is_shown in unseen.items() if not is_shown(design)}
    return [output for output in outputs if output.title not in unseen]


def _chosen_keys(study: Study) -> list[str]:
    """Where each point has its own training layout, the keys of it that are worth showing."""
    if not (shortlist := study.fixed.get(SHORTLIST)):
        return []
    from costmodel.layouts.space import telling_keys

    layouts = [{key.removeprefix(f"{TRAINING}."): value for key, value in each.items()} for each in shortlist]
    given = {*study.fixed, *(column.name for _, column in study.swept())}
    return [setting for key in telling_keys(layouts) if (setting := f"{TRAINING}.{key}") not in given]


def energy_layout(study: Study, designs: Iterable[Design], layout: Iterable[Output]) -> list[Output]:
    """The columns that a breakdown adds for the parts of the energy, unless the study lists them."""
    keys = {f"{ENERGY_J}.{part}" for design in designs for part in energy_of(design)}
    keys -= {output.title.lower() for output in layout}
    return [Output(result.title, name(key)) for key, result in study.results.items() if key in keys]


def ranked_layout(study: Study, objectives: Iterable[Objective], layout: Iterable[Output]) -> list[Output]:
    """The columns for results that rows are ranked by, such as `bound_s`, where the table would lack them."""
    keys = {str(objective.expr) for objective in objectives} - {str(output.expr) for output in layout}
    return [
        Output(result.title, name(key))
        for key, result in study.results.items()
        if key in keys and key not in study.shadowed and result.stage == "priced" and not study.columns
    ]


def sampled_layout(study: Study, layout: Iterable[Output]) -> list[Output]:
    """The columns that `uncertain` adds after all others. The study may list some itself."""
    taken = {text.lower() for output in layout for text in (output.title, str(output.expr))}
    sampled = {key: result for key, result in study.results.items() if result.stage == "sampled"}
    return [
        Output(result.title, name(key))
        for key, result in sampled.items()
        if key not in taken | study.shadowed
    ]


class _WholeNumbers:
    """Which expressions are whole at every point of a design, decided without evaluating them."""

    def __init__(self, study: Study, design: Design, swept: Mapping[str, bool]) -> None:
        self.study, self.design, self.known = study, design, dict(swept)

    def is_whole(self, expr: Expr) -> bool:
        if expr.op == "number":
            return float(expr.value).is_integer() and expr.dimension in (NUMBER, SIZE)
        if expr.op != "name":
            return expr.op in _KEEP_WHOLE and all(map(self.is_whole, expr.args))
        key = str(expr.value)
        if key not in self.known:
            metric = self.study.metrics.get(key)
            definition = metric.expr if metric else self.design.definitions.get(key)
            self.known[key] = definition is not None and self.is_whole(definition)
        return self.known[key]
