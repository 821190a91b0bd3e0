"""Sorting steps into cost classes. A class costs the largest of a few sums of multiples of features."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from costmodel.machines import Machine, Memory
from costmodel.timing.compiler.collisions import Collisions, expected_collisions
from costmodel.timing.compiler.features import Amounts, Feature, Term, Vectors
from costmodel.timing.compiler.flows import Flows, Resources
from costmodel.timing.compiler.messages import match_messages
from costmodel.timing.compiler.numbering import number_keys, number_rows
from costmodel.timing.compiler.sharing import batches, count_loads
from schedules.arrays import Floats, Ints, Ragged, count_up
from schedules.network.ecmp import Ecmp
from schedules.network.symmetry import Symmetry
from schedules.steps.schedule import HOST, LAUNCH, Kind, Schedule

# The stages of a message, of which another step has only the last two. Each is a class, or -1 for no time.
_STAGES = SENDING, DRAIN, FLIGHT, SHARED_WRITE, WRITTEN, SHARED_ACCESS, IN_LANE = range(7)


class Traits(NamedTuple):
    """What a job has beyond a plain machine."""

    ramps: tuple[str, ...]  # The levels with one.
    overhead: bool
    protocols: bool
    shares_reduction: bool
    hashed: tuple[Ecmp, ...] = ()  # The levels that route by ECMP.
    draws_routes: bool = False  # Whether their flows take the real links of one seed, or else the mean.


class Classes(NamedTuple):
    """Class `c` costs the largest of the rows `starts[c]` to `starts[c + 1]` of `vectors`."""

    starts: Ints
    vectors: Floats

    def of(self, cost: int) -> Floats:
        return self.vectors[self.starts[cost] : self.starts[cost + 1]]


class Costs:
    """The classes of a schedule's steps.

    A message's classes are the row `of_message[message]` of `stages`, and another step's the row
    `of_step[step]`; for a send or a receive, `of_step` is the message. `stage_flows` is `stages` with the
    flows in place of their classes.

    `totals` has the bytes on each resource, in each unit. In `busy_totals` a hashed pool's are stretched by
    the `collisions` to expect.
    """

    def __init__(
        self,
        schedule: Schedule,
        symmetry: Symmetry,
        machine: Machine,
        buffer_kind: str | None,
        traits: Traits,
    ) -> None:
        self.schedule, self.symmetry, self.machine, self._traits = schedule, symmetry, machine, traits
        self.messages = messages = match_messages(schedule, machine.slots, symmetry)
        self.buffer = machine.memories[buffer_kind] if buffer_kind else None
        self.amounts = Amounts.of(schedule.amounts)
        self.resources = Resources(machine, messages, symmetry, traits.hashed)
        if traits.draws_routes:
            self.resources.draw_real_links(messages)
        self._vectors = Vectors(self.amounts.units, (*machine.network.names, "step"))
        self.feature = self._vectors.feature
        self.collisions: Collisions | None = None
        self._lengths: list[Ints] = []
        self._flows: list[Flows] = []
        self._flow_cells: list[tuple[Ints, int, Ints]] = []  # Rows of `stages`, a column, and their flows.

        self.contended = self.resources.shares_links or bool(schedule.claims)
        self._reduces_apart = not (traits.shares_reduction and _reduces_in_several_lanes(schedule))
        accesses = self._shared_accesses(schedule)
        self.contended |= bool(self.buffer and self.buffer.shared and len(messages.channel))
        self.of_step = messages.of_step.copy()
        stages = [self._message_stages()]
        stages.append(self._step_stages(schedule, len(stages[0])))
        self.stages = np.concatenate(stages + self._access_stages(schedule, accesses, stages))
        self.flows = Flows.joined(self._flows)
        self._price_flows()
        # Classes that take no time mark where streams are acquired, and then where each rank releases one.
        self.first_claim = self._n_classes
        self.n_claim_classes = sum(1 + len(claim.ends) for claim in schedule.claims)
        self._new_classes(self.n_claim_classes)
        starts = np.concatenate(([0], np.cumsum(np.concatenate(self._lengths))))
        self.classes = Classes(starts, self._vectors.matrix())
        self.features: list[Feature] = list(self._vectors.features)

    def stage_flows(self) -> Ints:
        """For a contended schedule. Flow `f` stands as the `f`-th class after all the others."""
        stages = self.stages.copy()
        for rows, column, flows in self._flow_cells:
            stages[rows, column] = self._n_classes + flows
        return stages

    def _shared_accesses(self, schedule: Schedule) -> list[tuple[Ints, Ints]]:
        """The loads and stores on shared memories, in batches, with their routes."""
        batches: list[tuple[Ints, Ints]] = []
        for index, name in enumerate(schedule.memories):
            memory = self.machine.host if name == HOST else self.machine.memories[name]
            for kind in (Kind.LOAD, Kind.STORE) if memory and memory.shared else ():
                steps = np.flatnonzero((schedule.kind == kind) & (schedule.peer == index))
                assert memory is not None
                if len(steps):
                    routes = self.resources.memory_routes(memory, schedule.rank[steps], kind == Kind.STORE)
                    within = self.symmetry.within(self.machine.ranks_sharing(memory))
                    users = len(number_rows((routes, schedule.rank[steps], schedule.lane[steps]))[1])
                    self.contended |= name != HOST or users * within > len(np.unique(routes))
                    batches.append((steps, routes))
        if not self._reduces_apart:
            steps = np.flatnonzero(schedule.kind == Kind.REDUCE)
            adder = Memory("reduce", self.machine.levels[0].name, True)
            batches.append((steps, self.resources.memory_routes(adder, schedule.rank[steps])))
            self.contended = True
        return batches

    def _message_stages(self) -> Ints:
        m = self.messages
        self.of_message: Ints
        first: Ints
        if self.contended:
            self.of_message = first = np.arange(len(m.channel), dtype=np.int32)
        else:  # What a message costs then depends only on its channel and its amount.
            self.of_message, first = number_keys(m.channel.astype(np.int64) << 32 | m.amount)
        channel, amount, rows = m.channel[first], m.amount[first], np.arange(len(first))
        route = np.where(m.leader >= 0, m.leader, np.arange(len(m.leader)))[channel]
        stages = np.full((len(first), len(_STAGES)), -1, np.int32)

        # All the members of an in-network step share the flow of its first channel.
        leading = np.zeros(len(m.leader), np.int64)
        leading[channel] = rows
        flow_of_row = np.where(m.leader[channel] >= 0, leading[route], rows)
        # A message's slot is written and then read, so each of its rounds counts as three.
        repeats, rounds = np.bincount(self.of_message, m.repeats), 3 * m.round[first]
        self._add_flows(
            Flows.of(route, amount, rounds, repeats * (flow_of_row == rows), False), rows, DRAIN, flow_of_row
        )
        if self.buffer and self.buffer.shared:
            routes = self.resources.memory_routes(self.buffer, m.dst[channel])
            reads = _read_rounds(self.schedule, m.of_step, rounds + 1)
            for stage, of_stage in ((SHARED_WRITE, rounds), (SHARED_ACCESS, reads)):
                self._add_flows(Flows.of(routes, amount, of_stage, repeats, True), rows, stage, rows)

        terms, latencies = self._route_latencies()
        paths = self._paths_of_channels()
        first_path = paths.values[paths.starts[:-1]]
        has_rivals = np.where(paths.lengths > 1, first_path, 0)
        kind_of_route, _ = number_rows([has_rivals, *(multiples[first_path] for multiples in latencies)])
        kinds, examples = number_keys(kind_of_route[route].astype(np.int64) << 32 | amount)
        paths = paths.take(route[examples])
        flights, vectors = self._new_classes(len(examples), paths.lengths)
        examples = examples[paths.owners]
        unit, count = self.amounts.unit[amount[examples]], self.amounts.count[amount[examples]]
        for term, multiples in zip(terms, latencies, strict=True):
            multiples = multiples[paths.values]
            if term.kind == "ramp":
                self._vectors.add(vectors, term, multiples * np.sqrt(count), unit)
            else:
                self._vectors.add(vectors, term, multiples, unit, False)
        self._vectors.add(vectors, Term("step", "latency"), 1.0, unit, False)
        is_shared = bool(self.buffer and self.buffer.shared)
        if not is_shared:
            self._add_slot_access(vectors, amount[examples])
        stages[:, FLIGHT] = flights[kinds]
        if self._traits.overhead:
            used, of_amount = np.unique(self.amounts.unit[amount], return_inverse=True)
            holds, vectors = self._new_classes(len(used))
            self._vectors.add(vectors, Term("step", "overhead"), 1.0, used, False)
            stages[:, SENDING] = holds[of_amount]
        if self.buffer:
            reads, vectors = self._new_classes(len(self.amounts.unit))
            used = np.flatnonzero(np.bincount(amount))
            self._add_slot_access(vectors[used], used)
            stages[:, IN_LANE] = reads[amount]
            stages[:, WRITTEN] = reads[amount] if is_shared else -1
        return stages

    def _add_slot_access(self, vectors: Ints, amount: Ints) -> None:
        """The part of a slot access that is no flow."""
        if self.buffer:
            self._vectors.add(vectors, Term(self.buffer.name, "latency"), 1.0)
            if not self.buffer.shared:
                self._add_amounts(vectors, Term(self.buffer.name, "slot bandwidth"), amount)

    def _paths_of_channels(self) -> Ragged:
        """Each channel waits for the slowest of some paths. Those of routers come after the routes."""
        by_leader, n_channels = self.resources.stream_paths, len(self.messages.leader)
        lengths, is_stream = np.ones(n_channels, np.int64), np.zeros(n_channels, bool)
        is_stream[list(by_leader)] = True
        lengths[is_stream] = [len(paths.lengths) for paths in by_leader.values()]
        paths = np.arange(n_channels).repeat(lengths)
        paths[is_stream[paths]] = n_channels + np.arange(lengths[is_stream].sum())
        return Ragged.from_lengths(lengths, paths)

    def _route_latencies(self) -> tuple[list[Term], list[Floats]]:
        """Terms, and the multiple of each on each channel's route, and then on each of the `stream_paths`."""
        resources, leader = self.resources, self.messages.leader
        paths = resources.channel_routes
        if resources.stream_paths:
            paths = Ragged.concatenate([paths, *resources.stream_paths.values()])
            leader = np.append(leader, np.full(len(paths.lengths) - len(leader), -1))
        streams = np.flatnonzero(leader == np.arange(len(leader)))
        held = paths.take(streams)
        on_routes: dict[Term, np.ndarray] = {}
        for k in np.unique(resources.kinds.level).tolist():
            name, fixed = self.machine.levels[k].name, resources.fixed_latency(k)
            per_link = {Term(name, "latency"): (resources.kinds.level == k) & np.isnan(fixed)}
            if not np.isnan(fixed).all():
                per_link[Term(name, "fixed latency")] = np.nan_to_num(fixed)
                if self._traits.protocols:
                    per_link[Term(name, "protocol latency")] = ~np.isnan(fixed)
            for term, multiples in per_link.items():
                on_routes[term] = paths.sums(multiples)
                # A step in a switch waits for each tier's slowest link up and then down, not for all of them.
                slowest = np.zeros((len(streams), resources.kinds.tier.max() + 1))
                np.maximum.at(
                    slowest, (held.owners, resources.kinds.tier[held.values]), multiples[held.values]
                )
                on_routes[term][streams] = 2 * slowest.sum(axis=1)
            if name in self._traits.ramps:
                ramps = paths.sums(resources.kinds.level == k).clip(max=1)
                # A step on routers has the ramp of each level that it holds, whichever path is the slowest.
                n_paths = [len(each.lengths) for each in resources.stream_paths.values()]
                ramps[len(leader) - sum(n_paths) :] = ramps[list(resources.stream_paths)].repeat(n_paths)
                on_routes[Term(name, "ramp")] = ramps
        return list(on_routes), list(on_routes.values())

    def _step_stages(self, schedule: Schedule, first_row: int) -> Ints:
        steps = np.flatnonzero(schedule.kind > Kind.RECEIVE)
        kind, amount = schedule.kind[steps], schedule.amount[steps]
        memory = np.where((kind == Kind.LOAD) | (kind == Kind.STORE), schedule.peer[steps], -1)
        rows, first = number_keys(amount.astype(np.int64) << 32 | (memory + 1) << 8 | kind)
        self.of_step[steps] = first_row + rows
        kind, amount, memory = kind[first], amount[first], memory[first]
        classes, vectors = self._new_classes(len(first))
        owner_of_unit = np.array([_delay_owner(unit.quantity) for unit in self.amounts.units])
        waits_for, is_delay = owner_of_unit[self.amounts.unit[amount]], kind == Kind.DELAY
        by_term = {
            Term(owner, "delay"): is_delay & (waits_for == owner) for owner in ("launch", "late", "compute")
        }
        by_term[Term("reduce", "bandwidth")] = (kind == Kind.REDUCE) & self._reduces_apart
        by_term[Term("compute", "bandwidth")] = kind == Kind.COMPUTE
        for term, chosen in by_term.items():
            self._add_amounts(vectors[chosen], term, amount[chosen])
        for index, name in enumerate(schedule.memories):
            self._vectors.add(vectors[memory == index], Term(name, "latency"), 1.0)
            if name != HOST and not self.machine.memories[name].shared:
                self._add_amounts(vectors[memory == index], Term(name, "bandwidth"), amount[memory == index])
        stages = np.full((len(first), len(_STAGES)), -1, np.int32)
        stages[:, IN_LANE] = np.where((kind == Kind.COPY) | (kind == Kind.WAIT), -1, classes)
        return stages

    def _access_stages(
        self, schedule: Schedule, accesses: list[tuple[Ints, Ints]], before: list[Ints]
    ) -> list[Ints]:
        """Each access to a shared memory is a flow, and so has a row of its own."""
        stages, row = [], sum(map(len, before))
        for steps, routes in accesses:
            stages.append(before[1][self.of_step[steps] - len(before[0])])
            self.of_step[steps] = rows = row + np.arange(len(steps))
            rounds = _access_rounds(schedule, steps, self.messages.of_step[steps])
            flows = Flows.of(routes, schedule.amount[steps], rounds, schedule.repeats[steps], False)
            self._add_flows(flows, rows, SHARED_ACCESS, np.arange(len(steps)))
            row += len(steps)
        return stages

    def _add_flows(self, flows: Flows, rows: Ints, stage: int, flow_of_row: Ints) -> None:
        self._flow_cells.append((rows, stage, sum(len(part.route) for part in self._flows) + flow_of_row))
        self._flows.append(flows)

    def _price_flows(self) -> None:
        """A flow takes as long as the slowest kind of resource on its route needs for the whole round."""
        flows, terms = self.flows, list(self.resources.terms)
        loads, self.totals = count_loads(flows, self.resources, self.amounts, self.contended)
        self.busy_totals = self.totals
        if self.resources.is_hashed and not self._traits.draws_routes:
            loads, self.busy_totals = self._loads_with_collisions()
        columns, unit = list(loads), self.amounts.unit[flows.amount]
        if flows.is_slot.any():
            assert self.buffer is not None
            terms.append(Term(self.buffer.name, "slot bandwidth"))
            columns.append(self.amounts.count[flows.amount] * flows.is_slot)
        kinds, first = number_rows([unit, *columns])
        distinct = np.array([column[first] for column in columns]).reshape(len(terms), len(first)).T
        lengths = np.count_nonzero(distinct, axis=1)
        classes = np.where(lengths > 0, self._n_classes + np.arange(len(first)), -1)
        self._lengths.append(lengths)
        of_class, of_term = np.nonzero(distinct)
        vectors = self._vectors.new_rows(len(of_class))
        for index, term in enumerate(terms):
            chosen = of_class[of_term == index]
            self._vectors.add(vectors[of_term == index], term, distinct[chosen, index], unit[first[chosen]])
        for rows, column, indices in self._flow_cells:
            self.stages[rows, column] = classes[kinds[indices]]

    def _loads_with_collisions(self) -> tuple[Floats, Floats]:
        flows, amounts, resources = self.flows, self.amounts, self.resources
        sizes = (amounts.count * amounts.pieces[amounts.unit])[flows.amount]
        self.collisions = collisions = expected_collisions(
            flows, batches(flows, amounts), sizes, self.messages, resources, self.schedule.circulates
        )
        resources.uses = (uses := resources.uses) * collisions.on_links
        totals = count_loads(flows, resources, amounts, shared=True)[1]
        resources.uses = uses * collisions.on_paths
        return count_loads(flows, resources, amounts, shared=True)[0], totals

    def _new_classes(self, count: int, lengths: Ints | int = 1) -> tuple[Ints, Ints]:
        """Classes of so many vectors each, and those vectors."""
        first = self._n_classes
        self._lengths.append(np.full(count, lengths, np.int64))
        return first + np.arange(count), self._vectors.new_rows(int(self._lengths[-1].sum()))

    @property
    def _n_classes(self) -> int:
        return sum(map(len, self._lengths))

    def _add_amounts(self, vectors: Ints, term: Term, amount: Ints) -> None:
        self._vectors.add(vectors, term, self.amounts.count[amount], self.amounts.unit[amount])


def _delay_owner(quantity: str) -> str:
    if quantity == LAUNCH:
        return "launch"
    return "late" if quantity.partition(".")[0] == "late" else "compute"


def _reduces_in_several_lanes(schedule: Schedule) -> bool:
    steps = np.flatnonzero(schedule.kind == Kind.REDUCE)
    rank = schedule.rank[steps]
    return len(number_rows((rank, schedule.lane[steps]))[1]) > len(number_keys(rank)[1])


def _access_rounds(schedule: Schedule, steps: Ints, after: Ints) -> Ints:
    """Accesses that follow one another in a lane, with no message between, do not meet."""
    turn = _turns(schedule, steps, after)
    return np.where(turn == 0, 3 * after + 2, -1 - 2 * number_rows((after, turn))[0])


def _read_rounds(schedule: Schedule, message_of_step: Ints, rounds: Ints) -> Ints:
    """Nor do the reads of one round's messages in a lane. Their numbers are apart from the accesses'."""
    steps = np.flatnonzero(schedule.kind == Kind.RECEIVE)
    messages, reads = message_of_step[steps], rounds.copy()
    turn = _turns(schedule, steps, rounds[messages])
    reads[messages] = np.where(turn == 0, rounds[messages], -2 - 2 * number_rows((rounds[messages], turn))[0])
    return reads


def _turns(schedule: Schedule, steps: Ints, rounds: Ints) -> Ints:
    """For each of some steps, how many of them come before it in its lane and its round."""
    run, _ = number_rows((schedule.rank[steps], schedule.lane[steps], rounds))
    turn = np.empty(len(steps), np.int64)
    turn[np.argsort(run, kind="stable")] = count_up(np.bincount(run))[1]
    return turn
