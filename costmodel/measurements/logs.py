"""Printed benchmark output: takes off what launchers add, and hands each line to its benchmark's reader."""

from __future__ import annotations

import re
from collections.abc import Iterable

from costmodel.measurements.commands import command_in
from costmodel.measurements.nccl_log import NcclLog
from costmodel.measurements.osu_log import OsuLog
from costmodel.measurements.runs import FileRuns

_LONGEST_ROW = 1000
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_TAG = r"(?:\[[^\[\]\s]{0,100}\]){1,3}<std(?:out|err)>:"
_MPIRUN_TAG = re.compile(_TAG)
_TAG_BEFORE_DEBUG_LINE = re.compile(_TAG + r"(?=[\w.-]+:\d+:\d+ \[)")
_PREFIXES = re.compile(
    r"""(?:\s*(?:
        (?:\d{4}[-/]\d\d[-/]\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?:?  # a time stamp
        | \[[^\]]*\]:?                                 # MPICH, torchrun, kubectl
        | [\w.-]+:(?=[\s\#])                           # srun --label, pdsh
        | [A-Za-z][\w.-]*\s+\|                         # docker compose
        | >                                            # quoted in a mail or an issue
    )){0,4}""",
    re.VERBOSE,
)


def read_log(lines: Iterable[str], file: str) -> FileRuns:
    """Every nccl-tests, rccl-tests and OSU run among `lines`. Other text is passed over."""
    file_runs = FileRuns(file)
    nccl, osu = NcclLog(file_runs), OsuLog(file_runs)
    for number, line in enumerate(lines, 1):
        prefix, text = _split_prefix(line[:_LONGEST_ROW])
        if "Collective test" not in text and (echo := command_in(line)):
            nccl.note_command(echo)
        if osu.is_title(text):
            nccl.finish()
            osu.start(number, text)
        elif nccl.take(number, prefix, text, rows=not osu.is_open):
            osu.finish()
        else:
            osu.take(number, text)
    nccl.finish()
    return file_runs


def _split_prefix(line: str) -> tuple[str, str]:
    line = _COLOUR.sub("", line).replace("\u00a0", " ")
    if "<std" in line:
        # mpirun tags each write, so tags also stand inside rows. The bar keeps a host's name off a number.
        line = _MPIRUN_TAG.sub("", _TAG_BEFORE_DEBUG_LINE.sub(" | ", line))
    text = _PREFIXES.sub("", line, count=1)
    return line[: len(line) - len(text)], text.strip()
