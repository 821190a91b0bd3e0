"""The schemas as files, and the line that points an editor to one."""

from __future__ import annotations

import json

from costmodel.machines import MachineSource
from costmodel.schema.machine import machine_schema
from costmodel.schema.study import study_schema


def schema_texts(machine: MachineSource | None = None) -> dict[str, str]:
    """For "machine" and for "study". The study's offers the settings of `machine` by name."""
    schemas = {"machine": machine_schema(), "study": study_schema(machine)}
    return {kind: json.dumps(schema, indent=1) + "\n" for kind, schema in schemas.items()}


def schema_file(kind: str) -> str:
    return f"{kind}.schema.json"


def modeline(kind: str) -> str:
    """The comment by which a YAML file names the schema beside it."""
    return f"# yaml-language-server: $schema=./{schema_file(kind)}"
