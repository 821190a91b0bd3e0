"""A fitted machine as the text of an ordinary machine file."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import yaml

from costmodel.calibration.holdout import Error
from costmodel.calibration.plan import written_settings
from costmodel.inputs.formats import FORMAT
from costmodel.inputs.units import BANDWIDTH, NUMBER, SIZE, TIME, exact_text, format_time
from costmodel.machines import Machine, change_machine
from costmodel.machines.machine import Link
from schedules.collectives import COLLECTIVES

_DESCRIPTION_SUFFIX = " (calibrated)"
_FIRST_KEYS = ("format", "name", "description", "levels")
_LAST_KEYS = ("library", "figures", "calibration", "protocols")


def measured_range(table: pd.DataFrame) -> dict[str, Any]:
    """The key `measured` of a machine's `calibration`."""
    return {
        "size": [exact_text(size, SIZE) for size in (table["bytes"].min(), table["bytes"].max())],
        **{key: [int(table[key].min()), int(table[key].max())] for key in ("ranks", "nodes")},
        "collectives": [name for name in COLLECTIVES if name in set(table["collective"])],
        "node_counts": {
            name: sorted(set(rows["nodes"].tolist())) for name, rows in table.groupby("collective")
        },
    }


def error_entry(error: Error) -> dict[str, str]:
    return {"median": f"{error.median:.1%}", "p90": f"{error.p90:.1%}"}


def fitted_document(
    machine: Machine, name: str, fitted: str, calibration: Mapping[str, Any]
) -> dict[str, Any]:
    """`fitted` says which parameters were fitted."""
    document = _with_units(machine)
    provenance = document.get("figures") or {}  # Where the machine's numbers come from.
    provenance = dict(provenance) if isinstance(provenance, Mapping) else {"before": provenance}
    document |= {"format": FORMAT, "name": name, "calibration": calibration}
    earlier = f"{provenance['fitted']} Then: " if provenance.get("fitted") else ""
    document["figures"] = provenance | {
        "fitted": f"{earlier}{fitted}, to the measurements under calibration."
    }
    if document.get("description"):
        document["description"] = (
            str(document["description"]).removesuffix(_DESCRIPTION_SUFFIX) + _DESCRIPTION_SUFFIX
        )
    keys = [*_FIRST_KEYS, *(key for key in document if key not in _FIRST_KEYS + _LAST_KEYS), *_LAST_KEYS]
    return _plain({key: document[key] for key in keys if key in document})


def machine_yaml(machine: Machine) -> str:
    document = _with_units(machine) | {"format": FORMAT}
    return to_yaml(_plain({key: document[key] for key in (*_FIRST_KEYS, *document) if key in document}))


def to_yaml(document: Mapping[str, Any]) -> str:
    """One line for each level, memory, protocol, error and parameter of the library."""
    root = yaml.representer.SafeRepresenter(sort_keys=False).represent_data(document)
    for key, part in root.value:
        if isinstance(part, yaml.CollectionNode):
            for entry in part.value:
                _on_one_line(entry[1] if isinstance(entry, tuple) else entry, key.value == "calibration")
    return yaml.serialize(root, Dumper=yaml.SafeDumper, width=116, allow_unicode=True)


def _on_one_line(node: yaml.Node, unless_nested: bool) -> None:
    parts = [part for _, part in node.value] if isinstance(node, yaml.MappingNode) else []
    if unless_nested and any(isinstance(part, yaml.MappingNode) for part in parts):
        for part in parts:
            _on_one_line(part, False)
    elif isinstance(node, yaml.CollectionNode):
        node.flow_style = True


def _with_units(machine: Machine) -> dict[str, Any]:
    """A machine given in Python may have bare seconds and bytes a second, which a file may not."""
    changes: dict[str, Any] = {}
    for setting, written in written_settings(machine).items():
        definition, dimension = machine.definitions[setting], machine.ranges[setting].dimension
        if definition.op == "number" and dimension == NUMBER:
            changes[setting] = float(definition.value)
        elif (
            definition.op == "number"
            and not isinstance(written, str)
            and math.isfinite(float(definition.value))
        ):
            changes[setting] = exact_text(float(definition.value), dimension)
    document = copy.deepcopy(dict(change_machine(machine, changes).document))
    for level, entry in zip(machine.levels, document["levels"], strict=True):
        if level.links:
            entry["links"] = [_link_with_units(link) for link in level.links]
    return document


def _link_with_units(link: Link) -> dict[str, Any]:
    entry = link.written()
    if link.bandwidth is not None:
        entry["bandwidth"] = exact_text(link.bandwidth, BANDWIDTH)
    if link.latency is not None:
        entry["latency"] = exact_text(link.latency, TIME)
    return entry


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    return value if value is None or type(value) in (bool, int, float) else str(value)


def fitted_lines(machine: Machine, fitted: Mapping[str, float]) -> list[str]:
    """For a summary: a line for each fitted setting, which is a time or a plain number."""
    return [
        f"  {key}: {format_time(value) if machine.ranges[key].dimension == TIME else f'{value:.3g}'}"
        for key, value in fitted.items()
    ]
