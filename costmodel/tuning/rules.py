"""`tuner`: price each of NCCL's algorithms and protocols at every size, and keep the clear winners."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from costmodel.inputs.expressions import Scope, evaluate, number
from costmodel.inputs.fields import Fields, one_or_more, read_whole
from costmodel.inputs.units import NUMBER, SIZE, read_quantity
from costmodel.machines import Machine, MachineSource, change_machine, load_machine
from costmodel.machines.library import ESTIMATE
from costmodel.programs.design import Design, start_design
from costmodel.programs.job import Detail, Engine, Job
from costmodel.programs.library.kernels import NCCL_NAMES, RING_COLLECTIVES
from costmodel.timing.engine import CompiledEngine
from costmodel.tuning.result import ANY, LARGEST, Tuning
from costmodel.workloads.collective import collective_design
from schedules.errors import InputError

# From a data sheet, one time in ten is off by a factor of 1.55 on the median system (docs/libraries.md).
# As a share of the longer time, that is 1 - 1 / 1.55.
DATA_SHEET_ERROR = 0.35
MOST_COUNTS = 64
_SIZES = np.concatenate([2**power * np.arange(4, 8) for power in range(34)])  # Four to a doubling, to 56 GiB.
_CHOICE_COLUMNS = ("algorithm", "protocol", "own_algorithm", "own_protocol")
_LARGEST_HOST = 8  # A larger NVLink domain spans hosts, and NCCL counts its nodes in its own way.


def tuner(
    machine: MachineSource,
    ranks: int | Iterable[int | str] | None = None,
    *,
    nodes: int | None = None,
    dtype: str = "bf16",
    error: float | str | None = None,
) -> Tuning:
    """The fastest of NCCL's algorithms and protocols for each collective and range of sizes.

    `ranks` is the size of the job's communicator, or of each of them; by default the whole machine. They
    fill one node after another, unless `nodes` spreads them. NCCL's own choice is kept unless another saves
    more than the share `error` of its time, which by default is the model's. Raises `InputError` for a
    machine that has neither a library nor a calibration of NCCL's protocols.
    """
    loaded, notes = load_machine(machine), []
    if loaded.library:
        loaded = change_machine(loaded, {"library.choice": ESTIMATE})
    elif loaded.protocols and all(protocol.emulates for protocol in loaded.protocols.values()):
        notes.append(
            "the machine was fitted without a library, so its fastest algorithm and protocol are taken "
            "for NCCL's own choice. Calibrate it again to see gains."
        )
    else:
        raise InputError(
            f"{loaded.name} has no library, so NCCL's protocols are unknown on it. Add one, such as "
            "library: {name: nccl, gpu: hopper}, or run costmodel calibrate without --free."
        )
    margin = None if error is None else read_quantity(error, NUMBER, "error")
    if margin is not None and not 0 <= margin < np.inf:
        raise InputError(f"error is {error}. Write a share of zero or more, such as 10%.")
    given = [loaded.n_ranks] if ranks is None else one_or_more(ranks, "ranks")
    counts = list(dict.fromkeys(read_whole(count, "ranks", 2) for count in given))
    if not 1 <= len(counts) <= MOST_COUNTS:
        raise InputError(f"ranks has {len(counts)} counts. Give from 1 to {MOST_COUNTS}.")

    engine = CompiledEngine()
    rows: list[dict[str, Any]] = []
    for count in counts:
        for collective in RING_COLLECTIVES:
            settings = {"collective": collective, "ranks": count, "nodes": nodes, "dtype": dtype}
            design = collective_design(
                start_design({"machine": loaded, **settings}, {"size": number(1, SIZE)})
            )
            rows += _ranges(design, engine, _model_error(design) if margin is None else margin)
    return Tuning(pd.DataFrame(rows), tuple(notes))


def _ranges(design: Design, engine: Engine, margin: Any) -> Iterator[dict[str, Any]]:
    jobs = [job for job in design.jobs if job.algorithm in NCCL_NAMES]
    values = {"size": _SIZES.astype(float)}
    times = np.array([engine(job).price(values, Detail.TIME).time for job in jobs]).reshape(-1, len(_SIZES))
    if not np.isfinite(times).any(axis=0)[0]:
        raise InputError(f"none of NCCL's algorithms can run a {design.collective} on this machine.")
    scope = Scope(design.definitions, values)
    estimates = [
        t if job.estimate is None else evaluate(job.estimate, scope)
        for job, t in zip(jobs, times, strict=True)
    ]
    default = np.argmin(np.where(np.isinf(times), np.inf, estimates), axis=0)  # The job that NCCL chooses.
    default_time, best_time = times[default, np.arange(len(_SIZES))], times.min(axis=0)
    is_clear = best_time < default_time * (1 - margin)
    tuned = np.where(is_clear, times.argmin(axis=0), default)
    gain = 1 - np.divide(best_time, default_time, out=np.ones(len(_SIZES)), where=is_clear)

    machine = design.machine
    knows_nodes = len(machine.levels) > 1 and machine.levels[0].size <= _LARGEST_HOST
    common = {"collective": design.collective, "ranks": design.n_ranks}
    common["nodes"] = design.n_nodes if knows_nodes else ANY
    choices = [(*_names(jobs[a]), *_names(jobs[b])) for a, b in zip(tuned, default, strict=True)]
    starts = [k for k in range(len(choices)) if not k or choices[k] != choices[k - 1]]
    for start, end in zip(starts, [*starts[1:], len(choices)], strict=True):
        yield {
            **common,
            "min_bytes": int(_SIZES[start]) if start else 0,
            "max_bytes": int(_SIZES[end]) - 1 if end < len(choices) else LARGEST,
            **dict(zip(_CHOICE_COLUMNS, choices[start], strict=True)),
            "gain": float(gain[start:end].max()),
        }


def _names(job: Job) -> tuple[str, str]:
    """NCCL's names for the job's algorithm and protocol."""
    protocol = str(job.protocol)
    if not job.machine.library:
        protocol = str(job.machine.protocols[protocol].emulates)
    return NCCL_NAMES[job.algorithm], protocol


def _model_error(design: Design) -> Any:
    """At each size: what the calibration states, or where nothing was measured a data sheet's."""
    machine = design.machine
    if machine.measured is None or (stated := _stated_error(machine)) is None:
        return DATA_SHEET_ERROR
    nodes = design.n_nodes if len(machine.levels) > 1 else None
    outside = machine.measured.excludes(design.collective, design.n_ranks, nodes, _SIZES)
    return np.where(outside, max(stated, DATA_SHEET_ERROR), stated)


def _stated_error(machine: Machine) -> float | None:
    """The 90th percentile, since an algorithm that NCCL did not choose was not measured."""
    record = Fields(machine.document["calibration"], "calibration")
    held_out = record.get("held_out")
    entries = [record.get("error"), *(held_out.values() if isinstance(held_out, Mapping) else ())]
    stated = [entry["p90"] for entry in entries if isinstance(entry, Mapping) and "p90" in entry]
    return max((read_quantity(p90, NUMBER, "the calibration's p90") for p90 in stated), default=None)
