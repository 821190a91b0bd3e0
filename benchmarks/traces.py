"""Pricing a made-up Chakra trace of 64 ranks and 10,000 nodes each, from the command's start to its end."""

from __future__ import annotations

import json
import random
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from google.protobuf.proto import serialize_length_prefixed

from benchmarks.timing import Row, run_process
from costmodel.inputs.chakra.schema import COMM_TYPES, AttributeMessage, HeaderMessage, NodeMessage, NodeType

RANKS, NODES, TARGET_S, TARGET_MIB = 64, 10_000, 10, 1024
_KINDS = {bool: "bool_val", int: "int64_val", float: "double_val", str: "string_val"}


def node(number: int, kind: int, after: Sequence[int] = (), micros: int = 0, **attributes: Any) -> Any:
    encoded = [
        AttributeMessage(
            name=key, **({"bool_list": {"values": v}} if isinstance(v, list) else {_KINDS[type(v)]: v})
        ).SerializeToString()
        for key, v in attributes.items()
    ]
    return NodeMessage(
        id=number, name=f"n{number}", type=kind, data_deps=after, duration_micros=micros, attr=encoded
    )


def write_rank(path: Path, nodes: Iterable[Any]) -> None:
    with open(path, "wb") as file:
        for message in (HeaderMessage(version="0.0.4"), *nodes):
            serialize_length_prefixed(message, file)


def _layers(rank: int, seed: int) -> Iterator[Any]:
    """Of every 20 nodes, two are all-reduces in a node. A third, across nodes, overlaps what follows."""
    durations, last = random.Random(seed), list[int]()
    for k in range(NODES):
        if k % 20 in (8, 17, 19):
            group, size = (9 + rank % 8, 2**22 << k // 20 % 4) if k % 20 == 19 else (1 + rank // 8, 2**25)
            of_it = {"comm_type": COMM_TYPES.index("all_reduce"), "comm_size": size, "pg_name": str(group)}
            yield node(k, NodeType.COMM_COLL, last, is_cpu_op=False, **of_it)
        else:
            of_it = {"num_ops": 10**9 * (1 + k % 20), "tensor_size": 2**24}
            yield node(k, NodeType.COMP, last, durations.randrange(20, 400), is_cpu_op=False, **of_it)
        last = last if k % 20 == 19 else [k]


def write_study(folder: Path, n_graphs: int) -> Path:
    """No two files are the same, as ranks name different groups. Times differ between `n_graphs` sets."""
    for rank in range(RANKS):
        write_rank(folder / f"step.{rank}.et", _layers(rank, rank * n_graphs // RANKS))
    groups = {1 + k: range(8 * k, 8 * k + 8) for k in range(8)} | {
        9 + k: range(k, RANKS, 8) for k in range(8)
    }
    (folder / "groups.json").write_text(json.dumps({key: list(ranks) for key, ranks in groups.items()}))
    study = {"machine": "nvlink_cluster", "ranks": RANKS, "chakra": "step", "comm_groups": "groups.json"}
    (folder / "study.yaml").write_text(json.dumps(study))
    return folder / "study.yaml"


def measure() -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for n_graphs, what in ((1, "one graph"), (RANKS, "other times on each rank")):
            command = [sys.executable, "-m", "costmodel", "sweep", str(write_study(Path(folder), n_graphs))]
            if not rows:
                run_process(command)  # So that the kernels are in numba's cache.
            seconds, peak, _ = run_process(command)
            rows.append(
                (
                    f"a trace of {RANKS} ranks and {NODES:,} nodes each, {what}",
                    f"{seconds:.1f} s, {peak:.0f} MiB",
                    f"{TARGET_S} s and {TARGET_MIB} MiB",
                    seconds <= TARGET_S and peak <= TARGET_MIB,
                )
            )
    return rows
