"""Runs of the packet simulator htsim on fat trees. A fluid only comes near them, so none must be met."""

from __future__ import annotations

import json
from importlib.resources import files
from typing import Any, NamedTuple


class PacketCase(NamedTuple):
    """`time_s` is the mean over so many `seeds`, and `spread` is their relative standard deviation."""

    name: str
    study: dict[str, Any]
    time_s: float
    spread: float
    seeds: int

    @property
    def is_hashed(self) -> bool:
        return bool(self.study["machine"]["levels"][0].get("routing") == "ecmp")


def packet_cases() -> list[PacketCase]:
    lines = (files(__package__) / "htsim.jsonl").read_text("utf-8").splitlines()
    return [PacketCase(**json.loads(line)) for line in lines]
