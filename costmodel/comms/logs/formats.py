"""The lines that NCCL 2.4 to 2.30 prints, and how to find them behind a launcher's prefixes.

Every repeat in a pattern is bounded, so that a damaged line cannot make a huge number or a slow match.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

_N = r"\d{1,8}"
_HEX = r"[0-9a-fA-F]{1,16}"
_POINTER = rf"0x{_HEX}"
_HEAD = rf"comm (?P<pointer>{_POINTER}) rank (?P<rank>{_N}) n[rR]anks (?P<size>{_N})"


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.ASCII)


LIFECYCLE = _pattern(
    rf"(?:\[Rank {_N}\] )?(?:(?P<api>\w{{1,40}}) )?{_HEAD} cudaDev (?P<cuda>{_N})(?: nvmlDev (?P<nvml>{_N}))?"
    rf"(?: busId (?P<bus>{_HEX}))?"
    rf"(?: parent (?P<parent>{_POINTER})(?: (?:split|child)Count (?P<number>{_N}))?"
    rf" color (?P<color>-?\d{{1,10}}) key (?P<key>-?\d{{1,10}}))?"
    rf"(?: commId (?P<comm_id>{_POINTER}))? ?- (?P<event>Init START|(?:Init|Destroy|Abort) COMPLETE)"
)
SIZE = _pattern(rf"\bnranks ({_N})\b")
HIERARCHY = _pattern(rf"{_HEAD} nNodes (?P<nodes>{_N})")
RING = _pattern(rf"(?:Channel|Ring) ({_N})(?:/{_N})? :((?: {{1,8}}{_N}\b(?!\[)){{1,65536}})( ?\.\.\.)?")
CONNECTION = _pattern(rf"Channel {_N}(?:/{_N})? : ({_N})\[({_HEX})\] -> ({_N})\[({_HEX})\] (.{{0,40}})")
CHANNELS = _pattern(rf"({_N}) coll channels")
TIMINGS = _pattern(rf"Init timings(?: - \w{{1,40}})?: rank ({_N}) nranks ({_N}) total ({_N}(?:\.\d{{1,9}})?)")
CALL = _pattern(
    rf"(?:(\w{{1,24}}): )?opCount {_HEX} sendbuff \S{{1,20}} recvbuff \S{{1,20}} count (\d{{1,15}})"
    rf"(?: size \d{{1,18}})? datatype ({_N}) op -?\d{{1,10}} root (-?{_N})"
    rf" comm ({_POINTER}) \[nranks=({_N})\]"
)
TUNING = _pattern(r"(?:(\w{1,24}): )?\d{1,18} Bytes -> Algo (\w{1,24}) proto (\w{1,24})")
VERSION = _pattern(r"NCCL version (\d{1,3}\.\d{1,3}\.\d{1,3})")
DUPLICATE = _pattern(rf"Duplicate GPU detected ?: rank ({_N}) and rank ({_N}) both on CUDA device ({_HEX})")
UNNAMED_DUPLICATE = _pattern(r"Multiple (?:ranks detected|Ranks are) using the same GPU")

COLLECTIVES = {
    "AllReduce": "all_reduce",
    "AllGather": "all_gather",
    "ReduceScatter": "reduce_scatter",
    "Broadcast": "broadcast",
    "Reduce": "reduce",
    "AlltoAll": "all_to_all",
    "AllToAll": "all_to_all",
    "Gather": "gather",
    "Scatter": "scatter",
    "Send": "send",
    "Recv": "recv",
}
DATATYPES = (
    "int8", "uint8", "int32", "uint32", "int64", "uint64", "fp16", "fp32", "fp64", "bf16", "fp8", "fp8",
)  # fmt: skip
ALGORITHMS = dict(
    zip(
        "0123456",
        ("TREE", "RING", "COLLNET_DIRECT", "COLLNET_CHAIN", "NVLS", "NVLS_TREE", "PAT"),
        strict=True,
    )
)
PROTOCOLS = {"0": "LL", "1": "LL128", "2": "SIMPLE"}

_INFO = " NCCL INFO "
_COLOR = _pattern(r"\x1b\[[0-9;]{0,24}m")
_DEVICE = _pattern(r"\[(-?\d{1,8})\]")
_HOST_BACKWARDS = _pattern(r"[\w.-]{1,255}")
# NCCL prints its version with no line end of its own, so another process's prefix may follow at once.
_VERSION_TAIL = _pattern(r"^cuda\d{1,2}\.\d(?=\D)")


class Printer(NamedTuple):
    """The thread that printed a message."""

    host: str
    pid: int
    tid: int
    device: int


def messages(line: str) -> Iterator[tuple[Printer | None, str]]:
    """Each INFO message on a line, with its source if that is legible. Processes may share a line."""
    if "\x1b" in line:
        line = _COLOR.sub("", line)
    before, *texts = line.split(_INFO)
    for text in texts:
        words = before.rsplit(" ", 2)
        yield (_source(words[-2][-300:], words[-1][-12:]) if len(words) > 1 else None), text
        before = text


def warning_host(line: str) -> str | None:
    """The host that printed a WARN line, if the line still has its prefix."""
    before, found, _ = line.partition(" NCCL WARN ")
    words = _COLOR.sub("", before).rsplit(" ", 4) if found else []
    for thread, device in pairwise(words):
        if source := _source(thread[-300:], device[-12:]):
            return source.host
    return None


@lru_cache(maxsize=1 << 15)
def _source(thread: str, device: str) -> Printer | None:
    parts = thread.rsplit(":", 2)
    if len(parts) < 3 or not all(p.isascii() and p.isdigit() and len(p) <= 10 for p in parts[1:]):
        return None
    host, number = _HOST_BACKWARDS.match(parts[0][::-1]), _DEVICE.fullmatch(device)
    if not host or not number:
        return None
    name = _VERSION_TAIL.sub("", host[0][::-1].lstrip("."))
    return Printer(name, int(parts[1]), int(parts[2]), int(number[1]))
