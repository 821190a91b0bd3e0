"""`costmodel predict`: one point, from flags."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from costmodel.cli.options import ENGINE, EXPERTS, MAX_NODES, TOP_K, EngineName, open_engine, read_overrides
from schedules.errors import InputError


def run(
    machine: Annotated[str, typer.Option("--machine", "-m", help="A preset or a machine file.")],
    collective: Annotated[
        str | None, typer.Option(help="By default the algorithm file's own, or all_reduce.")
    ] = None,
    algorithm: Annotated[
        str | None,
        typer.Option(help="A built-in, file.xml or file.py:function. By default the fastest built-in."),
    ] = None,
    size: Annotated[
        str | None, typer.Option(help="As in nccl-tests, such as 64KiB. 64KB is 64,000 bytes.")
    ] = None,
    n_elem: Annotated[str | None, typer.Option(help="The size in elements, in place of --size.")] = None,
    dtype: Annotated[str | None, typer.Option(help="The element type; fp16 by default.")] = None,
    over: Annotated[
        list[str] | None, typer.Option(help="The levels or groups that take part, such as cube,sip.")
    ] = None,
    ranks: Annotated[int | None, typer.Option(help="Only the first so many ranks take part.")] = None,
    nodes: Annotated[int | None, typer.Option(help="Spread the ranks over so many nodes.")] = None,
    chunks: Annotated[str | None, typer.Option(help="The pipeline's depth, or auto.")] = None,
    root: Annotated[str | None, typer.Option(help="A rank, or for lrab center or corner.")] = None,
    top_k: TOP_K = None,
    experts: EXPERTS = None,
    max_nodes: MAX_NODES = None,
    buffer_kind: Annotated[str | None, typer.Option(help="The memory that holds the receive slots.")] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Any other setting.")
    ] = None,
    engine: ENGINE = EngineName.auto,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with times in seconds.")] = False,
) -> None:
    """Price one collective on one machine."""
    flags = {
        "machine": machine,
        "collective": collective,
        "algorithm": algorithm,
        "size": size,
        "n_elem": n_elem,
        "dtype": dtype,
        "over": [name for names in over for name in names.strip("[]").split(",")] if over else None,
        "ranks": ranks,
        "nodes": nodes,
        "chunks": chunks,
        "root": root,
        "top_k": top_k,
        "experts": experts,
        "max_nodes": max_nodes,
        "buffer_kind": buffer_kind,
    }
    settings = _settings(flags, assignments)

    from costmodel.cli.progress import progress_bar
    from costmodel.outputs.prediction import prediction_json, prediction_text
    from costmodel.studies import load_study
    from costmodel.sweeps.point import price_one

    study = load_study(settings)
    with progress_bar(None, "Pricing"):
        point = price_one(study, open_engine(engine))
    print(prediction_json(point) if as_json else prediction_text(point), end="")


def _settings(flags: dict[str, Any], assignments: list[str] | None) -> dict[str, Any]:
    from costmodel.inputs.yaml_files import Located
    from costmodel.studies.settings import takes_list
    from costmodel.studies.work import read_algorithm, read_collective
    from schedules.custom import CustomAlgorithm

    # Read as a file is, so that a bandwidth or a time needs its unit.
    settings = Located({key: value for key, value in flags.items() if value is not None})
    for written, value in read_overrides(assignments).items():
        key = written.lower()
        if key in settings:
            raise InputError(f"--{key.replace('_', '-')} and --set both give {key}. Keep one.")
        if isinstance(value, list) and not takes_list(key) and not key.endswith(".shape"):
            raise InputError(
                f"--set gives {key} several values. For more than one point, use costmodel sweep."
            )
        settings[key] = value
    settings["algorithm"] = algorithm = read_algorithm(settings.get("algorithm"), None) or "auto"
    if isinstance(algorithm, CustomAlgorithm) and algorithm.default_collective:
        settings.setdefault("collective", algorithm.default_collective)
    settings.setdefault("collective", "all_reduce")
    if not settings.keys() & {"size", "n_elem"} and read_collective(settings["collective"]) != "barrier":
        raise InputError("give --size or --n-elem, such as --size 1MiB.")
    return settings
