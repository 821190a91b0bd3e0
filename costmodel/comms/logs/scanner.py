"""One streaming pass over logs, with a record for each member of a communicator and none for a line."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from costmodel.comms.logs import formats
from costmodel.comms.logs.columns import LogBlock, distinct, read_blocks
from costmodel.comms.logs.formats import Thread, thread_of
from costmodel.comms.logs.history import CallHistory
from costmodel.comms.logs.interleaving import Deinterleaver
from costmodel.comms.logs.messages import CallColumns, calls_in, events_in, lines_in, messages_in
from costmodel.comms.logs.records import Duplicate, LoggedSplit, Member, Scan
from costmodel.comms.logs.setups import Setups
from costmodel.comms.logs.tally import NOBODY, CallTally
from schedules.errors import InputError

MAX_MEMBERS = 1_000_000

_MAX_TUNINGS = 1024
_MAX_CALLERS = 1 << 16

_Handle = tuple[str, int, str]  # Host, pid and pointer.


def scan_logs(paths: Iterable[str | os.PathLike[str]], history: CallHistory | None = None) -> Scan:
    """Read the logs of one job. Lines that are not NCCL's are skipped, and damaged ones are counted."""
    scanner, deinterleaver = _Scanner(history), Deinterleaver()
    for path in {os.path.realpath(path): path for path in paths}.values():
        for block in deinterleaver.blocks(read_blocks(path)):
            if deinterleaver.n_interrupted:
                scanner.scan.counts["interleaved"] = deinterleaver.n_interrupted
            scanner.read(block)
            if len(scanner.scan.members) > MAX_MEMBERS:
                raise InputError(
                    f"{path}: the logs hold more than {MAX_MEMBERS:,} members of communicators. "
                    "Give the logs of one run of one job, or of fewer hosts."
                )
    return scanner.finish()


class _Callers:
    """The tally's number for the member behind each call of a block.

    A pointer can come to stand for another communicator, so the calls before each init or destroy are
    resolved before that line is read. `find` is asked once for each distinct prefix and pointer among them.
    """

    def __init__(self, block: LogBlock, calls: CallColumns, find: Callable[[str, str, int], int]) -> None:
        prefixes, comms = block.prefixes.codes[calls.rows], calls.comms.codes
        self._codes, firsts = distinct(prefixes * len(calls.comms.values) + comms)
        self._prefixes = list(map(block.prefixes.values.__getitem__, prefixes[firsts].tolist()))
        self._comms = list(map(calls.comms.values.__getitem__, comms[firsts].tolist()))
        self._first_rows = calls.rows[firsts].tolist()
        self._rows, self._find, self._done = calls.rows, find, 0
        self._by_code = np.zeros(len(firsts), np.int64)
        self.numbers = np.zeros(len(calls.rows), np.int64)

    def resolve_before(self, row: int) -> None:
        if self._done == len(self._rows) or self._rows[self._done] >= row:
            return
        calls = slice(self._done, int(self._rows.searchsorted(row)))
        codes = np.flatnonzero(np.bincount(self._codes[calls])).tolist()
        self._by_code[codes] = [
            self._find(self._prefixes[k], self._comms[k], self._first_rows[k]) for k in codes
        ]
        self.numbers[calls], self._done = self._by_code[self._codes[calls]], calls.stop


class _Scanner:
    def __init__(self, history: CallHistory | None) -> None:
        self.scan = Scan()
        self._tally = CallTally(self.scan.counts, history)
        self._setups = Setups(self.scan.counts)
        self._handles: dict[_Handle, Member] = {}  # The member that each stands for now.
        self._started: dict[_Handle, Member] = {}  # Inits that have not completed.
        self._by_identity: dict[tuple[object, ...], Member] = {}  # By all that its line says, to spot copies.
        self._latest: dict[tuple[str, int, int | None, int], Member] = {}  # By host, pid, rank and size.
        self._callers: dict[tuple[str, str], int] = {}  # What `_caller` has answered since the last init.
        self._pointers: set[str] = set()  # Of completed inits, as are the processes.
        self._processes: set[tuple[str, int]] = set()
        self._duplicates: dict[Duplicate, None] = {}
        self._line = 0  # The messages before this block.
        self._has_ids = False  # Whether any init has shown a commId.

    def read(self, block: LogBlock) -> None:
        if len(block.lines) or "NCCL" in block.text or "RCCL" in block.text:
            self.scan.counts["nccl"] += 1
        calls = calls_in(block)
        for line in lines_in(block, calls, formats.RELEVANT_ANYWHERE, has_prefix=True):
            self._read_anywhere(line)
        relevant = f"{formats.RELEVANT_ANYWHERE}|{formats.RELEVANT_WITH_PREFIX.pattern}"
        for line in lines_in(block, calls, relevant, has_prefix=False):
            self._read_anywhere(line)
            if formats.RELEVANT_WITH_PREFIX.search(line):
                self.scan.counts["no_prefix"] += 1
        callers = _Callers(block, calls, self._caller)
        # Connections are most of an init's lines, and tell nothing that a commId does not.
        pattern = formats.RELEVANT if self._has_ids else formats.RELEVANT_WITHOUT_IDS
        rows, codes, texts = messages_in(block, calls, pattern)
        is_tuning = np.array([" Bytes -> " in text for text in texts], bool)[codes]
        self._read_tunings(list(map(texts.__getitem__, codes[is_tuning].tolist())))
        for row, thread, event in events_in(block, rows[~is_tuning], codes[~is_tuning], texts):
            if not isinstance(event, str):
                self._setups.add(thread, self._line + row, event)
                continue
            if " COMPLETE" in event:  # A pointer may stand for another communicator from here on.
                callers.resolve_before(row)
            self._read_message(thread, self._line + row, event)
        callers.resolve_before(len(block.lines))
        self._tally.add(callers.numbers, calls)
        self._line += len(block.lines)

    def finish(self) -> Scan:
        self._tally.finish()
        # PyTorch repeats the warning without its prefix, and so without the host.
        with_host = {(d.ranks, d.bus_id) for d in self._duplicates if d.host}
        self.scan.duplicates = [d for d in self._duplicates if d.host or (d.ranks, d.bus_id) not in with_host]
        self.scan.unfinished = list(self._started.values())
        self.scan.size_bits = self._tally.bits
        return self.scan

    def _read_anywhere(self, line: str) -> None:
        """Read what counts with or without a prefix."""
        scan = self.scan
        for before in line.split("Init COMPLETE")[:-1]:
            scan.counts["init_complete"] += 1
            scan.inits_by_size.update(map(int, formats.SIZE.findall(before)[-1:]))
        for letter, version in formats.VERSION.findall(line):
            scan.versions.add(version)
            if letter == "R":
                scan.library = "RCCL"
        if damaged := len(formats.PART_OF_A_CALL.findall(line)):
            scan.counts.update(coll=damaged, coll_damaged=damaged)
        for one, other, bus_id in formats.DUPLICATE.findall(line):
            low, high = sorted((int(one), int(other)))
            self._duplicates[Duplicate((low, high), bus_id.lower(), formats.warning_host(line))] = None
        if formats.UNNAMED_DUPLICATE.search(line):
            scan.unnamed_duplicate = True

    def _read_message(self, thread: Thread, line: int, text: str) -> None:
        if text.startswith("Trees ["):
            self.scan.counts["trees"] += 1
            self._setups.of(thread, line).ends.clear()  # Earlier connections were another communicator's.
        elif match := formats.LIFECYCLE.match(text):
            self._read_lifecycle(thread, line, match)
        elif match := formats.HIERARCHY.match(text):
            self._setups.of(thread, line).n_nodes = int(match["nodes"])
        elif match := formats.CHANNELS.match(text):
            self._setups.of(thread, line).n_channels = int(match[1])
        elif match := formats.TIMINGS.match(text):
            self.scan.counts["init_timings"] += 1
            if member := self._latest.get((thread.host, thread.pid, int(match[1]), int(match[2]))):
                member.init_s = float(match[3])

    def _read_lifecycle(self, thread: Thread, line: int, match: re.Match[str]) -> None:
        handle = thread.host, thread.pid, match["pointer"]
        if not match["event"].startswith("Init"):
            if ended := self._handles.get(handle):
                ended.ended = "destroyed" if match["event"].startswith("Destroy") else "aborted"
        elif int(match["rank"]) >= int(match["size"]):
            return
        elif match["event"] == "Init START":
            self._started[handle] = self._member(thread, match)
        else:
            member, started = self._member(thread, match), self._started.pop(handle, None)
            if member.grown and started:  # Of a rank that was in the parent, only the start gives the id.
                member.comm_id = member.comm_id or started.comm_id
            self._complete(handle, member, thread, line)

    def _member(self, thread: Thread, match: re.Match[str]) -> Member:
        member = Member(thread.host, thread.pid, int(match["cuda"]), int(match["size"]), int(match["rank"]))
        member.nvml_device = int(match["nvml"]) if match["nvml"] else None
        member.bus_id = match["bus"] and match["bus"].lower()
        member.comm_id = match["comm_id"]
        member.grown = "Grow" in (match["api"] or "")
        parent = self._handles.get((thread.host, thread.pid, match["parent"]))
        if member.grown:
            member.grown_from = parent
        elif match["parent"]:
            number = int(match["number"]) if match["number"] else None
            member.split = LoggedSplit(parent, number, int(match["color"]), int(match["key"]))
        return member

    def _complete(self, handle: _Handle, member: Member, thread: Thread, line: int) -> None:
        self.scan.counts["init_parsed"] += 1
        self._setups.close(thread, line, member)
        identity = *handle, member.rank, member.size, member.gpu, member.comm_id, member.split
        same = self._by_identity.get(identity)
        # An address is used again once freed. Only an id or a split's number shows that a line is a copy.
        numbered = member.split.number is not None if member.split else member.comm_id is not None
        if same and (numbered or not same.ended):
            self.scan.counts["init_repeated"] += 1
            member = same
        else:
            self._by_identity[identity] = member
            self.scan.members.append(member)
        self._handles[handle] = self._latest[member.host, member.pid, member.rank, member.size] = member
        self._callers.clear()
        self._pointers.add(handle[2])
        self._processes.add(handle[:2])
        self._has_ids |= member.comm_id is not None

    def _caller(self, prefix: str, comm: str, row: int) -> int:
        """The tally's number for the member behind a call. One whose init is not in the log is made here."""
        if number := self._callers.get((prefix, comm)):
            return number
        if (thread := thread_of(prefix)) is None:
            return NOBODY
        pointer, _, digits = comm.removeprefix("comm ").partition(" [nranks=")
        handle, size = (thread.host, thread.pid, pointer), int(digits.partition("]")[0])
        member = self._handles.get(handle)
        if member is None or member.size != size:
            member = self._by_identity.get((*handle, size))
            if member is None:
                if self._is_spliced(handle):
                    return NOBODY
                member = Member(thread.host, thread.pid, thread.device, size, lines=(self._line + row,) * 2)
                self._by_identity[*handle, size] = member
                self.scan.members.append(member)
            self._handles[handle] = member
        if len(self._callers) >= _MAX_CALLERS:
            self._callers.clear()
        number = self._callers[prefix, comm] = self._tally.number_of(member)
        return number

    def _is_spliced(self, handle: _Handle) -> bool:
        """Whether a call on an unknown handle is the start of one process's line and the end of another's."""
        damaged = self.scan.counts["interleaved"] or self.scan.counts["coll_damaged"]
        return bool(damaged) and (handle[2] in self._pointers or handle[:2] in self._processes)

    def _read_tunings(self, texts: list[str]) -> None:
        tunings = formats.TUNINGS.findall("\n".join(texts))
        self.scan.counts += Counter(tuning=len(tunings), tuning_unknown=len(texts) - len(tunings))
        for fields, times in Counter(tunings).items():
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
