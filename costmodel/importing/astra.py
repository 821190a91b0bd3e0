"""ASTRA-sim's system file, and the machine that it makes with a network, in this project's terms."""

from __future__ import annotations

import os
from typing import Any

from costmodel.importing.astra_network import NETWORK_KEYS, analytical_levels, number_text
from costmodel.importing.draft import MachineDraft, Sourced, assumed, read
from costmodel.importing.ns3 import Ns3Network
from costmodel.inputs.fields import Fields, one_or_more, read_name, read_whole
from costmodel.inputs.text import excerpt
from costmodel.machines.numbers import A_COUNT
from schedules.algorithms import built_in
from schedules.errors import InputError
from schedules.limits import MAX_CHUNKS

_IMPLEMENTATIONS = {
    f"{name.replace('_', '-')}-implementation": name
    for name in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")
}
_SPLITS, _ACTIVE = "preferred-dataset-splits", "active-chunks-per-dimension"
_ROOFLINE = "roofline-enabled"
SYSTEM_KEYS = (*_IMPLEMENTATIONS, "endpoint-delay", "local-mem-bw", "peak-perf", _SPLITS, _ACTIVE, _ROOFLINE)
# The algorithm for each implementation: on a network of one dimension, and on one of several.
_ALGORITHMS = {
    "ring": ("ring", "hierarchical"),
    "direct": ("direct", None),
    "halvingdoubling": ("halving_doubling", "halving_doubling"),
    "doublebinarytree": ("double_binary_tree", None),
    "onering": ("ring", "ring"),
    "onedirect": ("direct", "direct"),
    "onehalvingdoubling": ("halving_doubling", "halving_doubling"),
}
# The values of these options that the model matches, and so gives no note for.
_MODELLED_VALUES = {"collective-optimization": "localbwaware", "memory-type": "no_memory_expansion"}
_ONLY_OUTPUT = ("trace-enabled", "track-local-mem", "local-mem-trace-filename")
_DEFAULT_DELAY = "10 ns"  # ASTRA-sim's endpoint-delay, where the system file has none.
_OFF = ("0", "0.0", "false", "none")


def astra_draft(
    network: Fields | Ns3Network, system: Fields | None, others: list[Fields], has_trace: bool
) -> MachineDraft:
    """Of the `others`, such as the remote memory file, nothing is modelled: their options become notes."""
    if isinstance(network, Ns3Network):
        draft = MachineDraft({"levels": network.levels}, notes=list(network.notes))
    else:
        draft = MachineDraft({"levels": analytical_levels(network)})
    draft.machine |= _endpoint_settings(system or Fields({}, "no system file"))
    if system:
        _choose_algorithms(draft, system, has_trace)
        _note_short_lists(draft, system)
        _choose_chunks(draft, system)
        if has_trace and str(system.get(_ROOFLINE) or 0).lower() not in _OFF:
            if "compute_rate" not in draft.machine:
                raise InputError(f"{system.place(_ROOFLINE)}: {_ROOFLINE} needs peak-perf, in TFLOP/s.")
            draft.study["compute_time"] = read("roofline", _ROOFLINE)
    else:
        draft.notes.append("no system file was given, so reductions are free.")
    for fields in (each for each in (network, system, *others) if isinstance(each, Fields)):
        known = NETWORK_KEYS if fields is network else (*SYSTEM_KEYS, *_ONLY_OUTPUT)
        unmodelled = (key for key in fields.written if key not in known and _has_effect(key, fields.get(key)))
        draft.notes += [f"{_option(fields, key)} is not modelled." for key in unmodelled]
    return draft


def _has_effect(key: str, value: object) -> bool:
    """Whether an option is on, with a value that the model does not match anyway."""
    values = value if isinstance(value, list) else [value]
    return any(str(each).lower() not in (*_OFF, _MODELLED_VALUES.get(key)) for each in values)


def _endpoint_settings(system: Fields) -> dict[str, Any]:
    delay = system.optional("endpoint-delay", lambda value: number_text(value, "endpoint-delay", A_COUNT))
    memory = system.optional("local-mem-bw", lambda value: number_text(value, "local-mem-bw"))
    peak = system.optional("peak-perf", lambda value: number_text(value, "peak-perf"))
    settings: dict[str, Any] = {}
    for key, when in (("launch_latency", "at the start"), ("step_latency", "for each message")):
        if delay is None:
            settings[key] = assumed(_DEFAULT_DELAY, f"ASTRA-sim's default endpoint-delay, {when}")
        else:
            settings[key] = read(f"{delay} ns", f"endpoint-delay, {when}")
    if memory:
        settings["reduce_bandwidth"] = read(
            f"{memory} GB/s / 3", "local-mem-bw; a reduction makes three passes"
        )
    if peak:
        settings["compute_rate"] = read(f"{peak} TFLOP/s", "peak-perf")
    if peak and memory:
        slots = assumed("1e9 GB/s", "buffering a message is free, as in ASTRA-sim")
        settings["memories"] = {
            "hbm": {"bandwidth": read(f"{memory} GB/s", "local-mem-bw"), "slot_bandwidth": slots}
        }
    return settings


def _choose_algorithms(draft: MachineDraft, system: Fields, has_trace: bool) -> None:
    """Each collective keeps its own. One that has none here is left to `auto`."""
    chosen: dict[str, Sourced] = {}
    for key, collective in _IMPLEMENTATIONS.items():
        if key in system:
            algorithm = _algorithm(system, key, len(draft.machine["levels"]))
            if algorithm and collective in built_in()[algorithm].collectives:
                chosen[collective] = read(algorithm, key)
            else:
                draft.notes.append(
                    f"{_option(system, key)} is not modelled: no algorithm here does that, so auto chooses."
                )
    if chosen:
        draft.study["algorithm"] = chosen
        if not has_trace:
            draft.study["collective"] = next(iter(chosen))


def _choose_chunks(draft: MachineDraft, system: Fields) -> None:
    n_dimensions = len(draft.machine["levels"])
    splits = system.optional(_SPLITS, lambda value: read_whole(value, _SPLITS, 1, MAX_CHUNKS), 1)
    active = system.optional(_ACTIVE, lambda value: read_whole(value, _ACTIVE), 1)
    if splits > 1 and active * n_dimensions > 1:
        draft.study["chunks"] = read(splits, _SPLITS)
    if splits > active:
        draft.notes.append(
            f"{_ACTIVE} ({active}) is not modelled. ASTRA-sim runs no more of its {splits} chunks at a time, "
            "and so pays the latencies more often."
        )


def _implementations(system: Fields, key: str) -> list[str]:
    """One for each dimension. Version 1 joins them, as in ring_direct."""
    listed = system.required(key, lambda value: [read_name(name, key) for name in one_or_more(value, key)])
    return [name for entry in listed for name in entry.split("_")]


def _algorithm(system: Fields, key: str, n_dimensions: int) -> str | None:
    names = set(_implementations(system, key)[:n_dimensions])
    if len(names) != 1:
        return None  # The dimensions use different algorithms.
    flat, hierarchical = _ALGORITHMS.get(names.pop(), (None, None))
    return hierarchical if n_dimensions > 1 else flat


def _note_short_lists(draft: MachineDraft, system: Fields) -> None:
    levels, by_length = draft.machine["levels"], dict[int, list[str]]()
    for key in (key for key in _IMPLEMENTATIONS if key in system):
        names = _implementations(system, key)
        if names and not names[0].startswith("one"):  # Those span all the dimensions as one.
            by_length.setdefault(len(names), []).append(key)
    for length, keys in by_length.items():
        if left_out := [level["name"] for level in levels[length:] if level["shape"].value != 1]:
            draft.notes.append(
                f"{os.path.basename(system.place(keys[0]))}: the list of implementations for "
                f"{', '.join(_IMPLEMENTATIONS[key] for key in keys)} names {length} of the network's "
                f"{len(levels)} dimensions. ASTRA-sim then leaves out {', '.join(left_out)}, and so reports "
                "less time than here, where a collective spans all its ranks. To compare the two, list an "
                "implementation for each dimension."
            )


def _option(fields: Fields, key: str) -> str:
    value = fields.get(key)
    shown = ", ".join(map(str, value)) if isinstance(value, list) else value
    return f"{os.path.basename(fields.place(key))}: {excerpt(fields.written[key])} ({excerpt(shown)})"
