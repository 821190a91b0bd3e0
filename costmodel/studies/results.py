"""The one table of results. Each is a column, and a name for metrics, constraints, `--where` and objectives.

To add one, add its entry. Its value is its `formula`; or else what `sweeps.pricing.FROM_THE_ENGINE` has under
its title; or else the field of that name in the engine's `Priced`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from costmodel.inputs.expressions import Expr, balanced, call, name, number
from costmodel.inputs.fields import Fields
from costmodel.inputs.units import ENERGY, NUMBER, RATE, SIZE, TIME, Dimension
from costmodel.machines import Machine
from costmodel.machines.energy import (
    ENERGY_J,
    IDLE_POWER,
    OPERATIONS,
    REDUCED,
    energy_parts,
    energy_settings,
    movers,
)
from costmodel.studies.goodput import MTBF, TOKENS, best_interval, goodput
from schedules.arrays import Ints
from schedules.collectives import ROUTED
from schedules.routing import Routing

PART_PREFIX = "time_s."  # Before the name of each part of a breakdown.
COMPUTE_TIME = "compute time"  # A design that knows how long its busiest rank computes defines this.
PARALLELISMS = ("tp", "cp", "ep", "pp", "dp")
# What a training step's design defines.
STEP_PARAMETERS, STEP_OPERATIONS, STEP_BYTES = "step parameters", "operations a token", "bytes held"
STEP_IDLE, STEP_DISPATCH = "idle ranks", "dispatched by"  # They differ among its alternatives.
KERNEL_PREFIX = "kernel: "  # Before the name of each rate and time of its roofline.
# What a serving deployment's design defines.
SERVING_GPUS, CACHE_BYTES, CACHED_REQUESTS = "serving ranks", "cache of a token", "requests cached"
HELD_BYTES, HELD_PARTS = "bytes served from", ("weights", "cache", "activations")
_TRAINS, _SERVES, _RUNS_A_MODEL = ("training",), ("serving",), ("training|serving",)
_SECONDS_A_DAY = 86_400
PERCENTILES = {"time_p5_s": 0.05, "time_p50_s": 0.5, "time_p95_s": 0.95}
_LATENCIES = {
    "ttft_s": "the mean time to a request's first token",
    "ttft_p90_s": "its 90th percentile",
    "ttft_p99_s": "its 99th percentile",
    "tpot_s": "a request's mean time for each later token",
    "tpot_p90_s": "its 90th percentile",
    "tpot_p99_s": "its 99th percentile",
}
LATENCY_PARTS = {
    "ttft_s.queue": "the part of ttft_s that is spent waiting",
    "ttft_s.prefill": "that of the request's own prefill",
    "ttft_s.transfer": "that of sending its cache",
    "ttft_s.burst": "what the opening burst adds, in a run of so many requests",
    "tpot_s.decode": "what tpot_s would be if no step had a prompt",
    "tpot_s.prefill": "what other requests' prompts add to it",
}
# The results that the pricer of a deployment gives.
SERVED = dict.fromkeys(_LATENCIES | LATENCY_PARTS, TIME) | {
    "tokens_per_s": RATE,
    "tokens_per_s_per_gpu": RATE,
}


class Subject(Protocol):
    """What an entry may ask of a `Design`."""

    @property
    def machine(self) -> Machine: ...
    @property
    def definitions(self) -> Mapping[str, Expr]: ...
    @property
    def settings(self) -> Mapping[str, Any]: ...
    @property
    def labels(self) -> Mapping[str, str]: ...
    @property
    def collective(self) -> str | None: ...
    @property
    def n_ranks(self) -> int: ...
    @property
    def groups(self) -> Sequence[Ints]: ...
    @property
    def chooses(self) -> bool: ...
    @property
    def alternatives(self) -> Sequence[Subject]: ...


class Result(NamedTuple):
    title: str  # Its name is this in lower case.
    meaning: str
    kind: Dimension | Literal["text", "flag"] = NUMBER
    shown: bool | Callable[[Subject], bool] = True  # Whether it is a default column for a design.
    needs: tuple[str, ...] = ()  # The keys without which a study does not have it. "a|b" is either.
    formula: Callable[..., Expr | None] | None = None  # Takes a design, and `part` in a family.
    detail: int = 0  # The `Detail` to ask the engine for.
    each: Callable[[Machine], Iterable[str]] | None = None  # For "time_s.PART": the values of PART.
    # "sampled" ones come from the samples of `uncertain`, and "checked" ones after a search has ended.
    stage: Literal["priced", "sampled", "checked"] = "priced"
    member: tuple[str, str] = ("", "")  # Such as ("time_s.PART", "launch").

    @property
    def dimension(self) -> Dimension:
        return NUMBER if isinstance(self.kind, str) else self.kind

    def __reduce__(self) -> tuple[Callable[..., Result], tuple[str, str]]:
        """A study can be pickled, whatever functions its results hold."""
        return _entry, (self.member[0] or self.title, self.member[1])


def parts_of_time(machine: Machine) -> list[str]:
    """Every part that a breakdown on a machine can have."""
    owners = [
        *(level.name for level in machine.levels),
        *machine.memories,
        *(["host"] if machine.host else []),
    ]
    pairs = [f"{owner}.{kind}" for owner in owners for kind in ("latency", "bandwidth")]
    return [*pairs, "reduce", "launch", "step", "late", "compute", "sharing"]


def _size(design: Subject) -> Expr:
    """A program has no one size, and so no bandwidth."""
    return {None: number(math.nan), "barrier": number(0)}.get(design.collective, name("size"))


def _algbw(design: Subject) -> Expr:
    # No bytes in no time is no bandwidth, rather than 0 / 0.
    return _size(design) / ((name("time_s") + call("==", _size(design), 0)) * 1e9)


def _busbw(design: Subject) -> Expr:
    n = design.n_ranks
    factors = {"all_reduce": 2 * (n - 1) / n, "broadcast": 1, "reduce": 1, "send_recv": 1}
    factor = factors.get(str(design.collective), (n - 1) / n)
    if design.collective in ROUTED:
        factor *= design.settings.get("top_k", Routing.top_k)
    return name("algbw_gbps") * factor if factor else 0 * _size(design)


def energy_of(design: Subject) -> dict[str, Expr]:
    """The parts that the design has energy parameters for. Every rank that takes part draws idle power."""
    is_idle = IDLE_POWER in design.definitions
    n_ranks = int(np.count_nonzero(np.bincount(np.concatenate(design.groups)))) if is_idle else 0
    return energy_parts(design.machine, design.definitions, n_ranks)


def _energy(design: Subject, part: str | None = None) -> Expr:
    """It is undefined where a point is infeasible, or the machine has no energy parameter."""
    parts = energy_of(design)
    terms = [expr for key, expr in parts.items() if part in (None, key)]
    return balanced("+", [*terms, 0 * name("time_s")]) if parts else number(math.nan)


def _computes(design: Subject) -> bool:
    return COMPUTE_TIME in design.definitions or not _is_not_training(design)


def _compute(design: Subject) -> Expr | None:
    if not _is_not_training(design):
        return None
    return name(COMPUTE_TIME) if _computes(design) else number(math.nan, TIME)


def _exposed(design: Subject) -> Expr:
    rest = name("time_s") - (_compute(design) or name("compute_s") + name("bubble_s"))
    return call("max", rest, number(0, TIME))


def _tokens_per_s(_: Subject) -> Expr:
    return name("training.seq") * name("training.global_batch") / name("time_s")


def _mfu(design: Subject) -> Expr:
    return _tokens_per_s(design) * name(STEP_OPERATIONS) / (name("training.gpus") * name("compute_rate"))


def _goodput(design: Subject) -> Expr:
    """With no `mtbf`, nothing fails."""
    return goodput() if MTBF in design.definitions else number(1)


def _interval(design: Subject) -> Expr:
    return best_interval() if MTBF in design.definitions else number(math.inf, TIME)


def _train_days(design: Subject) -> Expr:
    if TOKENS not in design.definitions:
        return number(math.nan)
    return name(TOKENS) / (_tokens_per_s(design) * _goodput(design) * number(_SECONDS_A_DAY, TIME))


def _leaves_gpus_idle(design: Subject) -> bool:
    counts = (each.definitions.get(STEP_IDLE, number(0)) for each in (design, *design.alternatives))
    return any(count.value for count in counts)


def _chooses_dispatch(design: Subject) -> bool:
    return any(other.labels[STEP_DISPATCH] != design.labels[STEP_DISPATCH] for other in design.alternatives)


def _idle_gpus(design: Subject) -> Expr:
    return name(STEP_IDLE) if STEP_IDLE in design.definitions else number(math.nan)


def _chosen_dispatch(design: Subject) -> Expr:
    return name(STEP_DISPATCH) if STEP_DISPATCH in design.labels else Expr("text", value="")


def _serves(design: Subject) -> bool:
    return SERVING_GPUS in design.definitions


def _runs_no_model(design: Subject) -> bool:
    return _is_not_training(design) and not _serves(design)


def _memory(design: Subject, part: str | None = None) -> Expr:
    if not _serves(design):
        return name(STEP_BYTES)
    return balanced("+", [name(f"{HELD_BYTES}.{each}") for each in HELD_PARTS if part in (None, each)])


def _energy_per_token(_: Subject) -> Expr:
    return name(ENERGY_J) / (name("tokens_per_s") * name("time_s"))


def _is_not_training(design: Subject) -> bool:
    return STEP_BYTES not in design.definitions


# In the order of the table's columns.
RESULTS = (
    Result("time_s", "seconds; infinite where the point is infeasible", TIME),
    Result("algbw_GBps", "size over time", shown=_runs_no_model, formula=_algbw),
    Result("busbw_GBps", "that times nccl-tests' factor", shown=_runs_no_model, formula=_busbw),
    Result("parameters", "the model's count", needs=_TRAINS, formula=lambda _: name(STEP_PARAMETERS)),
    *(Result(title, meaning, TIME, needs=_SERVES) for title, meaning in _LATENCIES.items()),
    Result(
        "tokens_per_s",
        "of the whole job; in serving, the output tokens",
        RATE,
        needs=_RUNS_A_MODEL,
        formula=lambda d: None if _serves(d) else _tokens_per_s(d),
    ),
    Result("tokens_per_s_per_gpu", "that, over the deployment's ranks", RATE, needs=_SERVES),
    Result("gpus", "the deployment's ranks", needs=_SERVES, formula=lambda _: name(SERVING_GPUS)),
    Result(
        "kv_bytes_per_token", "of the whole model", SIZE, needs=_SERVES, formula=lambda _: name(CACHE_BYTES)
    ),
    Result(
        "max_concurrency",
        "the requests that the caches hold",
        needs=_SERVES,
        formula=lambda _: name(CACHED_REQUESTS),
    ),
    Result("mfu", "the model's operations, as a share of compute_rate", needs=_TRAINS, formula=_mfu),
    Result("memory_bytes", "on the fullest rank", SIZE, needs=_RUNS_A_MODEL, formula=_memory),
    Result(
        "memory_bytes.PART",
        "its weights, cache or activations",
        SIZE,
        False,
        _SERVES,
        _memory,
        each=lambda _: HELD_PARTS,
    ),
    *(Result(title, meaning, TIME, False, _SERVES) for title, meaning in LATENCY_PARTS.items()),
    Result("compute_s", "how long the busiest rank computes", TIME, _computes, formula=_compute),
    Result("bubble_s", "how long it would wait if sending took no time", TIME, needs=_TRAINS),
    Result("exposed_s", "the rest of the time, which communication adds", TIME, _computes, formula=_exposed),
    Result(
        "exposed_s.KIND",
        "its part for tp, cp, ep, pp or dp",
        TIME,
        False,
        _TRAINS,
        each=lambda _: PARALLELISMS,
    ),
    Result(
        "goodput",
        "the share of a run's time that goes to steps that are kept",
        shown=lambda d: MTBF in d.definitions,
        needs=_TRAINS,
        formula=_goodput,
    ),
    Result(
        "checkpoint_interval_s",
        "the work between checkpoints that gives it",
        TIME,
        lambda d: MTBF in d.definitions,
        _TRAINS,
        _interval,
    ),
    Result(
        "train_days",
        "how long the run's tokens take",
        shown=lambda d: TOKENS in d.definitions,
        needs=_TRAINS,
        formula=_train_days,
    ),
    Result(
        "idle_gpus",
        "those left out so that no group straddles racks",
        shown=_leaves_gpus_idle,
        needs=_TRAINS,
        formula=_idle_gpus,
    ),
    Result(
        "chosen_dispatch",
        "the way to dispatch tokens that won",
        "text",
        _chooses_dispatch,
        _TRAINS,
        _chosen_dispatch,
    ),
    Result(
        "bound_s",
        "a time that no algorithm can beat",
        TIME,
        lambda d: "synthesized" in d.labels.get("algorithm", ""),
    ),
    Result("energy_J", "joules", ENERGY, lambda d: bool(energy_of(d)), formula=_energy),
    Result(
        "energy_per_token_J",
        "for each output token",
        ENERGY,
        lambda d: bool(energy_of(d)),
        _SERVES,
        _energy_per_token,
    ),
    Result("bottleneck", "what takes most of the longest path", "text", detail=1),
    Result("contended", "whether a link or a memory is shared", "flag"),
    Result(
        "feasible",
        "whether the design works and meets the constraints",
        "flag",
        formula=lambda _: call("<", name("time_s"), math.inf),
    ),
    Result("reason", "why it is infeasible", "text"),
    Result("error_estimate", "the relative error to expect; 0 where the time is exact", detail=1),
    Result("unconstrained_time_s", "the time, also where a constraint fails", TIME, needs=("constraints",)),
    Result(
        "chosen",
        "the algorithm that won",
        "text",
        lambda d: d.labels.get("algorithm") == "auto" and _runs_no_model(d),
    ),
    Result(
        "chosen_protocol",
        "its protocol",
        "text",
        lambda d: d.chooses and _runs_no_model(d) and bool(d.machine.protocols or d.machine.library),
    ),
    Result("chosen_chunks", "the pipeline depth at which `auto` found it fastest", shown=False),
    Result(
        "extrapolated",
        "whether the point is outside what the machine was fitted to",
        "flag",
        lambda d: bool(d.machine.measured),
    ),
    Result(PART_PREFIX + "PART", "one part of the longest path", TIME, False, detail=2, each=parts_of_time),
    Result("energy_J.PART", "one part of the energy", ENERGY, False, formula=_energy, each=energy_settings),
    Result("OWNER.bytes", "all that crossed its links, or was read and written", SIZE, False, each=movers),
    Result(REDUCED, "all the bytes that ranks added", SIZE, False),
    Result(OPERATIONS, "all the operations of a program's kernels", shown=False),
    *(
        Result(title, f"the time's {share:.0%} quantile", TIME, needs=("uncertain",), stage="sampled")
        for title, share in PERCENTILES.items()
    ),
    Result("win_rate", "the share of samples in which it is best", needs=("uncertain",), stage="sampled"),
    Result(
        "feasible_rate",
        "the share of samples in which it is feasible",
        needs=("uncertain", "constraints"),
        stage="sampled",
    ),
    Result("exact_time_s", "in optimize, the exact engine's time", TIME, False, stage="checked"),
    Result("event_time_s", "in optimize, the event engine's time", TIME, False, stage="checked"),
    Result("event_note", "why that was not simulated", "text", False, stage="checked"),
)


def results_on(machines: Sequence[Machine], fields: Fields) -> dict[str, Result]:
    """A study's results by name, with families such as "time_s.PART" expanded for all its machines."""
    results = []
    for result in RESULTS:
        if not all(any(map(fields.get, keys.split("|"))) for keys in result.needs):
            continue
        members = [m for machine in machines for m in result.each(machine)] if result.each else [""]
        results += [_entry(result.title, member) for member in dict.fromkeys(members)]
    return {result.title.lower(): result for result in results}


def _entry(title: str, member: str) -> Result:
    result = next(result for result in RESULTS if result.title == title)
    if not member:
        return result
    full_title = ".".join(member if word.isupper() else word for word in title.split("."))
    formula = result.formula and partial(result.formula, part=member)
    return result._replace(title=full_title, member=(title, member), formula=formula)
