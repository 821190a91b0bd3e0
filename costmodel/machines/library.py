"""A machine's `library`: which one it runs, its constants, and the parameters that a machine may set."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from costmodel.inputs.expressions import Expr, name
from costmodel.inputs.fields import Fields, read_choice
from costmodel.inputs.units import read_flag
from costmodel.inputs.yaml_files import load_yaml
from costmodel.machines.numbers import A_BANDWIDTH, A_COUNT, A_FACTOR, A_SHARE, A_SIZE, A_TIME, read_number
from schedules.errors import InputError

LIBRARY = "library"
DATA = Path(__file__).parents[1] / "data" / "libraries.yaml"
GPUS = {"nccl": ("ampere", "hopper", "blackwell"), "rccl": ("cdna3", "cdna4")}
CPUS = ("intel", "amd", "arm")
WIRES = ("ll", "ll128", "simple")  # NCCL's protocols.
LOW_LATENCY, HIGH_THROUGHPUT = "low_latency", "high_throughput"
FRAMEWORK_WIRES = (LOW_LATENCY, HIGH_THROUGHPUT)  # Those of the frameworks' own kernels.
ESTIMATE, FASTEST = "estimate", "fastest"

NODE_PARAMETERS = {
    "launch": A_TIME,
    **{f"{wire}_hop": A_TIME for wire in WIRES},
    **{f"{wire}_efficiency": A_SHARE for wire in WIRES},
    "byte_sum_efficiency": A_SHARE,
    "local_copy": A_COUNT,
    "local_sum": A_COUNT,
    "channel_launch": A_TIME,
    "ll_channels": A_FACTOR,
    "ramp": A_TIME,
    "nvls_launch": A_TIME,
    "nvls_efficiency": A_SHARE,
    "nvls_ramp": A_TIME,
    "pair_launch": A_TIME,
    "pair_efficiency": A_SHARE,
    "pair_local_copy": A_COUNT,
    "peer_overhead": A_TIME,
}
NETWORK_PARAMETERS = {
    "network_hop": A_TIME,
    "proxy": A_TIME,
    "channel_proxy": A_TIME,
    "simple_proxy": A_TIME,
    "cluster_efficiency": A_SHARE,
    "network_efficiency": A_SHARE,
    "tree_efficiency": A_SHARE,
    "nvls_tree_efficiency": A_SHARE,
    "tree_chunk": A_SIZE,
    "send_efficiency": A_SHARE,
    "pair_network_efficiency": A_SHARE,
    "pat_efficiency": A_SHARE,
    "pat_step": A_TIME,
}
# The last applies on a machine of one level too, since an NVLink domain may span hosts.
PARAMETERS = NODE_PARAMETERS | NETWORK_PARAMETERS | {"remote_peer_overhead": A_TIME}
EXCHANGE_PARAMETERS = {
    "low_latency_launch": A_TIME,
    "dispatch_launch": A_TIME,
    "combine_launch": A_TIME,
    "node_handshake": A_TIME,
    **{f"{wire}_network_hop": A_TIME for wire in FRAMEWORK_WIRES},
    **{f"{wire}_efficiency": A_SHARE for wire in FRAMEWORK_WIRES},
    "exchange_network_efficiency": A_SHARE,
    "sm_bandwidth": A_BANDWIDTH,
    "exchange_sms": A_FACTOR,
}
SHOT_PARAMETERS = {"shot_launch": A_TIME, "shot_hop": A_TIME, "shot_efficiency": A_SHARE}
LIBRARY_NUMBERS = PARAMETERS | EXCHANGE_PARAMETERS | SHOT_PARAMETERS | {"wire_latency": A_TIME}
WIRE_LATENCY = f"{LIBRARY}.wire_latency"  # The link latency in a node that the hop times already include.


class Library(NamedTuple):
    """`choice` is `ESTIMATE` or `FASTEST`. `near_nics` is whether they share a PCIe switch with the GPUs."""

    name: str
    gpu: str
    choice: str = ESTIMATE
    near_nics: bool | None = None
    cpu: str = CPUS[0]
    nvlink: bool = True  # Whether NVLink joins all the GPUs of a node.

    @property
    def constants(self) -> Mapping[str, Any]:
        """The constants of its tuning model, by which it picks an algorithm and a protocol."""
        return _constants(self.gpu, self.cpu)


def parameter(key: str) -> Expr:
    """The setting `library.KEY`."""
    return name(f"{LIBRARY}.{key}")


def read_library(value: object) -> tuple[Library, dict[str, Expr]]:
    """The library, and the settings `library.NAME`."""
    if not isinstance(value, Mapping):
        raise InputError("library needs a name and a GPU, such as {name: nccl, gpu: hopper}.")
    fields = Fields(value, "the library", (*Library._fields, *LIBRARY_NUMBERS))
    name = fields.required("name", lambda value: read_choice(value, "library.name", GPUS))
    library = Library(
        name,
        fields.required("gpu", lambda value: read_choice(value, f"library.gpu for {name}", GPUS[name])),
        fields.optional("choice", lambda v: read_choice(v, "library.choice", (ESTIMATE, FASTEST)), ESTIMATE),
        fields.optional("near_nics", lambda value: read_flag(value, "library.near_nics"), None),
        fields.optional("cpu", lambda value: read_choice(value, "library.cpu", CPUS), CPUS[0]),
        fields.optional("nvlink", lambda value: read_flag(value, "library.nvlink"), True),
    )
    return library, _shipped_parameters(library.gpu) | _read_parameters(fields)


def _read_parameters(fields: Fields) -> dict[str, Expr]:
    def read(key: str) -> Expr:
        return fields.required(
            key, lambda v: read_number(v, LIBRARY_NUMBERS[key], f"{LIBRARY}.{key}", fields.bare)
        )

    return {f"{LIBRARY}.{key}": read(key) for key in LIBRARY_NUMBERS if key in fields}


@cache
def _data() -> Any:
    return load_yaml(DATA)


@cache
def _shipped_parameters(gpu: str) -> dict[str, Expr]:
    parameters: dict[str, Expr] = {}
    for block in ("figures", "frameworks"):
        for owner in ("all", gpu):
            parameters |= _read_parameters(Fields(_data()[block][owner], owner, LIBRARY_NUMBERS))
    return parameters


@cache
def _constants(gpu: str, cpu: str) -> dict[str, Any]:
    choosing = _data()["choosing"]
    constants = {**choosing["all"], **choosing[gpu], **choosing[cpu]}
    return {key: [*map(float, v)] if isinstance(v, list) else float(v) for key, v in constants.items()}
