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
    *(
        "Model",
        "Explanation",
        "Audit",
        "JobLog",
        "Variable",
        "Evaluation",
        "Builder",
        "Schedule",
        "Agreement",
    ),
    *("Calibration", "EventEngine", "VerificationError"),
)
PACKAGES = (
    *("costmodel", "costmodel.placement", "costmodel.commands", "costmodel.comms", "costmodel.search"),
    *("costmodel.uncertainty", "schedules", "validation", "validation.strategies"),
)


def parameters(value):
    """Each parameter's name, with `*` before one that takes only a keyword and `=` after an optional one."""
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        "*" * (p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD)) + p.name + "=" * (p.default is not p.empty)
        for p in parameters
        if p.name != "self" and not p.name.startswith("_")
    ]


def names():
    surface = {}
    for package in PACKAGES:
        module = importlib.import_module(package)
        for name in module.__all__:
            value = getattr(module, name)
            surface[f"{package}.{name}"] = [] if name in MADE_BY_THE_LIBRARY else parameters(value)
            for member in vars(value) if inspect.isclass(value) else ():
                if re.search(rf"\.{member}\b", REFERENCE) and name not in (
                    "Variable",
                    "EventEngine",
                    "Schedule",
                ):
                    surface[f"{package}.{name}.{member}"] = parameters(getattr(value, member))
    return surface


def commands():
    commands = typer.main.get_command(build_app()).commands
    return {
        name: [o for p in command.params for o in p.opts if o[0] == "-"] for name, command in commands.items()
    }


if __name__ == "__main__":
    lines = {
        part: ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        for part, entries in (("names", names()), ("commands", commands()))
    }
    RECORD.write_text(
        "{\n" + ",\n".join(f'"{part}": {{\n{text}\n}}' for part, text in lines.items()) + "\n}\n"
    )
