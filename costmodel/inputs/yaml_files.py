"""YAML without its traps, and with the line of every key.

PyYAML parses; the values are built here from its events. Its own rules (YAML 1.1) read `1e9` as text, `010`
as eight, `2:1` as 121 and `no` as false, and they put no bound on nesting or aliases.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from costmodel.inputs.cut_numbers import Entry, cut_in_list, cut_pair
from costmodel.inputs.limits import MAX_NESTING, MAX_NUMBER_LENGTH, MAX_YAML_BYTES, MAX_YAML_VALUES
from costmodel.inputs.text import FilePath, excerpt, read_text
from schedules.errors import InputError

_Parser = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_TOO_DEEP = f"values are nested more than {MAX_NESTING} deep. Flatten them."
_TOO_MANY = (
    f"the file holds more than {MAX_YAML_VALUES:,} values, counting every use of an alias. "
    "Use fewer aliases, or write a long axis as {from, to, points}."
)
_TAG = "tag:yaml.org,2002:"
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[+-]?{_DIGITS}")
_FLOAT = re.compile(rf"[+-]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][+-]?[0-9]+)?")
_WORDS = {
    "": None, "~": None, "null": None, "true": True, "false": False,
    ".inf": float("inf"), "+.inf": float("inf"), "-.inf": float("-inf"), ".nan": float("nan"),
}  # fmt: skip


OVERRIDDEN = -1  # In place of the line of a key whose value is not the file's.


class Located(dict[Any, Any]):
    """A mapping that knows its `file`, its first `line` and the `lines` of its keys."""

    def __init__(self, items: Any = (), file: str = "", line: int = 0, lines: Any = ()) -> None:
        super().__init__(items)
        self.file = file
        self.line = line
        self.lines: dict[Any, int] = dict(lines)
        self.typed: dict[Any, str] = {}  # As in `Listed`.

    def copy(self) -> Located:
        copy = Located(self, self.file, self.line, self.lines)
        copy.typed = dict(self.typed)
        return copy


class Listed(list[Any]):
    """A list with the `typed` text of each number that would print otherwise, so that a label stays `007`."""

    def __init__(self, items: Any = (), typed: Any = ()) -> None:
        super().__init__(items)
        self.typed: dict[int, str] = dict(typed)


def where(mapping: object, key: object = None) -> str:
    """The location of a key, or else of the mapping, such as `study.yaml:14`; "" if it is not from a file.

    A key is found in any letter case, so that callers may ask by the name that they normalized.
    """
    if not isinstance(mapping, Located) or not mapping.file:
        return ""
    line = mapping.lines.get(key)
    if line is None and isinstance(key, str):
        line = next((at for name, at in mapping.lines.items() if str(name).lower() == key.lower()), None)
    return "--set" if line == OVERRIDDEN else f"{mapping.file}:{line or mapping.line}"


def load_yaml(path: FilePath) -> Any:
    """Read a YAML file as `parse_yaml` does."""
    return parse_yaml(read_text(path, MAX_YAML_BYTES), str(path))


def parse_yaml(text: str, name: str) -> Any:
    """One YAML document as `Located` mappings, lists, text, numbers, booleans and None (also if empty).

    Raises `InputError`, naming `name` and the line, for bad syntax, a repeated key, a tag or a passed limit.
    """
    if len(text) > MAX_YAML_BYTES:
        raise InputError(f"{name} is larger than {MAX_YAML_BYTES // 2**20} MiB, the limit for YAML.")
    text = text.replace("\u00a0", " ")  # Pasted from a web page, it looks like a space and is meant as one.
    if bad := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, bad.start()) + 1
        raise InputError(f"{name}:{line}: the character U+{ord(bad[0]):04X} is not text. Remove it.")
    # A quick count, since the parser would take several seconds to reach the limit.
    if len(text) > MAX_YAML_VALUES and _least_values(text) > MAX_YAML_VALUES:
        raise InputError(f"{name}: {_TOO_MANY}")
    try:
        return _Builder(yaml.parse(text, _Parser), name).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, name) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"{name} is not valid YAML: {excerpt(error, 200)}.") from None


def _least_values(text: str) -> int:
    """Outside quotes and comments, each comma, dash and colon stands before a value."""
    bare = re.sub(r"""'[^']*'|"[^"]*"|#.*""", "", text)
    return sum(map(bare.count, (",", "- ", ": ")))


def dump_yaml(data: object) -> str:
    """YAML text that `parse_yaml` reads back to `data`. Tuples and arrays become lists."""
    text = yaml.dump(
        data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110
    )
    return text.replace("\u00a0", "\\_")  # Always inside double quotes; left bare it is read as a space.


class _Built(NamedTuple):
    """What an anchor stands for, and how many values and levels it adds wherever it is used."""

    value: Any
    size: int
    height: int


class _Builder:
    def __init__(self, events: Iterator[Any], name: str) -> None:
        self.events = events
        self.name = name
        self.anchors: dict[str, _Built] = {}
        self.count = 0
        self.deepest = 0

    def document(self) -> Any:
        result = None
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self.value(next(self.events), 0)
                if value is not None and result is not None:
                    raise self.error(event, 'a second document starts here. Remove the "---" line.')
                result = result if value is None else value
        return result

    def value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(event, f"*{excerpt(event.anchor)} names no finished &anchor above it.")
            built = self.anchors[event.anchor]
            self.grow(event, built.size, depth + built.height)
            return built.value
        if event.anchor is None:
            return self.written_value(event, depth)
        count, deepest, self.deepest = self.count, self.deepest, depth
        value = self.written_value(event, depth)
        self.anchors[event.anchor] = _Built(value, self.count - count, self.deepest - depth)
        self.deepest = max(deepest, self.deepest)
        return value

    def written_value(self, event: Any, depth: int) -> Any:
        if event.tag and event.tag.removeprefix(_TAG) not in ("!", "str", "int", "float", "map", "seq"):
            tag = excerpt(event.tag.replace(_TAG, "!!"))
            raise self.error(event, f"the tag {tag} is not read. Write a plain value.")
        if isinstance(event, yaml.ScalarEvent):
            # Long text counts for more, or aliases to it could fill the memory of whoever prints them.
            self.grow(event, 1 + len(event.value) // 64, depth)
            return self.scalar(event)
        self.grow(event, 1, depth + 1)
        if isinstance(event, yaml.MappingStartEvent):
            return self.mapping(event, depth + 1)
        return self.sequence(event, depth + 1)

    def sequence(self, start: Any, depth: int) -> list[Any]:
        items: list[Any] = []
        entries, typed, before = [], {}, None
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            items.append(self.value(event, depth))
            entries.append(_entry(event, before))
            if text := _as_typed(event, items[-1]):
                typed[len(items) - 1] = text
            before = event
        if problem := cut_in_list(entries):
            raise self.error(start, problem)
        return Listed(items, typed) if typed else items

    def scalar(self, event: Any) -> Any:
        text = event.value
        if event.tag not in (_TAG + "int", _TAG + "float") and (event.style or event.tag):
            return text
        if not _FLOAT.fullmatch(text):
            return _WORDS.get(text.lower(), text)
        if len(text) > MAX_NUMBER_LENGTH:
            raise self.error(event, f"a number has more than {MAX_NUMBER_LENGTH} digits.")
        return int(text) if _INTEGER.fullmatch(text) else float(text)

    def mapping(self, start: Any, depth: int) -> Located:
        result = Located(file=self.name, line=start.start_mark.line + 1)
        written: dict[Any, int] = {}  # The line of each key.
        value_event = None
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key, before = self.value(event, depth), value_event
            if isinstance(key, list | dict):
                raise self.error(event, "a key is a list or a mapping. Write a name or a number.")
            if key in written:
                raise self.error(event, f'"{excerpt(key)}" is already set on line {written[key]}. Keep one.')
            written[key] = event.start_mark.line + 1
            value_event = next(self.events)
            value = self.value(value_event, depth)
            # In `{to: 65,536}`, YAML sees a key 536 with no value.
            if value is None and (problem := cut_pair(_entry(before, None), _entry(event, before))):
                raise self.error(event, problem)
            if text := _as_typed(value_event, value):
                result.typed[key] = text
            if key == "<<" and not (isinstance(event, yaml.ScalarEvent) and event.style):
                self.merge(event, value, result)
            else:
                result[key], result.lines[key] = value, written[key]
        return result

    def merge(self, event: Any, sources: Any, result: Located) -> None:
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, Located):
                raise self.error(event, '"<<" takes a mapping, or a list of them.')
            for key, value in source.items():
                if key not in result:
                    result[key], result.lines[key] = value, source.lines[key]

    def grow(self, event: Any, count: int, depth: int) -> None:
        self.count += count
        if self.count > MAX_YAML_VALUES:
            raise self.error(event, _TOO_MANY)
        if depth > self.deepest:
            self.deepest = depth
            if depth > MAX_NESTING:
                raise self.error(event, _TOO_DEEP)

    def error(self, event: Any, problem: str) -> InputError:
        return InputError(f"{self.name}:{event.start_mark.line + 1}: {problem}")


def _entry(event: Any, before: Any) -> Entry:
    if not isinstance(event, yaml.ScalarEvent) or event.style:
        return Entry("", False)
    start: Any = event.start_mark
    return Entry(event.value, before is not None and start.index == before.end_mark.index + 1)


def _as_typed(event: Any, value: Any) -> str:
    """The text of a number, or "" if it prints so anyway."""
    is_number = isinstance(event, yaml.ScalarEvent) and isinstance(value, int | float)
    return event.value if is_number and event.value != str(value) else ""


def _syntax_error(error: yaml.MarkedYAMLError, text: str, name: str) -> InputError:
    lines = text.split("\n")
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    problem = error.problem or "bad syntax"
    if "nesting" in problem:  # libyaml looks ahead, so it can meet its own limit before ours is reached.
        return InputError(f"{name}:{index + 1}: {_TOO_DEEP}")
    if error.context and error.context_mark and error.context_mark.line != index:
        problem += f" {error.context} that starts on line {error.context_mark.line + 1}"
    if re.match(r" *\t", lines[index]):
        hint = "Indent with spaces, not tabs."
    else:
        hint = 'Check the indentation and the brackets, and quote text that holds ": ".'
    return InputError(f"{name}:{index + 1}: this is not valid YAML: {problem}. {hint}")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def serialize(self, node: yaml.Node) -> None:
        if isinstance(node, yaml.MappingNode) and node.value:
            node.flow_style = False  # The top-level keys stand one to a line, however simple their values.
        super().serialize(node)

    def represent_data(self, data: Any) -> yaml.Node:
        if hasattr(data, "tolist"):
            data = data.tolist()
        if isinstance(data, os.PathLike):
            data = os.fspath(data)
        if isinstance(data, Mapping):
            return self.represent_dict(dict(data))
        if isinstance(data, list | tuple | range):
            return self.represent_list(data)
        if isinstance(data, str):
            misread = _FLOAT.fullmatch(data) or data.lower() in _WORDS or not data.isprintable()
            return self.represent_scalar(_TAG + "str", str(data), style='"' if misread else None)
        return super().represent_data(data)
