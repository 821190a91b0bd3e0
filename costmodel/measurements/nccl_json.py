"""The JSON that nccl-tests writes with `-J`.

It holds the job's whole environment, secrets included. So only numbers and names from known lists leave this
module, and no message quotes the file.
"""

from __future__ import annotations

import json
import math
import re
from typing import Any

from costmodel.measurements.evidence import Evidence, busbw_ratio, pieces_of, tests_with_labels
from costmodel.measurements.runs import WRONG_RESULTS, FileRuns, Timing, find_collective, is_dtype, set_group
from schedules.errors import InputError

_SPACE = re.compile(r"\s*")


def read_json(text: str, file: str) -> FileRuns:
    """The runs of one or more documents. A job that died leaves half a document; its whole rows are kept."""
    file_runs = FileRuns(file)
    cursor = Cursor(text)
    is_whole = True
    while is_whole and not cursor.at_end():
        line = cursor.line()
        document: dict[str, Any] = {}
        try:
            _read_document(cursor, document)
        except (ValueError, RecursionError):
            is_whole = False
        if "results" in document or ("args" in document and "config" in document):
            _add_run(file_runs, line, document)
        if not file_runs.runs:
            problem = 'has no list of "results"' if is_whole else "is cut off or damaged before any result"
            raise InputError(f"{file}:{cursor.line()}: the JSON {problem}. Give the output of nccl-tests -J.")
        if not is_whole:
            file_runs.skip(cursor.line(), "the JSON is cut off or damaged from here on")
    return file_runs


class Cursor:
    """A position in JSON text. The standard decoder reads each value; it cannot return half a document."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self.decoder = json.JSONDecoder(parse_int=float, strict=False)
        self.counted, self.lines = 0, 1

    def at_end(self) -> bool:
        """Steps over white space first."""
        space = _SPACE.match(self.text, self.position)
        self.position = space.end() if space else self.position
        return self.position == len(self.text)

    def skip(self, mark: str) -> bool:
        """Step over `mark` if it comes next, and tell whether it did."""
        if self.at_end() or self.text[self.position] != mark:
            return False
        self.position += 1
        return True

    def value(self) -> Any:
        self.at_end()
        value, self.position = self.decoder.raw_decode(self.text, self.position)
        return value

    def line(self) -> int:
        self.at_end()
        self.lines += self.text.count("\n", self.counted, self.position)
        self.counted = self.position
        return self.lines


def _read_document(cursor: Cursor, document: dict[str, Any]) -> None:
    """Fill `document` as far as the text goes, with each result beside its line."""
    if not cursor.skip("{"):
        raise ValueError
    while not cursor.skip("}"):
        key = cursor.value()
        if not cursor.skip(":"):
            raise ValueError
        if key == "results" and cursor.skip("["):
            results = document[key] = []
            while not cursor.skip("]"):
                results.append((cursor.line(), cursor.value()))
                cursor.skip(",")
        elif key in ("args", "config"):
            document[key] = cursor.value()
        else:
            cursor.value()
        cursor.skip(",")


def _add_run(file_runs: FileRuns, line: int, document: dict[str, Any]) -> None:
    run = file_runs.start_run(line)
    arguments = document.get("args")
    if isinstance(arguments, list) and arguments and isinstance(arguments[0], str):
        program = arguments[0].rpartition("/")[2]
        run.collective = find_collective(program)
        if not run.collective and program.endswith(("_perf", "_perf_mpi")):
            run.refusal = "the program does not time a collective that is modelled"
    config = document.get("config")
    run.aggregated_calls = _count(config, "aggregated_iterations")
    if isinstance(devices := _field(config, "devices"), list):
        gpus = _gpus_per_entry(config, devices)
        entries = [_device(device) for device in devices]
        if all(rank % gpus == 0 for rank, _, _ in entries):  # Numbered by their first GPU, not by process.
            entries = [(rank // gpus, group, host) for rank, group, host in entries]
        set_group(run, entries)
        run.ranks = run.ranks and run.ranks * gpus
    for result_line, result in document.get("results", ()):
        _add_result(file_runs, result_line, result)


def _gpus_per_entry(config: object, devices: list[Any]) -> int:
    """nccl-tests writes an entry for each process, however many GPUs that drives."""
    processes = [(str(_field(device, "hostname")), _number(device, "pid")) for device in devices]
    known = [process for process in processes if math.isfinite(process[1])]
    return 1 if len(set(known)) < len(known) else _count(config, "ngpus") * _count(config, "nthreads")


def _device(device: object) -> tuple[int, str, str]:
    rank, host = _number(device, "rank"), _field(device, "hostname")
    group = str(_number(device, "group"))
    return int(rank) if rank.is_integer() else -1, group, host if isinstance(host, str) else ""


def _add_result(file_runs: FileRuns, line: int, result: object) -> None:
    size, dtype, times = _number(result, "size"), _field(result, "type"), _field(result, "out_of_place")
    if not size.is_integer():
        file_runs.skip(line, "the result has no size in whole bytes")
    elif dtype is not None and not (isinstance(dtype, str) and is_dtype(dtype)):
        file_runs.skip(line, "the data type is not known")
    elif _field(times, "time") is None:
        file_runs.skip(line, "the result has no out-of-place time")
    elif _number(times, "nwrong") > 0 or _number(_field(result, "in_place"), "nwrong") > 0:
        file_runs.skip(line, WRONG_RESULTS)
    else:
        dtype = dtype and dtype.strip().lower()
        operation, root = _field(result, "redop"), _number(result, "root")
        reduces = operation != "none" if operation else None
        rooted = None if math.isnan(root) else root >= 0
        evidence = Evidence(
            busbw_ratio(repr(_number(times, "alg_bw")), repr(_number(times, "bus_bw"))),
            pieces_of(size, _number(result, "count"), dtype),
            tests_with_labels(reduces, rooted),
        )
        file_runs.add(line, Timing(dtype, int(size), _number(times, "time"), evidence))


def _count(mapping: object, key: str) -> int:
    count = _number(mapping, key)
    return int(count) if 1 <= count <= 2**24 else 1


def _field(mapping: object, key: str) -> Any:
    return mapping.get(key) if isinstance(mapping, dict) else None


def _number(mapping: object, key: str) -> float:
    """A field as a number, or NaN. nccl-tests writes some numbers as text."""
    value = _field(mapping, key)
    try:
        return float(value) if isinstance(value, float | str) else math.nan
    except ValueError:
        return math.nan
