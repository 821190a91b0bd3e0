"""The reports that rccl-tests writes with `-Z`: JSON with an object for each row, and an older CSV."""

from __future__ import annotations

import re
from typing import Any

from costmodel.inputs.csv_files import CsvTable, column_name, split_rows
from costmodel.measurements.nccl_json import Cursor
from costmodel.measurements.runs import FileRuns
from costmodel.measurements.tables import add_rows

# An object with nothing nested in it, which has this key. nccl-tests' document starts with a list.
_FIRST_ROW = re.compile(r'\s*\[?\s*\{[^{}\[\]]*"gpusPerRank"\s*:', re.IGNORECASE)
_RANKS_HEADING = re.compile(r'(?:" *)?\branks *"?(?= *[,;\t|][ "]*rankspernode)', re.IGNORECASE)


def is_rccl_json(top: str) -> bool:
    return bool(_FIRST_ROW.match(top))


def read_rccl_json(text: str, file: str) -> FileRuns:
    """The objects may stand one after another or in a list. Those before any damage are kept."""
    file_runs, cursor = FileRuns(file), Cursor(text)
    rows, lines = list[dict[str, str]](), list[int]()
    while not cursor.at_end():
        if any(map(cursor.skip, "[],")):
            continue
        line = cursor.line()
        try:
            entry = cursor.value()
        except (ValueError, RecursionError):
            file_runs.skip(line, "the JSON is cut off or damaged from here on")
            break
        row = _cells(entry) if isinstance(entry, dict) else {}
        if row.keys() >= {"size", "time"}:
            rows.append(row)
            lines.append(line)
        else:
            file_runs.skip(line, "the entry has no size or no time")
        file_runs.check_size(len(rows))
    columns = list(dict.fromkeys(["size", "time", "algbw", "busbw", *(key for row in rows for key in row)]))
    table = CsvTable(file, columns, [dict.fromkeys(columns, "") | row for row in rows], lines, ",", [])
    add_rows(file_runs, table, "size", "time")
    return file_runs


def _cells(entry: dict[str, Any]) -> dict[str, str]:
    """An object as a row of rccl-tests' CSV."""
    given = {column_name(key): value for key, value in entry.items() if value is not None}
    cells = {key: str(value).strip().removesuffix(".0") for key, value in given.items()}
    return {"collective" if key == "name" else key: cell for key, cell in cells.items()}


def with_nodes_heading(text: str, file: str) -> str:
    """Older rccl-tests write the nodes before `ranks` in each row, but leave them out of the header."""
    if not _RANKS_HEADING.search(text):
        return text
    delimiter, rows = split_rows(text, file)
    headers = (names for _, cells in rows if "rankspernode" in (names := list(map(column_name, cells))))
    header = next(headers, [])
    first = next((cells for _, cells in rows if not cells[0].startswith("#")), [])
    if "nodes" in header or len(first) != len(header) + 1:
        return text
    return _RANKS_HEADING.sub(lambda heading: f"nodes{delimiter}{heading[0]}", text)
