"""The keys of a Hugging Face config.json, read as transformers reads them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from costmodel.inputs.fields import Fields, read_choice, read_list, read_whole
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import read_flag
from costmodel.studies.architecture.model import MOST_LAYERS, WIDEST
from schedules.errors import InputError, located

T = TypeVar("T")
Aliases = Mapping[str, tuple[str, ...]]

EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")
_ALIASES: Aliases = {"num_experts": EXPERT_COUNTS, "layer_types": ("layer_types", "layers_block_type")}


class Config:
    """A config, with its family's `defaults`. `aliases` gives all the names under which a key is written.

    As in transformers, a key that is left out takes its default, and one that is null does not. A key that
    the family has no default for is not the family's: it reads as null, whatever the file says.
    """

    def __init__(self, fields: Fields, defaults: Mapping[str, Any], aliases: Aliases) -> None:
        self.fields, self._defaults, self._aliases = fields, defaults, {**_ALIASES, **aliases}

    @property
    def hidden(self) -> int:
        return self.whole("hidden_size")

    @property
    def layers(self) -> int:
        return self.whole("num_hidden_layers", most=MOST_LAYERS)

    def knows(self, key: str) -> bool:
        return key in self._defaults

    def read(self, key: str, read: Callable[[Any, str], T]) -> T | None:
        """`read` of a key's value and its name as written, or None if it is null."""
        if not self.knows(key):
            return None
        written = [name for name in self._names(key) if name in self.fields.written]
        given = [name for name in written if name in self.fields]
        if not given:
            default = self._defaults[key]
            return None if written or default is None else read(default, key)
        first, *others = given
        with located(self.fields.place(first)):
            value = read(self.fields.get(first), first)
            for other in others:
                if read(self.fields.get(other), other) != value:
                    raise InputError(f"{first} and {other} name the same thing, and differ. Keep one.")
        return value

    def whole(self, key: str, least: int = 1, most: int = WIDEST) -> int:
        value = self.read(key, lambda value, name: read_whole(value, name, least, most))
        if value is None:
            raise InputError(f'the model needs "{self._names(key)[0]}".')
        return value

    def size(self, key: str) -> int:
        """A whole number, or 0 if it is null."""
        return self.read(key, lambda value, name: read_whole(value, name, 0, WIDEST)) or 0

    def flag(self, key: str, if_unknown: bool = False) -> bool:
        return bool(self.read(key, read_flag)) if self.knows(key) else if_unknown

    def wholes(self, key: str) -> list[int] | None:
        def read(value: Any, name: str) -> list[int]:
            return [read_whole(entry, f"an entry of {name}", 0) for entry in read_list(value, name)]

        return self.read(key, read)

    def choices(self, key: str, choices: Collection[str]) -> list[str] | None:
        def read(value: Any, name: str) -> list[str]:
            return [read_choice(entry, f"an entry of {name}", choices) for entry in read_list(value, name)]

        return self.read(key, read)

    def of_each_layer(self, key: str, entries: list[T]) -> list[T]:
        """A list's entries for the layers. Any more are for the layers that predict further tokens."""
        if len(entries) < self.layers:
            raise InputError(f"{key} has {len(entries)} entries, and the model has {self.layers} layers.")
        return entries[: self.layers]

    def only(self, key: str, *understood: object) -> None:
        """Refuse a key that changes the model in a way that is not modelled."""
        if key in self.fields and self.fields.get(key) not in understood:
            with located(self.fields.place(key)):
                raise InputError(f"{key} is {excerpt(self.fields.get(key))}, which is not modelled.")

    def _names(self, key: str) -> tuple[str, ...]:
        return self._aliases.get(key, (key,))
