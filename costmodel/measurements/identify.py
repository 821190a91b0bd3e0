"""Which collective a run timed, and on how many ranks: from the file's words, its rows and the options."""

from __future__ import annotations

from typing import NamedTuple

from costmodel.measurements.mentions import collectives_in_name
from costmodel.measurements.runs import BenchmarkRun, Findings
from costmodel.measurements.signs import LARGEST_COUNT, TESTED, Signs, bus_factor, common_signs


class Given(NamedTuple):
    """The user's options."""

    collective: str | None
    ranks: int | None
    nodes: int | None


def identify(findings: Findings, given: Given) -> None:
    """Settle each run's collective, ranks and nodes, with a note of every conflict."""
    runs = [(run, common_signs([row.signs for row in run.timings])) for run in findings.runs if run.timings]
    echoes = [_only(_on_ranks(signs.collectives() & run.echoed, run, signs)) for run, signs in runs]
    # A command may be that of another run, so the option wins unless the file echoes several tests.
    trusts_echoes = given.collective is None or len(set(echoes) - {None}) > 1
    for (run, signs), echo in zip(runs, echoes, strict=True):
        if trusts_echoes:
            run.collective = run.collective or echo
        elif not run.collective and echo not in (None, given.collective):
            findings.note_once(
                run.line, f"the command names {echo}, but {given.collective} is used, as asked."
            )
        _check_ranks(run, signs, findings)
    groups = [run for run, signs in runs if not signs.is_one_rank]
    _apply(groups, "ranks", given.ranks, findings)
    _apply(groups, "nodes", given.nodes, findings)
    for run, signs in runs:
        _choose_collective(run, signs, given.collective, findings)
        run.ranks = run.ranks or _proved(_rank_counts(run, signs))
        _check_rows(run, signs, findings)


def _check_ranks(run: BenchmarkRun, signs: Signs, findings: Findings) -> None:
    """A list of devices may be cut short, but the rows were worked out from the true count."""
    if signs.is_one_rank:
        run.ranks = run.nodes = 1
        findings.note_once(
            run.line,
            "busbw is 0, so the run had one rank and sent nothing, whatever was launched. Without MPI=1 in "
            "the build of nccl-tests, each process runs alone.",
        )
        return
    counts = _rank_counts(run, signs)
    if not run.ranks or not counts or any(run.ranks in count for count in counts):
        return
    least, most = min(count[0] for count in counts), max(count[-1] for count in counts)
    if most > 1:
        shown = f"{least} or more" if most >= LARGEST_COUNT - 1 else f"{least} to {most}"
        findings.note_once(
            run.line,
            f"the file gives ranks as {run.ranks}, but its rows' busbw and count show "
            f"{least if least == most else shown}, so its ranks and nodes are not used.",
        )
        run.ranks, run.nodes = _proved(counts), None


def _apply(runs: list[BenchmarkRun], name: str, value: int | None, findings: Findings) -> None:
    """An option wins, unless the file has runs of several sizes, which one number cannot describe."""
    if value is None:
        return
    is_mixed = len({getattr(run, name) for run in runs} - {None}) > 1
    for run in runs:
        said = getattr(run, name)
        if said not in (None, value) and is_mixed:
            findings.note_once(run.line, f"the runs differ in {name}, so each keeps its own over {value}.")
            continue
        if said not in (None, value):
            findings.note_once(run.line, f"the file gives {name} as {said}, but {value} is used, as asked.")
            if name == "ranks" and run.nodes and value % run.nodes:
                run.nodes = None
        setattr(run, name, value)


def _choose_collective(run: BenchmarkRun, signs: Signs, given: str | None, findings: Findings) -> None:
    if run.collective:
        if given not in (None, run.collective):
            findings.note_once(
                run.line, f"the file gives collective as {run.collective}, which is kept over {given}."
            )
        return
    choices = _on_ranks(signs.collectives(), run, signs)
    run.collective = given or _only(choices)
    if given and given in TESTED - signs.collectives() and signs.ranks(given):
        findings.note_once(run.line, f"the rows look like {_listed(choices)}, but {given} is used, as asked.")
    if run.collective:
        return
    if named := _only(choices & collectives_in_name(findings.file)):
        run.collective = named
        findings.note_once(run.line, f"the collective is taken to be {named}, from the file's name.")
    elif 1 < len(choices) < 4:
        findings.note_once(run.line, f"the rows fit {_listed(choices)}, and nothing tells which.")


def _check_rows(run: BenchmarkRun, signs: Signs, findings: Findings) -> None:
    if not run.collective:
        return
    counts = signs.ranks(run.collective)
    if run.ranks in counts if run.ranks else counts:
        return
    (low, high), what = signs.ratio, f"{run.collective} on {run.ranks} ranks"
    if not run.ranks:
        problem = f"the rows' busbw and count do not fit {run.collective}"
    elif low <= (expected := bus_factor(run.collective, run.ranks)) <= high:
        problem = f"size is {signs.pieces} times the bytes of count, which does not fit {what}"
    else:
        problem = f"busbw is {(low + high) / 2:.3f} times algbw, where {what} gives {expected:.3f}"
    findings.note_once(run.line, f"{problem}. Check the collective and the ranks.")


def _rank_counts(run: BenchmarkRun, signs: Signs) -> list[range]:
    """For each collective that the run may be, the rank counts that its rows allow."""
    choices = [run.collective] if run.collective else signs.collectives()
    return [counts for collective in choices if (counts := signs.ranks(collective))]


def _proved(counts: list[range]) -> int | None:
    """The one count that is left, if any. One rank is proved only by a busbw of zero."""
    ends = {end for count in counts for end in (count[0], count[-1])}
    return ends.pop() if len(ends) == 1 and ends != {1} else None


def _on_ranks(choices: set[str], run: BenchmarkRun, signs: Signs) -> set[str]:
    return {choice for choice in choices if run.ranks and run.ranks in signs.ranks(choice)} or choices


def _only(choices: set[str]) -> str | None:
    return next(iter(choices)) if len(choices) == 1 else None


def _listed(choices: set[str]) -> str:
    return " or ".join(sorted(choices))
