"""The schema of each kind of value. Any value may be empty, which leaves a key at its default."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from costmodel.inputs import units
from costmodel.inputs.dtypes import DTYPES
from costmodel.inputs.expressions.dimensions import in_words
from costmodel.machines.numbers import Range

Schema = dict[str, Any]

DRAFT = {"$schema": "http://json-schema.org/draft-07/schema#"}  # The latest that all editors read.
ANY: Schema = {}
TEXT: Schema = {"type": ["string", "number", "null"]}
FLAG: Schema = {"type": ["boolean", "string", "null"]}
COUNT: Schema = {"type": ["integer", "string", "null"], "minimum": 0}  # Text is an expression.
NUMBER: Schema = {"type": ["number", "string", "null"]}
MAPPING: Schema = {"type": "object"}

# The readers ignore letter case, and most take a hyphen for an underscore. JSON Schema can do neither, so it
# lets such spellings pass, rather than mark a file that is right.
_OTHER_CASE = "[A-Z]"
_OTHER_SPELLING = "[A-Z -]"
_EXAMPLES = {
    units.SIZE: "64 MiB",
    units.TIME: "1 us",
    units.BANDWIDTH: "50 GB/s",
    units.RATE: "100 TFLOP/s",
    units.ENERGY: "1 pJ",
    units.ENERGY_A_BYTE: "5 pJ/bit",
    units.POWER: "100 W",
}


def quantity(allowed: Range) -> Schema:
    """A number with its unit, or an expression."""
    example = _EXAMPLES.get(allowed.dimension)
    if example is None:
        return NUMBER | {"minimum": allowed.least, "maximum": min(allowed.most, sys.float_info.max)}
    advice = f"Write {in_words(allowed.dimension)}, such as {example}."
    schema = NUMBER | {"minimum": allowed.least, "examples": [example], "description": advice}
    if allowed.dimension == units.SIZE:
        return schema
    needs_a_unit = {"type": "number", "maximum": sys.float_info.max}
    return schema | {"not": needs_a_unit, "errorMessage": advice}


def quantities(table: Mapping[str, Range]) -> dict[str, Schema]:
    return {key: quantity(allowed) for key, allowed in table.items()}


def choice(names: Iterable[str], aliases: Iterable[str] = ()) -> Schema:
    """One of some names. Its aliases pass too, but are not offered."""
    others = "".join(f"|^{alias}$" for alias in aliases)
    return either({"enum": list(names)}, {"type": ["string", "null"], "pattern": _OTHER_SPELLING + others})


def suggested(names: Iterable[str]) -> Schema:
    """One of some names, or any other text, such as a path."""
    return either({"enum": list(names)}, TEXT)


def either(*schemas: Schema) -> Schema:
    return {"anyOf": list(schemas)}


def list_of(item: Schema) -> Schema:
    return {"type": ["array", "null"], "items": item}


def one_or_more(item: Schema) -> Schema:
    return either(item, list_of(item))


def by_name(value: Schema) -> Schema:
    """A mapping whose keys the user chooses."""
    return {"type": ["object", "null"], "additionalProperties": value}


def block(
    title: str,
    keys: Iterable[str],
    values: Mapping[str, Schema],
    meanings: Mapping[str, str] | None = None,
    patterns: Mapping[str, Schema] | None = None,
) -> Schema:
    """A mapping with no keys but these, and those that match the `patterns`."""
    return {
        "title": title,
        "type": ["object", "null"],
        "properties": {key: described(values.get(key, ANY), (meanings or {}).get(key)) for key in keys},
        "patternProperties": {_OTHER_CASE: ANY, **(patterns or {})},
        "additionalProperties": False,
    }


def described(schema: Schema, meaning: str | None) -> Schema:
    """With a phrase that says what the key means, before any advice on how to write its value."""
    if not meaning:
        return schema
    return schema | {"description": f"{meaning}. {schema.get('description', '')}".strip()}


DTYPE = suggested(DTYPES)
SHAPE = one_or_more(COUNT) | {"examples": [8, "4x4"]}
