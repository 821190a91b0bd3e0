"""One streaming pass over logs, with a record for each member of a communicator and none for a line."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from costmodel.comms.logs import formats
from costmodel.comms.logs.columns import LogBlock, distinct, read_blocks
from costmodel.comms.logs.formats import Printer, printer_of
from costmodel.comms.logs.history import CallHistory
from costmodel.comms.logs.messages import CallColumns, calls_in, lines_in, messages_in, turns_in
from costmodel.comms.logs.records import Duplicate, LoggedSplit, Member, Scan
from costmodel.comms.logs.setups import Setups
from costmodel.comms.logs.tally import NOBODY, CallTally
from costmodel.comms.logs.tears import Mender
from schedules.errors import InputError

MAX_MEMBERS = 1_000_000

_MAX_TUNINGS = 1024
_MAX_CALLERS = 1 << 16

_Handle = tuple[str, int, str]  # Host, pid and pointer.


def scan_logs(paths: Iterable[str | os.PathLike[str]], history: CallHistory | None = None) -> Scan:
    """Read the logs of one job. Lines that are not NCCL's are skipped, and damaged ones are counted."""
    scanner, mender = _Scanner(history), Mender()
    for path in {os.path.realpath(path): path for path in paths}.values():
        for block in mender.whole(read_blocks(path)):
            if mender.torn:
                scanner.scan.counts["torn"] = mender.torn
            scanner.read(block)
            if len(scanner.scan.members) > MAX_MEMBERS:
                raise InputError(
                    f"{path}: the logs hold more than {MAX_MEMBERS:,} members of communicators. "
                    "Give the logs of one run of one job, or of fewer hosts."
                )
    return scanner.finish()


class _Callers:
    """The tally's number for the member behind each call of a block, found as the block's inits are read."""

    def __init__(self, block: LogBlock, calls: CallColumns, find: Callable[[str, str, int], int]) -> None:
        signatures, comms = block.signatures.codes[calls.rows], calls.comms.codes
        self._codes, firsts = distinct(signatures * len(calls.comms.values) + comms)
        self._signatures = list(map(block.signatures.values.__getitem__, signatures[firsts].tolist()))
        self._comms = list(map(calls.comms.values.__getitem__, comms[firsts].tolist()))
        self._first_rows = calls.rows[firsts].tolist()
        self._rows, self._find, self._done = calls.rows, find, 0
        self._by_code = np.zeros(len(firsts), np.int64)
        self.numbers = np.zeros(len(calls.rows), np.int64)

    def find_before(self, row: int) -> None:
        if self._done == len(self._rows) or self._rows[self._done] >= row:
            return
        calls = slice(self._done, int(self._rows.searchsorted(row)))
        codes = np.flatnonzero(np.bincount(self._codes[calls])).tolist()
        self._by_code[codes] = [
            self._find(self._signatures[k], self._comms[k], self._first_rows[k]) for k in codes
        ]
        self.numbers[calls], self._done = self._by_code[self._codes[calls]], calls.stop


class _Scanner:
    def __init__(self, history: CallHistory | None) -> None:
        self.scan = Scan()
        self._tally = CallTally(self.scan.counts, history)
        self._setups = Setups(self.scan.counts)
        self._handles: dict[_Handle, Member] = {}
        self._started: dict[_Handle, Member] = {}
        self._known: dict[tuple[object, ...], Member] = {}
        self._latest: dict[tuple[str, int, int | None, int], Member] = {}
        self._callers: dict[tuple[str, str], int] = {}  # What `_caller` has answered since the last init.
        self._pointers: set[str] = set()  # Of completed inits, as are the processes.
        self._processes: set[tuple[str, int]] = set()
        self._duplicates: dict[Duplicate, None] = {}
        self._line = 0  # The messages before this block.
        self._has_ids = False

    def read(self, block: LogBlock) -> None:
        if len(block.lines) or "NCCL" in block.text or "RCCL" in block.text:
            self.scan.counts["nccl"] += 1
        calls = calls_in(block)
        for line in lines_in(block, calls, formats.OF_USE_ANYWHERE, signed=True):
            self._search(line)
        of_use = f"{formats.OF_USE_ANYWHERE}|{formats.OF_USE_IF_SIGNED.pattern}"
        for line in lines_in(block, calls, of_use, signed=False):
            self._search(line)
            self.scan.counts["unsigned"] += bool(formats.OF_USE_IF_SIGNED.search(line))
        callers = _Callers(block, calls, self._caller)
        # Connections are most of an init's lines, and tell nothing that a commId does not.
        rows, codes, texts = messages_in(
            block, calls, formats.OF_USE if self._has_ids else formats.OF_USE_WITHOUT_IDS
        )
        is_tuning = np.array([" Bytes -> " in text for text in texts], bool)[codes]
        self._tunings(list(map(texts.__getitem__, codes[is_tuning].tolist())))
        for row, source, said in turns_in(block, rows[~is_tuning], codes[~is_tuning], texts):
            if not isinstance(said, str):
                self._setups.add(source, self._line + row, said)
                continue
            if " COMPLETE" in said:  # A pointer may stand for another communicator from here on.
                callers.find_before(row)
            self._message(source, self._line + row, said)
        callers.find_before(len(block.lines))
        self._tally.add(callers.numbers, calls)
        self._line += len(block.lines)

    def finish(self) -> Scan:
        self._tally.finish()
        # PyTorch repeats the warning without its prefix, and so without the host.
        placed = {(d.ranks, d.bus_id) for d in self._duplicates if d.host}
        self.scan.duplicates = [d for d in self._duplicates if d.host or (d.ranks, d.bus_id) not in placed]
        self.scan.unfinished = list(self._started.values())
        self.scan.size_bits = self._tally.bits
        return self.scan

    def _search(self, line: str) -> None:
        """Read what counts with or without a prefix."""
        scan = self.scan
        for before in line.split("Init COMPLETE")[:-1]:
            scan.counts["init_complete"] += 1
            scan.inits_by_size.update(map(int, formats.SIZE.findall(before)[-1:]))
        for letter, version in formats.VERSION.findall(line):
            scan.versions.add(version)
            scan.library = "RCCL" if letter == "R" else scan.library
        if damaged := len(formats.PART_OF_A_CALL.findall(line)):
            scan.counts.update(coll=damaged, coll_damaged=damaged)
        for one, other, bus_id in formats.DUPLICATE.findall(line):
            low, high = sorted((int(one), int(other)))
            self._duplicates[Duplicate((low, high), bus_id.lower(), formats.warning_host(line))] = None
        if formats.UNNAMED_DUPLICATE.search(line):
            scan.unnamed_duplicate = True

    def _message(self, source: Printer, line: int, text: str) -> None:
        if text.startswith("Trees ["):
            self.scan.counts["trees"] += 1
            self._setups.of(source, line).ends.clear()  # Earlier connections were another communicator's.
        elif found := formats.LIFECYCLE.match(text):
            self._lifecycle(source, line, found)
        elif found := formats.HIERARCHY.match(text):
            self._setups.of(source, line).n_nodes = int(found["nodes"])
        elif found := formats.CHANNELS.match(text):
            self._setups.of(source, line).n_channels = int(found[1])
        elif found := formats.TIMINGS.match(text):
            self.scan.counts["init_timings"] += 1
            if member := self._latest.get((source.host, source.pid, int(found[1]), int(found[2]))):
                member.init_s = float(found[3])

    def _lifecycle(self, source: Printer, line: int, found: re.Match[str]) -> None:
        handle = source.host, source.pid, found["pointer"]
        if not found["event"].startswith("Init"):
            if ended := self._handles.get(handle):
                ended.ended = "destroyed" if found["event"].startswith("Destroy") else "aborted"
        elif int(found["rank"]) >= int(found["size"]):
            return
        elif found["event"] == "Init START":
            self._started[handle] = self._member(source, found)
        else:
            member, started = self._member(source, found), self._started.pop(handle, None)
            if member.grown and started:  # Of a rank that was in the parent, only the start gives the id.
                member.comm_id = member.comm_id or started.comm_id
            self._complete(handle, member, source, line)

    def _member(self, source: Printer, found: re.Match[str]) -> Member:
        member = Member(source.host, source.pid, int(found["cuda"]), int(found["size"]), int(found["rank"]))
        member.nvml_device = int(found["nvml"]) if found["nvml"] else None
        member.bus_id = found["bus"] and found["bus"].lower()
        member.comm_id = found["comm_id"]
        member.grown = "Grow" in (found["api"] or "")
        parent = self._handles.get((source.host, source.pid, found["parent"]))
        if member.grown:
            member.grown_from = parent
        elif found["parent"]:
            number = int(found["number"]) if found["number"] else None
            member.split = LoggedSplit(parent, number, int(found["color"]), int(found["key"]))
        return member

    def _complete(self, handle: _Handle, member: Member, source: Printer, line: int) -> None:
        self.scan.counts["init_parsed"] += 1
        self._setups.close(source, line, member)
        identity = *handle, member.rank, member.size, member.gpu, member.comm_id, member.split
        same = self._known.get(identity)
        # An address is used again once freed. Only an id or a split's number shows that a line is a copy.
        numbered = member.split.number is not None if member.split else member.comm_id is not None
        if same and (numbered or not same.ended):
            self.scan.counts["init_repeated"] += 1
            member = same
        else:
            self._known[identity] = member
            self.scan.members.append(member)
        self._handles[handle] = self._latest[member.host, member.pid, member.rank, member.size] = member
        self._callers.clear()
        self._pointers.add(handle[2])
        self._processes.add(handle[:2])
        self._has_ids |= member.comm_id is not None

    def _caller(self, signature: str, comm: str, row: int) -> int:
        if number := self._callers.get((signature, comm)):
            return number
        if (source := printer_of(signature)) is None:
            return NOBODY
        pointer, _, digits = comm.removeprefix("comm ").partition(" [nranks=")
        handle, size = (source.host, source.pid, pointer), int(digits.partition("]")[0])
        member = self._handles.get(handle)
        if member is None or member.size != size:
            member = self._known.get((*handle, size))
            if member is None:
                if self._is_spliced(handle):
                    return NOBODY
                member = Member(source.host, source.pid, source.device, size, lines=(self._line + row,) * 2)
                self._known[*handle, size] = member
                self.scan.members.append(member)
            self._handles[handle] = member
        if len(self._callers) >= _MAX_CALLERS:
            self._callers.clear()
        number = self._callers[signature, comm] = self._tally.number_of(member)
        return number

    def _is_spliced(self, handle: _Handle) -> bool:
        """Whether a call on an unknown handle is the start of one process's line and the end of another's."""
        damaged = self.scan.counts["torn"] or self.scan.counts["coll_damaged"]
        return bool(damaged) and (handle[2] in self._pointers or handle[:2] in self._processes)

    def _tunings(self, texts: list[str]) -> None:
        found = formats.TUNINGS.findall("\n".join(texts))
        self.scan.counts += Counter(tuning=len(found), tuning_unknown=len(texts) - len(found))
        for fields, times in Counter(found).items():
            if (choice := _choice(*fields)) in self.scan.tuning or len(self.scan.tuning) < _MAX_TUNINGS:
                self.scan.tuning[choice] += times


def _choice(name: str, path: str, algorithm: str, protocol: str, kernel: str) -> tuple[str, str, str]:
    """The collective, algorithm and protocol. A path such as `Symmetric` names a kernel instead of both."""
    collective = formats.collective_named(name) or name or "unnamed"
    if kernel:
        return collective, path.upper().replace(" ", "_") or "KERNEL", kernel
    return (
        collective,
        formats.ALGORITHMS.get(algorithm, algorithm.upper()),
        formats.PROTOCOLS.get(protocol, protocol.upper()),
    )
