"""The lines that NCCL 2.4 to 2.30 and RCCL print, and the prefix that says who printed one.

Every repeat in a pattern is bounded, so that a damaged line cannot make a huge number or a slow match.
"""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

INFO = " NCCL INFO "

_N = r"\d{1,8}"
_HEX = r"[0-9a-fA-F]{1,16}"
_POINTER = rf"0x{_HEX}"
_HEAD = rf"comm (?P<pointer>{_POINTER}) rank (?P<rank>{_N}) n[rR]anks (?P<size>{_N})"
# Fields that are of no use here, such as RCCL's `localSize 280 used 91234567 bytes on core 5`.
_OTHERS = r"(?: (?!nvmlDev|busId|parent|color|key|commId)[A-Za-z]{1,24}(?: -?\d\w{0,20})?){0,12}"


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.ASCII)


LIFECYCLE = _pattern(
    rf"(?:\[Rank {_N}\] )?(?:(?P<api>\w{{1,40}}) )?{_HEAD} cudaDev (?P<cuda>{_N})(?: nvmlDev (?P<nvml>{_N}))?"
    rf"(?: busId (?P<bus>{_HEX}))?{_OTHERS}"
    rf"(?: parent (?P<parent>{_POINTER})(?: (?:split|child)Count (?P<number>{_N}))?"
    rf" color (?P<color>-?\d{{1,10}}) key (?P<key>-?\d{{1,10}}))?"
    rf"(?: commId (?P<comm_id>{_POINTER}))?{_OTHERS} ?- (?P<event>Init START|(?:Init|Destroy|Abort) COMPLETE)"
)
SIZE = _pattern(rf"\bnranks ({_N})\b")
HIERARCHY = _pattern(rf"{_HEAD} nNodes (?P<nodes>{_N})")
# Three kinds of line begin `Channel 00` or `Ring 00`, and differ in what follows the colon.
CHANNEL = _pattern(rf"(?:Channel|Ring) ({_N})(?:/{_N})?")
RING = _pattern(rf"((?: {{1,8}}{_N}\b){{1,65536}}+)(?:( ?\.\.\.)| {{0,8}}$)")
NEIGHBOURS = _pattern(rf" {_N} -> ({_N}) -> ({_N})\b")
CONNECTION = _pattern(rf" ({_N})\[({_HEX})\] -> ({_N})\[({_HEX})\] (.{{0,40}})")
CHANNELS = _pattern(rf"({_N}) coll channels")
TIMINGS = _pattern(rf"Init timings(?: - \w{{1,40}})?: rank ({_N}) nranks ({_N}) total ({_N}(?:\.\d{{1,9}})?)")
CALL_NAME = _pattern(r"\w{1,40}:(?!\S)")
CALL_DETAILS = _pattern(rf"datatype {_N} op -?\d{{1,10}} root -?{_N}(?!\S)")
CALL_COMM = _pattern(rf"comm {_POINTER} \[nranks=[1-9]\d{{0,7}}\]")
CALL = _pattern(
    rf"{CALL_NAME.pattern} opCount {_HEX} sendbuff \S{{1,20}} recvbuff \S{{1,20}} (?:acc \S{{1,20}} )?"
    rf"count \d{{1,15}} {CALL_DETAILS.pattern} {CALL_COMM.pattern}"
)
PART_OF_A_CALL = _pattern(r"opCount \S{0,20} sendbuff")
TUNING = _pattern(
    r"(?:(\w{1,24})(?: \[([\w ]{1,24})\])?: )?\d{1,18} Bytes -> "
    r"(?:Algo (\w{1,24}) proto (\w{1,24})|(?!Algo )(?:Kernel )?(\w{1,80}))"
)
TUNINGS = _pattern(f"(?m)^{TUNING.pattern}")
VERSION = _pattern(r"CCL version(?<=([NR])CCL version) {1,8}(?:: )?(\d{1,3}\.\d{1,3}\.\d{1,3})")
DUPLICATE = _pattern(rf"Duplicate GPU detected ?: rank ({_N}) and rank ({_N}) both on CUDA device ({_HEX})")
UNNAMED_DUPLICATE = _pattern(r"Multiple (?:ranks detected|Ranks are) using the same GPU")
# Filters that skip most lines at once. `RELEVANT` is how the messages above begin. Until a log has shown a
# commId, connection lines count too. `RELEVANT_ANYWHERE` is what counts even on a line with no prefix.
RELEVANT = (
    r"^(?:(?:Channel|Ring) [\d/]+ : +\d+(?:[ .]|$)|Trees \[|Init timings|\d+ coll "
    r"|(?:\[Rank \d+\] )?(?:\w+ )?comm 0x|(?:[\w \[\]]+: )?\d+ Bytes -> )"
)
RELEVANT_WITHOUT_IDS = rf"{RELEVANT}|^(?:Channel|Ring) "
RELEVANT_ANYWHERE = "CCL version|Init COMPLETE|opCount |GPU detected|the same GPU"
# Messages that are useless without their prefix, and so counted as lost. Calls and inits have other counts.
RELEVANT_WITH_PREFIX = _pattern(
    r"(?:Channel|Ring) [\d/]+ : +\d|Trees \[0\]|Init timings|\d coll channels|\d Bytes -> |\d nNodes \d"
    r"|- (?:Init START|Destroy COMPLETE|Abort COMPLETE)"
)
_COLOR = _pattern(r"\x1b\[[0-9;]{0,24}[mK]")
# What joining files leaves behind, and what a web page or a word processor puts in.
_STRAYS = {"\0": "", "\ufeff": "", "\xa0": " ", "\u2013": "-", "\u2014": "-"}

DATATYPES = (
    "int8", "uint8", "int32", "uint32", "int64", "uint64", "fp16", "fp32", "fp64", "bf16", "fp8", "fp8",
)  # fmt: skip
REDUCTIONS = {"0": "sum", "1": "prod", "2": "max", "3": "min", "4": "avg"}
ALGORITHMS = dict(
    zip(
        "0123456",
        ("TREE", "RING", "COLLNET_DIRECT", "COLLNET_CHAIN", "NVLS", "NVLS_TREE", "PAT"),
        strict=True,
    )
)
PROTOCOLS = {"0": "LL", "1": "LL128", "2": "SIMPLE"}

_COLLECTIVES = {
    "allreduce": "all_reduce",
    "allreducewithbias": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "broadcast": "broadcast",
    "bcast": "broadcast",
    "reduce": "reduce",
    "alltoall": "all_to_all",
    "alltoallpivot": "all_to_all",
    "gather": "gather",
    "scatter": "scatter",
    "send": "send",
    "recv": "recv",
}
# RCCL puts these before the name of a call that it hands to MSCCL or MSCCL++.
_MSCCL_PREFIX = _pattern(r"^(?:msccl(?:pp|func)?_?)?(?:nccl)?")
# `host:pid:tid [device]`, reversed, since only its end is known.
_THREAD_BACKWARDS = _pattern(r"\](\d{1,8}-?)\[ (\d{1,10}):(\d{1,10}):([\w.-]{1,255})")
# What ends a message that another process's prefix may follow at once. The version has no line end at all.
_MESSAGE_END = _pattern(r"^\.*(?:cuda\d{1,2}\.\d(?=\D)|(?:COMPLETE|START)(?=.))?")


class Thread(NamedTuple):
    """The thread that printed a message."""

    host: str
    pid: int
    tid: int
    device: int


def as_printed(text: str) -> str:
    """Text without what a terminal or copying added."""
    for stray, meant in _STRAYS.items():
        if stray in text:
            text = text.replace(stray, meant)
    return _COLOR.sub("", text) if "\x1b" in text else text


def collective_named(name: str) -> str | None:
    """The collective that a call or a tuning line names, such as `AllReduce` or `mscclpp_ncclAllReduce`."""
    return _COLLECTIVES.get(_MSCCL_PREFIX.sub("", name.lower()))


@lru_cache(maxsize=1 << 15)
def thread_of(prefix: str) -> Thread | None:
    """The thread that a text ends with, if that is legible."""
    if not (match := _THREAD_BACKWARDS.match(prefix[:-300:-1])):
        return None
    device, tid, pid, host = (part[::-1] for part in match.groups())
    host = _MESSAGE_END.sub("", host)
    return Thread(host, int(pid), int(tid), int(device)) if host else None


def warning_host(line: str) -> str | None:
    """The host that printed a WARN line, if the line still has its prefix."""
    before, marker, _ = line.partition(" NCCL WARN ")
    if not marker:
        return None
    for word, next_word in pairwise(before[-1000:].rsplit(" ", 4)):  # A file and a line number come between.
        if thread := thread_of(f"{word} {next_word}"):
            return thread.host
    return None
