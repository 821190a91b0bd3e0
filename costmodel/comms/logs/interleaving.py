"""Lines that one process tore by printing into the middle of another's.

The intruder's host name then follows other text with nothing between, as in `busId 510box7:502:502 [2]`, and
the rest of the torn line comes later, with no prefix. Hosts that whole lines name show where to cut.
"""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator

import numpy as np

from costmodel.comms.logs import formats
from costmodel.comms.logs.columns import LogBlock
from costmodel.comms.logs.formats import INFO, printer_of

_MOST_WAITING = 8
_PATIENCE = 64  # Lines for which the start of a torn line waits for its end.
_MOST_PROCESSES = 1 << 18
_START_OF_A_PREFIX = re.compile(r":\d{1,10}:\d{1,10} \[")
_DIGITS = re.compile(r"\d+")

_Process = tuple[str, int]  # Host and pid.


class _Seen:
    """How many lines of a block each host and each process signed, and the prefix of one of them."""

    def __init__(self, block: LogBlock, earlier: set[_Process]) -> None:
        self._earlier = earlier
        self.by_host: Counter[str] = Counter()
        self._by_process: Counter[_Process] = Counter()
        self.prefixes: dict[_Process, str] = {}
        counts, lines = np.bincount(block.signatures.codes).tolist(), block.lines[block.signatures.firsts]
        for printer, count, line in zip(block.printers, counts, lines.tolist(), strict=True):
            if printer:
                self.by_host[printer.host] += count
                self._by_process[printer[:2]] += count
                self.prefixes[printer[:2]] = block.line(line).partition(INFO)[0]

    def lines_of(self, process: _Process) -> int:
        return self._by_process[process] + 2 * (process in self._earlier)

    def is_rare(self, process: _Process, host: str) -> bool:
        """Whether its pid signs far more lines with another host's name.

        In containers, processes of two hosts can have the same pid. They then print much alike.
        """
        lines = self.lines_of(process)
        return 0 < 2 * lines * min(lines, 4) <= self.lines_of((host, process[1]))


class Mender:
    """`torn` counts the lines that were cut into."""

    def __init__(self) -> None:
        self.torn = 0
        self._hosts: set[str] = set()
        self._processes: set[_Process] = set()
        self._shapes: set[str] = set()  # The names of hosts, with 0 for each number.
        self._new: set[str] = set()  # Hosts that the block names first.
        self._misnamed: dict[_Process, str] = {}  # The true hosts of names in the block that a tear changed.
        self._waiting: deque[tuple[str, int]] = deque()  # The start of a torn line, and its number.
        self._line = self._lines_before = 0

    def whole(self, texts: Iterable[str]) -> Iterator[LogBlock]:
        """One file's blocks, with a line for each message, and torn lines joined where their ends came."""
        for text in texts:
            block = LogBlock(formats.as_printed(text))
            self._inspect(block)
            if self._misnamed or self._waiting or len(block.shared_lines):
                block = LogBlock("".join(self._mended(block)))
            if len(self._processes) < _MOST_PROCESSES:
                strangers = {printer[:2] for printer in block.printers if printer} - self._processes
                self._processes |= strangers
                self._hosts.update(host for host, _ in strangers)
            yield block
        if self._waiting:
            yield LogBlock("".join(f"{start}\n" for start, _ in self._waiting))
            self._waiting.clear()

    def _inspect(self, block: LogBlock) -> None:
        """Sort the names that the block is the first to give into hosts, and hosts with more or less."""
        signers = {printer[:2] for printer in block.printers if printer}
        self._new, self._misnamed = {host for host, _ in signers} - self._hosts, {}
        if not self._new:
            return
        pairs = {signer: hosts for signer in sorted(signers) if (hosts := self._endings(signer[0][1:]))}
        if pairs:
            seen = _Seen(block, self._processes)
            for (name, pid), endings in pairs.items():
                for ending in endings:
                    if ending in self._new and seen.is_rare((ending, pid), name):
                        self._misnamed[ending, pid] = name
                host = max(endings, key=lambda host: (seen.lines_of((host, pid)), seen.by_host[host]))
                if name in self._new and self._is_glued((name, pid), host, seen):
                    self._misnamed[name, pid] = host
            self._new &= {host for host, _ in signers - self._misnamed.keys()}
        self._shapes.update(_DIGITS.sub("0", host) for host in self._new)

    def _mended(self, block: LogBlock) -> Iterator[str]:
        trusted = np.array([bool(p and p.host in self._hosts) for p in block.printers], bool)
        is_plain = np.zeros(len(block.line_starts) - 1, bool)
        is_plain[block.lines] = trusted[block.signatures.codes]
        is_plain[block.shared_lines] = False
        done = 0
        for number in np.flatnonzero(~is_plain).tolist():
            self._line = self._lines_before + number
            yield block.text[block.line_starts[done] : block.line_starts[number]]
            while self._waiting and self._line - self._waiting[0][1] > _PATIENCE:
                yield self._waiting.popleft()[0] + "\n"
            line, done = block.line(number), number + 1
            yield "\n".join(self._separated(self._joined(line) if self._waiting else line)) + "\n"
        yield block.text[block.line_starts[done] :]
        self._lines_before += len(is_plain)
        while self._waiting and self._lines_before - self._waiting[0][1] > _PATIENCE:
            yield self._waiting.popleft()[0] + "\n"

    def _is_host(self, name: str) -> bool:
        return name in self._hosts or name in self._new

    def _endings(self, word: str) -> list[str]:
        """The hosts whose names end a word, the longest first."""
        return [word[start:] for start in range(len(word)) if self._is_host(word[start:])]

    def _is_glued(self, own: _Process, host: str, seen: _Seen) -> bool:
        """Whether a name that ends in another host's is that host's. `node1` and `bignode1` may be two."""
        name, pid = own
        if seen.is_rare(own, host):
            return True
        if host not in self._hosts and seen.by_host[host] < seen.by_host[name]:
            return False
        prefix, extra = seen.prefixes[own], name.removesuffix(host)
        if prefix.count(" ") != seen.prefixes.get((host, pid), prefix).count(" "):
            return True
        return seen.lines_of(own) == 1 and (
            (extra[0].isdigit() and not host[0].isdigit())
            or host.startswith(extra)  # Here and below, what came before was the start of another prefix.
            or self._is_host(extra)
            or len(_START_OF_A_PREFIX.findall(prefix)) > 1
        )

    def _separated(self, line: str) -> Iterator[str]:
        first, *rest = line.split(INFO)
        if not rest:
            yield line
            return
        prefix = first
        if (printer := printer_of(first[-300:])) and (host := self._misnamed.get(printer[:2])):
            if len(host) < len(printer.host):
                start, prefix = _cut_before(first, host)
                yield from self._interrupted(start)
            else:
                prefix = host + _cut_before(first, printer.host)[1].removeprefix(printer.host)
        for text in rest[:-1]:
            start, following = _cut_before(text, self._intruder(text))
            yield from self._interrupted(prefix + INFO + start)
            prefix = following
        yield prefix + INFO + rest[-1]

    def _intruder(self, text: str) -> str | None:
        """The host whose prefix ends a text that is another message's."""
        if not (printer := printer_of(text[-300:])):
            return None
        word = printer.host
        if hosts := self._endings(word):
            return next((host for host in hosts if (host, printer.pid) in self._processes), hosts[0])
        if _cut_before(text, word)[0].endswith((":", "]", "COMPLETE", "START")):
            return word
        endings = (word[start:] for start in range(len(word)))
        return next((ending for ending in endings if _DIGITS.sub("0", ending) in self._shapes), None)

    def _interrupted(self, start: str) -> Iterator[str]:
        """What can be read of a line's start now. If its end may yet come, it waits."""
        self.torn += 1
        text = start.partition(INFO)[2]
        if _is_ring(text):
            yield start + "..."  # Its last number may be cut short.
        elif _is_readable(text):
            yield start
            return
        self._waiting.append((start, self._line))
        if len(self._waiting) > _MOST_WAITING:
            yield self._waiting.popleft()[0]

    def _joined(self, line: str) -> str:
        """The line, after the start that it completes, if there is one."""
        before, found, _ = line.partition(INFO)
        own = printer_of(before[-300:]) if found else None
        if own and own.host in self._hosts:
            return line
        for entry in reversed(self._waiting):
            whole = entry[0] + _without_lead(line, entry[0])
            before, _, text = whole.partition(INFO)
            printer = printer_of(before[-300:])
            if not printer or printer == own or not self._is_host(printer.host) or INFO in text:
                continue
            if found or _is_readable(text) or _is_ring(text):
                self._waiting.remove(entry)
                return whole
        return line


def _cut_before(text: str, host: str | None) -> tuple[str, str]:
    """What comes before the prefix that ends a text, and that prefix. With no host, nobody signed."""
    at = text.rfind(":", 0, text.rfind(":")) - len(host) if host else len(text)
    return text[:at], text[at:]


def _without_lead(end: str, start: str) -> str:
    """The end of a torn line, less what a launcher put before it: the same as before its start, or nearly."""
    prefix, found, _ = start.partition(INFO)
    printer = printer_of(prefix[-300:]) if found and len(prefix) < 600 else None
    lead = _cut_before(prefix, printer.host)[0] if printer else ""
    alike = lead and re.match(r"\s*" + r"\d++".join(map(re.escape, _DIGITS.split(lead.lstrip()))), end)
    return end[alike.end() :] if alike else end


def _is_readable(text: str) -> bool:
    patterns = formats.CALL, formats.LIFECYCLE, formats.TUNING, formats.CHANNELS, formats.TIMINGS
    return any(pattern.match(text) for pattern in patterns)


def _is_ring(text: str) -> bool:
    name, _, order = text.partition(" :")
    return bool(formats.CHANNEL.fullmatch(name) and formats.RING.match(order))
