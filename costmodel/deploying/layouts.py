"""The layouts of a worker that a search tries, and the ways to share some GPUs among workers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np

from costmodel.machines import Machine
from costmodel.studies.architecture import Architecture
from costmodel.workloads.transformer.serving.deployment import Workers, first_ranks
from schedules.arrays import Ints, divisors

Given = Mapping[str, Sequence[int]]  # The values that some fields of `Workers` are held to.

_STAGES = (1, 2, 4, 8, 16)
_TP_IN_AN_ATTENTION_GROUP = (1, 2, 4)
_MOST_WITHOUT_EP = 8  # Attention groups that split every expert by tensor must gather all their tokens.
_MOST_TP_ACROSS_NODES = 16  # On GPUs, whose nodes are joined by much slower links.
_MOST_SPLITS = 16


def worker_layouts(model: Architecture, machine: Machine, gpus: int, given: Given) -> list[Workers]:
    """Each has one worker. For a dense model, attention groups would only be workers in lockstep."""
    layouts = (Workers(1, *each) for each in _candidates(model, machine, gpus, given))
    return [each for each in dict.fromkeys(layouts) if each.ranks <= gpus and not any(each.faults(model))]


def _candidates(model: Architecture, machine: Machine, gpus: int, given: Given) -> Iterator[tuple[int, ...]]:
    sizes, domain = _stage_sizes(machine, gpus), machine.levels[0].size
    widest = max(domain, _MOST_TP_ACROSS_NODES) if machine.library else gpus
    for tp in given.get("tp", [each for each in divisors(model.heads) if each <= widest]):
        groups = [1]
        if model.routing and (tp in _TP_IN_AN_ATTENTION_GROUP or "tp" in given):
            groups += [size // tp for size in sizes if size % tp == 0 and size > tp]
        if "ep" in given:
            groups += [ep // tp for ep in given["ep"] if ep % tp == 0]
        for attention_dp in given.get("attention_dp", groups):
            ranks = tp * attention_dp
            is_narrow = attention_dp == 1 or ranks <= _MOST_WITHOUT_EP
            for ep in given.get("ep", (1, ranks) if is_narrow else (ranks,)):
                # A pipeline is for crossing slow links, or for a model that needs more ranks than tp can use.
                may_be_staged = attention_dp == 1 or ranks == domain
                for pp in given.get("pp", _STAGES if may_be_staged else (1,)):
                    yield tp, pp, ep, attention_dp


def _stage_sizes(machine: Machine, gpus: int) -> list[int]:
    """Powers of two, the innermost level with its halves, thirds and multiples, and all the GPUs."""
    domain, doublings = machine.levels[0].size, [2**k for k in range(gpus.bit_length())]
    parts = [domain // count for count in (2, 3) if domain % count == 0]
    powers = [size for size in doublings if size < domain or size % domain == 0]
    return sorted({*powers, *parts, *(domain * count for count in doublings), gpus})


@lru_cache(maxsize=4096)
def first_ranks_within(machine: Machine, ranks: int, start: int, gpus: int) -> Ints:
    """Of all the workers of so many `ranks` that fit from `start` on, placed as a deployment places them."""
    firsts = first_ranks(machine, Workers(max((gpus - start) // ranks, 0), ranks), start)
    return firsts[firsts + ranks <= gpus]


def splits(
    machine: Machine, decode: int, prefill: int, gpus: int, given: Given, of_prefill: Given
) -> Iterator[tuple[int, int, int]]:
    """For workers of so many ranks: the count of each kind, and the first rank of the last that prefills.

    Neither kind leaves room for one more of its own, unless its count is given.
    """
    firsts, by_counts = first_ranks_within(machine, decode, 0, gpus), {}
    for n_decode in given.get("workers", _spread_out(len(firsts))):
        if n_decode > len(firsts):
            continue
        others = first_ranks_within(machine, prefill, int(firsts[n_decode - 1]) + decode, gpus)
        for n_prefill in of_prefill.get("workers", [len(others)]):
            if 0 < n_prefill <= len(others):
                key = n_prefill, n_decode if "workers" in given or "workers" in of_prefill else 0
                by_counts[key] = n_decode, n_prefill, int(others[n_prefill - 1])
    return iter(by_counts.values())


def _spread_out(count: int) -> list[int]:
    """From 1 to `count`: all of a few, and of many some that lie closer near both ends."""
    if count <= 2 * _MOST_SPLITS:
        return list(range(1, count + 1))
    shares = np.sin(np.linspace(0, np.pi / 2, 2 * _MOST_SPLITS)) ** 2
    return np.unique(np.rint(1 + (count - 1) * shares).astype(int)).tolist()
