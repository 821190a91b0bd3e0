"""A job as its logs show it, and what they leave open."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import SpooledTemporaryFile

from costmodel.comms.logs.history import CallHistory
from costmodel.comms.logs.matching import match_members
from costmodel.comms.logs.mismatches import Mismatch, find_mismatches
from costmodel.comms.logs.records import LoggedCommunicator, Scan
from costmodel.comms.logs.scanner import scan_logs
from costmodel.outputs.wording import counted, missing_ranks, shortened
from schedules.errors import InputError

CALLS_ADVICE = "Run the job with NCCL_DEBUG=INFO and NCCL_DEBUG_SUBSYS=INIT,GRAPH,COLL."

_HISTORY_IN_MEMORY = 1 << 23


@dataclass(frozen=True)
class JobLog:
    """The communicators of a job, largest first, with the raw findings and a sentence for each gap.

    `mismatches` has the calls on which the ranks of a communicator disagree.
    """

    communicators: list[LoggedCommunicator]
    scan: Scan
    notes: list[str]
    mismatches: list[Mismatch] = field(default_factory=list)


def read_logs(paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> JobLog:
    """Read the `NCCL_DEBUG=INFO` output of one job, from one file or several, streaming.

    Raises `InputError` if a file cannot be read or if none holds anything from NCCL.
    """
    files = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]
    try:
        with SpooledTemporaryFile(_HISTORY_IN_MEMORY) as file:
            history = CallHistory(file)
            scan = scan_logs(files, history)
            communicators = match_members(scan.members)
            mismatches, mismatch_notes = find_mismatches(communicators, scan, history)
    except OSError as error:
        raise InputError(
            f"The order of the calls cannot be kept in a temporary file: {error.strerror or error}. "
            "Set TMPDIR to a folder with free space."
        ) from None
    if not scan.counts and not scan.duplicate_gpu_detected:
        raise InputError(
            f"{shortened(files, 3) or 'No log was given'}: no NCCL output found. "
            "Give the output of a job that ran with NCCL_DEBUG=INFO."
        )
    notes = [*mismatch_notes, *_gaps_in_communicators(communicators), *_gaps_in_lines(scan)]
    return JobLog(communicators, scan, notes, mismatches)


def _gaps_in_communicators(communicators: list[LoggedCommunicator]) -> Iterator[str]:
    ranked = [c for c in communicators if c.matched_by != "calls"]
    if not ranked:
        yield "No Init COMPLETE line was read, so ranks, devices, splits and rings are unknown."
    partial = (f"{c.name} (rank {missing_ranks(c.members, c.size)})" for c in ranked if not c.complete)
    if listed := shortened(partial, 4):
        yield f"Some members are not in the log, so their hosts and devices are unknown: {listed}."
    gaps = {
        "Nothing tells communicators of one size apart, so who belongs with whom is a "
        "guess from the order of the ranks and lines": (c for c in ranked if c.matched_by == "guess"),
        "Calls were logged without the communicator's init, so its ranks are unknown and neighbouring "
        "processes are taken to belong together": (c for c in communicators if c.matched_by == "calls"),
        "The parent of a split is not in the log": (c for c in ranked if c.first.split and not c.parent),
        "The ring order is not in the log (rank 0 prints it)": (
            c for c in ranked if c.size > 1 and not c.rings
        ),
        "The log has only the start of the ring order": (c for c in ranked if any(r.cut for r in c.rings)),
        "There is no bus id, so GPUs are known only by their numbers": (
            c for c in ranked if not c.first.bus_id
        ),
    }
    for gap, affected in gaps.items():
        if names := shortened((c.name for c in affected), 4):
            yield f"{gap}: {names}."


def _gaps_in_lines(scan: Scan) -> Iterator[str]:
    counts = scan.counts
    if scan.unfinished:
        who = shortened((f"rank {m.rank} of {m.size} on {m.host}" for m in scan.unfinished), 4)
        yield f"An init started and did not complete, so the job failed there or the log is cut: {who}."
    if scan.unnamed_duplicate:
        yield "Several ranks were on one GPU. From 2.30 NCCL's warning is read without its ranks or device."
    if counts["interleaved"]:
        yield (
            f"Another process cut into {counted(counts['interleaved'], 'line')}, and what could be joined "
            "again was read. NCCL_DEBUG_FILE=nccl.%h.%p.log gives each process a file of its own."
        )
    if damaged := counts["init_complete"] - counts["init_parsed"]:
        yield f"{counted(damaged, 'Init COMPLETE line')} could not be read: damaged, or of an unknown form."
    if counts["no_prefix"]:
        yield (
            f"{counted(counts['no_prefix'], 'line')} about an init or a tuning choice could not be read: the "
            "prefix host:pid:tid [device] is damaged or missing."
        )
    if counts["init_repeated"]:
        yield (
            f"{counted(counts['init_repeated'], 'Init COMPLETE line')} repeated an earlier one and added no "
            "member. If the log holds a copy of itself, its calls are counted again."
        )
    if counts["coll_damaged"]:
        yield f"{counted(counts['coll_damaged'], 'call line')} could not be read, and had to be left out."
    if counts["coll_unknown"]:
        yield f"Left out: {counted(counts['coll_unknown'], 'call')} of an unknown collective, type or root."
    if counts["tuning_unknown"]:
        yield f"Left out: {counted(counts['tuning_unknown'], 'tuning line')}, damaged or of an unknown form."
    if scan.size_bits:
        yield f"Calls have too many sizes to keep, so each is rounded by up to {2.0**-scan.size_bits:.1%}."
    if not counts["coll"]:
        tuning = " Tuning lines name no communicator, so they cannot stand in." if counts["tuning"] else ""
        yield f"No collective call is logged, so there is nothing to price.{tuning} {CALLS_ADVICE}"
