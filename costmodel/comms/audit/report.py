"""An audit's three files."""

from __future__ import annotations

import csv
import io
import os
import statistics
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from costmodel.comms.audit.checks import Audit, pytorch_groups
from costmodel.comms.audit.experiment import Experiment
from costmodel.outputs.escape import csv_text, markdown_text
from costmodel.outputs.files import replacing

_SPLIT_COLUMNS = {
    "global rank": "global_rank",
    "CUDA device": "cuda_device",
    "PCI BDF": "pci_bus_id",
    "color": "color",
    "key": "key",
    "split rank": "split_rank",
    "world sum": "world_sum",
    "split sum": "split_sum",
}


def write_audit(audit: Audit, folder: str | os.PathLike[str]) -> str:
    """Write `device_mapping.csv`, `summary.csv` and `summary.md`, and return the last one's text."""
    mapping_header = "rank", "default_pci_bus_id", "remapped_pci_bus_id", "changed"
    files = {
        "device_mapping.csv": _csv(mapping_header, _mapping(audit.experiment)),
        "summary.csv": _csv(("metric", "value"), _metrics(audit.experiment).items()),
        "summary.md": _markdown(audit),
    }
    with ExitStack() as stack:  # None is replaced until all are written, so that they describe one audit.
        for name, text in files.items():
            stack.enter_context(replacing(Path(folder, name))).write_text(text, encoding="utf-8", newline="")
    return files["summary.md"]


def _mapping(experiment: Experiment) -> list[tuple[int, str, str, bool]]:
    column = "physical_pci_bus_id"
    return [
        (rank, before.text(column), after.text(column), before.bus_id() != after.bus_id())
        for rank, before in experiment.default.by_rank.items()
        if (after := experiment.remap.by_rank.get(rank))
    ]


def _init_counts(experiment: Experiment) -> list[tuple[str, int, int]]:
    counts = []
    for run in (experiment.default, experiment.remap):
        sizes = {run.size, *(group.size for groups in pytorch_groups(run.size).values() for group in groups)}
        counts += [(run.name, size, run.scan.inits_by_size[size]) for size in sorted(sizes, reverse=True)]
    return counts


def _metrics(experiment: Experiment) -> dict[str, object]:
    rows = experiment.native.rows
    init_ms = statistics.median(row.table.number(row.position, "init_ms") for row in rows)
    return {
        "native_ranks": len(rows),
        "native_unique_id_hashes": len({row.text("unique_id_hash").lower() for row in rows}),
        "native_init_median_ms": f"{init_ms:.3f}",
        **{f"{name}_init_nranks{size}": count for name, size, count in _init_counts(experiment)},
        "duplicate_gpu_detected": str(
            bool(experiment.probe and experiment.probe.duplicate_gpu_detected)
        ).lower(),
    }


def _markdown(audit: Audit) -> str:
    experiment = audit.experiment
    splits = [[row.text(column) for column in _SPLIT_COLUMNS.values()] for row in experiment.native.rows]
    outcomes = {name: "FAIL" if failures else "PASS" for name, failures in audit.checks.items()}
    outcomes |= dict.fromkeys(audit.skipped, "not checked")
    sections = {
        "Native split": _table(list(_SPLIT_COLUMNS), splits),
        "Device mapping": _table(
            ("rank", "default PCI BDF", "remapped PCI BDF", "changed"), _mapping(experiment)
        ),
        "Init COMPLETE lines": _table(("run", "nranks", "lines"), _init_counts(experiment)),
        "Checks": _table(("check", "outcome"), outcomes.items()),
        "Failures": _list(
            f"{name}: {failure}" for name, failures in audit.checks.items() for failure in failures
        ),
        "Notes": _list(audit.notes),
    }
    passed, n_checked = list(outcomes.values()).count("PASS"), len(outcomes) - len(audit.skipped)
    head = f"# Communicator audit\n\n{passed} of {n_checked} checks passed.\n"
    return head + "".join(f"\n## {title}\n\n{body}" for title, body in sections.items() if body)


def _list(items: Iterable[str]) -> str:
    return "".join(f"- {markdown_text(item)}\n" for item in items)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(markdown_text(str(cell)) for cell in line)} |\n" for line in lines)


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [header, *([csv_text(str(c)) for c in row] for row in rows)]
    )
    return text.getvalue()
