"""ASTRA-sim's network and system files, in this project's terms."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from costmodel.importing.draft import MachineDraft, Sourced, assumed, read
from costmodel.inputs.fields import Fields, one_or_more, read_choice, read_name, read_whole
from costmodel.inputs.limits import MAX_LEVELS
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import NUMBER, exact_text, read_quantity
from costmodel.machines.numbers import A_COUNT, A_FACTOR, Range
from schedules.algorithms import built_in
from schedules.errors import InputError, located
from schedules.limits import MAX_CHUNKS, MAX_RANKS

NETWORK_KEYS = ("topology", "npus_count", "bandwidth", "latency")
_TOPOLOGIES = {"ring": "ring", "switch": "switch", "fullyconnected": "full"}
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
_OFF = ("0", "0.0", "false", "none")


def astra_draft(
    network: Fields, system: Fields | None, remote: Fields | None, has_trace: bool
) -> MachineDraft:
    draft = MachineDraft({"levels": _levels(network)})
    if system:
        draft.machine |= _endpoint_settings(system)
        _choose_algorithm(draft, system, has_trace)
        if has_trace and str(system.get(_ROOFLINE) or 0).lower() not in _OFF:
            if "compute_rate" not in draft.machine:
                raise InputError(f"{system.place(_ROOFLINE)}: {_ROOFLINE} needs peak-perf, in TFLOP/s.")
            draft.study["compute_time"] = read("roofline", _ROOFLINE)
    else:
        draft.notes.append("no system file was given, so endpoints add no delay and reductions are free.")
    for fields in filter(None, (network, system, remote)):
        known = NETWORK_KEYS if fields is network else (*SYSTEM_KEYS, *_ONLY_OUTPUT)
        for key in fields.written:
            if key not in known and str(fields.get(key)).lower() not in (*_OFF, _MODELLED_VALUES.get(key)):
                draft.notes.append(f"{_option(fields, key)} is not modelled.")
    return draft


def _levels(network: Fields) -> list[dict[str, Any]]:
    lists = {key: network.required(key, partial(one_or_more, name=key)) for key in NETWORK_KEYS}
    count = len(lists["topology"])
    if not 1 <= count <= MAX_LEVELS:
        place = network.place("topology")
        raise InputError(f"{place}: topology lists {count:,} dimensions. Write from 1 to {MAX_LEVELS}.")
    levels: list[dict[str, Any]] = [{"name": f"dim{k}"} for k in range(count)]
    for key, values in lists.items():
        with located(network.place(key)):
            if len(values) != count:
                raise InputError(
                    f"{key} lists {len(values):,}, but topology lists {count}. Give one for each dimension."
                )
            for level, value in zip(levels, values, strict=True):
                level |= _dimension(key, value)
    return levels


def _dimension(key: str, value: object) -> dict[str, Sourced]:
    if key == "topology":
        return {key: read(_TOPOLOGIES[read_choice(value, key, _TOPOLOGIES)], key)}
    if key == "npus_count":
        return {"shape": read(read_whole(value, key, 1, MAX_RANKS), key)}
    if key == "bandwidth":
        return {key: read(f"{_number(value, key)} GiB/s", f"{key}, whose GB is 2^30 bytes")}
    return {key: read(f"{_number(value, key, A_COUNT)} ns", f"{key}, for each link crossed")}


def _endpoint_settings(system: Fields) -> dict[str, Any]:
    delay = system.optional("endpoint-delay", lambda value: _number(value, "endpoint-delay", A_COUNT))
    memory = system.optional("local-mem-bw", lambda value: _number(value, "local-mem-bw"))
    peak = system.optional("peak-perf", lambda value: _number(value, "peak-perf"))
    settings: dict[str, Any] = {}
    for key, when in (("launch_latency", "at the start"), ("step_latency", "for each message")):
        settings[key] = (
            read(f"{delay} ns", f"endpoint-delay, {when}") if delay else assumed("0 ns", "no endpoint-delay")
        )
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


def _choose_algorithm(draft: MachineDraft, system: Fields, has_trace: bool) -> None:
    """A study has one algorithm: that of the first collective which the file names."""
    n_dimensions = len(draft.machine["levels"])
    algorithms = {key: _algorithm(system, key, n_dimensions) for key in _IMPLEMENTATIONS if key in system}
    first = next(iter(algorithms), "")
    chosen = algorithms.get(first)
    if chosen and has_trace and not {*_IMPLEMENTATIONS.values()} <= {*built_in()[chosen].collectives}:
        draft.notes.append(f"{chosen} does not run every collective, so the study leaves the choice to auto.")
        chosen, algorithms = None, {}
    for key, algorithm in algorithms.items():
        if algorithm is None or _IMPLEMENTATIONS[key] not in built_in()[algorithm].collectives:
            draft.notes.append(f"{_option(system, key)} is not modelled: no algorithm here does just that.")
        elif algorithm != chosen:
            draft.notes.append(f"{_option(system, key)} is {algorithm} here; a study has one algorithm.")
    if chosen:
        draft.study["algorithm"] = read(chosen, first)
        if not has_trace:
            draft.study["collective"] = _IMPLEMENTATIONS[first]

    splits = system.optional(_SPLITS, lambda value: read_whole(value, _SPLITS, 1, MAX_CHUNKS), 1)
    active = system.optional(_ACTIVE, lambda value: read_whole(value, _ACTIVE), 1)
    if splits > 1 and active * n_dimensions > 1:
        draft.study["chunks"] = read(splits, _SPLITS)
    if splits > active:
        draft.notes.append(
            f"{_ACTIVE} ({active}) is not modelled. ASTRA-sim runs no more of its {splits} chunks at a time, "
            "and so pays the latencies more often."
        )


def _algorithm(system: Fields, key: str, n_dimensions: int) -> str | None:
    names = system.required(key, lambda value: {read_name(name, key) for name in one_or_more(value, key)})
    if len(names) != 1:
        return None  # The dimensions use different algorithms.
    flat, hierarchical = _ALGORITHMS.get(names.pop(), (None, None))
    return hierarchical if n_dimensions > 1 else flat


def _option(fields: Fields, key: str) -> str:
    value = fields.get(key)
    shown = ", ".join(map(str, value)) if isinstance(value, list) else value
    return f"{os.path.basename(fields.place(key))}: {excerpt(fields.written[key])} ({excerpt(shown)})"


def _number(value: object, name: str, allowed: Range = A_FACTOR) -> str:
    number = read_quantity(value, NUMBER, name)
    allowed.check(number, name)
    return exact_text(number, NUMBER)
