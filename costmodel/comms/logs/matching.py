"""Deciding which members form a communicator.

A pointer means nothing outside its process. From NCCL 2.16 members share a `commId`, and a split names its
parent and colour. Where these leave several communicators of one size, the connection lines and the order of
the inits decide, and what they cannot prove is marked as a guess.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from costmodel.comms.logs.records import Evidence, Gpu, LoggedCommunicator, Member, Peer

# How many groups a member is tried against, which keeps matching linear in the number of members.
_MAX_CANDIDATES = 64


def match_members(members: list[Member]) -> list[LoggedCommunicator]:
    """The communicators, named c0, c1 and so on: the largest first, and then by first mention."""
    positions = _positions(members)
    _name_grown(members)
    communicator_of: dict[Member, LoggedCommunicator] = {}
    communicators = _from_calls([m for m in members if m.rank is None], positions)
    for generation in _generations(m for m in members if m.rank is not None):
        buckets: dict[Hashable, list[Member]] = defaultdict(list)
        for member in generation:
            buckets[_identifiers(member, communicator_of)].append(member)
        for bucket in buckets.values():
            for communicator in _separate(bucket, positions):
                parents = (_parent(member, communicator_of) for member in communicator.members.values())
                communicator.parent = next(filter(None, parents), None)
                communicator_of.update(dict.fromkeys(communicator.members.values(), communicator))
                communicators.append(communicator)
    for member in members:
        if member.grown_from:
            communicator_of[member].parent = communicator_of.get(member.grown_from)
    communicators.sort(key=lambda c: (-c.size, min(member.lines[1] for member in c.members.values())))
    for number, communicator in enumerate(communicators):
        communicator.name = f"c{number}"
    return communicators


def host_order(host: str) -> list[str]:
    """A sort key that puts `node2` before `node10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", host)]


def _parent(member: Member, communicator_of: dict[Member, LoggedCommunicator]) -> LoggedCommunicator | None:
    """The communicator that the member's was split from, if that is in the log."""
    return communicator_of.get(member.split.parent) if member.split and member.split.parent else None


def _identifiers(member: Member, communicator_of: dict[Member, LoggedCommunicator]) -> Hashable:
    """What all the members of one communicator have in common."""
    if not member.split:
        return member.size, member.comm_id
    if member.comm_id:  # It outranks the parent, whose init may be missing for some members.
        return member.size, member.comm_id, member.split.color
    return member.size, _parent(member, communicator_of), member.split.number, member.split.color


def _name_grown(members: list[Member]) -> None:
    """Without their `Init START`, the old ranks of a grown communicator take the id of those that joined."""
    ids: dict[int, set[str]] = defaultdict(set)
    for member in members:
        if member.grown and member.comm_id:
            ids[member.size].add(member.comm_id)
    for member in members:
        if member.grown and not member.comm_id and len(ids[member.size]) == 1:
            (member.comm_id,) = ids[member.size]


def _positions(members: list[Member]) -> dict[Hashable, int]:
    """Each worker's position in the job: by its rank in the largest communicator, or by host and device."""
    largest = max((member.size for member in members), default=0)
    ranks = {m.worker: m.rank for m in reversed(members) if m.size == largest and m.rank is not None}
    if len(set(ranks.values())) < len(ranks):  # No communicator spans the job.
        ranks = {}
    workers = {member.worker for member in members}
    ordered = sorted(workers, key=lambda w: (ranks.get(w, largest), host_order(w[0]), w[2], w[1]))
    return {worker: position for position, worker in enumerate(ordered)}


def _generations(members: Iterable[Member]) -> list[list[Member]]:
    """Members by how many splits deep they are, so that parents are matched first."""
    depth: dict[Member, int] = {}
    generations: dict[int, list[Member]] = defaultdict(list)
    for member in members:
        parent = member.split.parent if member.split else None
        depth[member] = depth.get(parent, 0) + 1 if parent else 0
        generations[depth[member]].append(member)
    return [generations[level] for level in sorted(generations)]


def _ordinals(members: list[Member]) -> dict[Member, int]:
    """For each member, how many of these, of its size, its worker had made before it."""
    made: Counter[Hashable] = Counter()
    ordinals = {}
    for member in members:
        ordinals[member] = made[member.worker, member.size]
        made[member.worker, member.size] += 1
    return ordinals


def _from_calls(members: list[Member], positions: dict[Hashable, int]) -> list[LoggedCommunicator]:
    """A call line gives a size and no rank, so neighbouring workers are taken to belong together."""
    buckets: dict[tuple[int, int], list[Member]] = defaultdict(list)
    for member, ordinal in _ordinals(members).items():
        buckets[member.size, ordinal].append(member)
    communicators = []
    for (size, _), bucket in buckets.items():
        bucket.sort(key=lambda member: positions[member.worker])
        for start in range(0, len(bucket), size):
            communicators.append(LoggedCommunicator(dict(enumerate(bucket[start : start + size])), "calls"))
    return communicators


@dataclass(eq=False)
class _Group:
    """A communicator in the making."""

    members: dict[int, Member] = field(default_factory=dict)
    gpus: set[Gpu] = field(default_factory=set)
    expected: dict[int, tuple[Peer, str]] = field(default_factory=dict)  # A peer, and the host that named it.
    guessed: bool = False

    def add(self, rank: int, member: Member) -> None:
        self.members[rank] = member
        self.gpus.add(member.gpu)
        for peer in member.peers:
            if peer.local or peer.rank not in self.expected:
                self.expected[peer.rank] = peer, member.host

    def admits(self, rank: int, member: Member) -> bool:
        """Whether nothing in the log speaks against the member."""
        claims = [
            (peer, member.host, self.members[peer.rank]) for peer in member.peers if peer.rank in self.members
        ]
        if rank in self.expected:
            claims.append((*self.expected[rank], member))
        return member.gpu not in self.gpus and all(
            peer.bus_id == named.bus_id and (named.host == host or not peer.local)
            for peer, host, named in claims
        )

    def is_connected_to(self, rank: int, member: Member) -> bool:
        """Whether a connection within a host names the member, once it is admitted."""
        named = rank in self.expected and self.expected[rank][0].local
        return named or any(peer.local and peer.rank in self.members for peer in member.peers)

    def started_with(self, rank: int, member: Member) -> bool:
        """Whether the member's init overlaps, in the log, with that of the last one added."""
        other = next(reversed(self.members.values()))
        return member.lines[0] <= other.lines[1] and other.lines[0] <= member.lines[1]


_Test = Callable[[_Group, int, Member], bool]


def _separate(bucket: list[Member], positions: dict[Hashable, int]) -> list[LoggedCommunicator]:
    """Sort members that no identifier tells apart into communicators."""
    ordinals = _ordinals(bucket)
    by_rank: dict[int, list[Member]] = defaultdict(list)
    # In a regular layout, the k-th holder of each rank belongs with the k-th holder of rank 0.
    for member in sorted(bucket, key=lambda member: (ordinals[member], positions[member.worker])):
        by_rank[member.rank or 0].append(member)
    shared = _shared_evidence(bucket[0])
    has_each_rank_once = len(by_rank) == len(bucket)
    if has_each_rank_once and (shared != "order" or len({m.gpu for m in bucket}) == len(bucket)):
        return [LoggedCommunicator({rank: by_rank[rank][0] for rank in sorted(by_rank)}, shared)]

    # The tests for joining a group, the strongest first. None takes any group that admits the member.
    tests: list[_Test | None] = [_Group.is_connected_to, None]
    if not _is_grid(bucket, ordinals):  # As in a pipeline, where timing says more than order.
        tests.insert(1, _Group.started_with)
    groups: list[_Group] = []
    for rank in sorted(by_rank):
        waiting = by_rank[rank]
        vacant = dict.fromkeys(islice(groups, _MAX_CANDIDATES * len(waiting)))
        for test in tests:
            waiting = _join(rank, waiting, vacant, test)
        for member in waiting:
            groups.append(_Group())
            groups[-1].add(rank, member)

    has_one_worker_a_rank = all(len({m.worker for m in holders}) == 1 for holders in by_rank.values())
    if bucket[0].size == 1 or has_one_worker_a_rank:  # There was nothing to choose.
        return [LoggedCommunicator(group.members, shared) for group in groups]
    return [
        LoggedCommunicator(group.members, "guess" if group.guessed else "connections") for group in groups
    ]


def _shared_evidence(member: Member) -> Evidence:
    if member.comm_id:
        return "commId"
    return "split" if member.split else "order"


def _is_grid(bucket: list[Member], ordinals: dict[Member, int]) -> bool:
    """Whether all the workers made equally many, and each ordinal has every rank equally often."""
    by_ordinal_and_rank = Counter((ordinals[member], member.rank) for member in bucket)
    by_worker = Counter(member.worker for member in bucket)
    return len(set(by_ordinal_and_rank.values())) == 1 and len(set(by_worker.values())) == 1


def _join(rank: int, members: list[Member], vacant: dict[_Group, None], test: _Test | None) -> list[Member]:
    """Add each member to the first vacant group that admits it and passes the test. Returns the rest."""
    by_host: dict[str, dict[_Group, None]] = defaultdict(dict)
    proving = test is _Group.is_connected_to
    if proving:  # Only a connection within a host is proof, so a member need try only its host's groups.
        for group in vacant:
            claim = group.expected.get(rank)
            host = claim[1] if claim else next(reversed(group.members.values())).host
            by_host[host][group] = None
    rest = []
    for member in members:
        pool = by_host[member.host] if proving else vacant
        for group in islice(pool, _MAX_CANDIDATES):
            if group.admits(rank, member) and (test is None or test(group, rank, member)):
                group.add(rank, member)
                group.guessed |= not proving
                del vacant[group]
                pool.pop(group, None)
                break
        else:
            rest.append(member)
    return rest
