"""The messages of a Chakra file, by the field numbers of MLCommons' `et_def.proto`."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


class NodeType(IntEnum):
    INVALID = 0
    METADATA = 1
    MEM_LOAD = 2
    MEM_STORE = 3
    COMP = 4
    COMM_SEND = 5
    COMM_RECV = 6
    COMM_COLL = 7


# By `comm_type`. The second reduce-scatter is MPI's with equal blocks.
COMM_TYPES = (
    "all_reduce", "reduce", "all_gather", "gather", "scatter", "broadcast", "all_to_all", "reduce_scatter",
    "reduce_scatter", "barrier",
)  # fmt: skip

_SCALARS = (
    "double", "float", "int32", "int64", "uint32", "uint64", "sint32", "sint64", "fixed32", "fixed64",
    "sfixed32", "sfixed64", "bool", "string", "bytes",
)  # fmt: skip
_Field = descriptor_pb2.FieldDescriptorProto


def _messages() -> list[Any]:
    """Fields that no price depends on are left out, and the library passes over them."""
    file = descriptor_pb2.FileDescriptorProto(name="chakra.proto", syntax="proto3")

    def message(title: str, *fields: tuple[int, str, str]) -> Any:
        descriptor = file.message_type.add(name=title)
        for number, name, kind in fields:
            field = descriptor.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL)
            if kind.endswith("[]"):
                field.label, kind = _Field.LABEL_REPEATED, kind.removesuffix("[]")
            if kind in _SCALARS:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
            else:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
        return descriptor

    message("Flags", (1, "values", "bool[]"))
    values = [(3 + 2 * k, f"{kind}_val", kind) for k, kind in enumerate(_SCALARS)]
    attribute = message("Attribute", (1, "name", "string"), *values, (28, "bool_list", "Flags"))
    attribute.oneof_decl.add(name="value")
    for field in attribute.field[1:]:
        field.oneof_index = 0
    message("Inputs", (1, "values", "string"))
    message("Header", (1, "version", "string"), (2, "attr", "Attribute[]"))
    message(
        "Node",
        (1, "id", "uint64"),
        (2, "name", "string"),
        (3, "type", "int32"),
        (4, "ctrl_deps", "uint64[]"),
        (5, "data_deps", "uint64[]"),
        (7, "duration_micros", "uint64"),
        (8, "inputs", "Inputs"),
        (10, "attr", "bytes[]"),  # Each is an `Attribute`. Few are distinct, so each is parsed once.
    )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    titles = ("Header", "Node", "Attribute")
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(title)) for title in titles]


HeaderMessage, NodeMessage, AttributeMessage = _messages()
