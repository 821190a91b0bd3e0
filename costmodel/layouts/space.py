"""The layouts that a training job may take on some GPUs.

A *split* divides the GPUs among tp, cp, pp, dp and ep. An *arrangement* is a split with a value for each of
the *options*, which are the other keys that change the step's program. It is compiled once, and then serves
all its *layouts*, which differ only in micro_batch, interleave, recompute and zero.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from costmodel.machines import Machine
from costmodel.studies.training import DEFAULT_ORDER, DISPATCHES, PP_INSIDE_DP, RECOMPUTE, TRAINING
from costmodel.studies.work import AUTO
from costmodel.workloads.transformer.layout import NUMERIC, JobLayout
from schedules.arrays import Ints, divisors
from schedules.errors import InputError

LEAST_CONTEXT = 1024  # The fewest tokens of a sequence on one rank, unless cp is given.
MAX_LAYOUTS = 3_000_000
_USUAL_NODE = 8


class Split(NamedTuple):
    tp: int
    pp: int
    dp: int
    cp: int
    ep: int


class Arrangement(NamedTuple):
    split: Split
    etp: int
    sequence_parallel: bool
    tp_overlap: bool
    dispatch: str
    ep_overlap: bool
    schedule: str
    order: str
    shard: int


OPTIONS = Arrangement._fields[1:]
SEARCHED = (*Split._fields, *NUMERIC, *OPTIONS)


class Space:
    """A key that is `given` takes only those values. `job` has the keys that are not searched."""

    def __init__(
        self, job: JobLayout, machine: Machine, gpus: int, given: Mapping[str, Sequence[Any]]
    ) -> None:
        self.job, self.machine, self.gpus, self.given = job, machine, gpus, given
        self._level_ranks = np.cumprod([level.size for level in machine.levels]).tolist()
        self.splits = self._every_split()
        self._logs = np.log2(np.array(self.splits).reshape(-1, len(Split._fields)))

    def arrangement(self, split: Split, like: Arrangement | None = None) -> Arrangement:
        """With the options of another where they apply, and else with those that are usually the fastest."""
        chosen: dict[str, Any] = {}
        for key in OPTIONS:
            values = self._values(key, split, chosen)
            is_kept = like is not None and self._is_chosen(like, key) and getattr(like, key) in values
            chosen[key] = getattr(like, key) if is_kept else values[0]
        return Arrangement(split, **chosen)

    def variants(self, arrangement: Arrangement) -> Iterator[Arrangement]:
        """Those that differ from it in one option."""
        split, chosen = arrangement.split, arrangement._asdict()
        for key in OPTIONS:
            values = self._values(key, split, chosen)
            if key == "etp":  # Only the next smaller and the next larger.
                at = (values := sorted(values)).index(arrangement.etp)
                values = values[max(at - 1, 0) : at + 2]
            for value in values:
                yield self.arrangement(split, arrangement._replace(**{key: value}))

    def every_arrangement(self, split: Split, keys: Iterable[str] = OPTIONS) -> list[Arrangement]:
        """With every value of some options."""
        rows: list[dict[str, Any]] = [{}]
        for key in OPTIONS:
            n_values = None if key in keys else 1
            rows = [row | {key: value} for row in rows for value in self._values(key, split, row)[:n_values]]
        return [Arrangement(split, **row) for row in rows]

    def neighbours(self, split: Split) -> Iterator[Split]:
        """The nearest splits with more or less of one axis, or with more of one and less of another."""
        steps = dict(zip(Split._fields, (self._logs - np.log2(split)).T, strict=True))
        moves = [sign * steps[key] > 0 for key in ("tp", "cp", "pp", "ep") for sign in (1, -1)]
        moves += [(steps[a] > 0) & (steps[b] < 0) for a, b in itertools.permutations(("tp", "cp", "pp"), 2)]
        return (self._nearest(split._asdict(), allowed) for allowed in moves if allowed.any())

    def starts(self) -> list[Split]:
        """A few splits from all over the space: shallow and deep pipelines, with a node's tp or none."""
        depths = [4**k for k in range(8) if 4**k <= max(split.pp for split in self.splits)]
        n_experts, domain = self.job.model.experts, self._level_ranks[0]
        widths = [(1, min(n_experts, domain)), (_USUAL_NODE, min(n_experts, 8 * domain))]
        wishes = ({"tp": tp, "cp": 1, "pp": pp, "ep": ep} for pp in depths for tp, ep in widths)
        return list(dict.fromkeys(self._nearest(wish, np.ones(len(self.splits), bool)) for wish in wishes))

    def layouts(self, arrangements: Sequence[Arrangement]) -> pd.DataFrame:
        """A row for each valid layout, with the `SEARCHED` keys. The index is into `arrangements`."""
        names, layers = (*Split._fields, *OPTIONS), self.job.model.layers
        columns = zip(*((*each.split, *each[1:]) for each in arrangements), strict=True)
        rows = _Rows(self.given, dict(zip(names, map(np.array, columns), strict=True)))

        def batches(dp: Ints, micro_batch: Ints, **_: Ints) -> Any:
            return self.job.global_batch / (dp * micro_batch)

        def shards(zero: Ints, dp: Ints, cp: Ints, shard: Ints, **_: Ints) -> Any:
            return np.where(zero == 0, shard == dp * cp, dp * cp > 1)

        def interleaves(pp: Ints, interleave: Ints, **keys: Ints) -> Any:
            """More chunks gain something only if they are shorter. The loss may count as a layer."""
            chunks, fewer = pp * interleave, pp * np.maximum(interleave - 1, 1)
            is_shorter = [np.ceil(n / chunks) < np.ceil(n / fewer) for n in (layers, layers + 1)]
            return (interleave == 1) | ((pp > 1) & (batches(**keys) % pp == 0) & np.any(is_shorter, axis=0))

        rows.widen("micro_batch", divisors(self.job.global_batch), valid=lambda **k: batches(**k) % 1 == 0)
        rows.widen("zero", range(4), useful=shards)
        rows.widen("interleave", range(1, layers // 2 + 2), useful=interleaves)
        rows.widen("recompute", range(3))
        table = pd.DataFrame({key: rows.columns[key] for key in SEARCHED}, rows.origins)
        return table[self._keep_the_rules(rows.columns)]

    def common_fault(self) -> str:
        """A rule that the given keys break however the GPUs are split. Empty if there is none."""
        columns = self._candidate_splits()
        if not len(columns["tp"]):
            return ""
        first = replace(self.job, **{key: column[0].item() for key, column in columns.items()})
        faults = replace(self.job, **columns).faults()
        return next((text.format(first) for is_broken, text in faults if np.all(is_broken)), "")

    def _every_split(self) -> list[Split]:
        candidates = self._candidate_splits()
        is_valid = self._keep_the_rules(candidates)
        columns = (candidates[key][is_valid].tolist() for key in Split._fields)
        return list(dict.fromkeys(map(Split._make, zip(*columns, strict=True))))

    def _candidate_splits(self) -> dict[str, Any]:
        """A row for each split that uses all the GPUs, with each value of the other keys that are given."""
        job, gpus, rows = self.job, self.gpus, _Rows(self.given, {})
        rows.widen("tp", divisors(math.gcd(gpus, job.model.heads)))
        rows.widen("cp", [cp for cp in divisors(gpus) if cp == 1 or job.seq >= cp * LEAST_CONTEXT])
        rows.widen("pp", divisors(gpus), valid=lambda tp, cp, pp: gpus % (tp * cp * pp) == 0)
        rows.widen("dp", divisors(gpus), valid=lambda tp, cp, pp, dp: tp * cp * pp * dp == gpus)
        rows.widen("ep", divisors(job.model.experts), valid=lambda pp, ep, **_: gpus // pp % ep == 0)
        for key in self.given.keys() - rows.columns.keys():  # A split must allow some value of each.
            rows.widen(key, ())
        return rows.columns

    def _keep_the_rules(self, columns: Mapping[str, Any]) -> np.ndarray:
        is_broken = np.zeros(len(columns["tp"]), bool)
        for breaks_this_rule, _ in replace(self.job, **columns).faults():
            is_broken |= breaks_this_rule
        return ~is_broken

    def _nearest(self, wish: Mapping[str, int], allowed: np.ndarray) -> Split:
        """By the ratios of the sizes. dp takes what is left, so it does not count."""
        keys = [key for key in wish if key != "dp"]
        logs = self._logs[:, [Split._fields.index(key) for key in keys]]
        distances = np.abs(logs - np.log2([wish[key] for key in keys])).sum(axis=1)
        return self.splits[np.argmin(np.where(allowed, distances, np.inf))]

    def _is_chosen(self, arrangement: Arrangement, key: str) -> bool:
        """Whether it had a choice, and did not take the first value."""
        return bool(
            getattr(arrangement, key) != self._values(key, arrangement.split, arrangement._asdict())[0]
        )

    def _values(self, key: str, split: Split, chosen: Mapping[str, Any]) -> Sequence[Any]:
        """Those of an option, given the ones before it. The first is usually the fastest."""
        if key in self.given:
            return self.given[key]
        tp, pp, dp, cp, ep = split
        match key:
            case "etp":
                return self._expert_tps(split)
            case "sequence_parallel":  # It costs no more bytes and saves memory.
                return [tp > 1 and self.job.seq % (tp * cp) == 0]
            case "tp_overlap":
                return [True, False] if tp > 1 and chosen["sequence_parallel"] else [False]
            case "dispatch":
                return DISPATCHES if ep > 1 else [AUTO]
            case "ep_overlap":
                crosses_domains = ep * chosen["etp"] > self._level_ranks[0]
                return [crosses_domains, not crosses_domains] if ep > 1 else [False]
            case "schedule":  # gpipe is never faster than 1f1b, and holds more.
                return ["1f1b", "zero_bubble", "dualpipe"] if pp > 1 else ["1f1b"]
            case "order":
                return [DEFAULT_ORDER, PP_INSIDE_DP] if pp > 1 and dp > 1 else [DEFAULT_ORDER]
        # A shard is all the copies, a quarter of them, or those in one node, rack or datacentre.
        limits = [cp * dp, cp * dp // 4, *(n_ranks // tp for n_ranks in self._level_ranks)]
        shards = (max(size for size in divisors(cp * dp) if size <= n) for n in limits if n >= 1)
        return [size for size in dict.fromkeys(shards) if size > 1] or [1]

    def _expert_tps(self, split: Split) -> list[int]:
        """With ep, the smallest comes first: narrow GEMMs are slow, and pooling tokens takes time."""
        routing, largest = self.job.model.routing, split.tp * split.cp * split.dp // split.ep
        if routing is None:
            return [split.tp]
        sizes = [n for n in divisors(math.gcd(largest, routing.ffn)) if n <= max(split.tp, _USUAL_NODE)]
        default = math.gcd(split.tp, largest)
        return list(dict.fromkeys([*sizes, default] if split.ep > 1 else [default, *sizes]))


def keys_of(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row of a table of layouts as plain values, with `recompute` as a word."""
    keys = {key: np.asarray(row[key]).item() for key in SEARCHED}
    return keys if isinstance(keys["recompute"], str) else keys | {"recompute": RECOMPUTE[keys["recompute"]]}


def settings_of(row: Mapping[str, Any]) -> dict[str, Any]:
    """The same as a study's settings."""
    return {f"{TRAINING}.{key}": value for key, value in keys_of(row).items()}


def layout_of(job: JobLayout, row: Mapping[str, Any]) -> JobLayout:
    keys = keys_of(row)
    keys["recompute"] = RECOMPUTE.index(keys["recompute"])
    return replace(job, **keys)


def telling_keys(layouts: Iterable[Mapping[str, Any]]) -> list[str]:
    """The keys to show of some layouts. One is left out if its value goes without saying in all of them."""
    telling = set[str]()
    for layout in layouts:
        usual = {
            "cp": 1,
            "ep": 1,
            "interleave": 1,
            "etp": layout["tp"],
            "sequence_parallel": layout["tp"] > 1,
        }
        usual |= {"tp_overlap": False, "dispatch": AUTO, "ep_overlap": False, "schedule": "1f1b"}
        usual |= {"order": DEFAULT_ORDER, "shard": layout["cp"] * layout["dp"]}
        telling.update(key for key in SEARCHED if key not in usual or layout[key] != usual[key])
    return [key for key in SEARCHED if key in telling]


def described(row: Mapping[str, Any]) -> str:
    """Such as "tp 8, pp 4, dp 2, micro_batch 1, recompute none, zero 1"."""
    keys = keys_of(row)
    return ", ".join(f"{key} {str(keys[key]).lower()}" for key in telling_keys([keys]))


class _Rows:
    """A table that grows by one key at a time. `origins` has the first row that each comes from."""

    def __init__(self, given: Mapping[str, Sequence[Any]], columns: dict[str, np.ndarray]) -> None:
        self._given, self.columns = given, columns
        self.origins = np.arange(max(map(len, columns.values()), default=1))

    def widen(
        self,
        key: str,
        values: Iterable[Any],
        valid: Callable[..., Any] = lambda **_: True,
        useful: Callable[..., Any] = lambda **_: True,
    ) -> None:
        """Pair each row with each value that is valid, and either useful or given."""
        array = np.array(self._given[key] if key in self._given else list(values))
        pairs = {name: column[:, None] for name, column in self.columns.items()} | {key: array}
        is_kept = valid(**pairs) & (key in self._given or useful(**pairs))
        rows, picks = np.nonzero(np.broadcast_to(is_kept, (len(self.origins), len(array))))
        if len(rows) > MAX_LAYOUTS:
            raise InputError(f"there are more than {MAX_LAYOUTS:,} layouts. Fix a key, such as training.cp.")
        self.columns = {name: column[rows] for name, column in self.columns.items()} | {key: array[picks]}
        self.origins = self.origins[rows]
