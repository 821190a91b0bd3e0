"""A study's tensors at one point: their shards, and each memory's use."""

from __future__ import annotations

from typing import NamedTuple

from costmodel.inputs.expressions import Scope
from costmodel.inputs.fields import read_choice
from costmodel.inputs.units import format_size
from costmodel.placement.splitting import TensorPart, split_tensor
from costmodel.studies import Study
from costmodel.workloads.structures import Structures
from costmodel.workloads.tensors.reader import ProgramReader
from costmodel.workloads.tensors.tensors import SLICED, Tensor
from schedules.errors import InputError


class PlacedTensor(NamedTuple):
    """One copy of a tensor. `ranks` has the machine rank of each of its `parts`."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    memory: str | None
    policies: dict[str, str]  # By level or group, outermost first, as a part's position is.
    copies: int
    parts: list[TensorPart]
    ranks: list[int]

    @property
    def summary(self) -> str:
        policies = ", ".join(f"{policy} over {level}" for level, policy in self.policies.items())
        size = format_size(sum(part.nbytes for part in self.parts))
        where = f" in {self.memory}" if self.memory else ""
        return (
            f"{self.name}: {'x'.join(map(str, self.shape))} {self.dtype}, {size}{where}; "
            f"{policies or 'replicated'}; {self.copies:,} {'copy' if self.copies == 1 else 'copies'}"
        )


class Use(NamedTuple):
    """The fullest copy of a memory, in bytes. `capacity` excludes the reserved bytes."""

    memory: str
    per: str
    used: int
    capacity: float


class Survey(NamedTuple):
    tensors: list[PlacedTensor]
    memories: list[Use]

    @property
    def overfull(self) -> list[str]:
        return [use.memory for use in self.memories if use.used > use.capacity]


def survey(study: Study, only: str | None = None) -> Survey:
    """At the study's first point. `only` names the one tensor to list; the memories still hold them all."""
    if not study.fields.get("tensors"):
        raise InputError(f'{study.path or "the study"} has no "tensors" to place.')
    study = study.point(0)
    (design,) = Structures(study).designs.values()
    reader, machine, scope = ProgramReader(design, study), design.machine, Scope(design.definitions)
    name = None if only is None else read_choice(only, "the tensor", reader.tensors)
    held = list(reader.steps.held.values())
    resident = reader.steps.holdings.resident(held, machine)
    uses = []
    for key, memory in machine.memories.items():
        used = reader.values.present(resident[key]) if key in resident else 0
        capacity, per = float(scope[f"{key}.capacity"] - scope[f"{key}.reserved"]), str(memory.per)
        if key == SLICED and (slices := machine.ranks_sharing(memory)) > 1:
            used, capacity, per = used // slices, capacity / slices, f"{machine.levels[0].name} (its slice)"
        uses.append(Use(key, per, used, capacity))
    return Survey([_placed_tensor(tensor, reader) for tensor in held if name in (None, tensor.name)], uses)


def _placed_tensor(tensor: Tensor, reader: ProgramReader) -> PlacedTensor:
    shape = tuple(reader.values.present(size) for size in tensor.shape)
    parts, copies = split_tensor(shape, tensor.itemsize, tensor.splits), reader.grid.table(tensor.directions)
    first = reader.grid.ranks[copies[0]].reshape([split.count for split in tensor.splits])
    return PlacedTensor(
        tensor.name if tensor is reader.tensors[tensor.name] else f"{tensor.name}, resharded",
        shape,
        tensor.dtype,
        tensor.memory,
        {d.name: split.policy for d, split in zip(tensor.directions, tensor.splits, strict=True)},
        len(copies),
        parts,
        [int(first[part.position]) for part in parts],
    )
