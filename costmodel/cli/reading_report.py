"""What to tell the user about the measurements that were read."""

from __future__ import annotations

from typing import TYPE_CHECKING

from costmodel.outputs.wording import counted

if TYPE_CHECKING:
    from costmodel.measurements import Measurements

_LINES_NAMED = 10


def reading_report(measurements: Measurements) -> list[str]:
    lines: dict[tuple[str, str], list[int]] = {}
    for row in measurements.skipped:
        lines.setdefault((row.file, row.reason), []).append(row.line)
    messages = []
    for (file, reason), numbers in lines.items():
        named = ",".join(map(str, numbers[:_LINES_NAMED]))
        more = f" and {len(numbers) - _LINES_NAMED:,} more" if len(numbers) > _LINES_NAMED else ""
        messages.append(f"skipped: {file}:{named}{more}: {reason}.")
    messages += [f"warning: {note}" for note in measurements.notes]
    for column in ("collective", "ranks", "nodes"):
        if empty := int(measurements.table[column].isna().sum()):
            messages.append(
                f"warning: {column} is empty in {counted(empty, 'row')}. Give --{column} to fill it in."
            )
    return [
        *messages,
        f"{counted(len(measurements.table), 'row')} read, {len(measurements.skipped):,} skipped.",
    ]
