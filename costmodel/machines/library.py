"""A machine's `library`: which one it runs, its constants, and the figures that a machine may set."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from costmodel.inputs.expressions import Expr
from costmodel.inputs.fields import Fields, read_choice
from costmodel.inputs.units import read_flag
from costmodel.inputs.yaml_files import load_yaml
from costmodel.machines.numbers import A_COUNT, A_FACTOR, A_SHARE, A_SIZE, A_TIME, read_number
from schedules.errors import InputError

LIBRARY = "library"
DATA = Path(__file__).parents[1] / "data" / "libraries.yaml"
GPUS = {"nccl": ("ampere", "hopper", "blackwell"), "rccl": ("cdna3",)}
WIRES = ("ll", "ll128", "simple")  # NCCL's protocols.
ESTIMATE, FASTEST = "estimate", "fastest"

NODE_FIGURES = {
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
NETWORK_FIGURES = {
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
}
FIGURES = NODE_FIGURES | NETWORK_FIGURES | {"remote_peer_overhead": A_TIME}  # A rack has remote peers too.
LIBRARY_NUMBERS = FIGURES | {"wire_latency": A_TIME}
WIRE_LATENCY = f"{LIBRARY}.wire_latency"  # How much of a link's latency in a node the hops already hold.


class Library(NamedTuple):
    """`choice` is `ESTIMATE` or `FASTEST`. `near_nics` is whether they share a PCIe switch with the GPUs."""

    name: str
    gpu: str
    choice: str = ESTIMATE
    near_nics: bool | None = None

    @property
    def constants(self) -> Mapping[str, Any]:
        """Those by which it chooses: numbers, and lists of them."""
        return _constants(self.gpu)


def read_library(value: object) -> tuple[Library, dict[str, Expr]]:
    """The library, and the settings `library.FIGURE`."""
    if not isinstance(value, Mapping):
        raise InputError("library needs a name and a GPU, such as {name: nccl, gpu: hopper}.")
    fields = Fields(value, "the library", (*Library._fields, *LIBRARY_NUMBERS))
    name = fields.required("name", lambda found: read_choice(found, "library.name", GPUS))
    library = Library(
        name,
        fields.required("gpu", lambda found: read_choice(found, f"library.gpu for {name}", GPUS[name])),
        fields.optional("choice", lambda v: read_choice(v, "library.choice", (ESTIMATE, FASTEST)), ESTIMATE),
        fields.optional("near_nics", lambda found: read_flag(found, "library.near_nics"), None),
    )
    return library, _shipped_figures(library.gpu) | _figures(fields)


def _figures(fields: Fields) -> dict[str, Expr]:
    def read(key: str) -> Expr:
        return fields.required(
            key, lambda v: read_number(v, LIBRARY_NUMBERS[key], f"{LIBRARY}.{key}", fields.bare)
        )

    return {f"{LIBRARY}.{key}": read(key) for key in LIBRARY_NUMBERS if key in fields}


@cache
def _data() -> Any:
    return load_yaml(DATA)


@cache
def _shipped_figures(gpu: str) -> dict[str, Expr]:
    common, own = (_figures(Fields(_data()["figures"][key], key, FIGURES)) for key in ("all", gpu))
    return common | own


@cache
def _constants(gpu: str) -> dict[str, Any]:
    found = {**_data()["choosing"]["all"], **_data()["choosing"][gpu]}
    return {key: [*map(float, v)] if isinstance(v, list) else float(v) for key, v in found.items()}
