"""Short ways to write a trace's nodes."""

from benchmarks.traces import node
from costmodel.inputs.chakra.schema import COMM_TYPES, NodeType


def compute(number, micros, *after, **more):
    return node(number, NodeType.COMP, after, micros, **more)


def collective(number, size, *after, kind="all_reduce", **more):
    return node(number, NodeType.COMM_COLL, after, comm_type=COMM_TYPES.index(kind), comm_size=size, **more)


def send(number, size, to, *after, **more):
    return node(number, NodeType.COMM_SEND, after, comm_size=size, comm_dst=to, **more)


def receive(number, size, source, *after, **more):
    return node(number, NodeType.COMM_RECV, after, comm_size=size, comm_src=source, **more)
