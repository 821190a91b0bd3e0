"""The network file of ASTRA-sim's analytical backend as levels: the YAML of version 2, or the JSON of 1."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from costmodel.importing.draft import read
from costmodel.inputs.fields import Fields, one_or_more, read_choice, read_whole
from costmodel.inputs.limits import MAX_LEVELS
from costmodel.inputs.units import NUMBER, exact_text, read_quantity
from costmodel.machines.numbers import A_COUNT, A_FACTOR, Range
from schedules.errors import InputError, located
from schedules.limits import MAX_RANKS

T = TypeVar("T")
KEYS = ("topology", "npus_count", "bandwidth", "latency")
VERSION_1_KEYS = ("topologies-per-dim", "units-count", "link-bandwidth", "link-latency")
NETWORK_KEYS = (*KEYS, *VERSION_1_KEYS, "links-count", "dimensions-count", "topology-name", "dimension-type")
_TOPOLOGIES = {"ring": "ring", "switch": "switch", "fullyconnected": "full"}
_WHOLE_NETWORKS = {"ring": "ring", "torus2d": "ring", "switch": "switch", "alltoall": "full"}


def analytical_levels(network: Fields) -> list[dict[str, Any]]:
    is_version_1 = any(key in network for key in VERSION_1_KEYS)
    topology, npus, bandwidth, latency = VERSION_1_KEYS if is_version_1 else KEYS
    if is_version_1 and topology not in network and "topology-name" in network:
        topology, first = "topology-name", npus
    else:
        first = topology
    count = len(network.required(first, partial(one_or_more, name=first)))
    if not 1 <= count <= MAX_LEVELS:
        place = network.place(first)
        raise InputError(f"{place}: {first} lists {count:,} dimensions. Write from 1 to {MAX_LEVELS}.")

    def each(key: str, read_one: Callable[[Any, str], T]) -> list[T]:
        values = network.required(key, partial(one_or_more, name=key))
        with located(network.place(key)):
            if len(values) != count:
                raise InputError(
                    f"{key} lists {len(values):,}, but {first} lists {count}. Give one for each dimension."
                )
            return [read_one(value, key) for value in values]

    if first == topology:
        kinds = each(topology, lambda value, key: _TOPOLOGIES[read_choice(value, key, _TOPOLOGIES)])
    else:
        name = network.required(topology, lambda value: read_choice(value, topology, _WHOLE_NETWORKS))
        kinds = [_WHOLE_NETWORKS[name]] * count
    sizes = each(npus, partial(read_whole, least=1, most=MAX_RANKS))
    rates, delays = each(bandwidth, number_text), each(latency, partial(number_text, allowed=A_COUNT))
    bandwidths = [read(f"{rate} GiB/s", f"{bandwidth}, whose GB is 2^30 bytes") for rate in rates]
    if is_version_1:
        links = each("links-count", read_whole) if "links-count" in network else [1] * count
        bundles = map(_links_to_a_neighbour, kinds, sizes, links)
        bandwidths = [
            read(f"{exact_text(float(rate) * n, NUMBER)} GB/s", f"{bandwidth}, on {n} of the links-count")
            for rate, n in zip(rates, bundles, strict=True)
        ]
    return [
        {
            "name": f"dim{k}",
            "topology": read(kinds[k], topology),
            "shape": read(sizes[k], npus),
            "bandwidth": bandwidths[k],
            "latency": read(f"{delays[k]} ns", f"{latency}, for each link crossed"),
        }
        for k in range(count)
    ]


def _links_to_a_neighbour(topology: str, size: int, links: int) -> int:
    """Version 1 counts all the links of an NPU in a dimension. They go in equal parts to its neighbours."""
    neighbours = {"switch": 1, "ring": min(2, size - 1), "full": size - 1}[topology]
    return max(1, links // max(1, neighbours))


def number_text(value: object, name: str, allowed: Range = A_FACTOR) -> str:
    number = read_quantity(value, NUMBER, name)
    allowed.check(number, name)
    return exact_text(number, NUMBER)
