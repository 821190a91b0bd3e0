"""Reading measured serving runs: a table with a row for each, or the JSON results of vLLM's benchmark."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from costmodel.calibration.serving.vllm import vllm_rows
from costmodel.inputs.csv_files import CsvTable, column_name, read_csv
from costmodel.inputs.fields import read_choice, read_whole
from costmodel.inputs.text import FilePath, read_lines, read_text
from costmodel.inputs.units import NUMBER, read_quantity
from costmodel.studies.architecture import Architecture
from costmodel.studies.architecture_reader import read_model, shipped_models
from costmodel.studies.serving import (
    DEFAULTS,
    LAYOUT,
    MODEL,
    SERVING,
    SERVING_COUNTS,
    SERVING_NUMBERS,
    SERVING_STRUCTURE,
    STATIC,
    read_serving_setting,
)
from schedules.errors import InputError, located

# The column of each result that a run may report.
MEASURED = {"ttft_s": "ttft_s", "tpot_s": "tpot_s", "tokens_per_s": "output_tokens_per_s"}
_KEYS = {
    key.removeprefix(f"{SERVING}.").replace(".", "_"): key for key in (*SERVING_STRUCTURE, *SERVING_NUMBERS)
}
_HARDWARE = ("tflops", "hbm_gbps", "hbm_gib", "nvlink_gbps", "domain")
_ABOUT = ("generation", "gpu", "framework")
_MODES = ("continuous", "offline", "static batch", STATIC)
_SPREADS = {"fixed": 0.0, "stops at eos": None}
_MOST_TITLE_LINES = 50
_ROUNDS = 10  # The requests of each client, where a run does not say.


class MeasuredRun(NamedTuple):
    """`settings` and `numbers` are a study's. `results` has those of `MEASURED` that the run reports."""

    place: str
    settings: Mapping[str, Any]
    numbers: Mapping[str, float]
    results: Mapping[str, float]
    hardware: Mapping[str, Any]  # Whichever it gives of the data sheet's columns, and what it ran on.
    is_median: bool = False  # Its latencies are, and so the opening burst does not move them.


def holds_serving(path: FilePath) -> bool:
    """Whether a file begins as serving runs do, and so is no benchmark of collectives or of training."""
    if not os.path.isfile(path):  # A pipe can be read only once.
        return False
    start = column_name(" ".join(islice(read_lines(path), _MOST_TITLE_LINES)))
    return "input_tokens" in start and "output_tokens" in start


def read_runs(path: FilePath, given: Mapping[str, Any] | None = None) -> list[MeasuredRun]:
    """`given` has keys of a `serving` block, such as `tp`, which count in place of the file's."""
    common = {_column_of(key): value for key, value in (given or {}).items()}
    text, runs = read_text(path), []
    is_json = text.lstrip()[:1] in ("{", "[")
    rows = vllm_rows(text, str(path), _KEYS, common) if is_json else _table_rows(path)
    model_of = cache(lambda written: _model(written, Path(path).parent))
    for place, row in rows:
        with located(place):
            if "model" not in common and "model" in row:
                row["model"] = model_of(str(row["model"]))
            runs.append(_run(place, row | common))
    if not runs:
        raise InputError(f"{path} has no runs.")
    return runs


def _column_of(key: str) -> str:
    return read_choice(key.lower().removeprefix(f"{SERVING}.").replace(".", "_"), "the setting", _KEYS)


def _table_rows(path: FilePath) -> Iterator[tuple[str, dict[str, Any]]]:
    counts = [column for column, key in _KEYS.items() if key in SERVING_COUNTS or key.endswith("_tokens")]
    table: CsvTable = replace(
        read_csv(path, ("input_tokens", "output_tokens")), whole=(*counts, "concurrency")
    )
    numeric = {*counts, *_HARDWARE, *MEASURED.values(), *MEASURED, "gpus", "mean_context_tokens"}
    numeric |= {column for column, key in _KEYS.items() if key in SERVING_NUMBERS}
    for index, row in enumerate(table.rows):
        cells = {
            key: table.number(index, key) if key in numeric else cell for key, cell in row.items() if cell
        }
        yield table.where(index), cells


def _model(written: str, folder: Path) -> Architecture:
    """A file beside the runs or in the working folder, or else the shipped model of that name."""
    for base in (folder, Path()):
        if os.path.exists(base / os.path.expanduser(written)):
            return read_model(written, base)
    shipped = {_plain(name): name for name in shipped_models()}
    if (plain := _plain(written)) not in shipped:
        raise InputError(
            f'the model "{written}" is neither a file nor a shipped model. '
            "Put its config.json beside the runs under that name, or add --set model=config.json."
        )
    return read_model(shipped[plain])


def _plain(name: str) -> str:
    """So that llama3_70b.json and meta-llama/Llama-3.1-70B-Instruct both stand for llama3-70b."""
    last = name.lower().rpartition("/")[2].removesuffix(".json").removeprefix("meta-")
    last = re.sub(r"(-(instruct|chat|it|hf|v0\.\d))+$", "", re.sub(r"llama-3\.[13]", "llama3", last))
    return re.sub(r"[^a-z0-9]", "", last)


def _run(place: str, row: dict[str, Any]) -> MeasuredRun:
    mode = read_choice(str(row.get("mode", _MODES[0])).replace("_", " "), "mode", _MODES)
    if mode.startswith(STATIC):
        row.setdefault("batching", STATIC)
    if mode == "offline":
        row.pop("concurrency", None)
    elif not row.keys() & {"concurrency", "request_rate"}:
        raise InputError('it has neither concurrency nor request_rate. Give one, or the mode "offline".')
    if not row.get("prefill_workers"):
        row = {key: value for key, value in row.items() if not key.startswith("prefill_")}
    if "lengths" in row and (spread := _spread_in(str(row["lengths"]))) is not None:
        row.setdefault("length_spread", spread)
    if "batch overlap" in str(row.get("framework")).lower():
        row.setdefault("overlap", True)
    if str(row.get("phase")).lower() == "decode":  # Its prompts were prefilled elsewhere.
        row["prefix_cache_hits"] = 1
    if "request_rate" in row:  # Poisson arrivals have no opening burst.
        row.pop("requests", None)
    elif mode == "continuous":
        row.setdefault("requests", _ROUNDS * _number(row["concurrency"], "concurrency"))
    if "concurrency" in row:  # Whoever runs a benchmark lets the scheduler take all its clients.
        row.setdefault(
            "max_sequences",
            max(_number(row["concurrency"], "concurrency"), DEFAULTS["serving.max_sequences"]),
        )
    for key in ("model", "input_tokens", "output_tokens"):
        if key not in row:
            raise InputError(f"{key} is missing.")

    given = {key: row[column] for column, key in _KEYS.items() if column in row}
    numbers = {k: _number(v, k) for k, v in given.items() if k in SERVING_NUMBERS}
    for key, value in numbers.items():
        SERVING_NUMBERS[key].check(value, key)
    settings = {key: _setting(key, value) for key, value in given.items() if key not in numbers}
    _check_gpus(row.get("gpus"), settings)
    hardware = {key: row[key] for key in (*_ABOUT, *_HARDWARE) if key in row}
    statistic = read_choice(str(row.get("statistic", "mean")), "statistic", ("mean", "median"))
    return MeasuredRun(place, settings, numbers, _results(row), hardware, statistic == "median")


def _number(value: Any, what: str) -> float:
    return read_quantity(value, NUMBER, what, bare=True)


def _setting(key: str, value: Any) -> Any:
    if key in SERVING_COUNTS:
        return read_whole(value, key, 1)
    return read_model(value) if key == MODEL else read_serving_setting(key, value, None)


def _spread_in(lengths: str) -> float | None:
    """From "fixed" or "uniform 0.8-1". Answers that stop at EOS have no known spread."""
    if ends := re.fullmatch(r"uniform\s*(\d+(?:\.\d+)?)\s*-\s*(\d+(?:\.\d+)?)", lengths.lower()):
        least, most = sorted(map(float, ends.groups()))
        return (most - least) / (most + least) if most else 0.0
    if (spread := lengths.lower()) not in _SPREADS:
        raise InputError(f'lengths is "{lengths}". Write "fixed", "stops at EOS", or as "uniform 0.8-1".')
    return _SPREADS[spread]


def _check_gpus(gpus: float | None, settings: Mapping[str, Any]) -> None:
    blocks = (SERVING, "serving.prefill") if "serving.prefill.workers" in settings else (SERVING,)
    ranks = sum(
        math.prod(settings.get(f"{block}.{key}", 1) for key in LAYOUT if key != "ep") for block in blocks
    )
    if gpus not in (None, ranks):
        raise InputError(f"gpus is {gpus:g}, but the workers, each of tp x attention_dp x pp, take {ranks}.")


def _results(row: Mapping[str, Any]) -> dict[str, float]:
    results = {key: row[name] for key, column in MEASURED.items() for name in (key, column) if name in row}
    for key, value in results.items():
        if value <= 0:
            raise InputError(f"{MEASURED[key]} is {value:g}. It must be above zero, or empty.")
    if not results:
        raise InputError(f"it has none of {', '.join(MEASURED.values())}.")
    return results
