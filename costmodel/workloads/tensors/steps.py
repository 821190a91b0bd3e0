"""Reading one step of a program into an operation."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from costmodel.inputs.dtypes import dtype_itemsize, dtype_name
from costmodel.inputs.expressions import Expr
from costmodel.inputs.fields import Fields, one_or_more, read_choice, read_name
from costmodel.inputs.units import NUMBER
from costmodel.machines.numbers import A_COUNT, A_SIZE, Range
from costmodel.programs.candidates import read_protocol
from costmodel.programs.collective import read_call
from costmodel.programs.operations import CollectiveOperation, Launch, Quantity, Reshard, Send, Transfer, Work
from costmodel.programs.program import Operation
from costmodel.studies.work import AUTO, ROUTING, algorithm_for, read_collective, read_traffic
from costmodel.workloads.tensors import reshard
from costmodel.workloads.tensors.algebra import Count, count, total
from costmodel.workloads.tensors.grid import Direction, Grid
from costmodel.workloads.tensors.quantities import Quantities
from costmodel.workloads.tensors.regions import Geometry
from costmodel.workloads.tensors.tensors import Holdings, Tensor, default_memory, placed, read_memory
from costmodel.workloads.tensors.values import Values
from schedules.arrays import Ints
from schedules.collectives import COLLECTIVES, ROUTED
from schedules.errors import InputError, located
from schedules.limits import MAX_CHUNKS
from schedules.steps.schedule import HOST, Amount, Kind

_OF_A_COLLECTIVE = ("over", "algorithm", "chunks", "root", "traffic", "size", "dtype", "protocol")
_OF_A_BARE_KERNEL = ("flops", "bytes", "memory")
KEYS = {  # Each kind of step, and the keys that only it takes.
    "write": (),
    "read": (),
    "launch": ("inputs", "output", "operations", *_OF_A_BARE_KERNEL),
    "reshard": ("to", "tile", "algorithm", "chunks"),
    "send": ("from", "to", "size"),
    "collective": ("tensor", *_OF_A_COLLECTIVE, *ROUTING),
    **dict.fromkeys(COLLECTIVES, _OF_A_COLLECTIVE),
    **dict.fromkeys(ROUTED, (*_OF_A_COLLECTIVE, *ROUTING)),
}
_START_SPLIT = ("all_gather", "gather", "all_to_all", *ROUTED)
GEMM, BARE = "gemm", "kernel"
# All but the first three mean an elementwise kernel of one operation an element.
_KERNELS = (GEMM, "matmul", BARE, "elementwise", "add", "sub", "mul", "div", "scale", "relu", "exp")
_MOST_MESSAGES = 2**16  # Of a send between sets of different sizes.
_FLOPS = Range(NUMBER, 0, 1e30, "It must be from 0 to 1e30.")


def read_kernel(value: object) -> str:
    kernel = read_choice(value, "the kernel", _KERNELS)
    return GEMM if kernel == "matmul" else kernel


class StepReader:
    """`tensors` has each as it is now placed, and `held` every placement that has taken memory so far."""

    def __init__(self, values: Values, grid: Grid, tensors: Mapping[str, Tensor]) -> None:
        self.values, self.grid, self.tensors = values, grid, dict(tensors)
        self.held = {tensor.key: tensor for tensor in tensors.values()}
        self.machine, self.algebra = values.design.machine, values.algebra
        self.holdings, self.quantities = Holdings(grid, Geometry(self.algebra)), Quantities()

    def read(self, kind: str, fields: Fields, ranks: Ints) -> Operation:
        """A step that runs on some of the program's ranks."""
        if kind == "send":
            return self._send(fields, ranks)
        if kind in ("write", "read"):
            return self._transfer(kind, fields.required(kind, self._tensor), ranks)
        if kind == "launch":
            return self._launch(fields).among(ranks)
        if kind != "reshard":
            return self._collective(kind, fields, ranks)
        whole = self._reshard(fields)
        if not np.array_equal(np.isin(whole.pairs[0], ranks), np.isin(whole.pairs[1], ranks)):
            raise InputError(
                f'{whole.title} needs ranks that "at" leaves out. Use send between sets of ranks.'
            )
        return whole.among(ranks)

    def where(self, value: object, what: str, among: Ints) -> Ints:
        """The ranks of `among` at the given positions along levels or groups, in the program's order."""
        fields, chosen = Fields(value, what), np.isin(self.grid.ranks, among)
        for direction in self.grid.named(fields.written, f"a level or group in {what}"):
            key, last = f"{what}.{direction.name}", direction.size - 1
            positions = [
                self.values.whole(v, key, -last - 1, last)
                for v in one_or_more(fields.get(direction.name), key)
            ]
            chosen &= np.isin(direction.positions, np.array(positions, int) % direction.size)
        if not chosen.any():
            raise InputError(f"{what} leaves no rank. Within a block, it chooses among the block's ranks.")
        return self.grid.ranks[chosen]

    def _send(self, fields: Fields, ranks: Ints) -> Send:
        senders, receivers = (
            fields.required(k, partial(self.where, what=k, among=ranks)) for k in ("from", "to")
        )
        if (n_messages := math.lcm(len(senders), len(receivers))) > max(_MOST_MESSAGES, len(ranks)):
            raise InputError(
                f"from has {len(senders):,} ranks and to {len(receivers):,}, which makes {n_messages:,} "
                f"messages. The limit is {_MOST_MESSAGES:,}."
            )
        if len(both := np.intersect1d(senders, receivers)):
            raise InputError(
                f"rank {both[0]} is in both from and to. For a shift of all ranks, use send_recv."
            )
        tensor: Tensor | None = fields.optional("send", self._tensor)
        if bool(tensor) == ("size" in fields):
            raise InputError('send needs a tensor or "size", and not both.')
        title = f"send {tensor.name}" if tensor else "send"
        if tensor:
            size = Quantity((self.holdings.largest(tensor) * tensor.itemsize).expr, tensor.itemsize)
        else:
            size = Quantity(
                fields.required("size", lambda value: self._number(value, A_SIZE, "size of send"))
            )
        size = size._replace(value=size.value / (n_messages // len(senders)))
        quantity = self.quantities.named(size, f"{title} bytes")
        return Send(title, *Send.paired(senders, receivers), quantity, self._sent_from(tensor))

    def _sent_from(self, tensor: Tensor | None) -> str | None:
        """The memory to load and store. A library's parameters already include its HBM traffic."""
        if tensor is None or (self.machine.library and tensor.memory == "hbm"):
            return self.machine.home
        return tensor.memory

    def _tensor(self, value: object) -> Tensor:
        if not self.tensors:
            raise InputError(f'"{value}" is not a tensor: the study has none. Add it under "tensors".')
        return self.tensors[read_choice(value, "the tensor", self.tensors)]

    def _transfer(self, kind: str, tensor: Tensor, on: Ints) -> Transfer:
        """A write fills every copy, and a read takes the first."""
        grid, title, host = self.grid, f"{kind} {tensor.name}", self.machine.host
        among = np.flatnonzero(np.isin(grid.ranks, on))
        if kind == "read":
            among = among[np.sort(np.unique(grid.index(tensor.directions)[among], return_index=True)[1])]
        ranks, work = grid.ranks[among], []
        if host:  # The ranks on the busiest link take equal parts of its bytes, which is one quantity.
            sharing = self.machine.ranks_sharing(host)
            amount = self.quantities.flows(
                [self.holdings.fullest([replace(tensor, copies=count(1))], sharing, among)], title
            )[0]
            part = amount._replace(count=amount.count / int(np.bincount(ranks // sharing).max()))
            work.append(Work(Kind.LOAD if kind == "write" else Kind.STORE, ranks, (part,), memory=HOST))
        if tensor.memory:
            amount = self._bytes([tensor], tensor.memory)
            work.append(
                Work(Kind.STORE if kind == "write" else Kind.LOAD, ranks, (amount,), None, tensor.memory)
            )
        return Transfer(title, work if kind == "write" else work[::-1])

    def _bytes(self, tensors: list[Tensor], memory: str) -> Amount:
        """The largest shards of some tensors in one memory."""
        size = total(self.holdings.largest(tensor) * tensor.itemsize for tensor in tensors)
        hint = f"{' and '.join(tensor.name for tensor in tensors)} bytes"
        if self.machine.memories[memory].shared:
            return self.quantities.flows([size], hint)[0]
        return self.quantities.amount(size, hint)

    def _launch(self, fields: Fields) -> Launch:
        kernel = fields.required("launch", lambda value: read_kernel(self.values.word(value)))
        for key in ("inputs", "output", "operations") if kernel == BARE else _OF_A_BARE_KERNEL:
            if key in fields:
                with located(fields.place(key)):
                    raise InputError(
                        f"{key} does not go with launch: {kernel}. Write launch: {BARE} with flops and "
                        "bytes, or another kernel with its tensors."
                    )
        if kernel == BARE:
            return self._bare_launch(fields)
        operands = fields.optional(
            "inputs", lambda v: [self._operand(x) for x in one_or_more(v, "inputs")], []
        )
        output = fields.required("output", self._tensor)
        inputs, title = [tensor for tensor, _ in operands], f"{kernel} {output.name}"
        with located(fields.place("inputs")):
            work = (
                self._multiply_adds(operands, output) * 2 if kernel == GEMM else self.holdings.largest(output)
            )
        hint = f"{title} operations"
        arithmetic = self.quantities.amount(work, hint)
        if "operations" in fields:
            with located(fields.place("operations")):
                if kernel == GEMM:
                    raise InputError(
                        "operations is for an elementwise kernel. A gemm's follow from its shapes."
                    )
                each = self._number(fields.get("operations"), A_COUNT, f"operations of {title}")
            if each.op == "number":
                arithmetic = arithmetic._replace(count=arithmetic.count * float(each.value))
            else:
                arithmetic = Amount(self.quantities.named(Quantity(each * work.expr), hint), 0, 1)
        traffic = [
            Work(kind, self.grid.ranks, (self._bytes(there, memory),), memory=memory)
            for kind, tensors in ((Kind.LOAD, list(dict.fromkeys(inputs))), (Kind.STORE, [output]))
            for memory in self.machine.memories
            if (there := [tensor for tensor in tensors if tensor.memory == memory])
        ]
        return Launch(title, Work(Kind.COMPUTE, self.grid.ranks, (arithmetic,)), traffic)

    def _bare_launch(self, fields: Fields) -> Launch:
        """A kernel that is given by the operations and the memory traffic of each rank."""
        if "flops" not in fields and "bytes" not in fields:
            raise InputError(f'launch: {BARE} needs "flops", "bytes" or both.')

        def amount(key: str, allowed: Range) -> tuple[Amount]:
            with located(fields.place(key)):
                value = self._number(fields.get(key) or 0, allowed, f"{key} of a kernel")
            return (Amount(self.quantities.named(Quantity(value), f"kernel {key}"), 0, 1),)

        ranks, machine, traffic = self.grid.ranks, self.machine, []
        memory = fields.optional(
            "memory", lambda v: read_memory(self.values.word(v), BARE, machine), default_memory(machine)
        )
        if "bytes" in fields:
            moved = amount("bytes", A_SIZE)
            traffic = [Work(Kind.LOAD, ranks, moved, memory=memory)] if memory else []
        return Launch(BARE, Work(Kind.COMPUTE, ranks, amount("flops", _FLOPS)), traffic)

    def _operand(self, value: object) -> tuple[Tensor, bool]:
        """A tensor, and whether it is transposed."""
        name = read_name(value, "an input")
        transposed = name.endswith(".t") and name not in self.tensors
        return self._tensor(name[:-2] if transposed else value), transposed

    def _multiply_adds(self, operands: list[tuple[Tensor, bool]], output: Tensor) -> Count:
        """The multiplications on one rank: the work is divided wherever one of the three tensors is."""
        if len(operands) != 2:
            raise InputError(f"a gemm has two inputs, such as [x, w], and this has {len(operands)}.")
        (a, _), (b, _) = operands
        (m, k), (depth, n) = (t.matrix[::-1] if flipped else t.matrix for t, flipped in operands)
        left, right = (f"{t.name}.T" if flipped else t.name for t, flipped in operands)
        self.values.require_equal(k, depth, f"the columns of {left}", f"the rows of {right}")
        self.values.require_equal(m, output.matrix[0], f"the rows of {left}", f"the rows of {output.name}")
        self.values.require_equal(n, output.matrix[1], f"the columns of {right}", f"those of {output.name}")
        directions = {d.name: d for tensor in (output, b, a) for d in tensor.directions}
        if len({d.kind for d in directions.values()}) > 1:
            raise InputError(
                "a gemm's tensors must all be placed by levels, all by groups, or all by one word."
            )
        # Multiply the shard of the first split matrix by the remaining dimension, less any other splits.
        if output.splits:
            leader, rest = output, k
        elif b.splits:
            leader, rest = b, m
        else:
            leader, rest = a, n
        for name in directions.keys() - {d.name for d in leader.directions}:
            rest = self.algebra.ceil(rest, directions[name].size)
        return self.holdings.largest(leader) * rest

    def _reshard(self, fields: Fields) -> Reshard:
        old, to = fields.required("reshard", self._tensor), fields.required("to", self.values.word)
        if isinstance(to, str) and to.strip().lower() in self.tensors:
            new = self._tensor(to)
            with located(fields.place("to")):
                if "tile" in fields:
                    raise InputError(f"tile goes with a placement. Give it to the tensor {new.name} instead.")
                if old.itemsize != new.itemsize:
                    raise InputError(f"{old.name} is {old.dtype} and {new.name} {new.dtype}. Use one type.")
                for what, one, other in zip(("rows", "columns"), old.matrix, new.matrix, strict=True):
                    self.values.require_equal(one, other, f"the {what} of {old.name}", f"those of {new.name}")
            new = replace(new, shape=old.shape)
        else:
            new = placed(old, fields, "to", self.values, self.grid)
            new = self.tensors[old.name] = self.held.setdefault(new.key, new)
        algorithm = fields.optional(
            "algorithm",
            lambda v: read_choice(self.values.word(v), "a reshard's algorithm", reshard.ALGORITHMS),
            reshard.ALGORITHMS[0],
        )
        chunks = fields.optional("chunks", lambda v: self.values.whole(v, "chunks", 1, MAX_CHUNKS), 1)
        title = f"reshard {old.name}"
        return reshard.plan_reshard(title, old, new, algorithm, chunks, self.holdings, self.quantities)

    def _collective(self, kind: str, fields: Fields, ranks: Ints) -> CollectiveOperation:
        values, design = self.values, self.values.design
        collective, key = kind, kind
        if kind == "collective":
            collective, key = fields.required(kind, lambda v: read_collective(values.word(v))), "tensor"
        tensor: Tensor | None = fields.optional(key, self._tensor)
        if tensor and ("size" in fields or "dtype" in fields):
            raise InputError(
                f"the size and dtype of this {collective} are those of {tensor.name}. Leave them out."
            )
        if not tensor and "size" not in fields and collective != "barrier":
            raise InputError(f'{collective} needs a tensor, or "size".')
        over: list[Direction] = fields.optional("over", self._over) or self._default_over(collective, tensor)
        dtype = fields.optional("dtype", lambda v: dtype_name(values.word(v)), design.labels["dtype"])
        title = f"{collective} {tensor.name}" if tensor else collective
        if tensor:
            dtype, size = tensor.dtype, self._size(collective, tensor, over).expr
        else:
            with located(fields.place("size")):
                size = self._number(fields.get("size") or 0, A_SIZE, f"size of {collective}")
        quantity = self.quantities.named(Quantity(size, dtype_itemsize(dtype)), f"{title} bytes")

        settings = {
            "chunks": fields.optional("chunks", self._chunks, design.settings.get("chunks")),
            "root": fields.optional("root", self._root, design.settings.get("root")),
            "traffic": fields.optional("traffic", lambda v: read_traffic(v, values.study.folder)),
        }
        for key in ROUTING:
            settings[key] = fields.optional(key, partial(values.whole, what=key), design.settings.get(key))
        whole = self.grid.ranks[self.grid.table(over)]
        is_in = np.isin(whole, ranks)
        groups = list(whole[is_in].reshape(np.count_nonzero(is_in.any(axis=1)), -1))
        with located(fields.place("algorithm")):
            named = values.word(fields.get("algorithm") or "algorithm")
            algorithm = algorithm_for(
                collective, None if named == "algorithm" else named, values.study.folder
            )
        call = read_call(self.machine, collective, groups, dtype, settings)
        if protocol := fields.optional("protocol", lambda v: read_protocol(values.word(v), self.machine)):
            call = replace(call, protocol=protocol)
        return CollectiveOperation(title, call, algorithm, quantity, self._sent_from(tensor))

    def _over(self, value: object) -> list[Direction]:
        names = [self.values.word(name) for name in one_or_more(value, "over")]
        if not names:
            raise InputError("over is empty. Name the levels or groups that take part, or leave it out.")
        return self.grid.named(names, "over")

    def _default_over(self, collective: str, tensor: Tensor | None) -> list[Direction]:
        """Gathers and all-to-alls run over a tensor's shards, and others over its replicas; or all ranks."""
        split = list(tensor.directions) if tensor else []
        over = split if collective in _START_SPLIT or not split else self.grid.others(split)
        return over if math.prod(d.size for d in over) > 1 else self.grid.directions[-1:]

    def _size(self, collective: str, tensor: Tensor, over: list[Direction]) -> Count:
        """The larger of a rank's input and output. Where one is a block, that is the group's shards."""
        size = self.holdings.largest(tensor) * tensor.itemsize
        if collective in ROUTED or not COLLECTIVES[collective].has_blocks:
            return size
        return size * len(np.unique(self.grid.index(tensor.directions)[self.grid.table(over)[0]]))

    def _chunks(self, value: Any) -> int | str:
        return AUTO if str(value).strip().lower() == AUTO else self.values.whole(value, "chunks")

    def _root(self, value: Any) -> int | str:
        word = str(self.values.word(value)).strip().lower()
        return word if word in ("center", "centre", "corner") else self.values.whole(value, "root", 0)

    def _number(self, value: object, allowed: Range, what: str) -> Expr:
        expr = self.values.expression(value, what)
        if expr.op == "number":
            allowed.check(expr.value, what)
        else:
            self.values.require(expr, allowed, what)
        return expr
