"""The interpreter: one kernel that runs any tape over a table of points.

A tape is an array of instructions (operation, a, b), with a constant k each; `a` and `b` are earlier
instructions. Any model is a tape, so no new model starts a new JIT compile. An instruction runs on a block
of points at a time, in a loop that the compiler turns into vector instructions.

`sources` has a row for each input: the address of its float64 values (0 for none, when k stands in), and
the steps, in values, from one row and from one column of points to the next. The latter is 0 or 1.
"""

from __future__ import annotations

import numpy as np

from costmodel.timing.jit import doubles_at, helper, inlined, kernel, wide

# INPUT reads source b, and OUTPUT writes a to output b. CHECK fails unless k <= a <= b. AXPY is a + k * b.
# GUARD is a, or infinity where b > 0. TERM is a, under a name of its own. WHOLE is a ceiling of slope 1.
(CONST, INPUT, OUTPUT, CHECK, TERM, AXPY, MUL, DIV, MAX, MIN, WHOLE, GUARD, SQRT, LESS, EQUAL) = range(15)
(LESS_EQUAL, FLOOR, ROUND, ABS, POW, EXP, LOG, LOG2, LOG10, FLOOR_DIV, MOD) = range(15, 26)

_ONCE, BY_ROW, BY_COLUMN = range(3)  # What an instruction varies with. The last two may be added.
_BLOCK = 512  # Points at a time, so that a few registers stay in the first-level cache.
_SCRATCH = 2**17  # Values in all registers together, unless the block would get shorter than 16.
_LONG_TAPE = 1000

Array = np.ndarray


@helper
def _one(op: int, x: float, y: float, k: float) -> float:
    if op == AXPY:
        return x + k * y
    if op == MUL:
        return x * y
    if op == DIV:
        return x / y
    if op == MAX:
        return x if x >= y else y
    if op == MIN:
        return x if x <= y else y
    if op == GUARD:
        return np.inf if y > 0 else x
    if op == LESS:
        return 1.0 if x < y else 0.0
    if op == EQUAL:
        return 1.0 if x == y else 0.0
    if op == LESS_EQUAL:
        return 1.0 if x <= y else 0.0
    if op == POW:
        return x**y
    if op == FLOOR_DIV:
        return x // y
    return x % y if op == MOD else _of_one_operand(op, x)


@helper
def _of_one_operand(op: int, x: float) -> float:
    if op == WHOLE:
        return np.ceil(x)
    if op == SQRT:
        return np.sqrt(x)
    if op == FLOOR:
        return np.floor(x)
    if op == ROUND:
        return np.rint(x)
    if op == ABS:
        return abs(x)
    if op == EXP:
        return np.exp(x)
    if op == LOG:
        return np.log(x)
    return np.log2(x) if op == LOG2 else np.log10(x)


@inlined
def _block(op: int, out: Array, x: Array, y: Array, k: float, n: int) -> None:
    """The commonest operations have loops of their own, which become vector instructions."""
    if op == AXPY:
        for i in range(n):
            out[i] = x[i] + k * y[i]
    elif op == MUL:
        for i in range(n):
            out[i] = x[i] * y[i]
    elif op == MAX:
        for i in range(n):
            out[i] = x[i] if x[i] >= y[i] else y[i]
    elif op == DIV:
        for i in range(n):
            out[i] = x[i] / y[i]
    elif op == WHOLE:
        for i in range(n):
            out[i] = np.ceil(x[i])
    elif op == EQUAL or op == LESS:  # noqa: SIM109
        for i in range(n):
            out[i] = 1.0 if (x[i] == y[i] if op == EQUAL else x[i] < y[i]) else 0.0
    elif op == GUARD or op == OUTPUT:  # noqa: SIM109
        for i in range(n):
            out[i] = np.inf if y[i] > k else x[i]
    else:
        for i in range(n):
            out[i] = _one(op, x[i], y[i], k)


@inlined
def _play(
    todo: Array, code: Array, ks: Array, sources: Array, outputs: Array, width: int,
    value: Array, address: Array, spare: int, row: int, column: int, n: int,
) -> int:  # fmt: skip
    """Run some instructions on `n` points of a row. One with an address has a value for each point.

    An operand that is one number is spread over the register `spare`.
    """
    for at in range(len(todo)):
        i = todo[at]
        op, a, b, k = code[i, 0], code[i, 1], code[i, 2], ks[i]
        if op == CONST or (op == INPUT and sources[b, 0] == 0):
            value[i] = k
        elif op == INPUT:
            start = sources[b, 0] + 8 * (row * sources[b, 1] + column * sources[b, 2])
            address[i], value[i] = start * sources[b, 2], doubles_at(start)[0]
        elif op == CHECK:
            good = n * (address[a] == 0 and k <= value[a] <= value[b])
            for j in range(n if address[a] else 0):
                good += (doubles_at(address[a])[j] >= k) & (doubles_at(address[a])[j] <= value[b])
            if good < n:
                return i
        elif op == OUTPUT or address[i]:
            to = address[i]
            if op == OUTPUT:
                to, b, k = outputs[b] + 8 * (row * width + column), a, np.inf
            number, filled = value[b if address[a] else a], doubles_at(spare)
            for j in range(0 if address[a] and address[b] else n):
                filled[j] = number
            _block(op, doubles_at(to), doubles_at(address[a] or spare), doubles_at(address[b] or spare), k, n)
        else:
            value[i] = _one(op, value[a], value[b], k)
    return -1


@helper
def _plan(code: Array, sources: Array, varies: Array, last_use: Array, register: Array, free: Array) -> int:
    """Say what each instruction varies with, and give a register to each that varies by column."""
    for i in range(len(code)):
        op, a, b = code[i, 0], code[i, 1], code[i, 2]
        last_use[i] = i
        if op == CONST:
            varies[i] = 0
        elif op == INPUT:
            varies[i] = BY_ROW * (sources[b, 1] != 0) + BY_COLUMN * (sources[b, 2] != 0)
            if varies[i] == BY_COLUMN and len(code) > _LONG_TAPE:  # Too many values to keep between rows.
                varies[i] += BY_ROW
        elif op == OUTPUT:
            varies[i], last_use[a] = BY_ROW + BY_COLUMN, i
        else:
            varies[i], last_use[a], last_use[b] = varies[a] | varies[b], i, i
    n_free = n_registers = 0
    for i in range(len(code)):
        op, a, b = code[i, 0], code[i, 1], code[i, 2]
        register[i] = -1
        if op > CHECK and varies[i] & BY_COLUMN:
            if n_free and varies[i] & BY_ROW:  # What varies by column alone must last for all rows.
                n_free -= 1
                register[i] = free[n_free]
            else:
                register[i] = n_registers
                n_registers += 1
        n_operands = 1 if op == OUTPUT or a == b else 2
        for side in range(n_operands if op >= OUTPUT else 0):
            used = b if side else a
            if last_use[used] == i and register[used] >= 0 and varies[used] & BY_ROW:
                free[n_free] = register[used]
                n_free += 1
    return n_registers


def _lines(code: Array, *args: int) -> float:
    """NumPy's logarithms and powers may differ from the compiled ones in the last bit."""
    first_row, end_row, first_column, end_column = args[-4:]
    points = (end_row - first_row) * (end_column - first_column)
    return np.inf if code[:, 0].max() > ABS else len(code) * (25 + 3 * points)


@kernel(_lines, compile_s=4)
def forward(
    code: Array, ks: Array, sources: Array, outputs: Array, width: int,
    first_row: int, end_row: int, first_column: int, end_column: int,
) -> int:  # fmt: skip
    """Fill a box of the tables at the addresses `outputs`, and return a CHECK that failed, or -1.

    Whatever does not depend on the row, or on the column, is worked out outside the loop over it.
    """
    size = len(code)
    work = np.empty((6, size), np.int64)
    varies, register, address, order = work[0], work[1], work[2], work[3]
    n_registers = _plan(code, sources, varies, work[4], register, work[5])
    block = min(
        _BLOCK, max(16, _SCRATCH // (n_registers + 1) // 8 * 8), (end_column - first_column + 7) // 8 * 8
    )
    stride = block + 8  # Registers a multiple of 4 KiB apart would share cache sets.
    scratch = np.empty(size + (n_registers + 1) * stride + 8)
    aligned = (wide(scratch.ctypes.data) + 8 * size + 63) // 64 * 64
    for i in range(size):
        address[i] = aligned + 8 * stride * register[i] if register[i] >= 0 else 0
    ends, count = np.empty(5, np.int64), 0
    for stage in range(4):
        ends[stage] = count
        for i in range(size):
            if varies[i] == stage:
                order[count] = i
                count += 1
    ends[4] = count

    # Instructions run in the stage that says what they vary with: once; for each block of columns; and for
    # each row of that block, first numbers and then blocks. One call of `_play` serves all, which compiles
    # sooner.
    failed, column, row, stage, spare = -1, first_column, first_row, _ONCE, aligned + 8 * stride * n_registers
    while failed < 0 and column < end_column:
        todo, n = order[ends[stage] : ends[stage + 1]], min(block, end_column - column)
        failed = _play(todo, code, ks, sources, outputs, width, scratch, address, spare, row, column, n)
        if stage == _ONCE:
            stage = BY_COLUMN
        elif stage == BY_COLUMN:
            stage = BY_ROW
        elif stage == BY_ROW:
            stage = BY_ROW + BY_COLUMN
        elif row + 1 < end_row:
            row, stage = row + 1, BY_ROW
        else:
            row, column, stage = first_row, column + block, BY_COLUMN
    return failed
