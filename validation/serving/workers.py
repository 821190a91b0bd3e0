"""Workers, as SimPy processes that run one step after another."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple

import simpy

from costmodel.workloads.transformer.serving.traffic import Pool, Step

Process = Generator[simpy.Event, Any, None]


@dataclass(eq=False, slots=True)
class Request:
    input_tokens: int
    output_tokens: int
    computed: int  # The tokens of the input that are in the cache.
    arrived: float
    generated: int = 0
    first_token: float = 0
    ended: float = 0


class Guessing(NamedTuple):
    """Speculative decoding."""

    tokens: int
    acceptance_rate: float
    random: Random

    def yielded(self) -> int:
        """The guesses up to the first wrong one, and one token more."""
        right = 0
        while right < self.tokens and self.random.random() < self.acceptance_rate:
            right += 1
        return right + 1


class _Chunk(NamedTuple):
    request: Request
    tokens: int


@dataclass
class _Group:
    """One of the batches that a worker runs in lockstep."""

    waiting: deque[Request] = field(default_factory=deque)
    running: list[Request] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.waiting) + len(self.running)


class Worker:
    """Continuous batching with chunked prefill: running requests first, and then others in their order.

    A worker that `only_prefills` lets a request go when it has its prompt.
    """

    def __init__(
        self, env: simpy.Environment, pool: Pool, guessing: Guessing, only_prefills: bool = False
    ) -> None:
        self._env, self._pool, self._guessing, self._only_prefills = env, pool, guessing, only_prefills
        self._groups = [_Group() for _ in range(int(pool.groups))]
        self._queue = deque[Request]()  # Those for which the cache has no room yet.
        self._answers: dict[Request, simpy.Event] = {}
        self._wake = env.event()
        env.process(self._run())

    def __len__(self) -> int:
        return len(self._answers)

    def serve(self, request: Request) -> simpy.Event:
        """The event is that of the request's leaving."""
        self._queue.append(request)
        self._answers[request] = self._env.event()
        if not self._wake.triggered:
            self._wake.succeed()
        return self._answers[request]

    def _run(self) -> Process:
        while True:
            if not self._answers:
                self._wake = self._env.event()
                yield self._wake
                yield self._env.timeout(0)  # For all that arrive at this moment.
            while self._queue and len(self._answers) - len(self._queue) < int(self._pool.capacity):
                min(self._groups, key=len).waiting.append(self._queue.popleft())
            yield from self._advance()

    def _advance(self) -> Process:
        batches = [self._scheduled(group) for group in self._groups]
        yield self._env.timeout(self._seconds(batches))
        for group, (decoding, chunks) in zip(self._groups, batches, strict=True):
            self._apply(decoding, chunks)
            for request in [each for each in group.running if self._has_ended(each)]:
                self._release(group, request)

    def _scheduled(self, group: _Group) -> tuple[list[Request], list[_Chunk]]:
        """The requests that decode in the next step, and the chunks of prompts."""
        while group.waiting and group.waiting[0].computed == group.waiting[0].input_tokens:
            group.running.append(request := group.waiting.popleft())  # Another worker has prefilled it.
            request.first_token = self._env.now
        decoding = [request for request in group.running if request.generated]
        prefilling = deque(request for request in group.running if not request.generated)
        room, chunks = int(self._pool.budget) - len(decoding) * (1 + self._guessing.tokens), []
        while room > 0 and (prefilling or group.waiting):
            if not prefilling:
                prefilling.append(group.waiting.popleft())
                group.running.append(prefilling[0])
            request = prefilling.popleft()
            chunks.append(_Chunk(request, min(request.input_tokens - request.computed, room)))
            room -= chunks[-1].tokens
        return decoding, chunks

    def _seconds(self, batches: Iterable[tuple[list[Request], list[_Chunk]]]) -> float:
        """The groups wait for each other, so the step is that of the slowest."""
        steps = [self._step(decoding, chunks) for decoding, chunks in batches if decoding or chunks]
        tokens = sum(step.tokens for step in steps)
        with_most_tokens = max(steps, key=lambda step: step.tokens)
        with_most_cached = max(steps, key=lambda step: step.sequences * step.context)
        slowest = {with_most_tokens, with_most_cached}
        return max(float(self._pool.time(step._replace(tokens=tokens))) for step in slowest)

    def _step(self, decoding: list[Request], chunks: list[_Chunk]) -> Step:
        context = sum(each.input_tokens + each.generated for each in decoding) / max(len(decoding), 1)
        step = Step(len(decoding) * (1 + self._guessing.tokens), len(decoding), context)
        if not chunks:
            return step
        # As equal chunks whose tokens see as many keys as these do.
        tokens = sum(chunk.tokens for chunk in chunks)
        chunk = sum(chunk.tokens**2 for chunk in chunks) / tokens
        past = sum(chunk.tokens * chunk.request.computed for chunk in chunks) / tokens
        return step._replace(tokens=step.tokens + tokens, prompt_tokens=tokens, chunk=chunk, past=past)

    def _apply(self, decoding: list[Request], chunks: list[_Chunk]) -> None:
        for request in decoding:
            request.generated += self._guessing.yielded() if self._guessing.tokens else 1
        for request, tokens in chunks:
            request.computed += tokens
            if request.computed == request.input_tokens:
                request.generated, request.first_token = 1, self._env.now

    def _has_ended(self, request: Request) -> bool:
        return request.generated >= (1 if self._only_prefills else request.output_tokens)

    def _release(self, group: _Group, request: Request) -> None:
        request.ended = self._env.now
        group.running.remove(request)
        self._answers.pop(request).succeed()


class StaticWorker(Worker):
    """It prefills a batch in one step, and answers all its requests when the last has ended."""

    def _advance(self) -> Process:
        for group in self._groups:
            group.running, group.waiting = list(group.waiting), deque()
        batch = [request for group in self._groups for request in group.running]
        chunks = [[_Chunk(r, r.input_tokens - r.computed) for r in group.running] for group in self._groups]
        yield self._env.timeout(self._seconds(([], each) for each in chunks))
        self._apply([], [chunk for each in chunks for chunk in each])
        while not all(map(self._has_ended, batch)):
            yield self._env.timeout(self._seconds((group.running, []) for group in self._groups))
            self._apply(batch, [])
        for group in self._groups:
            for request in list(group.running):
                self._release(group, request)
        yield self._env.timeout(0)  # For the requests that these answers set off.
        yield self._env.timeout(0)
