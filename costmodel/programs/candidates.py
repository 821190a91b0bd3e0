"""The candidates for running a collective that a study's `algorithm` and `protocol` settings stand for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from costmodel.inputs.expressions import Expr, name, number
from costmodel.inputs.fields import read_choice, read_whole
from costmodel.machines import Machine
from costmodel.machines.library import ESTIMATE, FRAMEWORK_WIRES, LOW_LATENCY, WIRES, Library
from costmodel.programs.collective import Call
from costmodel.programs.grids import with_axis_bandwidths
from costmodel.programs.library.estimates import Estimates
from costmodel.programs.library.frameworks import all_reduce_estimate, framework_configs, framework_parameters
from costmodel.programs.library.kernels import KernelConfig, kernel_configs
from costmodel.programs.library.parameters import kernel_parameters
from costmodel.programs.library.spread import Spread
from costmodel.programs.operations import Transport
from costmodel.programs.sites import on_sites, speeds_of
from costmodel.programs.transports import capped_transport, carries, combined, protocol_parameters
from costmodel.studies.work import AUTO
from schedules.algorithm import Algorithm
from schedules.algorithms import built_in, by_name
from schedules.collectives import ROUTED
from schedules.errors import NotApplicable

DEPTHS = (1, 2, 4, 8, 16, 32, 64)  # The numbers of chunks that `auto` may try.
_ON_ONE_RAIL = {"multi_ring": "ring", "multi_tree": "double_binary_tree"}


class Candidate(NamedTuple):
    """An algorithm and a protocol for a collective.

    `call` has its chunks, and `estimate` and `depth` become its job's.
    """

    algorithm: Algorithm
    call: Call
    transport: Transport | None = None
    borrows: bool = False  # Whether the protocol was meant for another algorithm or collective.
    estimate: Expr | None = None
    depth: int = 1


class Candidates(NamedTuple):
    """`skipped` names the algorithms left out for their size, and `reason` says why none is `eligible`."""

    eligible: list[Candidate]
    skipped: list[str]
    reason: str


def candidates(
    work: Call,
    named: Algorithm | None,
    settings: Mapping[str, Any],
    definitions: Mapping[str, Expr],
    local_names: Mapping[str, Expr],
) -> Candidates:
    """What to try for a lone collective, or an operation of a program. With no `named` algorithm, `auto`.

    `local_names` has what `n_ranks`, `n_nodes`, `itemsize`, `size` and `n_elem` mean for an operation of a
    program. For a lone collective it is empty, as `definitions` has them.
    """
    machine = work.machine
    protocol = read_protocol(work.protocol or settings.get("protocol") or AUTO, machine)
    framework = protocol if protocol in FRAMEWORK_WIRES and protocol not in machine.protocols else None
    wire = None if framework or protocol == AUTO else protocol
    has_chunks = not work.tries_depths and (
        settings.get("chunks") not in (None, AUTO) or work.requests[0].chunks > 1
    )
    max_messages = read_whole(settings.get("max_messages", 2**62), "max_messages", 0)
    speeds = partial(speeds_of, machine, settings, definitions)
    if named is None or named.needs_grid:
        work = with_axis_bandwidths(work, speeds)
    if named and named.sees_links:
        work = on_sites(work, named, speeds())

    eligible, skipped, reason = [], [], f"no algorithm applies to this {work.requests[0].collective}"
    for algorithm in [named, *named.variants] if named else [None]:
        try:
            if algorithm:
                work.check(algorithm)
        except NotApplicable as error:
            reason = str(error) if algorithm is named else reason
            continue
        query = _Query(work, algorithm, wire, framework, has_chunks, definitions, local_names)
        for candidate in query.of_library(machine.library) if machine.library else query.of_built_ins():
            if named or candidate.call.messages(candidate.algorithm) <= max_messages:
                eligible.append(candidate)
            else:
                skipped.append(candidate.algorithm.name)
                reason = f"every algorithm sends more than max_messages, {max_messages:,}"
    tried = {candidate.algorithm.name for candidate in eligible} if not machine.library else set()
    return Candidates(
        eligible, [a for a in dict.fromkeys(skipped) if a not in tried], "" if eligible else reason
    )


def _is_estimated(library: Library, spread: Spread) -> bool:
    """The bytes of a reshard are not known here, so its protocol is the faster one."""
    return library.choice == ESTIMATE and spread.size != number(0)


def read_protocol(value: object, machine: Machine) -> str:
    """Any machine takes the frameworks' protocols, as a wish that is met where there is such a kernel."""
    known = (AUTO, *(WIRES if machine.library else ()), *machine.protocols, *FRAMEWORK_WIRES)
    return read_choice(value, "protocol", dict.fromkeys(known))


@dataclass(frozen=True)
class _Query:
    """`framework` is the one of `FRAMEWORK_WIRES` that was asked for, and `protocol` any other."""

    work: Call
    named: Algorithm | None
    protocol: str | None
    framework: str | None
    has_chunks: bool
    definitions: Mapping[str, Expr]
    local_names: Mapping[str, Expr]

    @property
    def collective(self) -> str:
        return self.work.requests[0].collective

    def of_built_ins(self) -> Iterator[Candidate]:
        """Each algorithm at a few depths, on each of the machine's protocols that carries it."""
        for algorithm in [self.named] if self.named else self._applicable():
            borrows = not self._is_carried(algorithm)
            transports = [
                self._protocol_transport(protocol, algorithm, borrows) if protocol else None
                for protocol in self._protocols(algorithm)
            ]
            for depth in self._depths(algorithm):
                call = self.work.in_chunks(depth) if depth > 1 else self.work
                for transport in transports:
                    yield Candidate(algorithm, call, transport, borrows, depth=depth)

    def _protocol_transport(self, protocol: str, algorithm: Algorithm, borrows: bool) -> Transport:
        emulated = algorithm if self.work.machine.protocols[protocol].emulates and not borrows else None
        return capped_transport(self.work, protocol, self._parameters(protocol), emulated)

    def of_library(self, library: Library) -> Iterator[Candidate]:
        """The frameworks' kernels where they apply, and NCCL's. A large all-reduce falls back on NCCL."""
        size = number(0) if self.collective == "barrier" else self.local_names.get("size", name("size"))
        spread = Spread.of(self.work, size)
        own = list(self._of_frameworks(library, spread))
        if own and (self.named or self.collective in ROUTED):
            return iter(own)
        return chain(own, self._of_nccl(library, spread))

    def _of_frameworks(self, library: Library, spread: Spread) -> Iterator[Candidate]:
        """An expert exchange takes them by default, and an all-reduce on request."""
        is_requested = self.framework or (self.named and self.named.is_on_request)
        if self.protocol in WIRES or not (is_requested or self.collective in ROUTED):
            return
        configs = [c for c in framework_configs(library, spread) if self.named in (None, c.algorithm)]
        on_the_wire = [config for config in configs if self.framework in (None, config.wire)]
        rivals_nccl = self.collective not in ROUTED and _is_estimated(library, spread)
        for config in on_the_wire or (configs if self.collective in ROUTED else []):
            call = self.work if self.has_chunks else self.work.in_chunks(config.chunks)
            transport = self._adjusted(config, framework_parameters(spread, config))
            estimate = all_reduce_estimate(spread, config) if rivals_nccl else None
            yield Candidate(config.algorithm, call, transport, False, estimate)

    def _of_nccl(self, library: Library, spread: Spread) -> Iterator[Candidate]:
        """The library's own kernels. Any other algorithm borrows the protocols of its first."""
        configs = [config for config in kernel_configs(library, spread) if self._has_protocol(config)]
        matching = [
            config for config in configs if self._is_named(config) and self.work.can_run(config.algorithm)
        ]
        matching = [config for config in matching if config.is_usual] or matching
        estimates = Estimates(spread, library) if _is_estimated(library, spread) else None
        for config in matching:
            call = self.work if self.has_chunks else self.work.in_chunks(config.chunks)
            estimate = estimates.of(config.kernel, config.wire) if estimates else None
            yield Candidate(config.algorithm, call, self._transport(config, spread, library), False, estimate)
        if self.named and not matching:
            for config in configs:
                if config.kernel == configs[0].kernel and (config.is_usual or self.protocol):
                    yield Candidate(self.named, self.work, self._transport(config, spread, library), True)

    def _is_named(self, config: KernelConfig) -> bool:
        """A plain ring or tree means the library's own, on every rail."""
        if self.named is None or self.named is config.algorithm:
            return True
        if config.kernel == "nvls":  # The group has one node.
            return self.named.name in ("nvls_tree", "nvls_sharp")
        if config.algorithm.name == "ring":  # The group has one rail.
            return self.named.name == "multi_ring"
        return self.named.name == _ON_ONE_RAIL.get(config.algorithm.name)

    def _has_protocol(self, config: KernelConfig) -> bool:
        """Whether it is the protocol asked for. One of the machine's stands for the one that it adjusts.

        With `auto`, that protocol also picks the algorithms, unless it does not carry this collective.
        """
        if self.protocol is None or self.protocol in WIRES:
            return self.protocol in (None, config.wire)
        protocol = self.work.machine.protocols[self.protocol]
        is_other = self.named is not None or not carries(protocol, None, self.collective)
        return protocol.adjusts in (None, config.wire) and (
            is_other or self.protocol in self._adjusting(config)
        )

    def _adjusting(self, config: KernelConfig) -> list[str]:
        names = {config.algorithm.name, _ON_ONE_RAIL.get(config.algorithm.name, "")}
        return [
            protocol.name
            for protocol in self.work.machine.protocols.values()
            if protocol.adjusts in (None, config.wire)
            and any(carries(protocol, a, self.collective) for a in names)
        ]

    def _transport(self, config: KernelConfig, spread: Spread, library: Library) -> Transport:
        return self._adjusted(config, kernel_parameters(spread, config.kernel, config.wire, library))

    def _adjusted(self, config: KernelConfig, parameters: dict[str, Expr]) -> Transport:
        for protocol in self._adjusting(config):
            parameters = combined(parameters, self._parameters(protocol))
        return capped_transport(self.work, config.wire, parameters)

    def _parameters(self, protocol: str) -> dict[str, Expr]:
        return protocol_parameters(self.work.machine, protocol, self.definitions, self.local_names)

    def _applicable(self) -> list[Algorithm]:
        """The built-ins that take the call and, if any does, the machine's protocols."""
        work, allowed = self.work, self.work.machine.auto.algorithms
        on_request = [by_name()["one_shot"]] if self.framework == LOW_LATENCY else []
        runnable = [
            algorithm
            for algorithm in (*built_in().values(), *on_request)
            if (allowed is None or algorithm.name in allowed)
            and not (algorithm.is_redundant and all(map(algorithm.is_redundant, work.requests)))
            and work.can_run(algorithm)
        ]
        return [algorithm for algorithm in runnable if self._is_carried(algorithm)] or runnable

    def _depths(self, algorithm: Algorithm) -> list[int]:
        work = self.work
        if (self.named and not work.tries_depths) or self.has_chunks or not algorithm.pipelined:
            return [1]
        if self.collective == "barrier" or work.requests[0].group.size == 1:
            return [1]
        if algorithm.gains_from_chunks and not any(map(algorithm.gains_from_chunks, work.requests)):
            return [1]
        most = work.machine.auto.max_chunks or DEPTHS[-1]
        return [*(depth for depth in DEPTHS if depth < most), min(most, DEPTHS[-1])]

    def _protocols(self, algorithm: Algorithm) -> list[str | None]:
        """An algorithm that no protocol lists is tried on all that carry the collective."""
        if self.protocol:
            return [self.protocol]
        protocols = self._carriers(algorithm.name) or self._carriers(None) or self.work.machine.protocols
        return [*protocols] if protocols else [None]

    def _is_carried(self, algorithm: Algorithm) -> bool:
        """Whether the protocols that it is priced on are meant for it, rather than borrowed."""
        return set(self._protocols(algorithm)) <= {*self._carriers(algorithm.name), None}

    def _carriers(self, algorithm: str | None) -> list[str]:
        protocols = self.work.machine.protocols.values()
        return [protocol.name for protocol in protocols if carries(protocol, algorithm, self.collective)]
