"""`tuner`: price each of NCCL's algorithms and protocols at every size, and keep the clear winners."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from costmodel.inputs.dtypes import dtype_name
from costmodel.inputs.expressions import Scope, evaluate, number
from costmodel.inputs.fields import Fields, one_or_more, read_whole
from costmodel.inputs.units import NUMBER, SIZE, read_flag, read_quantity
from costmodel.machines import Machine, MachineSource, change_machine, load_machine
from costmodel.machines.library import ESTIMATE, Library
from costmodel.programs.design import Design, start_design
from costmodel.programs.job import Detail, Engine, Job
from costmodel.programs.library.estimates import is_lossy_for_fp8
from costmodel.programs.library.kernels import NCCL_NAMES, RING_COLLECTIVES
from costmodel.timing.engine import CompiledEngine
from costmodel.tuning.result import ANY, LARGEST, TWO_CHANNELS, Tuning
from costmodel.workloads.collective import collective_design
from schedules.errors import InputError

# From a data sheet, one time in ten is off by a factor of 1.55 on the median system (docs/libraries.md).
# As a share of the longer time, that is 1 - 1 / 1.55.
DATA_SHEET_ERROR = 0.35
MOST_COUNTS = 64
_SIZES = np.concatenate([2**power * np.arange(4, 8) for power in range(34)])  # Four to a doubling, to 56 GiB.
_CHOICE_COLUMNS = ("algorithm", "protocol", "own_algorithm", "own_protocol")
_NCCL = Library("nccl", "hopper")  # For constants that are the same on every GPU.
_LARGEST_HOST = 8  # A larger NVLink domain spans hosts, and NCCL counts its nodes in its own way.


def tuner(
    machine: MachineSource,
    ranks: int | Iterable[int | str] | None = None,
    *,
    nodes: int | Iterable[int | str] | None = None,
    dtype: str = "bf16",
    error: float | str | None = None,
    fp8: bool | None = None,
) -> Tuning:
    """The fastest of NCCL's algorithms and protocols for each collective and range of sizes.

    `ranks` is the size of the job's communicator, or of each of them; by default the whole machine. They
    fill one node after another, unless `nodes` spreads them: one count for all, or one for each. NCCL's own
    choice is kept unless another saves more than the share `error` of its time, which by default is the
    model's. `fp8` is whether the job may sum fp8, which then stays off long rings. By default it may, on GPUs
    that can. Raises `InputError` for a machine that has neither a library nor a calibration of NCCL's
    protocols.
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
    may_sum_fp8 = _may_sum_fp8(loaded, dtype, fp8)

    engine = CompiledEngine()
    rows: list[dict[str, Any]] = []
    for n_ranks, n_nodes in _shapes(loaded, ranks, nodes):
        for collective in RING_COLLECTIVES:
            settings = {"collective": collective, "ranks": n_ranks, "nodes": n_nodes, "dtype": dtype}
            design = collective_design(
                start_design({"machine": loaded, **settings}, {"size": number(1, SIZE)})
            )
            avoids_rings = may_sum_fp8 and is_lossy_for_fp8(loaded.library or _NCCL, collective, n_ranks)
            rows += _ranges(design, engine, _model_error(design) if margin is None else margin, avoids_rings)
    table = pd.DataFrame(rows)
    if table.duplicated(["collective", "ranks", "nodes", "min_bytes"]).any():
        raise InputError(
            f"on {loaded.name} the rules match by ranks alone, so give one count of nodes for each of ranks."
        )
    if (loss := table["loss"].max()) > 0:
        notes.append(
            f"a rule holds for every type, so the file keeps sums off long rings, where fp8 loses precision. "
            f"That makes some up to {loss:.0%} slower. If the job sums no fp8, give --no-fp8."
        )
    longest_ring = int(_NCCL.constants["fp8_ring_ranks"]) if may_sum_fp8 else None
    return Tuning(table, tuple(notes), longest_ring)


def _may_sum_fp8(machine: Machine, dtype: str, fp8: bool | None) -> bool:
    is_fp8 = dtype_name(dtype).startswith("fp8")
    if fp8 is None:  # NCCL refuses to sum fp8 before Hopper.
        return is_fp8 or machine.library is None or machine.library.gpu != "ampere"
    if is_fp8 and not read_flag(fp8, "fp8"):
        raise InputError(f"dtype is {dtype}, so the job does sum fp8. Leave out --no-fp8.")
    return read_flag(fp8, "fp8")


def _shapes(machine: Machine, ranks: Any, nodes: Any) -> list[tuple[int, int | None]]:
    """The ranks and the nodes of each distinct communicator."""
    given = [machine.n_live_ranks] if ranks is None else one_or_more(ranks, "ranks")
    rank_counts = [read_whole(count, "ranks", 2) for count in given]
    if not 1 <= len(set(rank_counts)) <= MOST_COUNTS:
        raise InputError(f"ranks has {len(set(rank_counts))} counts. Give from 1 to {MOST_COUNTS}.")
    if nodes is None:
        return list(dict.fromkeys((count, None) for count in rank_counts))
    node_counts = [read_whole(count, "nodes", 1) for count in one_or_more(nodes, "nodes")]
    if len(rank_counts) == 1 and node_counts:
        rank_counts *= len(node_counts)
    elif len(node_counts) == 1:
        node_counts *= len(rank_counts)
    if len(node_counts) != len(rank_counts):
        raise InputError(
            f"nodes has {len(node_counts)} counts, and ranks {len(rank_counts)}. "
            "Give one count of nodes for all, or one for each."
        )
    return list(dict.fromkeys(zip(rank_counts, node_counts, strict=True)))


def _ranges(design: Design, engine: Engine, margin: Any, avoids_rings: bool) -> Iterator[dict[str, Any]]:
    """With `avoids_rings`, a ring is named only where NCCL has nothing else."""
    jobs = [job for job in design.jobs if job.algorithm in NCCL_NAMES]
    if not design.machine.library:  # Only a library knows where NCCL has PAT.
        jobs = [job for job in jobs if job.algorithm != "pat"]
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
    allowed = times
    if avoids_rings:
        is_ring = np.array([NCCL_NAMES[job.algorithm] == "ring" for job in jobs])
        has_other = np.isfinite(times[~is_ring]).any(axis=0)
        allowed = np.where(is_ring[:, None] & has_other, np.inf, times)
    columns = np.arange(len(_SIZES))
    is_clear = allowed.min(axis=0) < times[default, columns] * (1 - margin)
    # Smaller calls need no rule, and without one NCCL itself keeps fp8 off the ring.
    is_barred = (allowed[default, columns] > times[default, columns]) & (_SIZES >= TWO_CHANNELS)
    is_overruled = is_clear | is_barred
    tuned = np.where(is_overruled, allowed.argmin(axis=0), default)
    ratio = np.ones(len(_SIZES))
    np.divide(times[tuned, columns], times[default, columns], out=ratio, where=is_overruled)
    gain = np.where(is_clear, 1 - ratio, 0)

    knows_nodes = design.machine.levels[0].size <= _LARGEST_HOST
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
            "loss": max(float(ratio[start:end].max()) - 1, 0.0),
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
