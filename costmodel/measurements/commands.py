"""What a command line that is echoed in a log tells of the runs below it."""

from __future__ import annotations

import re
from typing import NamedTuple

from costmodel.measurements.runs import find_collective

NOT_MODELLED = ("hypercube", "alltoallv", "all_reduce_bias")
_PROGRAM = re.compile(r"\b(\w{1,20})_perf(?:_mpi)?(?![\w./\[(])")
_AGGREGATED = re.compile(r"\s(?:-m\s*|--agg_iters[\s=]+)(\d{1,9})\b")
_SPLIT = re.compile(
    r"""NCCL_TESTS_SPLIT(?:_MASK=["']?|=["']? *(?:AND|&|(?P<modulo>MOD|%)) *)"""
    r"(?P<value>0x[0-9a-f]{1,8}|0b[01]{1,32}|\d{1,9})\b",
    re.IGNORECASE,
)


class EchoedCommand(NamedTuple):
    """The tests that the text above a run names, with their `-m` and their `NCCL_TESTS_SPLIT`."""

    tests: frozenset[str] = frozenset()
    aggregated_calls: int = 1
    parallel_groups: int = 1


def command_in(line: str) -> EchoedCommand | None:
    if "_perf" not in line:
        return None
    tests, end = set(), 0
    for match in _PROGRAM.finditer(line):
        if test := match[1] if match[1] in NOT_MODELLED else find_collective(match[1]):
            tests.add(test)
            end = match.end()
    if not tests:
        return None
    flags = line[end : end + 1000].partition("|")[0]
    calls = _AGGREGATED.search(flags)
    return EchoedCommand(frozenset(tests), int(calls[1]) if calls else 1, _groups_in(line))


def _groups_in(command: str) -> int:
    """A rank's group is its number modulo a count, or its bits under a mask."""
    if not (split := _SPLIT.search(command)):
        return 1
    value = int(split["value"], 10 if split["value"].isdigit() else 0)
    return max(1, value) if split["modulo"] else 1 << value.bit_count()
