"""From the bytes of one rank's file to its nodes."""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from sys import intern
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from google.protobuf.proto import parse_length_prefixed

from costmodel.inputs.chakra.groups import Groups, groups_in_metadata
from costmodel.inputs.chakra.schema import AttributeMessage, HeaderMessage, NodeMessage, NodeType
from costmodel.inputs.limits import MAX_TRACE_NODES
from costmodel.inputs.text import excerpt
from schedules.errors import InputError

_DAMAGE = (DecodeError, ValueError, OverflowError)
_MOST_REMEMBERED = 50_000
_METADATA = int(NodeType.METADATA)


class Attributes(NamedTuple):
    """Those that a price depends on, under Chakra's names."""

    is_cpu_op: int = 0
    num_ops: int = 0
    tensor_size: int = 0
    comm_type: int | None = None
    comm_size: int | None = None
    comm_src: int | None = None
    comm_dst: int | None = None
    comm_tag: int = 0
    pg_name: str = ""
    involved_dim: tuple[bool, ...] = ()


@dataclass(frozen=True, eq=False)
class RankFile:
    """Each column has an entry for each node, in the file's order."""

    ids: tuple[int, ...]
    names: tuple[str, ...]
    types: tuple[int, ...]
    micros: tuple[int, ...]
    data_deps: tuple[tuple[int, ...], ...]
    attributes: tuple[Attributes, ...]
    ctrl_deps: tuple[tuple[int, ...], ...]
    groups: Groups  # Those that its metadata nodes define.

    def node(self, index: int) -> str:
        """As a message names it."""
        return _node(self.ids[index], self.names[index])


class Decoder:
    """For the files of one trace. What they have in common is worked out, and held, once."""

    def __init__(self) -> None:
        self._pairs, self._attributes = _Pairs(), _Sets()
        self._rows: dict[bytes, tuple[Any, ...]] = {}
        self._columns: dict[tuple[Any, ...], Any] = {}
        self._n_nodes = 0

    def decode(self, data: bytes) -> RankFile:
        rows, known, most = list[tuple[Any, ...]](), self._rows, MAX_TRACE_NODES - self._n_nodes
        try:
            for record in islice(_records(data), most + 1):
                rows.append(known.get(record) or known.setdefault(record, self._row(record)))
        except InputError:
            raise
        except _DAMAGE:
            where = f"after {_node(*rows[-1][:2])}" if rows else "in its first node"
            raise InputError(f"the file is cut off or damaged {where}. Copy or write it again.") from None
        if not rows:
            raise InputError("the file has no nodes. It may be cut off.")
        if len(rows) > most:
            raise InputError(
                f"the trace's distinct files have more than {MAX_TRACE_NODES:,} nodes, which is the limit. "
                "Record fewer steps."
            )
        self._n_nodes += len(rows)
        for remembered in (self._pairs, known):
            if len(remembered) > _MOST_REMEMBERED:
                remembered.clear()
        *columns, defined = zip(*rows, strict=True)
        groups = {name: ranks for of_node in filter(None, defined) for name, ranks in of_node.items()}
        fields: list[Any] = [*map(self._columns.setdefault, columns, columns), groups]
        return RankFile(*fields)

    def _row(self, record: bytes) -> tuple[Any, ...]:
        node = NodeMessage.FromString(record)
        try:
            attributes = self._attributes[tuple(filter(None, map(self._pairs.__getitem__, node.attr[:])))]
        except InputError as error:
            raise InputError(f"{_node(node.id, node.name)}: {error}") from None
        kind, needs, control = node.type, tuple(node.data_deps[:]), node.ctrl_deps
        groups = groups_in_metadata(node.inputs.values) if kind == _METADATA else None
        return (
            node.id,
            intern(node.name),
            kind,
            node.duration_micros,
            needs,
            attributes,
            tuple(control[:]) if control else (),
            groups,
        )


class _Record:
    """Stands in for a message, to get its bytes unparsed. Most records are the same on every rank."""

    DESCRIPTOR, data = NodeMessage.DESCRIPTOR, b""

    def ParseFromString(self, data: bytes) -> int:
        self.data = data
        return len(data)


def _records(data: bytes) -> Iterator[bytes]:
    stream = io.BytesIO(data)
    try:
        first = parse_length_prefixed(_Record, stream)
        if first and _is_node(first.data):  # Traces of 2023 have no header.
            stream.seek(0)
        elif first:
            HeaderMessage.FromString(first.data)
    except _DAMAGE:
        is_json = data[:100].lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"[")
        raise InputError(
            "the file is JSON. Give the binary .et form of the trace."
            if is_json
            else "the file is not a Chakra trace, or is cut off in its header."
        ) from None
    while (record := parse_length_prefixed(_Record, stream)) and record.data:
        yield record.data
    if stream.read(1):  # An empty record may end a file. More after it is what a crash leaves.
        raise DecodeError


def _is_node(record: bytes) -> bool:
    """A header has neither a type nor a number for an id."""
    try:
        node = NodeMessage.FromString(record)
    except _DAMAGE:
        return False
    return 0 < node.type <= max(NodeType) or bool(node.id)


class _Pairs(dict[bytes, tuple[str, Any] | None]):
    """The name and value of an attribute, if it has one and a price depends on it."""

    def __missing__(self, data: bytes) -> tuple[str, Any] | None:
        attribute = AttributeMessage.FromString(data)
        name, kind = attribute.name, attribute.WhichOneof("value")
        pair = None
        if kind and name in Attributes._fields:
            pair = name, _checked(name, getattr(attribute, kind), kind == "bool_list")
        self[data] = pair
        return pair


class _Sets(dict[tuple[Any, ...], Attributes]):
    def __missing__(self, pairs: tuple[Any, ...]) -> Attributes:
        return self.setdefault(pairs, Attributes(**dict(pairs)))


def _checked(name: str, value: Any, is_list: bool) -> Any:
    """Writers differ in the types that they use, so any that holds the value will do."""
    if is_list or name == "involved_dim":
        if not is_list or name != "involved_dim":
            raise InputError(f"{name} is {'' if is_list else 'not '}a list of flags.")
        return tuple(value.values)
    if name == "pg_name":
        return str(value).strip()
    if not isinstance(value, int | float) or not 0 <= value < 2**64:
        if name == "comm_tag" and isinstance(value, int):
            return value
        raise InputError(f'{name} is "{excerpt(value)}". It must be a number, and not negative.')
    return int(value)


def _node(number: int, name: str) -> str:
    return f'node {number} ("{excerpt(name)}")' if name else f"node {number}"
