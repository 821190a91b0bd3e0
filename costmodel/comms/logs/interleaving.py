"""Interleaved lines: one process has printed into the middle of another's line.

The intruder's host name then follows other text with nothing between, as in `busId 510box7:502:502 [2]`, and
the rest of the interrupted line comes later, with no prefix. Hosts that whole lines name show where to cut.
"""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from costmodel.comms.logs import formats
from costmodel.comms.logs.columns import LogBlock
from costmodel.comms.logs.formats import INFO, Thread, thread_of

_MAX_PENDING = 8  # Starts of interrupted lines that wait for their ends at one time.
_MAX_WAIT_LINES = 64  # For how long each waits.
_MAX_PROCESSES = 1 << 18
_START_OF_A_PREFIX = re.compile(r":\d{1,10}:\d{1,10} \[")
_DIGITS = re.compile(r"\d+")

_Process = tuple[str, int]  # Host and pid.


class _Pending(NamedTuple):
    """The start of an interrupted line, and the line's number."""

    start: str
    line: int


class _LineCounts:
    """How many lines of a block each host and each process printed, and a sample prefix of each process."""

    def __init__(self, block: LogBlock, known: set[_Process]) -> None:
        self._known = known
        self.by_host: Counter[str] = Counter()
        self._by_process: Counter[_Process] = Counter()
        self.sample_prefixes: dict[_Process, str] = {}
        counts, lines = np.bincount(block.prefixes.codes).tolist(), block.lines[block.prefixes.firsts]
        for thread, count, line in zip(block.threads, counts, lines.tolist(), strict=True):
            if thread:
                self.by_host[thread.host] += count
                self._by_process[thread.host, thread.pid] += count
                self.sample_prefixes[thread.host, thread.pid] = block.line(line).partition(INFO)[0]

    def lines_of(self, process: _Process) -> int:
        """To be known from an earlier block counts as two lines."""
        return self._by_process[process] + (2 if process in self._known else 0)

    def is_rare(self, process: _Process, other_host: str) -> bool:
        """Whether its pid printed far more lines under the other host's name: 2 to 8 times as many.

        In containers, processes of two hosts can have the same pid. They then print about equally much.
        """
        _, pid = process
        lines = self.lines_of(process)
        return lines > 0 and self.lines_of((other_host, pid)) >= 2 * min(lines, 4) * lines


class Deinterleaver:
    """`n_interrupted` counts the lines that another process printed into."""

    def __init__(self) -> None:
        self.n_interrupted = 0
        self._hosts: set[str] = set()  # Of earlier blocks, as are the processes.
        self._processes: set[_Process] = set()
        self._host_patterns: set[str] = set()  # The names of hosts, with 0 for each number.
        self._new_hosts: set[str] = set()  # Those that the present block is the first to name.
        self._true_hosts: dict[_Process, str] = {}  # For the names in the block that interleaving changed.
        self._pending: deque[_Pending] = deque()
        self._line = self._lines_before = 0

    def blocks(self, texts: Iterable[str]) -> Iterator[LogBlock]:
        """One file's blocks, with a line for each message, and interrupted lines joined to their ends."""
        for text in texts:
            block = LogBlock(formats.as_printed(text))
            self._check_new_names(block)
            if self._true_hosts or self._pending or len(block.shared_lines):
                block = LogBlock("".join(self._repaired(block)))
            if len(self._processes) < _MAX_PROCESSES:
                new_processes = _processes_in(block) - self._processes
                self._processes |= new_processes
                self._hosts.update(host for host, _ in new_processes)
            yield block
        if self._pending:
            yield LogBlock("".join(f"{start}\n" for start, _ in self._pending))
            self._pending.clear()

    def _check_new_names(self, block: LogBlock) -> None:
        """Sort the block's new names into real hosts, and hosts' names that have gained or lost a start."""
        processes = _processes_in(block)
        self._new_hosts, self._true_hosts = {host for host, _ in processes} - self._hosts, {}
        if not self._new_hosts:
            return
        # Where one name ends in another, either may be the damaged one.
        shorter_names = {
            (name, pid): hosts for name, pid in sorted(processes) if (hosts := self._hosts_ending(name[1:]))
        }
        if shorter_names:
            counts = _LineCounts(block, self._processes)
            for (name, pid), endings in shorter_names.items():
                for ending in endings:
                    if ending in self._new_hosts and counts.is_rare((ending, pid), name):
                        self._true_hosts[ending, pid] = name
                host = max(endings, key=lambda host: (counts.lines_of((host, pid)), counts.by_host[host]))
                if name in self._new_hosts and self._has_stray_start((name, pid), host, counts):
                    self._true_hosts[name, pid] = host
            self._new_hosts &= {host for host, _ in processes - self._true_hosts.keys()}
        self._host_patterns.update(_DIGITS.sub("0", host) for host in self._new_hosts)

    def _has_stray_start(self, process: _Process, host: str, counts: _LineCounts) -> bool:
        """Whether a name that ends in another host's is that host's. `node1` and `bignode1` may be two."""
        name, pid = process
        if counts.is_rare(process, host):
            return True
        if host not in self._hosts and counts.by_host[host] < counts.by_host[name]:
            return False
        prefix = counts.sample_prefixes[process]
        if prefix.count(" ") != counts.sample_prefixes.get((host, pid), prefix).count(" "):
            return True
        if counts.lines_of(process) != 1:
            return False
        stray = name.removesuffix(host)
        follows_a_number = stray[0].isdigit() and not host[0].isdigit()
        follows_another_prefix = (
            host.startswith(stray) or self._is_host(stray) or len(_START_OF_A_PREFIX.findall(prefix)) > 1
        )
        return follows_a_number or follows_another_prefix

    def _is_host(self, name: str) -> bool:
        return name in self._hosts or name in self._new_hosts

    def _hosts_ending(self, word: str) -> list[str]:
        """The hosts whose names end a word, the longest first."""
        return [word[start:] for start in range(len(word)) if self._is_host(word[start:])]

    def _repaired(self, block: LogBlock) -> Iterator[str]:
        """The block's text, in parts. Lines with one message from a known host pass as they are."""
        has_known_host = np.array([bool(t and t.host in self._hosts) for t in block.threads], bool)
        is_intact = np.zeros(len(block.line_starts) - 1, bool)
        is_intact[block.lines] = has_known_host[block.prefixes.codes]
        is_intact[block.shared_lines] = False
        done = 0
        for number in np.flatnonzero(~is_intact).tolist():
            self._line = self._lines_before + number
            yield block.text[block.line_starts[done] : block.line_starts[number]]
            line, done = block.line(number), number + 1
            if self._pending:
                yield from self._expired(self._line)
                line = self._joined(line)
            yield "\n".join(self._separated(line)) + "\n"
        yield block.text[block.line_starts[done] :]
        self._lines_before += len(is_intact)
        yield from self._expired(self._lines_before)

    def _expired(self, line: int) -> Iterator[str]:
        """The starts that have waited too long, each as a line of its own."""
        while self._pending and line - self._pending[0].line > _MAX_WAIT_LINES:
            yield self._pending.popleft().start + "\n"

    def _separated(self, line: str) -> Iterator[str]:
        """A line for each message that a line holds."""
        prefix, *messages = line.split(INFO)
        if not messages:
            yield line
            return
        thread = _thread_ending(prefix)
        if thread and (host := self._true_hosts.get((thread.host, thread.pid))):
            if len(host) < len(thread.host):  # The start of another line stands before the name.
                start, prefix = _cut_before(prefix, host)
                yield from self._interrupted(start)
            else:  # The name has lost its start.
                prefix = host + _cut_before(prefix, thread.host)[1].removeprefix(thread.host)
        for text in messages[:-1]:
            start, next_prefix = _cut_before(text, self._intruder(text))
            yield from self._interrupted(prefix + INFO + start)
            prefix = next_prefix
        yield prefix + INFO + messages[-1]

    def _intruder(self, text: str) -> str | None:
        """The host whose prefix ends a text that is another message's."""
        if not (thread := _thread_ending(text)):
            return None
        word = thread.host
        if hosts := self._hosts_ending(word):
            return next((host for host in hosts if (host, thread.pid) in self._processes), hosts[0])
        if _cut_before(text, word)[0].endswith((":", "]", "COMPLETE", "START")):
            return word
        endings = (word[start:] for start in range(len(word)))
        return next((ending for ending in endings if _DIGITS.sub("0", ending) in self._host_patterns), None)

    def _interrupted(self, start: str) -> Iterator[str]:
        """What can be read of a line's start now. If its end may yet come, it waits."""
        self.n_interrupted += 1
        text = start.partition(INFO)[2]
        if _is_ring(text):
            yield start + "..."  # Its last number may be cut short.
        elif _is_readable(text):
            yield start
            return
        self._pending.append(_Pending(start, self._line))
        if len(self._pending) > _MAX_PENDING:
            yield self._pending.popleft().start

    def _joined(self, line: str) -> str:
        """The line, after the start that it completes, if there is one."""
        before, has_message, _ = line.partition(INFO)
        apparent_thread = _thread_ending(before) if has_message else None
        if apparent_thread and apparent_thread.host in self._hosts:
            return line
        for pending in reversed(self._pending):
            joined = pending.start + _without_launcher_prefix(line, pending.start)
            before, _, text = joined.partition(INFO)
            thread = _thread_ending(before)
            if not thread or thread == apparent_thread or not self._is_host(thread.host) or INFO in text:
                continue
            if has_message or _is_readable(text) or _is_ring(text):
                self._pending.remove(pending)
                return joined
        return line


def _processes_in(block: LogBlock) -> set[_Process]:
    return {(thread.host, thread.pid) for thread in block.threads if thread}


def _thread_ending(text: str) -> Thread | None:
    return thread_of(text[-300:])  # No more can be a prefix, and `thread_of` caches what it is given.


def _cut_before(text: str, host: str | None) -> tuple[str, str]:
    """What comes before the host's prefix that ends a text, and that prefix. With no host, it is empty."""
    if not host:
        return text, ""
    host_end = text.rfind(":", 0, text.rfind(":"))
    return text[: host_end - len(host)], text[host_end - len(host) :]


def _without_launcher_prefix(end: str, start: str) -> str:
    """The end of a line, less what a launcher put before it: the same as before its start, numbers aside."""
    prefix, has_message, _ = start.partition(INFO)
    thread = _thread_ending(prefix) if has_message and len(prefix) < 600 else None
    launcher_prefix = _cut_before(prefix, thread.host)[0] if thread else ""
    if not launcher_prefix:
        return end
    fixed_parts = map(re.escape, _DIGITS.split(launcher_prefix.lstrip()))
    match = re.match(r"\s*" + r"\d++".join(fixed_parts), end)
    return end[match.end() :] if match else end


def _is_readable(text: str) -> bool:
    patterns = formats.CALL, formats.LIFECYCLE, formats.TUNING, formats.CHANNELS, formats.TIMINGS
    return any(pattern.match(text) for pattern in patterns)


def _is_ring(text: str) -> bool:
    name, _, order = text.partition(" :")
    return bool(formats.CHANNEL.fullmatch(name) and formats.RING.match(order))
