"""Finding the calls on which the ranks of a communicator disagree, which hangs a job.

Every rank must make the same collective calls in the same order. The opCount lines calls up even where the
log lacks some, but it is not always of use: within one node NCCL may leave it at 0, and sends and receives
advance it on only the ranks that make them. Calls are then lined up by their order.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice, zip_longest
from operator import itemgetter
from typing import NamedTuple

from costmodel.comms.logs.history import CallHistory
from costmodel.comms.logs.records import TRANSFERS, CallKind, LoggedCall, LoggedCommunicator, Member, Scan
from costmodel.comms.logs.tally import rounded
from costmodel.inputs.dtypes import dtype_itemsize
from costmodel.outputs.wording import counted, runs_of, shortened

MAX_MISMATCHES = 20  # Of one communicator. After a call that one rank skipped, all later ones may differ.

_MAX_GROUPED = 1024

_Call = list[int]  # A row of a history's page: the opCount, the index of the kind, and the elements.
# A cohort is the members that logged just the same calls. A lineup is calls that should agree, by cohort.
_Lineup = dict[int, _Call]


class Side(NamedTuple):
    """The members that made the same call."""

    members: list[Member]
    kind: CallKind
    elements: int
    op_count: int

    def __str__(self) -> str:
        kind = self.kind
        text = f"{named(self.members)} called {kind.collective} of {self.elements:,} {kind.dtype}"
        if kind.reduction:
            text += f" ({kind.reduction})"
        if kind.is_rooted:
            text += f" with root {kind.root}"
        return text


class Mismatch(NamedTuple):
    """One call on which ranks disagree. The side with the most members comes first."""

    communicator: LoggedCommunicator
    sides: list[Side]

    def __str__(self) -> str:
        usual, *others = self.sides
        where = f"{self.communicator.name} at opCount {usual.op_count:x}"
        return f"{where}: {shortened(others, 3, ' and ')}, where {usual}."


def named(members: Sequence[Member]) -> str:
    """`rank 2`, `ranks 0-1, 3`, or processes where the log has no ranks."""
    if members[0].rank is None:
        return shortened((f"{member.host}:{member.pid}" for member in members), 3)
    noun = "ranks" if len(members) > 1 else "rank"
    return f"{noun} {runs_of(member.rank or 0 for member in members)}"


def find_mismatches(
    communicators: list[LoggedCommunicator], scan: Scan, history: CallHistory
) -> tuple[list[Mismatch], list[str]]:
    """The mismatches, and notes on what only may be one. Minorities' calls are taken out of their tallies."""
    mismatches: list[Mismatch] = []
    notes: dict[str, list[str]] = defaultdict(list)
    n_of_size = Counter(communicator.size for communicator in communicators)
    lines_lost = bool(scan.counts["coll_damaged"] or scan.counts["interleaved"])
    for communicator in communicators:
        members = list(communicator.members.values())
        counts = [history.count(member) for member in members]
        if not (most := max(counts)):
            continue
        guessed = communicator.matched_by in ("guess", "calls") and n_of_size[communicator.size] > 1
        differences, is_sure = _compare(communicator, history, lines_lost)
        if differences and guessed:
            notes[_GUESSED].append(communicator.name)
        elif differences and not is_sure:
            notes[_SHIFTED].append(str(differences[0]).removesuffix("."))
        elif differences:
            mismatches += differences[:MAX_MISMATCHES]
            if len(differences) > MAX_MISMATCHES:
                notes[_MORE].append(communicator.name)
        elif min(counts) < most and not guessed:
            behind = [member for member, count in zip(members, counts, strict=True) if count == min(counts)]
            notes[_BEHIND].append(
                f"{communicator.name} ({named(behind)}: {min(counts):,} of {counted(most, 'call')})"
            )
    for mismatch in mismatches:
        for side in mismatch.sides[1:]:
            _uncount(side, scan.size_bits)
    return mismatches, [f"{note}: {shortened(names, 4, '; ')}." for note, names in notes.items()]


_GUESSED = "Members make different calls, which is a hang or a wrong guess at who belongs with whom"
_SHIFTED = "Ranks seem to disagree, but lines may be missing, and the opCount cannot line the calls up"
_MORE = f"Only the first {MAX_MISMATCHES} mismatches are listed of"
_BEHIND = "Some ranks logged fewer collectives than others, so the rest wait for them or the log lacks lines"


def _compare(
    communicator: LoggedCommunicator, history: CallHistory, lines_lost: bool
) -> tuple[list[Mismatch], bool]:
    """The first mismatches, and whether it is sure that lines missing from the log did not make them."""
    by_calls: dict[Hashable, list[Member]] = defaultdict(list)
    for member in communicator.members.values():
        if history.count(member):
            by_calls[history.key(member)].append(member)
    cohorts = list(by_calls.values())
    representatives = [cohort[0] for cohort in cohorts]
    if len(cohorts) < 2 or _agree_in_order(representatives, history):
        return [], False

    def first_mismatches(line_up: Callable[[list[Iterator[_Call]]], Iterator[_Lineup]]) -> list[Mismatch]:
        calls = [_calls_of(member, history) for member in representatives]
        all_sides = (_sides(lineup, cohorts, history.kinds) for lineup in line_up(calls))
        mismatches = (Mismatch(communicator, sides) for sides in all_sides if len(sides) > 1)
        return list(islice(mismatches, MAX_MISMATCHES + 1))

    may_lack_lines = lines_lost or communicator.matched_by == "calls"
    equally_many = len(set(map(history.count, representatives))) == 1
    if not _has_op_counts(communicator, representatives, history):
        return first_mismatches(_by_order), equally_many or not may_lack_lines
    by_op_count = first_mismatches(partial(_by_op_count, lines_lost=lines_lost))
    if equally_many and not may_lack_lines:  # The order holds even if the opCounts have drifted apart.
        return first_mismatches(_by_order), bool(by_op_count)
    return by_op_count, True


def _calls_of(member: Member, history: CallHistory) -> Iterator[_Call]:
    return (call for page in history.pages(member) for call in page.tolist())


def _has_op_counts(communicator: LoggedCommunicator, members: list[Member], history: CallHistory) -> bool:
    tallies = {id(member.calls): member.calls for member in communicator.members.values()}
    if any(call.collective in TRANSFERS for calls in tallies.values() for call in calls):
        return False
    return all(any(page[:, 0].any() for page in history.pages(member)) for member in members)


def _agree_in_order(members: list[Member], history: CallHistory) -> bool:
    """Whether each member's calls, opCounts aside, are the start of those of the member that has the most."""
    for pages in zip_longest(*map(history.pages, members)):
        calls = [page[:, 1:].tobytes() for page in pages if page is not None]
        if not all(map(max(calls, key=len).startswith, calls)):
            return False
    return True


def _by_order(calls: Sequence[Iterator[_Call]]) -> Iterator[_Lineup]:
    """The lineups in which calls are not all alike."""
    for row in zip_longest(*calls):
        if len({(call[1], call[2]) for call in row if call}) > 1:
            yield {cohort: call for cohort, call in enumerate(row) if call}


def _by_op_count(calls: Sequence[Iterator[_Call]], lines_lost: bool) -> Iterator[_Lineup]:
    """The same, among the calls of each opCount. Grouped calls share one, and go by their order."""
    streams = [_groups(cohort_calls) for cohort_calls in calls]
    current = {cohort: next(stream) for cohort, stream in enumerate(streams)}
    starting = set(current)
    while len(current) > 1:
        op_count = min(group[0][0] for group in current.values())
        groups = {cohort: group for cohort, group in current.items() if group[0][0] == op_count}
        longest = max(groups.values(), key=len)
        differing = {}
        for cohort, group in groups.items():
            may_be_partial = lines_lost or cohort in starting  # A log may begin in the middle of a group.
            if group != longest and not (may_be_partial and _is_subsequence(group, longest)):
                differing[cohort] = group
        if differing:
            compared = differing | {cohort: group for cohort, group in groups.items() if group == longest}
            cohorts = list(compared)
            for lineup in _by_order([iter(group) for group in compared.values()]):
                yield {cohorts[k]: call for k, call in lineup.items()}
        starting -= groups.keys()
        for cohort in groups:
            if following := next(streams[cohort], None):
                current[cohort] = following
            else:
                del current[cohort]


def _groups(calls: Iterator[_Call]) -> Iterator[list[_Call]]:
    for _, same in groupby(calls, itemgetter(0)):
        while group := list(islice(same, _MAX_GROUPED)):
            yield group


def _is_subsequence(some: list[_Call], whole: list[_Call]) -> bool:
    rest = iter(whole)
    return all(call in rest for call in some)


def _sides(lineup: _Lineup, cohorts: list[list[Member]], kinds: Sequence[CallKind]) -> list[Side]:
    sides: dict[Hashable, Side] = {}
    for cohort, (op_count, number, elements) in lineup.items():
        kind = kinds[number]
        key: Hashable = kind, elements
        if not kind.reduction:  # Then only bytes move, whatever their type.
            key = kind.collective, kind.root, elements * dtype_itemsize(kind.dtype)
        sides.setdefault(key, Side([], kind, elements, op_count)).members.extend(cohorts[cohort])
    for side in sides.values():
        side.members.sort(key=lambda member: member.rank or 0)
    return sorted(sides.values(), key=lambda side: (-len(side.members), side.members[0].rank or 0))


def _uncount(side: Side, bits: int | None) -> None:
    """Take the side's call out of its members' tallies. Members that shared a tally go on sharing one."""
    call = LoggedCall(
        side.kind.collective, int(rounded(side.elements, bits)), side.kind.dtype, side.kind.root
    )
    left: dict[int, Counter[LoggedCall]] = {}
    for member, calls in [(member, member.calls) for member in side.members]:
        if id(calls) not in left:
            left[id(calls)] = Counter(calls) - Counter([call])
        member.calls = left[id(calls)]
