"""`costmodel list`: what ships with the package, and what a study may set."""

from __future__ import annotations

from enum import Enum
from typing import Annotated

import typer

from costmodel.outputs.readable import aligned, value_text
from schedules.errors import InputError

Rows = list[list[str]]


class Listing(Enum):
    machines = "machines"
    studies = "studies"
    algorithms = "algorithms"
    settings = "settings"


def run(
    kind: Annotated[
        Listing | None, typer.Argument(case_sensitive=False, help="By default, all four.")
    ] = None,
    machine: Annotated[
        str | None, typer.Option("--machine", "-m", help="Whose settings to list; sip6 by default.")
    ] = None,
) -> None:
    """List the presets, the shipped studies, the algorithms or the settings."""
    if machine and kind not in (None, Listing.settings):
        raise InputError("--machine goes with costmodel list settings.")
    kind = Listing.settings if machine else kind
    makers = {Listing.machines: [_machines], Listing.studies: [_studies], Listing.algorithms: [_algorithms]}
    makers[Listing.settings] = [_study_settings, lambda: _machine_settings(machine or "sip6")]
    listings = [kind] if kind else list(Listing)
    print("\n".join(aligned(make()) for listing in listings for make in makers[listing]), end="")


def _machines() -> Rows:
    from costmodel.inputs.shipped import shipped
    from costmodel.machines import load_machine

    machines = {name: load_machine(name) for name in shipped("machines")}
    rows = [[name, f"{m.n_ranks:,}", m.document.get("description", "")] for name, m in machines.items()]
    return [["machine", "ranks", "description"], *rows]


def _studies() -> Rows:
    from costmodel.inputs.shipped import shipped
    from costmodel.inputs.yaml_files import load_yaml

    rows = [[name, load_yaml(path).get("description", "")] for name, path in shipped("studies").items()]
    return [["study", "description"], *rows]


def _algorithms() -> Rows:
    from schedules.algorithms import by_name

    rows = [["algorithm", "description"], ["auto", "Point by point, the fastest feasible of those below"]]
    for name, algorithm in by_name().items():
        chunks = "; takes chunks" if algorithm.pipelined else ""
        rows += [[name, algorithm.summary], ["", f"  for {', '.join(algorithm.collectives)}{chunks}"]]
    return rows


def _study_settings() -> Rows:
    from costmodel.studies.settings import STRUCTURAL
    from costmodel.studies.work import ROUTING

    return [
        ["setting", "meaning"],
        ["size", "the larger of one rank's input and output, as in nccl-tests; 64 KB is 64,000 bytes"],
        ["n_elem", "the size in elements, in place of size"],
        *map(list, (STRUCTURAL | ROUTING).items()),
        [
            "training.KEY",
            "a training step in place of a collective: model, seq, global_batch, tp, pp and so on",
        ],
        [
            "serving.KEY",
            "an inference deployment in place of a collective: model, input_tokens, concurrency and so on",
        ],
    ]


def _machine_settings(source: str) -> Rows:
    from costmodel.inputs.display import Units
    from costmodel.inputs.expressions import Scope
    from costmodel.machines import load_machine
    from costmodel.machines.machine import FAT_TREE_KEYS
    from costmodel.studies.written_units import machine_text

    machine = load_machine(source)
    values = {"home": machine.home, "slots": machine.slots, "host.per": machine.host and machine.host.per}
    for level, written in zip(machine.levels, machine.document["levels"], strict=True):
        of_level = {
            "topology": written["topology"],
            "shape": "x".join(map(str, level.topology.shape)),
            "rails": level.rails,
            "links": f"{len(level.links)} given" if level.links else None,
            "in_network": bool(level.in_network),
            **{key: written.get(key) for key in ("spine", *FAT_TREE_KEYS)},
        }
        values |= {f"{level.name}.{key}": value for key, value in of_level.items()}
    for name, memory in machine.memories.items():
        values |= {f"{name}.per": memory.per, f"{name}.shared": memory.shared}
    texts = {key: value_text(values.get(key)) for key in machine.structural_settings}
    for key, allowed in machine.ranges.items():
        expr = machine.definitions.get(key)
        is_constant = expr is not None and not expr.names
        units = Units.of(allowed.dimension, [machine_text(machine, key)])
        texts[key] = value_text(Scope(machine.definitions)[key], units) if is_constant else str(expr or "")
    rows = [[key, texts[key] or "not set"] for key in sorted(texts, key=lambda key: ("." in key, key))]
    return [[f"setting of {machine.name}", "value"], *rows]
