"""Write costmodel/types.py and the keywords of `compile`, from the schemas of a study and a machine.

Editors read source and never run it, so they need the readers' tables of keys written out. Run `make types`.
"""

from __future__ import annotations

import json
import re
from pathlib import Path

from costmodel.model.compiling import NOT_FOR_A_MODEL
from costmodel.model.results import may_be_offered
from costmodel.schema import study_schema, values
from costmodel.schema.values import Schema
from costmodel.studies.results import RESULTS

PACKAGE = Path(__file__).parents[1] / "costmodel"
TYPES, COMPILING = PACKAGE / "types.py", PACKAGE / "model" / "compiling.py"

_HEADER = '''"""The types of machines, studies and their parts as Python dicts, for editors and type checkers.

`make types` writes this file from the readers' tables of keys. Do not edit it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, TypedDict
'''
_KEYWORDS = re.compile(r"(?<=`make types` writes\.\n).*?(?=    # End of)", re.DOTALL)
_PLAIN = {"string": "str", "number": "float", "integer": "int", "boolean": "bool"}
_ALIASED = {
    "machine": "MachineName",
    "collective": "Collective",
    "algorithm": "AlgorithmName",
    "dtype": "Dtype",
}
# What Python may give, beyond what a file can hold.
_IN_PYTHON = {"algorithm": "Callable[..., Any] | PathLike[str]", "machine": "PathLike[str]"}
_NOT_KEYWORDS = (
    "machine",
    "format",
    "name",
    "description",
    "plot",
    "objectives",
    "uncertain",
    *NOT_FOR_A_MODEL,
)


class Annotations:
    """Turns schemas into annotations, and collects the definitions that those need."""

    def __init__(self, study: Schema) -> None:
        self.study = study
        self.definitions: dict[str, str] = {}
        self.aliases = {}
        for key, alias in _ALIASED.items():
            literal = _literal(_first_enum(study["properties"][key]))
            self.aliases[literal], self.definitions[alias] = alias, f"{alias}: TypeAlias = {literal}"

    def of_key(self, key: str, schema: Schema) -> str:
        if key == "sweep":  # Its keys may be the user's own, and its axes any kind of array.
            return "Mapping[str, Any]"
        return " | ".join(filter(None, [self.of(schema), _IN_PYTHON.get(key)]))

    def of(self, schema: Schema) -> str:
        return " | ".join(dict.fromkeys(self._options(schema)))

    def _options(self, schema: Schema) -> list[str]:
        if "$ref" in schema:  # Steps hold steps.
            return ["Mapping[str, Any]"]
        if "anyOf" in schema:
            return [option for part in schema["anyOf"] for option in self._options(part)]
        if "enum" in schema:
            return [self.aliases.get(_literal(schema["enum"]), _literal(schema["enum"]))]
        if "title" in schema:
            return [self._typed_dict(schema), "Mapping[str, Any]"]
        if "items" in schema:
            return [f"Sequence[{self.of(schema['items'])}]"]
        if "object" in schema.get("type", ()):
            return [f"Mapping[Any, {self.of(schema.get('additionalProperties', {}))}]"]
        if schema.get("type") is values.TEXT["type"]:
            return ["str"]
        return [_PLAIN[kind] for kind in schema.get("type", ()) if kind in _PLAIN] or ["Any"]

    def _typed_dict(self, schema: Schema) -> str:
        """Settings with a dot in their names are left out, as they depend on the machine."""
        name = f"{schema['title']}Dict"
        fields = {key: self.of_key(key, v) for key, v in schema["properties"].items() if "." not in key}
        if "from" in fields:  # A class cannot have a field of that name.
            entries = ", ".join(f'"{key}": {annotation}' for key, annotation in fields.items())
            self.definitions[name] = f'{name} = TypedDict("{name}", {{{entries}}}, total=False)'
        else:
            lines = "".join(f"    {key}: {annotation}\n" for key, annotation in fields.items())
            self.definitions[name] = f"class {name}(TypedDict, total=False):\n{lines}"
        return name


def _literal(names: list[str]) -> str:
    return f"Literal{json.dumps(names)}"


def _first_enum(schema: Schema) -> list[str]:
    return schema["enum"] if "enum" in schema else _first_enum(schema["anyOf"][0])


def sources() -> dict[Path, str]:
    """What each file should hold, before it is formatted."""
    study = study_schema()
    annotations = Annotations(study)
    annotations.of(study)
    results = [result.title for result in RESULTS if may_be_offered(result) and not result.each]
    definitions = [f"ResultName: TypeAlias = {_literal(results)}", *annotations.definitions.values()]

    own_names = re.compile(rf"\b({'|'.join(annotations.definitions)})\b")
    keywords = "".join(
        f"    {key}: {annotations.of_key(key, schema)} | None = None,\n"
        for key, schema in study["properties"].items()
        if "." not in key and key not in _NOT_KEYWORDS
    )
    return {
        TYPES: "\n".join([_HEADER, *definitions]),
        COMPILING: _KEYWORDS.sub(own_names.sub(r"types.\1", keywords), COMPILING.read_text("utf-8"), 1),
    }


if __name__ == "__main__":
    for path, source in sources().items():
        path.write_text(source, "utf-8")
