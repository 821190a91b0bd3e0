"""The instructions that some results need, run by the interpreter or, once that pays, by a fused loop."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from costmodel.timing.tape import interpreter as op
from costmodel.timing.tape.derivatives import Instruction
from costmodel.timing.tape.interpreter import BY_COLUMN, BY_ROW
from costmodel.timing.tape.points import Points, Sheet, address_of
from costmodel.timing.threads import spread

FUSED_AFTER = (
    1_500_000  # Points played so far. A compile takes about as long as the interpreter does for these.
)
FUSED_POINTS = 8192  # In one call, at least.
_FUSED_INSTRUCTIONS = 4000
_KEPT_VALUES = 2**15  # That vary by column and wait in the cache for each row.


class Excerpt:
    def __init__(self, whole: Sequence[Instruction], results: Sequence[int], checks: Sequence[int]) -> None:
        needed = [False] * len(whole)
        for index in (*results, *checks):
            needed[index] = True
        for index in range(len(whole) - 1, -1, -1):
            operation, a, b, _ = whole[index]
            if needed[index] and operation > op.INPUT:
                needed[a] = needed[b] = True
        new_index, kept = dict[int, int](), list[Instruction]()
        for index in np.flatnonzero(needed).tolist():
            operation, a, b, k = whole[index]
            new_index[index] = new_index[a] if operation == op.TERM else len(kept)
            if operation != op.TERM:
                kept.append(
                    (operation, new_index[a], new_index[b], k) if operation > op.INPUT else whole[index]
                )
        self._code, self._ks = _arrays(
            [*kept, *((op.OUTPUT, new_index[r], row, 0) for row, r in enumerate(results))]
        )
        self._n_played = 0

    def play(self, points: Points, inputs: dict[str, int], out: np.ndarray) -> bool:
        """Fill a row of `out` for each result, and say whether every check passed."""
        start, code, ks = address_of(out), self._code, self._ks
        outputs = np.arange(start, start + out.nbytes, 8 * points.size)
        self._n_played += points.size
        if self._n_played >= FUSED_AFTER and points.size >= FUSED_POINTS and len(code) <= _FUSED_INSTRUCTIONS:
            is_good = self._play_fused(points.table(is_fused=True), inputs, outputs)
            if is_good is not None:
                return is_good
        table = points.table()
        sources, width = table.sources(inputs), table.width
        failed = spread(
            lambda box: op.forward(code, ks, sources, outputs, width, *box), table.boxes(len(code))
        )
        return max(failed) < 0

    def _play_fused(self, table: Sheet, inputs: dict[str, int], outputs: np.ndarray) -> bool | None:
        """None if something that varies has no vector instruction."""
        from costmodel.timing.tape.fusing import Step, fused, kept_by_column

        sources, steps, has_rows = table.sources(inputs), list[Step](), table.rows > 1
        for (operation, a, b), k in zip(self._code.tolist(), self._ks.tolist(), strict=True):
            if operation == op.OUTPUT:
                steps.append((operation, a, a, BY_ROW | BY_COLUMN, b))
            elif operation == op.INPUT and sources[b, 1:].any():
                by_row, by_column = bool(sources[b, 1]) or not has_rows, bool(sources[b, 2])
                steps.append((operation, 0, b, BY_ROW * by_row | BY_COLUMN * by_column, 0))
            elif operation > op.INPUT and (varies := steps[a][3] | steps[b][3]):
                if operation > op.ABS:
                    return None
                steps.append((operation, a, b, varies, int(k) if operation == op.AXPY and abs(k) == 1 else 0))
            else:
                steps.append((op.CONST, 0, 0, 0, 0))
        numbers = self._numbers([k for k, step in enumerate(steps) if not step[3]], sources)
        if numbers is None:
            return False
        boxes, n_kept = table.boxes(len(steps) // 3), len(kept_by_column(tuple(steps)))
        narrowest = min(box[3] - box[2] for box in boxes)
        loop = fused(tuple(steps), min(8, 1 << narrowest.bit_length() - 1))
        block = max(64, _KEPT_VALUES // n_kept // 8 * 8) if n_kept else table.width

        def run(box: tuple[int, int, int, int]) -> int:
            kept = np.empty(n_kept * block + 1)
            return loop(*map(address_of, (numbers, sources, outputs, kept)), table.width, block, *box)

        return not any(spread(run, boxes))

    def _numbers(self, fixed: list[int], sources: np.ndarray) -> np.ndarray | None:
        """For each instruction its value, if it is `fixed`, and its k. None if a check of those fails."""
        numbers, new_index = np.column_stack((self._ks, self._ks)), np.zeros(len(self._ks), np.int64)
        new_index[fixed] = np.arange(len(fixed))
        code = self._code[fixed]
        refers = code[:, 0] > op.INPUT
        code[refers, 1:] = new_index[code[refers, 1:]]
        valued = np.flatnonzero(code[:, 0] != op.CHECK)
        code = np.vstack(
            (code, np.column_stack((np.full(len(valued), op.OUTPUT), valued, np.arange(len(valued)))))
        )
        outputs = address_of(numbers) + 16 * np.array(fixed, np.int64)[valued]
        failed = op.forward(code, np.append(self._ks[fixed], valued * 0.0), sources, outputs, 1, 0, 1, 0, 1)
        return numbers if failed < 0 else None


def _arrays(instructions: Sequence[Instruction]) -> tuple[np.ndarray, np.ndarray]:
    table = np.array(instructions, float)
    return table[:, :3].astype(np.int64, order="C"), table[:, 3].copy()
