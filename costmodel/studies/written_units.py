"""The units in which a study, or its machine, gives each setting and variable."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from costmodel.inputs.display import Units
from costmodel.inputs.expressions import Expr, name
from costmodel.inputs.fields import Fields, read_list
from costmodel.inputs.units import BANDWIDTH, NUMBER, Dimension
from costmodel.machines import Machine
from costmodel.studies.axes import Numbers
from costmodel.studies.study import Study


def units_of(study: Study, expr: Expr, dimension: Dimension) -> Units:
    """A name has the units that it was given in. Anything else has those of what it is worked out from.

    So `lanes * lane_rate` is in Gb/s if `lane_rate` is.
    """
    if expr.op == "name":
        texts = _texts_of(study, str(expr.value))
        if dimension == NUMBER:  # A formula with a percentage in it need not give one.
            texts = [text for text in texts if _is_percentage(text)]
        if (units := Units.of(dimension, texts)).written:
            return units
    if dimension == NUMBER:
        return Units()
    return Units.of(dimension, [t for key in sorted(study.rests_on(expr)) for t in _texts_of(study, key)])


def setting_units(study: Study, key: str) -> Units:
    return units_of(study, name(key), study.dimensions.get(key, NUMBER))


def link_units(study: Study) -> Units:
    """Those of the bandwidths that the machine gives to single links, which are constants with no name."""
    links = (
        Fields(link, "a link")
        for machine in study.machines
        for level in machine.levels
        for link in read_list(machine_text(machine, f"{level.name}.links") or [], "links")
    )
    return Units.of(BANDWIDTH, (link.get("bandwidth") for link in links))


def units_with_links(study: Study, expr: Expr, dimension: Dimension) -> Units:
    """As `units_of`, for an expression in which the bandwidths of single links may stand as constants."""
    units = units_of(study, expr, dimension)
    return link_units(study) if dimension == BANDWIDTH and not units.written else units


def axis_values(point: Study) -> dict[str, str]:
    """What a study of one point has on each of its axes, as a study file would write it."""
    return {
        column.title: setting_units(point, column.name).exact_text(float(column.values[0]))
        if isinstance(column, Numbers)
        else str(column.shown[column.codes[0]])
        for _, column in point.swept()
    }


def machine_text(machine: Machine, key: str) -> Any:
    """A setting such as `node.bandwidth`, as the machine's file has it. None if it is not there."""
    owner, _, last = key.rpartition(".")
    document = machine.document
    levels = dict(zip((level.name for level in machine.levels), document.get("levels", ()), strict=False))
    owners = {"": document, "host": document.get("host"), **(document.get("memories") or {}), **levels}
    block = owners.get(owner)
    return block.get(last) if isinstance(block, Mapping) else None


def _texts_of(study: Study, key: str) -> list[Any]:
    for _, column in study.swept():
        if column.name == key:
            return list(column.written)
    for block in ("let", "metrics"):
        for written, text in Fields(study.fields.get(block) or {}, block).mapping.items():
            if study.key(written) == key:
                return [text]
    if key in study.numbers:
        return [study.fields.get(key)]
    return [machine_text(machine, key) for machine in study.machines]


def _is_percentage(text: Any) -> bool:
    return isinstance(text, str) and text.strip().removesuffix("%").strip().replace(".", "", 1).isdigit()
