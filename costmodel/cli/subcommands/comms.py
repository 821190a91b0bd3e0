"""`costmodel comms`: audit a communicator experiment, or read a job's NCCL logs."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from costmodel.cli.progress import progress_bar
from costmodel.cli.terminal import say
from schedules.errors import InputError


def run(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="RUN_DIR | LOG...",
            help="An experiment's folder, or the logs of one job.",
            show_default=False,
        ),
    ] = None,
    run_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder to audit.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the audit here, not in the run folder.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print all that the logs tell, as JSON.")] = False,
    machine: Annotated[
        str | None, typer.Option(metavar="M", help="Price the logged calls on this preset or machine file.")
    ] = None,
    study: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the logged calls as a study.")
    ] = None,
) -> None:
    """Audit a communicator experiment, or list and price the communicators in NCCL_DEBUG=INFO logs."""
    given = [path for path in (*(paths or []), run_dir) if path]
    if not given:
        raise InputError("Name a run folder to audit, or the NCCL logs to read.")
    if folder := run_dir or next((path for path in given if os.path.isdir(path)), None):
        if len(given) > 1:
            raise InputError(f"{folder} is a folder to audit. Give one run folder, or only log files.")
        if as_json or machine or study:
            raise InputError(f"--json, --machine and --study are for logs. Name the log files in {folder}.")
        _audit(folder, out or folder)
    elif out and all(map(os.path.exists, given)):
        raise InputError(
            "--out is for the audit of a run folder. For logs, redirect the output or use --study."
        )
    else:
        _read(given, as_json, machine, study)


def _audit(folder: Path, out: Path) -> None:
    from costmodel.comms import audit_run, write_audit

    audit = audit_run(folder)
    print(write_audit(audit, out), end="")
    for name, failures in audit.checks.items():
        for failure in failures:
            say(f"failed: {name}: {failure}")
    if not audit.passed:
        raise typer.Exit(1)


def _read(paths: list[Path], as_json: bool, machine: str | None, study: Path | None) -> None:
    from costmodel.comms import price_job, read_logs
    from costmodel.comms.logs.report import log_json, log_text
    from costmodel.comms.logs.workload import save_study

    inputs = [*paths, Path(machine)] if machine else paths
    if study and any(os.path.realpath(study) == os.path.realpath(path) for path in inputs):
        raise InputError(f"--study {study} would replace an input. Name a new file, such as job.yaml.")
    with progress_bar(None, "Reading the logs"):
        log = read_logs(paths)
    price = price_job(log, machine) if machine else None
    if study:
        save_study(log, study, machine)
        assumed = "" if machine else " Its machine has assumed links: edit it, or give --machine."
        say(f"Wrote {study}.{assumed}")
    if as_json:
        json.dump(log_json(log, price), sys.stdout, indent=2)
        print()
    else:
        print(log_text(log, price), end="")
