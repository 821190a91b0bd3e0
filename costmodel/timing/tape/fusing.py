"""A tape as one loop of machine code, for work that repays a compile of some hundredths of a second.

The interpreter makes a pass over a block for each instruction. This loop keeps values in vector registers
instead. It does the same operations in the same order, with no fused multiply-add, and so gives the
interpreter's bits. What is the same at all points comes from the interpreter as numbers, so tapes that differ
only in those share a loop.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from costmodel.timing.tape import interpreter as op
from costmodel.timing.tape.interpreter import BY_COLUMN, BY_ROW

# An operation, two operands, how it varies, and its k: 1, -1, or 0 where that is among the numbers.
# An OUTPUT has its row there.
Step = tuple[int, int, int, int, int]
Loop = Callable[..., int]
_DOUBLE, _WHOLE, _FLAG = ir.DoubleType(), ir.IntType(64), ir.IntType(1)
_BY_NAME = {op.WHOLE: "ceil", op.SQRT: "sqrt", op.FLOOR: "floor", op.ROUND: "rint", op.ABS: "fabs"}
_COMPARED = {op.LESS: "<", op.EQUAL: "==", op.LESS_EQUAL: "<=", op.MAX: ">=", op.MIN: "<="}
_BOTH = BY_ROW | BY_COLUMN
_lock = threading.Lock()


def kept_by_column(steps: tuple[Step, ...]) -> list[int]:
    """The values that vary by column alone and that each row reads."""
    read = {
        k for operation, a, b, varies, _ in steps if varies == _BOTH and operation > op.INPUT for k in (a, b)
    }
    return sorted(k for k in read if steps[k][3] == BY_COLUMN)


@lru_cache(maxsize=64)
def fused(steps: tuple[Step, ...], lanes: int) -> Loop:
    """A function of four addresses and six counts, which returns 0 unless a CHECK fails.

    The addresses are of: two numbers for each step, its value if it does not vary and its k; the sources; the
    outputs; and scratch for `kept_by_column`. Then come the table's width, the columns of that scratch, and
    the first and the end of the rows and of the columns. There must be at least `lanes` columns.
    """
    text = str(_LoopWriter(steps, lanes).module)
    with _lock:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        cpu = {"cpu": llvm.get_host_cpu_name(), "features": llvm.get_host_cpu_features().flatten()}
        machine = llvm.Target.from_default_triple().create_target_machine(**cpu, opt=2, jit=True)
        engine = llvm.create_mcjit_compiler(
            llvm.parse_assembly(text, context := llvm.create_context()), machine
        )
        engine.finalize_object()
    loop: Any = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 11)(engine.get_function_address("loop"))
    loop.owners = engine, context  # The code lives as long as these do.
    return loop


class _LoopWriter:
    def __init__(self, steps: tuple[Step, ...], lanes: int) -> None:
        self.steps, self.lanes, self.module = steps, lanes, ir.Module()
        self.vector = ir.VectorType(_DOUBLE, lanes)
        function = ir.Function(self.module, ir.FunctionType(_WHOLE, [_WHOLE] * 10), "loop")
        self.b = b = ir.IRBuilder(function.append_basic_block())
        self.numbers, self.sources, self.outputs, scratch, self.width, block, *box = function.args
        self.values: dict[int, ir.Value] = {}
        self.spread: dict[int, ir.Value] = {}
        self.failed = b.alloca(_FLAG)
        b.store(_FLAG(0), self.failed)
        kept = {index: b.mul(block, _WHOLE(k)) for k, index in enumerate(kept_by_column(steps))}

        # A last run of columns that would be too short starts earlier instead, and does some points again.
        with self._counting(box[2], box[3], block) as start:
            end = self._least(b.add(start, block), box[3])
            start, last = self._least(start, b.sub(end, _WHOLE(lanes))), b.sub(end, _WHOLE(lanes))
            with self._counting(start, end, _WHOLE(lanes)) as column:
                self._write(BY_COLUMN, _WHOLE(0), column := self._least(column, last))
                for index, first in kept.items():
                    b.store(
                        self.values[index],
                        self._at(scratch, b.add(first, b.sub(column, start)), self.vector),
                        8,
                    )
            with self._counting(box[0], box[1], _WHOLE(1)) as row:
                self._write(BY_ROW, row, _WHOLE(0))
                self.spread = {
                    k: self._spread(self.values[k])
                    for k, step in enumerate(steps)
                    if step[3] == BY_ROW and k in self.values
                }
                with self._counting(start, end, _WHOLE(lanes)) as column:
                    column = self._least(column, last)
                    for index, first in kept.items():
                        self.values[index] = b.load(
                            self._at(scratch, b.add(first, b.sub(column, start)), self.vector), align=8
                        )
                    self._write(_BOTH, row, column)
        b.ret(b.zext(b.load(self.failed), _WHOLE))

    def _write(self, stage: int, row: ir.Value, column: ir.Value) -> None:
        b, kind, failures = self.b, _DOUBLE if stage == BY_ROW else self.vector, None

        def number(index: int) -> ir.Value:
            value = b.load(self._at(self.numbers, _WHOLE(index), _DOUBLE))
            return value if stage == BY_ROW else self._spread(value)

        def operand(index: int) -> ir.Value:
            varies = self.steps[index][3]
            if not varies:
                return number(2 * index)
            return self.spread[index] if varies == BY_ROW and stage != BY_ROW else self.values[index]

        for index, (operation, x, y, varies, k) in enumerate(self.steps):
            if varies != stage:
                continue
            if operation == op.INPUT:
                start, step = (b.load(self._at(self.sources, _WHOLE(3 * y + j), _WHOLE)) for j in (0, 1))
                self.values[index] = b.load(self._at(start, b.add(b.mul(row, step), column), kind), align=8)
            elif operation == op.OUTPUT:
                start = b.load(self._at(self.outputs, _WHOLE(k), _WHOLE))
                b.store(operand(x), self._at(start, b.add(b.mul(row, self.width), column), kind), 8)
            elif operation == op.CHECK:
                fails = b.or_(
                    b.fcmp_unordered("<", operand(x), number(2 * index + 1)),
                    b.fcmp_ordered(">", operand(x), operand(y)),
                )
                failures = fails if failures is None else b.or_(failures, fails)
            elif operation == op.AXPY:
                scaled = operand(y) if k else b.fmul(number(2 * index + 1), operand(y))
                self.values[index] = (b.fsub if k < 0 else b.fadd)(operand(x), scaled)
            else:
                self.values[index] = self._operation(operation, operand(x), operand(y), kind)
        if failures is not None:
            bits = failures if stage == BY_ROW else b.bitcast(failures, ir.IntType(self.lanes))
            with b.if_then(b.icmp_unsigned("!=", bits, bits.type(0)), likely=False):
                b.store(_FLAG(1), self.failed)

    def _operation(self, operation: int, x: ir.Value, y: ir.Value, kind: ir.Type) -> ir.Value:
        b = self.b

        def constant(value: float) -> ir.Value:
            return kind(value if kind is _DOUBLE else [value] * self.lanes)

        if operation in (op.MUL, op.DIV):
            return (b.fmul if operation == op.MUL else b.fdiv)(x, y)
        if operation == op.GUARD:
            return b.select(b.fcmp_ordered(">", y, constant(0)), constant(float("inf")), x)
        if operation in _COMPARED:
            choices = (x, y) if operation in (op.MAX, op.MIN) else (constant(1), constant(0))
            return b.select(b.fcmp_ordered(_COMPARED[operation], x, y), *choices)
        name = f"llvm.{_BY_NAME[operation]}.{'' if kind is _DOUBLE else f'v{self.lanes}'}f64"
        return b.call(
            self.module.globals.get(name) or ir.Function(self.module, ir.FunctionType(kind, [kind]), name),
            [x],
        )

    def _spread(self, value: ir.Value) -> ir.Value:
        first = self.b.insert_element(self.vector(ir.Undefined), value, _WHOLE(0))
        return self.b.shuffle_vector(
            first, first, ir.VectorType(ir.IntType(32), self.lanes)([0] * self.lanes)
        )

    def _at(self, address: ir.Value, index: ir.Value, kind: ir.Type) -> ir.Value:
        return self.b.inttoptr(self.b.add(address, self.b.shl(index, _WHOLE(3))), kind.as_pointer())

    def _least(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.b.select(self.b.icmp_signed("<", a, b), a, b)

    @contextmanager
    def _counting(self, first: ir.Value, end: ir.Value, step: ir.Value) -> Iterator[ir.Value]:
        """A loop that runs at least once."""
        b, before = self.b, self.b.block
        body, after = b.append_basic_block(), b.append_basic_block()
        b.branch(body)
        b.position_at_end(body)
        count = b.phi(_WHOLE)
        count.add_incoming(first, before)
        yield count
        count.add_incoming(following := b.add(count, step), b.block)
        b.cbranch(b.icmp_signed("<", following, end), body, after)
        b.position_at_end(after)
