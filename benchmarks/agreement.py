"""The model against the event engine, on random small training jobs and traces on irregular machines."""

from __future__ import annotations

import random
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import costmodel
import validation
from benchmarks.timing import Row
from benchmarks.traces import node, write_rank
from costmodel.inputs.chakra.schema import COMM_TYPES, NodeType
from costmodel.layouts.space import Space, Split, keys_of
from costmodel.studies.architecture_reader import read_model
from costmodel.studies.training import AXES, DISPATCHES, SCHEDULES
from costmodel.timing.graphs import timers
from costmodel.workloads.transformer.layout import NUMERIC, JobLayout
from schedules.arrays import divisors

Study = dict[str, Any]
N_JOBS, N_TRACES = 100, 200
FIRST_SEED = 10_000  # The constants of the error estimate were chosen on seeds below 1,000.
_COLLECTIVES = ("all_reduce", "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast")


def random_machine(draw: random.Random) -> tuple[Study, int]:
    """The settings of a machine of 4 to 16 ranks, and their count. Most have few rails or a slow link."""
    gpus, nodes = draw.choice([(2, 2), (2, 4), (2, 4), (4, 2), (4, 2), (4, 4), (1, 8)])
    bandwidth = draw.choice([25, 100, 200, 400]) * 1e9 / 8
    study: Study = {"machine": "dgx_h100"}
    if draw.random() < 0.5:
        levels = [
            {"name": "gpu", "topology": "switch", "shape": 2, "bandwidth": "200 GB/s", "latency": "1 us"},
            {"name": "node", "topology": "switch", "shape": 2, "bandwidth": "25 GB/s", "latency": "2 us"},
        ]
        memories = {"hbm": {"bandwidth": "2 TB/s", "capacity": "80 GiB"}}
        protocols = {"plain": {"algorithms": ["ring", "direct", "hierarchical"]}}
        machine = {
            "levels": levels,
            "memories": memories,
            "protocols": protocols,
            "compute_rate": "300 TFLOP/s",
        }
        study = {"machine": machine, "chunks": 1}
    rails = draw.choice([1, max(1, gpus // 2), gpus])
    study |= {"gpu.shape": gpus, "node.shape": nodes, "node.rails": rails, "node.bandwidth": bandwidth}
    if draw.random() < 0.5:
        slow = {
            "from": draw.randrange(nodes),
            "to": "switch",
            "bandwidth": bandwidth / draw.choice([2, 4, 10]),
        }
        study["node.links"] = [slow]
    return study, gpus * nodes


def random_job(seed: int) -> Study:
    """Any layout that a plan would try, of a small model with or without experts, and any further keys."""
    draw = random.Random(seed)
    study, gpus = random_machine(draw)
    model = {
        "layers": draw.randint(2, 8),
        "hidden": draw.choice([1024, 2048, 4096]),
        "heads": 16,
        "vocab": 8192,
    }
    if draw.random() < 0.4:
        model |= {"experts": 4, "top_k": 2}
    seq, batch = draw.choice([1024, 2048, 4096]), draw.choice([4, 8])
    job, machine = JobLayout(read_model(model), "bf16", seq, batch), costmodel.load_machine(study["machine"])
    for schedule in (draw.choice(["1f1b", *SCHEDULES]), "1f1b"):  # DualPipe needs many micro-batches.
        space = Space(job, machine, gpus, {"schedule": [schedule]})
        if space.splits and len(layouts := space.layouts([space.arrangement(s) for s in space.splits])):
            break
    drawn = keys_of(layouts.iloc[draw.randrange(len(layouts))])
    keys = {key: drawn[key] for key in (*Split._fields, *NUMERIC, "sequence_parallel", "schedule")}
    keys |= _further_keys(draw, replace(job, **keys))
    if draw.random() < 0.3:
        study["late"] = {draw.randrange(gpus): draw.uniform(0.001, 0.02)}
    study["compute.step_overhead"] = 0  # It would hide part of the error.
    study["hbm.capacity"] = "1 TiB"  # A job that does not fit has no time to compare.
    return study | {"training": {"model": model, "seq": seq, "global_batch": batch, **keys}}


def _further_keys(draw: random.Random, layout: JobLayout) -> dict[str, Any]:
    """Each has its default about half of the time."""
    options: dict[str, Sequence[Any]] = {
        "etp": divisors(layout.stage_size // layout.ep),
        "shard": divisors(layout.cp * layout.dp),
        "order": ["-".join(draw.sample(AXES, len(AXES))), "tp-cp-ep-pp-dp"],
        "dispatch": DISPATCHES,
        "dtype": ["fp8"],
        "ep_overlap": [False, True],
        "tp_overlap": [True],
    }
    return {key: draw.choice(values) for key, values in options.items() if draw.random() < 0.5}


def random_trace(seed: int, folder: Path) -> Study:
    """Layers of computing and communication, with jitter. Some communication overlaps what follows."""
    draw = random.Random(seed)
    study, n = random_machine(draw)
    per_node, jitter = study["gpu.shape"], draw.choice([0.001, 0.05, 0.5])
    splits = [[range(n)], [range(k, n, 2) for k in range(2)], [(k, k + n // 2) for k in range(n // 2)]]
    if per_node > 1:
        splits += [
            [range(k, k + per_node) for k in range(0, n, per_node)],
            [range(k, n, per_node) for k in range(per_node)],
        ]
    groups = {f"{s + 1}0{g}": list(ranks) for s, split in enumerate(splits) for g, ranks in enumerate(split)}

    ranks: list[list[Any]] = [[] for _ in range(n)]
    last: list[list[int]] = [[] for _ in range(n)]
    for layer in range(draw.randint(2, 6)):
        micros, size = draw.choice([100, 1000, 5000]), 2 ** draw.randint(16, 25)
        split = draw.randrange(len(splits))
        kind, overlaps = draw.choice([*_COLLECTIVES, "send"]), draw.random() < 0.4
        for rank, nodes in enumerate(ranks):
            first = len(nodes)
            nodes.append(node(first, NodeType.COMP, last[rank], round(micros * (1 + jitter * draw.random()))))
            if kind == "send":
                ends = (NodeType.COMM_SEND, "comm_dst", per_node), (NodeType.COMM_RECV, "comm_src", -per_node)
                for end, key, step in ends:
                    message = {"comm_size": size, "comm_tag": layer, key: (rank + step) % n}
                    nodes.append(node(len(nodes), end, [first], **message))
            else:
                name = next(
                    name for name, members in groups.items() if name[0] == str(split + 1) and rank in members
                )
                call = {"comm_type": COMM_TYPES.index(kind), "comm_size": size, "pg_name": name}
                nodes.append(node(len(nodes), NodeType.COMM_COLL, [first], **call))
            last[rank] = [first] if overlaps else list(range(first + 1, len(nodes)))
    for rank, nodes in enumerate(ranks):
        write_rank(folder / f"trace{seed}.{rank}.et", nodes)
    return study | {"chakra": str(folder / f"trace{seed}"), "comm_groups": groups}


def modelled(studies: Sequence[Study]) -> np.ndarray:
    """A row each of the times, their error estimates and their bounds."""
    columns = {"columns": ["time_s", "error_estimate", "bound_s"]}
    return np.array([costmodel.sweep(study | columns, engine="model").iloc[0] for study in studies], float).T


def _rows(what: str, studies: Sequence[Study]) -> Iterator[Row]:
    simulated = np.array(
        [validation.simulate(study | {"columns": ["time_s"]}).time_s[0] for study in studies]
    )
    default = modelled(studies)
    with patch.object(timers, "SMALL_STEPS", 0):
        as_if_large = modelled(studies)
    for (time, estimate, bound), is_default in ((default, True), (as_if_large, False)):
        errors = np.abs(time / simulated - 1)
        median, high, worst = np.quantile(errors, [0.5, 0.95, 1])
        covered, below = np.mean(errors <= estimate + 1e-9), np.count_nonzero(time < bound * (1 - 1e-9))
        title = f"{len(studies)} {what}" if is_default else f"the same {what}, priced as large ones are"
        measured = f"median {median:.2%}, 95th percentile {high:.1%}, worst {worst:.1%}"
        is_met = not is_default or (high <= 0.03 and worst <= 0.06)
        yield title, measured, "3% and 6%" if is_default else "none", is_met
        yield (
            "within their error estimate",
            f"{covered:.0%}; its median is {np.median(estimate):.1%}",
            "90%",
            covered >= 0.9,
        )
        yield "below their bound", str(below), "0", not below


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        traces = [random_trace(FIRST_SEED + k, Path(folder)) for k in range(N_TRACES)]
        jobs = [random_job(FIRST_SEED + k) for k in range(N_JOBS)]
        return [*_rows("training jobs", jobs), *_rows("traces", traces)]
