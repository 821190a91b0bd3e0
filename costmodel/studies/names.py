"""The names that a study knows. Every expression is checked against them, in the study or from a flag."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from costmodel.inputs.expressions import Expr, dimension_of, parse
from costmodel.inputs.expressions.dimensions import in_words
from costmodel.inputs.expressions.tree import COMPARISONS
from costmodel.inputs.fields import Fields
from costmodel.inputs.limits import MAX_DEFINITION_DEPTH
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import NUMBER, SIZE, Dimension
from costmodel.machines.energy import ENERGY_J, energy_parts
from costmodel.machines.machine import ECMP, ROUTING
from costmodel.machines.numbers import RATIOS
from costmodel.studies.axes import Choices, Numbers
from costmodel.studies.program_names import count_variables, names_in, text_variables
from costmodel.studies.results import PERCENTILES, RESULTS, results_on
from costmodel.studies.scoping import CALL_COUNTS, RESERVED, written_name
from costmodel.studies.settings import Settings, expressions_in, is_count
from costmodel.studies.study import Study
from schedules.errors import InputError, located, suggest

_Definitions = list[tuple[str, Expr]]  # A name may have several, one for each entry of its axis.


def with_names(study: Study, settings: Settings) -> Study:
    """The study with its `names`, `texts`, `results`, `dimensions` and `structural`, all checked."""
    variables = [
        name for name in (*study.numbers, *(c.name for _, c in study.swept())) if name not in settings
    ]
    _check_not_taken(study, variables)
    numeric, structural = _expressions(study, settings)
    numbers = {*settings.ranges, *CALL_COUNTS, *settings.counts, *variables, *study.numbers, *study.fixed}
    numbers |= {name for name in settings.structural if is_count(name)} | _group_names(study)
    numbers |= {column.name for _, column in study.swept()}
    results = results_on(settings.machines, study.fields)
    usable = {key for key, result in results.items() if result.stage != "checked"}
    study = replace(
        study, names=frozenset({*numbers, *settings.structural, *usable, *study.metrics}), results=results
    )
    texts, counts = _program_variables(study, numbers)
    numeric, numbers = [pair for pair in numeric if pair[0] not in texts], numbers - texts

    formulas = [*study.metrics.values(), *study.constraints, *(study.columns or ())]
    for owner, expr in (*numeric, *structural):
        with located(study.places.get(owner, "")):
            _check_known(expr, owner, numbers, study)
    for formula in formulas:
        with located(formula.place):
            _check_known(formula.expr, formula.title, study.names, study)

    # Machines are checked for cycles one at a time, since each may define a name in another way.
    overridden = {*study.numbers, *study.fixed, *(column.name for _, column in study.swept())}
    inherited = [
        [(key, expr) for key, expr in study.machine_expressions(machine).items() if key not in overridden]
        for machine in settings.machines
    ]
    metrics = {name: metric.expr for name, metric in study.metrics.items()}
    places = {**study.places, **{name: metric.place for name, metric in study.metrics.items()}}
    for of_machine in dict.fromkeys(map(tuple, inherited)):
        definitions = {key: e for key, e in (*of_machine, *structural, *numeric) if e.op != "number"}
        check_cycles(definitions | metrics, places)
    _check_constraints(study)
    defined = [*numeric, *(pair for of_machine in inherited for pair in of_machine)]
    exprs = [*(expr for _, expr in (*defined, *structural)), *(formula.expr for formula in formulas)]
    _check_variables_used(study, settings, exprs)

    dimensions = {key: d for key, d in _dimensions(study, settings, numeric).items() if key not in texts}
    shaping = [*counts, *texts, *(name for _, expr in structural for name in expr.names)]
    shaping += _hashed_ratios(study, settings)
    text_results = {key for key, result in results.items() if result.kind == "text"}
    return replace(
        study,
        structural=_closure(shaping, defined),
        dimensions=dimensions,
        texts=frozenset(texts | text_results | (_text_settings(study, settings) - dimensions.keys())),
    )


def _hashed_ratios(study: Study, settings: Settings) -> list[str]:
    """The oversubscriptions of levels that may route by ECMP, where they set the number of real uplinks."""
    given = _listed_values(study)
    levels = {key.partition(".")[0] for key, value in given if key.endswith(f".{ROUTING}") and value == ECMP}
    levels |= {level.name for machine in settings.machines for level in machine.levels if level.hashing}
    return [f"{level}.{ratio}" for level in sorted(levels) for ratio in RATIOS]


def _listed_values(study: Study) -> list[tuple[str, Any]]:
    """Each fixed structural setting, and each value of an axis that is no plain range of numbers."""
    swept = [(c.name, option) for _, c in study.swept() if isinstance(c, Choices) for option in c.options]
    return [*study.fixed.items(), *swept]


def _text_settings(study: Study, settings: Settings) -> set[str]:
    """The structural settings and the labels whose values a table shows as text."""
    is_text = dict.fromkeys(settings.structural, True)
    is_text |= {c.name: isinstance(c.shown[0], str) for _, c in study.swept() if isinstance(c, Choices)}
    return {key for key in is_text if is_text[key] and not is_count(key)}


def resolved(expr: Expr, what: str, study: Study) -> Expr:
    """An expression from outside a study, checked. It may use what a metric may, and the `columns`."""
    columns = {study.key(column.title): column.expr for column in study.columns or ()}
    expr = study.resolve(expr)
    _check_known(expr, what, study.names | columns.keys(), study)
    expr = expr.replaced(columns)  # What the user sees in the table under that name.
    dimension_of(expr, lambda name: study.dimensions.get(name, NUMBER))
    return expr


def read_condition(text: object) -> Expr:
    """An expression that is true or false."""
    expr = parse(str(text))
    is_flag = expr.op == "name" and any(r.kind == "flag" and r.title.lower() == expr.value for r in RESULTS)
    if not is_flag and expr.op not in (*COMPARISONS, "and", "or", "not"):
        raise InputError(f'"{excerpt(text)}" is not a condition. Write a comparison, such as cost <= 60000.')
    return expr


def built_in_names(settings: Settings, top: Fields) -> set[str]:
    """The settings, counts and results that a study has on any of its machines."""
    names = {*settings.names, *CALL_COUNTS, *results_on(settings.machines, top)}
    for machine in settings.machines:
        names.update(machine.counts, machine.definitions, machine.ranges, machine.structural_settings)
    return names


def _check_not_taken(study: Study, variables: list[str]) -> None:
    for key in (*variables, *study.metrics):
        with located(study.metrics[key].place if key in study.metrics else study.places[key]):
            name = written_name(key)
            if name in RESERVED:
                raise InputError(f'the name "{name}" is taken by the result of every study. Choose another.')
            if key in study.metrics and key in variables:
                raise InputError(f'the name "{name}" is taken by an axis or a variable. Choose another.')


def _check_constraints(study: Study) -> None:
    for constraint in study.constraints:
        if rates := [key for key in study.sampled_in([constraint.expr]) if key not in PERCENTILES]:
            with located(constraint.place):
                raise InputError(
                    f"{rates[0]} follows from the constraints, so none can use it. Give it to --where."
                )


def _check_variables_used(study: Study, settings: Settings, exprs: list[Expr]) -> None:
    used = {name for expr in exprs for name in expr.names}
    used |= names_in(study, "tensors", "program", "objectives")
    for axis in study.axes:
        column = axis.columns[0]
        if column.name == axis.name and column.name not in settings and column.name not in used:
            with located(column.place):
                advice = suggest(written_name(column.name), settings.names)
                raise InputError(f'"{column.title}" is not a setting, and no expression uses it. {advice}')
    for key in study.numbers:
        if key not in used and key not in settings and written_name(key) in settings:
            place = f"{study.places[key]}: " if study.places[key] else ""
            warnings.warn(
                f"{place}{written_name(key)} is under let, so it is a variable, and no expression uses it. "
                "To change the setting of that name, move it up.",
                stacklevel=2,
            )


def _program_variables(study: Study, numbers: set[str]) -> tuple[set[str], list[str]]:
    """The text variables, and the numeric ones, that change a program's schedule."""
    if "program" not in study.fields and "tensors" not in study.fields:
        return set(), []
    return text_variables(study, numbers), count_variables(study)


def check_cycles(definitions: Mapping[str, Expr], places: Mapping[str, str]) -> None:
    """Refuse a name that depends on itself, or whose definition is nested too deeply to evaluate."""
    depths: dict[str, int] = {}

    def depth(expr: Expr, chain: tuple[str, ...], above: int) -> int:
        """`chain` has the names being expanded, and `above` counts the operations that enclose `expr`."""
        name = str(expr.value)
        if above + (depths.get(name, 0) if expr.op == "name" else 0) > MAX_DEFINITION_DEPTH:
            raise InputError(
                f"{chain[0]} rests on more than {MAX_DEFINITION_DEPTH} nested operations. Simplify it."
            )
        if expr.op != "name" or name not in definitions:
            return 1 + max([depth(arg, chain, above + 1) for arg in expr.args], default=0)
        if name in chain:
            raise InputError(f"{name} depends on itself: {' -> '.join((*chain[chain.index(name) :], name))}.")
        if name not in depths:
            depths[name] = 1 + depth(definitions[name], (*chain, name), above + 1)
        return depths[name]

    for name, expr in definitions.items():
        with located(places.get(name, "")):
            depth(expr, (name,), 0)


def _expressions(study: Study, settings: Settings) -> tuple[_Definitions, _Definitions]:
    """Those that define numbers, and those in structural settings, each with the name it belongs to."""
    given = _listed_values(study)
    numeric, structural = list(study.numbers.items()), list[tuple[str, Expr]]()
    for name, value in given:
        if name in ("late", "groups"):
            parts = [(f"{name}.{key}", e) for key, e in (value or {}).items() if isinstance(e, Expr)]
        else:
            parts = [(name, expr) for expr in expressions_in(value) if name != "machine"]
        if name == "late" or settings.range_of(name) is not None:
            numeric += parts
        else:
            structural += parts
    return numeric, structural


def _group_names(study: Study) -> set[str]:
    options = [
        o for _, c in study.swept() if isinstance(c, Choices) and c.name == "groups" for o in c.options
    ]
    return {f"groups.{key}" for groups in (study.fixed.get("groups"), *options) for key in groups or ()}


def _check_known(expr: Expr, owner: str, known: Collection[str], study: Study) -> None:
    if ENERGY_J in known and any(name.partition(".")[0] == ENERGY_J for name in expr.names):
        given = {*study.numbers, *(column.name for _, column in study.swept())}
        if not any(
            energy_parts(machine, given | machine.definitions.keys(), 1) for machine in study.machines
        ):
            raise InputError(
                f"{owner} uses energy_J, but the machine has no parameter for energy. Give it one, such as "
                f"{study.machines[0].levels[0].name}.energy: 5 pJ/bit."
            )
    for name in expr.names:
        if name in known:
            continue
        if name in study.names:
            raise InputError(f"{owner} uses {name}, which only metrics, constraints and columns can.")
        if needs := next((r.needs for r in RESULTS if r.title.lower() == name), ()):
            raise InputError(f"{owner} uses {name}, which a study has only with {' and '.join(needs)}.")
        raise InputError(f'{owner} uses "{name}", which is not known. {suggest(name, sorted(known))}')


def _closure(names: Iterable[str], definitions: _Definitions) -> frozenset[str]:
    """Some names, and all that their definitions use, at any depth."""
    reached = set(names)
    while more := {name for owner, expr in definitions if owner in reached for name in expr.names} - reached:
        reached |= more
    return frozenset(reached)


def _dimensions(study: Study, settings: Settings, numeric: _Definitions) -> dict[str, Dimension]:
    known = {name: allowed.dimension for name, allowed in settings.ranges.items()}
    known |= {key: result.dimension for key, result in study.results.items() if result.kind != "text"}
    known |= {column.name: column.dimension for _, column in study.swept() if isinstance(column, Numbers)}
    pending = {**study.numbers, **{name: metric.expr for name, metric in study.metrics.items()}}

    def of_name(name: str) -> Dimension:
        if name not in known:
            known[name] = dimension_of(pending[name], of_name) if name in pending else NUMBER
        return known[name]

    for owner, expr in numeric:
        with located(study.places.get(owner, "")):
            actual, allowed = dimension_of(expr, of_name), settings.range_of(owner)
            known.setdefault(owner, allowed.dimension if allowed else actual)
            wanted = known[owner]
            unitless = actual == NUMBER and (study.fields.bare or wanted == SIZE or expr.op == "number")
            counts_bytes = owner == "n_elem" and actual == SIZE  # As in `n_elem: 1 MiB / itemsize`.
            if actual != wanted and not unitless and not counts_bytes:
                raise InputError(f'{owner} is "{expr}", which is {in_words(actual)}, not {in_words(wanted)}.')
    for formula in (*study.metrics.values(), *study.constraints, *(study.columns or ())):
        with located(formula.place):
            dimension_of(formula.expr, of_name)
    return {name: of_name(name) for name in (*known, *pending)}
