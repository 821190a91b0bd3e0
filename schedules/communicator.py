"""Which ranks talk together, in what order, and on which devices."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from schedules.errors import InputError

MAX_WORLD_SIZE = 1 << 24

_INDEX = re.compile(r"[0-9]{1,18}")


@dataclass(frozen=True)
class Communicator:
    """An ordered group of ranks, each on a device of its own. Start from `Communicator.world`.

    Rank `r` of the communicator is world rank `members[r]` and runs on `devices[r]`, which is a rank
    of the machine.
    """

    members: tuple[int, ...]
    devices: tuple[int, ...]

    def __post_init__(self) -> None:
        members, devices = _indices(self.members, "rank"), _indices(self.devices, "device")
        object.__setattr__(self, "members", members)
        object.__setattr__(self, "devices", devices)
        if not members:
            raise InputError("A communicator needs at least one rank.")
        if len(devices) != len(members):
            raise InputError(f"{len(members)} ranks need as many devices, not {len(devices)}.")
        if repeat := _first_repeat(members):
            raise InputError(f"Rank {members[repeat[0]]} is listed twice. List each rank once.")
        if repeat := _first_repeat(devices):
            first, second = repeat
            raise InputError(
                f"Rank {members[first]} and rank {members[second]} are both on device {devices[first]}. "
                "Give each rank of a communicator a device of its own."
            )

    @classmethod
    def world(cls, n: int, devices: str | Iterable[int] | None = None) -> Communicator:
        """Ranks 0 to n - 1. Rank r is on device r, unless `devices` gives a mapping, as for `mapped`."""
        size = _integer(n, "world size")
        if not 1 <= size <= MAX_WORLD_SIZE:
            raise InputError(f"A world has 1 to {MAX_WORLD_SIZE:,} ranks, not {size:,}.")
        ranks = tuple(range(size))
        world = cls(ranks, ranks)
        return world if devices is None else world.mapped(devices)

    @property
    def size(self) -> int:
        """The number of ranks."""
        return len(self.members)

    def rank_of(self, world_rank: int) -> int:
        """The rank that a world rank has here. Raises `InputError` if it is no member."""
        rank = self._ranks.get(_integer(world_rank, "rank"))
        if rank is None:
            raise InputError(f"World rank {world_rank} is not in this communicator of {self.size} ranks.")
        return rank

    def split(
        self, colors: Iterable[int | None], keys: Iterable[int | None] | None = None
    ) -> dict[int, Communicator]:
        """The groups by colour, ascending, as `ncclCommSplit` and `MPI_Comm_split` make them.

        `colors` and `keys` have an entry for each rank of this communicator. A group is ordered by key
        and then by rank here. A colour of None leaves the rank out, and its key is not read.
        """
        color_of = self._one_each(colors, "colour")
        key_of = [0] * self.size if keys is None else self._one_each(keys, "key")
        groups: dict[int, list[tuple[int, int]]] = {}
        for rank, (color, key) in enumerate(zip(color_of, key_of, strict=True)):
            if color is None:
                continue
            if (number := _integer(color, "colour")) < 0:
                raise InputError(
                    f"Rank {rank} has colour {number}. Colours start at 0; None leaves a rank out."
                )
            groups.setdefault(number, []).append((_integer(key, "key"), rank))
        return {color: self.subgroup(rank for _, rank in sorted(groups[color])) for color in sorted(groups)}

    def subgroup(self, ranks: Iterable[int]) -> Communicator:
        """The given ranks of this communicator, in the given order, as `MPI_Group_incl` takes them."""
        chosen = _indices(ranks, "rank")
        if chosen and max(chosen) >= self.size:
            raise InputError(
                f"Rank {max(chosen)} is outside this communicator, whose ranks are 0 to {self.size - 1}."
            )
        if repeat := _first_repeat(chosen):
            raise InputError(f"Rank {chosen[repeat[0]]} is listed twice. List each rank once.")
        return Communicator(tuple(self.members[r] for r in chosen), tuple(self.devices[r] for r in chosen))

    def mapped(self, mapping: str | Iterable[int]) -> Communicator:
        """The same ranks, with world rank r on device `mapping[r]`. Spare entries are unused.

        `mapping` is a list or a `CUDA_VISIBLE_DEVICES` string. It replaces any earlier mapping.
        """
        devices = parse_mapping(mapping)
        last = max(self.members)
        if last >= len(devices):
            raise InputError(
                f"The mapping lists {len(devices)} devices, so rank {last} has none. "
                f"List at least {last + 1}."
            )
        return Communicator(self.members, tuple(devices[member] for member in self.members))

    @cached_property
    def _ranks(self) -> dict[int, int]:
        return {member: rank for rank, member in enumerate(self.members)}

    def _one_each(self, values: object, what: str) -> list[Any]:
        entries = _listed(values, what)
        if len(entries) != self.size:
            raise InputError(f"A split of {self.size} ranks needs {self.size} {what}s, not {len(entries)}.")
        return entries


def parse_mapping(value: object) -> tuple[int, ...]:
    """Each rank's device, from a list or from a string such as `3,1,2,0` or `CUDA_VISIBLE_DEVICES=3,1`.

    A repeated device passes here: it is a fault only between two ranks of one communicator.
    """
    if isinstance(value, str):
        text = re.sub(r"^\s*(export\s+)?CUDA_VISIBLE_DEVICES\s*=", "", value, flags=re.IGNORECASE)
        text = text.strip().strip("\"'").strip("[]").strip().removesuffix(",")
        value = re.split(r"\s*,\s*", " ".join(text.split())) if text else []
    devices = _indices([_device(entry) for entry in _listed(value, "device")], "device")
    if not devices:
        raise InputError('The mapping lists no device. Write one for each rank, as in "3,1,2,0".')
    return devices


def _device(entry: object) -> object:
    if not isinstance(entry, str):
        return entry
    if _INDEX.fullmatch(entry.strip()):
        return int(entry)
    uuid = entry.upper().startswith(("GPU-", "MIG-"))
    advice = "A UUID does not tell where a device is: write" if uuid else "Write"
    raise InputError(f'The mapping holds "{entry[:48]}". {advice} device numbers from 0, as in "3,1,2,0".')


def _listed(values: Any, what: str) -> list[Any]:
    # Sets and mappings iterate, but not in an order that says which entry is whose.
    if not isinstance(values, str | bytes | Mapping | Set):
        try:
            return list(values)
        except TypeError:
            pass
    raise InputError(f"Expected a list of {what}s, not {values!r:.48}.")


def _integer(value: Any, what: str) -> int:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, bool):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise InputError(f"A {what} is a whole number, not {value!r:.48}.")


def _indices(values: object, what: str) -> tuple[int, ...]:
    numbers = tuple(v if type(v) is int else _integer(v, what) for v in _listed(values, what))
    if numbers and min(numbers) < 0:
        raise InputError(f"There is no {what} {min(numbers)}: {what}s are numbered from 0.")
    return numbers


def _first_repeat(values: tuple[int, ...]) -> tuple[int, int] | None:
    """The two positions of the first value that comes twice."""
    seen: dict[int, int] = {}
    for position, value in enumerate(values):
        if seen.setdefault(value, position) != position:
            return seen[value], position
    return None
