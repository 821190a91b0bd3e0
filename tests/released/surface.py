"""The public surface as data. After adding to it, run `python tests/released/surface.py` to record it."""

import importlib
import inspect
import json
import re
from pathlib import Path

import typer

from costmodel.cli.main import build_app

RECORD = Path(__file__).with_name("surface.json")
REFERENCE = (Path(__file__).parents[2] / "docs" / "reference.md").read_text()
MADE_BY_THE_LIBRARY = (
    "Model", "Explanation", "Audit", "JobLog", "Variable", "Evaluation", "Builder", "Schedule", "Agreement",
    "Calibration", "EventEngine", "VerificationError",
)  # fmt: skip
PACKAGES = (
    "costmodel", "costmodel.placement", "costmodel.commands", "costmodel.comms", "costmodel.search",
    "costmodel.schema", "costmodel.uncertainty", "schedules", "validation",
    "validation.strategies",
)  # fmt: skip


def parameters(value):
    """Each parameter's name, with `*` before one that takes only a keyword and `=` after an optional one."""
    try:
        signature = inspect.signature(value)
    except (TypeError, ValueError):
        return []
    written = []
    for p in signature.parameters.values():
        if p.name != "self" and not p.name.startswith("_"):
            prefix = "*" if p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD) else ""
            written.append(prefix + p.name + ("" if p.default is p.empty else "="))
    return written


def names():
    surface = {}
    for package in PACKAGES:
        module = importlib.import_module(package)
        for name in module.__all__:
            value = getattr(module, name)
            surface[f"{package}.{name}"] = [] if name in MADE_BY_THE_LIBRARY else parameters(value)
            if not inspect.isclass(value) or name in ("Variable", "EventEngine", "Schedule"):
                continue
            for member in vars(value):
                if re.search(rf"\.{member}\b", REFERENCE):
                    surface[f"{package}.{name}.{member}"] = parameters(getattr(value, member))
    return surface


def commands():
    by_name = typer.main.get_command(build_app()).commands
    return {
        name: [o for p in command.params for o in p.opts if o[0] == "-"] for name, command in by_name.items()
    }


if __name__ == "__main__":
    lines = {
        part: ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        for part, entries in (("names", names()), ("commands", commands()))
    }
    RECORD.write_text(
        "{\n" + ",\n".join(f'"{part}": {{\n{text}\n}}' for part, text in lines.items()) + "\n}\n"
    )
