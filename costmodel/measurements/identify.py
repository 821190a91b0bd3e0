"""Which collective a run timed, and on how many ranks: from the file's words, its rows and the options."""

from __future__ import annotations

import os
import re
from typing import Literal, NamedTuple

from costmodel.measurements.evidence import LARGEST_COUNT, TESTED, Evidence, bus_factor, common_evidence
from costmodel.measurements.runs import BenchmarkRun, FileRuns, find_collective

_IN_A_NAME = re.compile(
    r"(?:all[ _-]?(?:reduce|gather|to[ _-]?all)|reduce[ _-]?scatter|send[ _-]?recv|broadcast)(?!v)"
    r"|(?<![a-z])(?:bcast|reduce|gather|scatter)(?![a-z])"
)


class Options(NamedTuple):
    """The user's options."""

    collective: str | None
    ranks: int | None
    nodes: int | None


def identify(file_runs: FileRuns, options: Options) -> None:
    """Settle each run's collective, ranks and nodes, with a note of every conflict."""
    runs = [
        (run, common_evidence([row.evidence for row in run.timings])) for run in file_runs.runs if run.timings
    ]
    echoes = [
        _only(_fitting_ranks(evidence.collectives() & run.echoed, run, evidence)) for run, evidence in runs
    ]
    # An echoed command may belong to another run, so --collective wins unless the file echoes several tests.
    trusts_echoes = options.collective is None or len(set(echoes) - {None}) > 1
    for (run, evidence), echo in zip(runs, echoes, strict=True):
        if trusts_echoes:
            run.collective = run.collective or echo
        elif not run.collective and echo not in (None, options.collective):
            file_runs.note_once(
                run.line, f"the command names {echo}, but {options.collective} is used, as asked."
            )
        _check_ranks(run, evidence, file_runs)
    multi_rank_runs = [run for run, evidence in runs if not evidence.is_one_rank]
    _apply_option(multi_rank_runs, "ranks", options.ranks, file_runs)
    _apply_option(multi_rank_runs, "nodes", options.nodes, file_runs)
    for run, evidence in runs:
        _choose_collective(run, evidence, options.collective, file_runs)
        run.ranks = run.ranks or _only_count(_rank_counts(run, evidence))
        _check_rows(run, evidence, file_runs)


def _check_ranks(run: BenchmarkRun, evidence: Evidence, file_runs: FileRuns) -> None:
    """A list of devices may be cut short, but the rows were worked out from the true count."""
    if evidence.is_one_rank:
        run.ranks = run.nodes = 1
        file_runs.note_once(
            run.line,
            "busbw is 0, so the run had one rank and sent nothing, whatever was launched. Without MPI=1 in "
            "the build of nccl-tests, each process runs alone.",
        )
        return
    counts = _rank_counts(run, evidence)
    if not run.ranks or not counts or any(run.ranks in count for count in counts):
        return
    least, most = min(count[0] for count in counts), max(count[-1] for count in counts)
    if most > 1:
        if least == most:
            shown = str(least)
        elif most >= LARGEST_COUNT - 1:
            shown = f"{least} or more"
        else:
            shown = f"{least} to {most}"
        file_runs.note_once(
            run.line,
            f"the file gives ranks as {run.ranks}, but its rows' busbw and count show "
            f"{shown}, so its ranks and nodes are not used.",
        )
        run.ranks, run.nodes = _only_count(counts), None


def _apply_option(
    runs: list[BenchmarkRun], name: Literal["ranks", "nodes"], value: int | None, file_runs: FileRuns
) -> None:
    """An option wins, unless the file has runs of several sizes, which one number cannot describe."""
    if value is None:
        return
    is_mixed = len({getattr(run, name) for run in runs} - {None}) > 1
    for run in runs:
        in_file = getattr(run, name)
        if in_file not in (None, value) and is_mixed:
            file_runs.note_once(run.line, f"the runs differ in {name}, so each keeps its own over {value}.")
            continue
        if in_file not in (None, value):
            file_runs.note_once(
                run.line, f"the file gives {name} as {in_file}, but {value} is used, as asked."
            )
            if name == "ranks" and run.nodes and value % run.nodes:
                run.nodes = None
        setattr(run, name, value)


def _choose_collective(run: BenchmarkRun, evidence: Evidence, given: str | None, file_runs: FileRuns) -> None:
    if run.collective:
        if given not in (None, run.collective):
            file_runs.note_once(
                run.line, f"the file gives collective as {run.collective}, which is kept over {given}."
            )
        return
    choices = _fitting_ranks(evidence.collectives(), run, evidence)
    run.collective = given or _only(choices)
    if given and given in TESTED - evidence.collectives() and evidence.ranks(given):
        file_runs.note_once(
            run.line, f"the rows look like {_listed(choices)}, but {given} is used, as asked."
        )
    if run.collective:
        return
    if named := _only(choices & _collectives_in_name(file_runs.file)):
        run.collective = named
        file_runs.note_once(run.line, f"the collective is taken to be {named}, from the file's name.")
    elif 1 < len(choices) < 4:
        file_runs.note_once(run.line, f"the rows fit {_listed(choices)}, and nothing tells which.")


def _collectives_in_name(file: str) -> set[str]:
    words = _IN_A_NAME.findall(os.path.basename(file).lower())
    return {collective for word in words if (collective := find_collective(word))}


def _check_rows(run: BenchmarkRun, evidence: Evidence, file_runs: FileRuns) -> None:
    if not run.collective:
        return
    counts = evidence.ranks(run.collective)
    rows_fit = run.ranks in counts if run.ranks else bool(counts)
    if rows_fit:
        return
    (low, high), what = evidence.ratio, f"{run.collective} on {run.ranks} ranks"
    if not run.ranks:
        problem = f"the rows' busbw and count do not fit {run.collective}"
    elif low <= (expected := bus_factor(run.collective, run.ranks)) <= high:
        problem = f"size is {evidence.pieces} times the bytes of count, which does not fit {what}"
    else:
        problem = f"busbw is {(low + high) / 2:.3f} times algbw, where {what} gives {expected:.3f}"
    file_runs.note_once(run.line, f"{problem}. Check the collective and the ranks.")


def _rank_counts(run: BenchmarkRun, evidence: Evidence) -> list[range]:
    """For each collective that the run may be, the rank counts that its rows allow."""
    choices = [run.collective] if run.collective else evidence.collectives()
    return [counts for collective in choices if (counts := evidence.ranks(collective))]


def _only_count(counts: list[range]) -> int | None:
    """The one count that is left, if any. One rank is proved only by a busbw of zero."""
    ends = {end for count in counts for end in (count[0], count[-1])}
    return ends.pop() if len(ends) == 1 and ends != {1} else None


def _fitting_ranks(choices: set[str], run: BenchmarkRun, evidence: Evidence) -> set[str]:
    """The choices that fit the run's number of ranks, or all of them if none does."""
    return {choice for choice in choices if run.ranks and run.ranks in evidence.ranks(choice)} or choices


def _only(choices: set[str]) -> str | None:
    return next(iter(choices)) if len(choices) == 1 else None


def _listed(choices: set[str]) -> str:
    return " or ".join(sorted(choices))
