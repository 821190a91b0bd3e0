"""The version of machine and study files. Format 1 becomes format 2 here, and no other module knows of it.

Every file that costmodel writes states its `format`. One that does not was written by hand, and is read
as the current format.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from costmodel.inputs.fields import Fields, read_whole
from costmodel.inputs.yaml_files import Located
from schedules.errors import InputError

FORMAT = 2

# Release 0.1.0 fitted machines with these algorithms, each in one chunk. Others would beat the measurements.
_FITTED_ALGORITHMS = (
    "bidirectional_ring", "binomial_tree", "bruck", "chain", "direct", "double_binary_tree",
    "halving_doubling", "hierarchical", "in_network", "lrab", "pairwise", "recursive_doubling", "ring",
)  # fmt: skip

# It had no model of NCCL, and fitted protocols called FAMILY_ENDING in its place, such as `tree_ll128`.
_FAMILIES = ("all_reduce", "all_gather", "reduce_scatter", "chain", "tree", "switch", "all_to_all", "send")
_NCCL_PROTOCOL_OF_ENDING = {"ll1": "ll", "ll": "ll", "ll128": "ll128", "simple": "simple", "nvls": "simple"}

# Their efficiencies hold a factor for pipelining, by which the hops of a path carry the buffer all at once.
# These are the hops on the innermost level and on the others. Across nodes, each level of a tree but the top
# takes a buffer's time, up and down.
_PIPELINED_HOPS = {
    "chain": ("max(1, n_ranks - n_nodes)", "max(1, n_nodes - 1)"),
    "tree": (
        "max(1, ceil(n_ranks / n_nodes) - 1)",
        "max(1, (ceil(log2(n_nodes)) - 0.5) * n_nodes / max(1, n_nodes - 1))",
    ),
}


def upgraded_study(document: object) -> Mapping[str, Any]:
    """A study in the current format. Raises `InputError` if it is of a later one."""
    study = Fields(document, "the study")
    return _with_keys(study, {"format": FORMAT}) if _format_of(study) == 1 else study.mapping


def upgraded_machine(document: object) -> Mapping[str, Any]:
    """A machine in the current format. Raises `InputError` if it is of a later one."""
    machine = Fields(document, "the machine")
    if _format_of(machine) != 1:
        return machine.mapping
    changes: dict[str, Any] = {"format": FORMAT}
    if _was_fitted_without_library(machine):
        changes |= _limits_of_the_fit(machine)
    return _with_keys(machine, changes)


def _format_of(fields: Fields) -> int:
    def read(value: object) -> int:
        version = read_whole(value, "format")
        if version > FORMAT:
            raise InputError(f"format is {value}, and this release reads up to {FORMAT}. Upgrade costmodel.")
        return version

    return fields.optional("format", read, FORMAT)


def _was_fitted_without_library(machine: Fields) -> bool:
    """`calibrate` always records its rows and its error, which a note written by hand lacks."""
    record = _part(machine, "calibration")
    return "library" not in machine and all(key in record for key in ("rows", "measured", "error"))


def _limits_of_the_fit(machine: Fields) -> dict[str, Any]:
    """The keys that state what release 0.1.0 took for granted. A fit by 0.2.0 needs none."""
    protocols = _part(machine, "protocols")
    levels = _level_names(machine)
    emulating = {
        name: _with_keys(_part(protocols, name), keys)
        for name in protocols.written
        if (keys := _emulation(name, levels)) and _part(protocols, name).written
    }
    # Only 0.2.0 records `node_counts`. It kept the protocols of an earlier fit when it freed some settings.
    if "node_counts" in _part(_part(machine, "calibration"), "measured") and not emulating:
        return {}
    limits: dict[str, Any] = {}
    if "auto" not in machine.written:
        limits["auto"] = {"algorithms": list(_FITTED_ALGORITHMS), "max_chunks": 1}
    if emulating:
        limits["protocols"] = _with_keys(protocols, emulating)
    return limits


def _emulation(protocol: str, levels: list[str]) -> dict[str, Any]:
    """The keys to add to a protocol that stood for one of NCCL's. For any other, none."""
    family, _, ending = protocol.rpartition("_")
    if family not in _FAMILIES or ending not in _NCCL_PROTOCOL_OF_ENDING:
        return {}
    keys = {"emulates": _NCCL_PROTOCOL_OF_ENDING[ending]}
    if family in _PIPELINED_HOPS:
        innermost, outer = _PIPELINED_HOPS[family]
        keys |= {f"{level}.pipelined_hops": outer if k else innermost for k, level in enumerate(levels)}
    return keys


def _level_names(machine: Fields) -> list[str]:
    levels = machine.get("levels")
    if not isinstance(levels, list | tuple):
        return []
    names = [Fields(level, "a level").get("name") for level in levels if isinstance(level, Mapping)]
    return [str(name).strip().lower() for name in names]


def _part(fields: Fields, key: str) -> Fields:
    """The mapping under a key. Anything else there counts as empty, and is left for the reader to refuse."""
    value = fields.get(key)
    return Fields(value if isinstance(value, Mapping) else {}, key)


def _with_keys(fields: Fields, changes: Mapping[str, Any]) -> dict[str, Any]:
    """A changed copy, which still knows its lines in the file."""
    copy = fields.mapping.copy() if isinstance(fields.mapping, Located) else dict(fields.mapping)
    copy.update({fields.written.get(key, key): value for key, value in changes.items()})
    return copy
