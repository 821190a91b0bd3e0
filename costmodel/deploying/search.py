"""Trying every deployment of a model on some GPUs, with the policies and steps that a study has."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from costmodel.deploying.layouts import Given, first_ranks_within, splits, worker_layouts
from costmodel.deploying.loads import RESULTS, Loads, Serving, Targets, best_loads
from costmodel.programs.design import Design
from costmodel.programs.job import Engine
from costmodel.programs.mix import Limit
from costmodel.studies.serving import OVERLAP, SERVING
from costmodel.sweeps.pareto import pareto_front
from costmodel.sweeps.serving import Curves, TimedDeployment
from costmodel.workloads.transformer.serving.continuous import continuous
from costmodel.workloads.transformer.serving.deployment import Deployment, Workers
from costmodel.workloads.transformer.serving.design import REQUEST_OVERHEAD
from costmodel.workloads.transformer.serving.disaggregated import Prefill, disaggregated
from costmodel.workloads.transformer.serving.static import static
from costmodel.workloads.transformer.serving.traffic import Pool, Service, Spent
from schedules.arrays import Floats

LAYOUT = (*Workers._fields, *(f"prefill.{key}" for key in Workers._fields), "overlap")
_NO_PREFILL = Workers(0)
_WIDEST_PREFILL = 32  # Ranks in a stage, unless the innermost level has more.
_WORTH_A_STAGE = 1.25  # The growth in the requests for each rank that makes a longer pipeline worth trying.
_SIMILAR = 0.03  # Prefill workers whose times differ by less than this share count as equally good.


class _Decoder(NamedTuple):
    workers: Workers  # As many as fit.
    pool: Pool
    cached: float  # The requests that one worker's caches hold.


class _Prefiller(NamedTuple):
    workers: Workers
    steps: Prefill
    has_room: bool  # Whether its caches hold all the prompts of a full step.


class Search:
    """`design` is ready to serve, on a machine with at least `gpus` ranks.

    `shortfalls` gains each layout that does not fit in memory.
    """

    def __init__(
        self, design: Design, engine: Engine, gpus: int, targets: Targets, given: Given, of_prefill: Given
    ) -> None:
        self._design, self._curves, self._gpus, self._targets = design, Curves(engine), gpus, targets
        self._given, self._of_prefill = given, of_prefill
        self._deployment: Deployment = design.settings[SERVING]
        self.layouts = worker_layouts(self._deployment.model, design.machine, gpus, given)
        self.shortfalls: dict[Workers, Limit] = {}
        timed = TimedDeployment(design, self._curves)
        self._traffic, self._overhead = timed.traffic, Spent.on(timed.number(REQUEST_OVERHEAD))
        self._decoders: dict[tuple[Workers, bool], _Decoder | None] = {}
        self._prefillers: dict[tuple[Workers, bool], _Prefiller | None] = {}
        self._transfers: dict[tuple[int, ...], float] = {}

    def run(self) -> Iterator[Loads]:
        """Each table has the columns of `LAYOUT` too."""
        is_given, overlaps = OVERLAP in self._design.settings, self._deployment.overlaps
        for overlap in (overlaps,) if is_given else (False, True):
            prefillers = self._best_prefillers(overlap)
            for layout in self.layouts:
                is_new = is_given or not overlap or self._can_overlap(layout)
                if not (decoder := self._decoder(layout, overlap)) or self._has_needless_stages(decoder):
                    continue
                if is_new and 0 in self._of_prefill.get("workers", [] if self._of_prefill else [0]):
                    yield from self._joint(decoder, overlap)
                partners = [each for each in prefillers if is_new or self._can_overlap(each.workers)]
                yield from self._separate(decoder, partners, overlap)

    def _can_overlap(self, layout: Workers) -> bool:
        """Where it may pay for reading the weights twice: the experts lie across slower links."""
        is_wide = layout.stage_ranks > self._design.machine.levels[0].size
        return layout.attention_dp > 1 and is_wide

    def _has_needless_stages(self, decoder: _Decoder) -> bool:
        """A longer pipeline is no faster. It only leaves more of each rank's memory to the cache."""
        layout = decoder.workers._replace(workers=1)
        if layout.pp == 1 or "pp" in self._given:
            return False
        shorter = self._decoder(layout._replace(pp=layout.pp // 2), False)
        return shorter is not None and decoder.pool.capacity < 2 * _WORTH_A_STAGE * shorter.pool.capacity

    def _timed(self, decode: Workers, prefill: Workers | None, overlap: bool) -> TimedDeployment:
        deployment = replace(self._deployment, decode=decode, prefill=prefill, overlaps=overlap)
        settings = {**self._design.settings, SERVING: deployment}
        return TimedDeployment(replace(self._design, settings=settings), self._curves)

    def _ranks(self, layout: Workers) -> np.ndarray:
        """Of as many workers as fit."""
        firsts = first_ranks_within(self._design.machine, layout.ranks, 0, self._gpus)
        return firsts[:, None] + np.arange(layout.ranks)

    def _decoder(self, layout: Workers, overlap: bool) -> _Decoder | None:
        if (key := (layout, overlap and layout.attention_dp > 1)) not in self._decoders:
            ranks = self._ranks(layout)
            workers = layout._replace(workers=len(ranks))
            timed, self._decoders[key] = self._timed(workers, None, overlap), None
            if shortfall := timed.shortfall(workers):
                self.shortfalls[layout] = shortfall
            else:
                self._decoders[key] = _Decoder(
                    workers, timed.pool(workers, ranks), timed.cached_requests(workers)
                )
        return self._decoders[key]

    def _prefiller(self, layout: Workers, overlap: bool) -> _Prefiller | None:
        if (key := (layout, overlap and layout.attention_dp > 1)) not in self._prefillers:
            timed, self._prefillers[key] = self._timed(Workers(), layout, overlap), None
            if not timed.shortfall(layout):
                steps = Prefill.of(self._traffic, pool := timed.pool(layout, self._ranks(layout)))
                if np.isfinite(steps.full + steps.lone):
                    self._prefillers[key] = _Prefiller(layout, steps, steps.batch < pool.capacity)
        return self._prefillers[key]

    def _best_prefillers(self, overlap: bool) -> list[_Prefiller]:
        """Those that no other beats in size, in time for a lone prompt, and in GPU time for each of many."""
        if self._deployment.is_static or not any(self._of_prefill.get("workers", [1])):
            return []
        layouts = worker_layouts(
            self._deployment.model, self._design.machine, self._gpus - 1, self._of_prefill
        )
        fitting: list[_Prefiller] = []
        for layout in layouts:
            # More stages, or a stage across more nodes, pay only where less does not fit.
            has_more_stages = any(
                each.workers._replace(pp=layout.pp) == layout and each.has_room for each in fitting
            )
            is_wide = bool(fitting) and layout.stage_ranks > max(
                self._design.machine.levels[0].size, _WIDEST_PREFILL
            )
            is_needless = (has_more_stages or is_wide) and self._of_prefill.keys() <= {"workers"}
            if not is_needless and (prefiller := self._prefiller(layout, overlap)):
                fitting.append(prefiller)
        if not fitting:
            return []
        merits = np.array([(w.ranks, steps.lone, steps.service * w.ranks) for w, steps, _ in fitting], float)
        order = np.argsort(merits[:, 2])
        distinct, first = np.unique(np.rint(np.log(merits[order]) / _SIMILAR), axis=0, return_index=True)
        return [fitting[index] for index in order[first[pareto_front(distinct)]]]

    def _joint(self, decoder: _Decoder, overlap: bool) -> Iterator[Loads]:
        most = decoder.workers.workers
        counts = [count for count in self._given.get("workers", [most]) if count <= most]
        if not counts:
            return
        pool = decoder.pool._replace(workers=_column(counts))

        def serving(clients: Floats) -> Mapping[str, Floats]:
            traffic = replace(self._traffic, concurrency=clients * pool.workers)
            is_static = self._deployment.is_static
            service = static(traffic, pool) if is_static else continuous(traffic, pool, self._overhead)
            return self._results(service, traffic.concurrency, pool.workers * decoder.workers.ranks)

        pairs = [(decoder.workers._replace(workers=count), _NO_PREFILL) for count in counts]
        yield self._loads(serving, np.full((len(counts), 1), pool.capacity), decoder, pairs, overlap)

    def _separate(
        self, decoder: _Decoder, prefillers: Sequence[_Prefiller], overlap: bool
    ) -> Iterator[Loads]:
        pairs, steps, transfers, layout = [], [], [], decoder.workers
        for workers, its_steps, _ in prefillers:
            for n_decode, n_prefill, last in splits(
                self._design.machine, layout.ranks, workers.ranks, self._gpus, self._given, self._of_prefill
            ):
                pairs.append((layout._replace(workers=n_decode), workers._replace(workers=n_prefill)))
                steps.append(its_steps)
                transfers.append(self._transfer(layout, workers, last))
        if not pairs:
            return
        prefill, transfer = Prefill(*map(_column, zip(*steps, strict=True))), _column(transfers)
        pool = decoder.pool._replace(workers=_column([decode.workers for decode, _ in pairs]))
        prefill_workers = _column([workers.workers for _, workers in pairs])
        gpus = _column([sum(each.workers * each.ranks for each in pair) for pair in pairs])

        def serving(clients: Floats) -> Mapping[str, Floats]:
            traffic = replace(self._traffic, concurrency=clients * pool.workers)
            service = disaggregated(traffic, pool, prefill, prefill_workers, transfer, self._overhead)
            return self._results(service, traffic.concurrency, gpus)

        most = pool.capacity + 2 * prefill.batch * prefill_workers / pool.workers
        yield self._loads(serving, most, decoder, pairs, overlap)

    def _transfer(self, decode: Workers, prefill: Workers, first_sender: int) -> float:
        """The seconds to send a request's cache. They depend on the ranks' counts and the levels crossed."""
        end, members = first_sender + prefill.ranks, self._design.machine.network.strides[1:]
        levels = [(end - 1 >= size, end - prefill.tp >= size) for size in members]
        key = (decode.tp, decode.pp, prefill.tp, prefill.pp, *(flag for pair in levels for flag in pair))
        if key not in self._transfers:
            transfer = self._timed(decode, prefill, False).transfer(
                np.arange(first_sender, end), np.arange(decode.ranks)
            )
            self._transfers[key] = float(transfer(self._traffic.input_tokens))
        return self._transfers[key]

    def _results(self, service: Service, concurrency: Floats, gpus: Floats) -> dict[str, Floats]:
        results = service.results(self._traffic, gpus) | {"concurrency": concurrency}
        return {key: np.broadcast_to(results[key], concurrency.shape) for key in RESULTS}

    def _loads(
        self,
        serving: Serving,
        most: Floats,
        decoder: _Decoder,
        pairs: Sequence[tuple[Workers, Workers]],
        overlap: bool,
    ) -> Loads:
        with np.errstate(all="ignore"):  # A step that cannot run takes forever.
            best, tried = best_loads(serving, most, self._targets)
        layouts = pd.DataFrame([(*decode, *prefill, overlap) for decode, prefill in pairs], columns=LAYOUT)
        about = {
            "gpus": [sum(each.workers * each.ranks for each in pair) for pair in pairs],
            "max_concurrency": layouts.workers * decoder.cached,
            "capacity": layouts.workers * decoder.pool.capacity,
        }
        tried = tried.assign(is_separate=pairs[0][1] is not _NO_PREFILL)
        return Loads(pd.concat([layouts, best, pd.DataFrame(about)], axis=1), tried)


def _column(values: Sequence[float]) -> Floats:
    return np.array(values, float)[:, None]
