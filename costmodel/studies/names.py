"""Checking the names and units in a study's expressions, before any work."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from costmodel.inputs.expressions import Expr, dimension_of
from costmodel.inputs.expressions.dimensions import in_words
from costmodel.inputs.limits import MAX_DEFINITION_DEPTH
from costmodel.inputs.units import NUMBER, SIZE, TIME, Dimension
from costmodel.studies.axes import Choices, Numbers
from costmodel.studies.program_names import count_variables, text_variables, words_in
from costmodel.studies.settings import Settings, expressions_in, is_count
from costmodel.studies.study import Study
from schedules.errors import InputError, located, suggest

RESULTS = (
    "time_s", "algbw_gbps", "busbw_gbps", "bottleneck", "contended", "feasible", "reason", "chosen",
    "chosen_protocol", "extrapolated",
)  # fmt: skip
_COUNTS = ("n_ranks", "n_nodes", "itemsize")


def check_names(study: Study, settings: Settings) -> tuple[frozenset[str], dict[str, Dimension]]:
    """Returns the variables that structural settings depend on, and the dimension of every numeric name."""
    variables = [
        name for name in (*study.numbers, *(c.name for _, c in study.swept())) if name not in settings
    ]
    numeric, structural = _expressions(study, settings)
    numbers = {*settings.ranges, *_COUNTS, *settings.machines[0].counts, *variables, *study.places}
    numbers |= {name for name in settings.structural if is_count(name)} | _group_names(study)
    everything = {*numbers, *settings.structural, *RESULTS, *study.metrics}
    texts, counts = _of_program(study, numbers)
    numeric, numbers = [pair for pair in numeric if pair[0] not in texts], numbers - texts

    for name in (*variables, *study.metrics):
        taken = name in (*RESULTS, *_COUNTS, *settings.machines[0].counts)
        if taken or (name in study.metrics and (name in variables or name in settings)):
            with located(study.metrics[name].place if name in study.metrics else study.places[name]):
                raise InputError(
                    f'the name "{name}" is taken by a setting, a variable or a result. Choose another.'
                )
    formulas = [*study.metrics.values(), *study.constraints, *(study.columns or ())]
    for owner, expr in (*numeric, *structural):
        with located(study.places.get(owner, "")):
            _check_known(expr, owner, numbers, everything)
    for formula in formulas:
        with located(formula.place):
            _check_known(formula.expr, formula.title, everything, everything)

    definitions = {owner: expr for owner, expr in (*structural, *numeric) if expr.op != "number"}
    metrics = {name: metric.expr for name, metric in study.metrics.items()}
    check_cycles(definitions | metrics, {**study.places, **{n: m.place for n, m in study.metrics.items()}})
    used = {
        name
        for expr in (*(e for _, e in (*numeric, *structural)), *(f.expr for f in formulas))
        for name in expr.names
    }
    used |= set(words_in([study.fields.get(key) for key in ("tensors", "program", "objectives")]))
    for axis in study.axes:
        column = axis.columns[0]
        if column.name == axis.name and column.name not in settings and column.name not in used:
            with located(column.place):
                advice = suggest(column.name, settings.names)
                raise InputError(f'"{column.title}" is not a setting, and no expression uses it. {advice}')
    shaping = _closure([*counts, *texts, *(n for _, expr in structural for n in expr.names)], numeric)
    return shaping, {n: found for n, found in _dimensions(study, settings, numeric).items() if n not in texts}


def _of_program(study: Study, numbers: set[str]) -> tuple[set[str], list[str]]:
    """The text variables, and the numeric ones, that change a program's schedule."""
    if "program" not in study.fields and "tensors" not in study.fields:
        return set(), []
    return text_variables(study, numbers), count_variables(study)


def check_cycles(definitions: Mapping[str, Expr], places: Mapping[str, str]) -> None:
    """Refuse a name that depends on itself, or that rests on too long a chain to work out."""
    depths: dict[str, int] = {}

    def depth(expr: Expr, chain: tuple[str, ...], above: int) -> int:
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


def _expressions(study: Study, settings: Settings) -> tuple[list[tuple[str, Expr]], list[tuple[str, Expr]]]:
    """Those that define numbers, and those in structural settings, each with the name it belongs to."""
    given = [*study.fixed.items()]
    given += [(c.name, option) for _, c in study.swept() if isinstance(c, Choices) for option in c.options]
    overridden = {*study.numbers, *(column.name for _, column in study.swept())}
    numeric, structural = list(study.numbers.items()), list[tuple[str, Expr]]()
    for name, value in given:
        if name == "machine" and value is not None:
            numeric += [
                (k, e) for k, e in value.definitions.items() if e.op != "number" and k not in overridden
            ]
        elif name in ("late", "groups"):
            (numeric if name == "late" else structural).extend(
                (f"{name}.{key}", part) for key, part in (value or {}).items() if isinstance(part, Expr)
            )
        else:
            (structural if settings.range_of(name) is None else numeric).extend(
                (name, e) for e in expressions_in(value)
            )
    return numeric, structural


def _group_names(study: Study) -> set[str]:
    options = [
        o for _, c in study.swept() if isinstance(c, Choices) and c.name == "groups" for o in c.options
    ]
    return {f"groups.{key}" for groups in (study.fixed.get("groups"), *options) for key in groups or ()}


def _check_known(expr: Expr, owner: str, known: set[str], everything: set[str]) -> None:
    for name in expr.names:
        if name in everything and name not in known:
            raise InputError(f"{owner} uses {name}, which only metrics, constraints and columns can.")
        if name not in known:
            raise InputError(f'{owner} uses "{name}", which is not known. {suggest(name, sorted(known))}')


def _closure(names: Iterable[str], definitions: list[tuple[str, Expr]]) -> frozenset[str]:
    found = set(names)
    while more := {name for owner, expr in definitions if owner in found for name in expr.names} - found:
        found |= more
    return frozenset(found)


def _dimensions(study: Study, settings: Settings, numeric: list[tuple[str, Expr]]) -> dict[str, Dimension]:
    known = {name: allowed.dimension for name, allowed in settings.ranges.items()} | {"time_s": TIME}
    known |= {column.name: column.dimension for _, column in study.swept() if isinstance(column, Numbers)}
    pending = {**study.numbers, **{name: metric.expr for name, metric in study.metrics.items()}}

    def of_name(name: str) -> Dimension:
        if name not in known:
            known[name] = dimension_of(pending[name], of_name) if name in pending else NUMBER
        return known[name]

    for owner, expr in numeric:
        with located(study.places.get(owner, "")):
            found, allowed = dimension_of(expr, of_name), settings.range_of(owner)
            known.setdefault(owner, allowed.dimension if allowed else found)
            wanted = known[owner]
            unitless = found == NUMBER and (study.fields.bare or wanted == SIZE or expr.op == "number")
            if found != wanted and not unitless and (found, owner) != (SIZE, "n_elem"):
                raise InputError(f'{owner} is "{expr}", which is {in_words(found)}, not {in_words(wanted)}.')
    for formula in (*study.metrics.values(), *study.constraints, *(study.columns or ())):
        with located(formula.place):
            dimension_of(formula.expr, of_name)
    return {name: of_name(name) for name in (*known, *pending)}
