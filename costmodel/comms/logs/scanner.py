"""One streaming pass over logs, with a record for each member of a communicator and none for a line."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from costmodel.comms.logs import formats
from costmodel.comms.logs.formats import Printer
from costmodel.comms.logs.records import Duplicate, LoggedCall, LoggedSplit, Member, Peer, RingOrder, Scan
from costmodel.comms.logs.tally import CallTally
from costmodel.inputs.text import read_lines
from schedules.errors import InputError

MAX_MEMBERS = 1_000_000

_MAX_SETUPS = 1 << 16
_MAX_CHANNELS = 128
_MAX_PEERS = 16
_MAX_TUNINGS = 1024

_Handle = tuple[str, int, str]  # Host, pid and pointer.


def scan_logs(paths: Iterable[str | os.PathLike[str]]) -> Scan:
    """Read the logs of one job. Lines that are not NCCL's are skipped, and damaged ones are counted."""
    scanner = _Scanner()
    for path in {os.path.realpath(path): path for path in paths}.values():
        for line in read_lines(path):
            scanner.read(line)
            if len(scanner.scan.members) > MAX_MEMBERS:
                raise InputError(
                    f"{path}: the logs hold more than {MAX_MEMBERS:,} members of communicators. "
                    "Give the logs of one run of one job, or of fewer hosts."
                )
    return scanner.finish()


@dataclass(slots=True)
class _Setup:
    """What a thread printed on its way to `Init COMPLETE`, in lines that name no communicator."""

    first_line: int
    rings: dict[int, tuple[tuple[int, ...], bool]] = field(default_factory=dict)
    ends: dict[Peer, None] = field(default_factory=dict)
    n_nodes: int | None = None
    n_channels: int | None = None


class _Scanner:
    def __init__(self) -> None:
        self.scan = Scan()
        self._line = 0
        self._tally = CallTally()
        self._handles: dict[_Handle, Member] = {}
        self._started: dict[_Handle, Member] = {}
        self._known: dict[tuple[object, ...], Member] = {}
        self._latest: dict[tuple[str, int, int | None, int], Member] = {}
        self._setups: dict[Printer, _Setup] = {}
        self._duplicates: dict[Duplicate, None] = {}

    def read(self, line: str) -> None:
        self._line += 1
        if "NCCL" in line:
            self.scan.counts["nccl"] += 1
            if "NCCL version" in line:
                self.scan.versions.update(formats.VERSION.findall(line))
            for source, text in formats.messages(line):
                self._message(source, text)
        if "Init COMPLETE" in line:
            self.scan.counts["init_complete"] += line.count("Init COMPLETE")
            for before in line.split("Init COMPLETE")[:-1]:
                self.scan.inits_by_size.update(map(int, formats.SIZE.findall(before)[-1:]))
        if "GPU" in line:
            self._duplicate(line)

    def finish(self) -> Scan:
        # PyTorch repeats the warning without its prefix, and so without the host.
        placed = {(d.ranks, d.bus_id) for d in self._duplicates if d.host}
        self.scan.duplicates = [d for d in self._duplicates if d.host or (d.ranks, d.bus_id) not in placed]
        self.scan.unfinished = list(self._started.values())
        self.scan.size_bits = self._tally.bits
        return self.scan

    def _message(self, source: Printer | None, text: str) -> None:
        if "opCount " in text and " sendbuff " in text:
            self._call(source, text)
        elif source is None:
            return
        elif text.startswith(("Channel ", "Ring ")):
            self._channel(source, text)
        elif text.startswith("Trees ["):
            self.scan.counts["trees"] += 1
            self._setup(source).ends.clear()  # Earlier connections were another communicator's.
        elif found := formats.LIFECYCLE.match(text):
            self._lifecycle(source, found)
        elif found := formats.TUNING.match(text):
            self._tuning(*found.groups(""))
        elif found := formats.HIERARCHY.match(text):
            self._setup(source).n_nodes = int(found["nodes"])
        elif found := formats.CHANNELS.match(text):
            self._setup(source).n_channels = int(found[1])
        elif found := formats.TIMINGS.match(text):
            self.scan.counts["init_timings"] += 1
            if member := self._latest.get((source.host, source.pid, int(found[1]), int(found[2]))):
                member.init_s = float(found[3])

    def _setup(self, source: Printer) -> _Setup:
        if source not in self._setups:
            if len(self._setups) >= _MAX_SETUPS:  # Threads that connect late never complete an init.
                self._setups = dict(list(self._setups.items())[_MAX_SETUPS // 2 :])
            self._setups[source] = _Setup(self._line)
        return self._setups[source]

    def _channel(self, source: Printer, text: str) -> None:
        if found := formats.CONNECTION.match(text):
            ends = self._setup(source).ends
            if len(ends) < _MAX_PEERS:
                local = "via NET" not in found[5] and "via COLLNET" not in found[5]
                ends[Peer(int(found[1]), found[2].lower(), local)] = None
                ends[Peer(int(found[3]), found[4].lower(), local)] = None
        elif found := formats.RING.match(text):
            self.scan.counts["ring"] += 1
            channel, order = int(found[1]), tuple(map(int, found[2].split()))
            rings = self._setup(source).rings
            if channel == 0:
                rings.clear()
            if channel < _MAX_CHANNELS:
                # The dots may have cut the last number short.
                rings[channel] = (order[:-1] if found[3] == "..." else order), bool(found[3])

    def _lifecycle(self, source: Printer, found: re.Match[str]) -> None:
        handle = source.host, source.pid, found["pointer"]
        if not found["event"].startswith("Init"):
            if ended := self._handles.get(handle):
                ended.ended = "destroyed" if found["event"].startswith("Destroy") else "aborted"
        elif int(found["rank"]) >= int(found["size"]):
            return
        elif found["event"] == "Init START":
            self._started[handle] = self._member(source, found)
        else:
            self._started.pop(handle, None)
            self._complete(handle, self._member(source, found), self._setups.pop(source, None))

    def _member(self, source: Printer, found: re.Match[str]) -> Member:
        member = Member(source.host, source.pid, int(found["cuda"]), int(found["size"]), int(found["rank"]))
        member.nvml_device = int(found["nvml"]) if found["nvml"] else None
        member.bus_id = found["bus"] and found["bus"].lower()
        member.comm_id = found["comm_id"]
        if found["parent"]:
            parent = self._handles.get((source.host, source.pid, found["parent"]))
            number = int(found["number"]) if found["number"] else None
            member.split = LoggedSplit(parent, number, int(found["color"]), int(found["key"]))
        return member

    def _complete(self, handle: _Handle, member: Member, setup: _Setup | None) -> None:
        self.scan.counts["init_parsed"] += 1
        identity = *handle, member.rank, member.size, member.gpu, member.comm_id, member.split
        same = self._known.get(identity)
        # An address is used again once freed. Only an id or a split's number shows that a line is a copy.
        numbered = member.split.number is not None if member.split else member.comm_id is not None
        if same and (numbered or not same.ended):
            self.scan.counts["init_repeated"] += 1
            member = same
        else:
            member.lines = setup.first_line if setup else self._line, self._line
            if setup:
                member.rings = _rings(setup, member.size)
                member.n_nodes, member.n_channels = setup.n_nodes, setup.n_channels
                if not member.comm_id and not member.split:
                    member.peers = tuple(peer for peer in setup.ends if peer.rank != member.rank)
            self._known[identity] = member
            self.scan.members.append(member)
        self._handles[handle] = self._latest[member.host, member.pid, member.rank, member.size] = member

    def _call(self, source: Printer | None, text: str) -> None:
        self.scan.counts["coll"] += 1
        found = formats.CALL.match(text)
        if source is None or found is None:
            self.scan.counts["coll_damaged"] += 1
            return
        name, elements, datatype, root, pointer, size = found.groups()
        collective, code, n_ranks = formats.COLLECTIVES.get(name), int(datatype), int(size)
        if collective is None or code >= len(formats.DATATYPES) or not 0 <= int(root) < n_ranks:
            self.scan.counts["coll_unknown"] += 1
            return
        handle = source.host, source.pid, pointer
        member = self._handles.get(handle)
        if member is None or member.size != n_ranks:
            member = self._known.get((*handle, n_ranks))
            if member is None:
                member = Member(
                    source.host, source.pid, source.device, n_ranks, lines=(self._line, self._line)
                )
                self._known[*handle, n_ranks] = member
                self.scan.members.append(member)
            self._handles[handle] = member
        self._tally.add(member, LoggedCall(collective, int(elements), formats.DATATYPES[code], int(root)))

    def _tuning(self, name: str, algorithm: str, protocol: str) -> None:
        self.scan.counts["tuning"] += 1
        choice = (
            formats.COLLECTIVES.get(name, name or "unnamed"),
            formats.ALGORITHMS.get(algorithm, algorithm.upper()),
            formats.PROTOCOLS.get(protocol, protocol.upper()),
        )
        if choice in self.scan.tuning or len(self.scan.tuning) < _MAX_TUNINGS:
            self.scan.tuning[choice] += 1

    def _duplicate(self, line: str) -> None:
        for one, other, bus_id in formats.DUPLICATE.findall(line):
            low, high = sorted((int(one), int(other)))
            self._duplicates[Duplicate((low, high), bus_id.lower(), formats.warning_host(line))] = None
        if formats.UNNAMED_DUPLICATE.search(line):
            self.scan.unnamed_duplicate = True


def _rings(setup: _Setup, size: int) -> tuple[RingOrder, ...]:
    channels: dict[tuple[tuple[int, ...], bool], list[int]] = {}
    for channel, (order, dots) in setup.rings.items():
        channels.setdefault((order[:size], dots or len(order) < size), []).append(channel)
    return tuple(RingOrder(order, tuple(numbers), cut) for (order, cut), numbers in channels.items())
