"""A list of the host's messages as a schedule, and its time."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from costmodel.commands.messages import KernelLaunchMsg, MemoryReadMsg, MemoryWriteMsg, ScalarArg, TensorArg
from costmodel.inputs.dtypes import dtype_itemsize, dtype_name
from costmodel.inputs.expressions import number
from costmodel.inputs.fields import read_choice
from costmodel.machines import Machine, MachineSource, load_machine
from costmodel.placement import AddressConfig, checks, decode_address
from costmodel.placement.addresses import MEM_KINDS, checked_config, level_counts
from costmodel.programs.design import start_design
from costmodel.programs.flattening import Sequenced
from costmodel.programs.job import Detail, Engine, Job
from costmodel.programs.operations import Launch, Quantity, Run, Transfer, Work
from costmodel.programs.program import Operation, Program
from costmodel.workloads.tensors.quantities import Quantities
from costmodel.workloads.tensors.steps import GEMM, read_kernel
from costmodel.workloads.tensors.tensors import default_memory
from schedules.errors import InputError, located
from schedules.steps.schedule import HOST, Amount, Kind

Message = MemoryWriteMsg | MemoryReadMsg | KernelLaunchMsg

PATTERNS = (
    "zero", "zeros", "one", "ones", "random", "ramp",
    "fill_u8", "fill_u16", "fill_u32", "fill_fp16", "fill_bf16", "fill_fp32",
)  # fmt: skip
_SOURCES = ("pattern", "host_buffer_ref")
_KERNEL_KINDS = ("builtin", "deployed")
_ONE = "one"  # Every amount is known, and so is a multiple of this quantity.


def price(
    messages: Iterable[Message],
    machine: MachineSource,
    engine: Engine | None = None,
    *,
    dtype: str = "fp16",
    cfg: AddressConfig | None = None,
) -> float:
    """The seconds that the messages take. The other arguments are those of `compile_messages`.

    `engine` is the compiled model by default, or `validation.engine.EventEngine`.
    """
    from costmodel.timing.engine import CompiledEngine

    job = compile_messages(messages, machine, dtype=dtype, cfg=cfg)
    return float((engine or CompiledEngine("auto"))(job).price({}, Detail.TIME).time)


def compile_messages(
    messages: Iterable[Message],
    machine: MachineSource,
    *,
    dtype: str = "fp16",
    cfg: AddressConfig | None = None,
) -> Job:
    """A job for either engine; its `build()` gives the schedule. Each PE runs its own messages in order.

    `dtype` is that of the tensors' elements. `cfg` is the address space that the addresses come from, and by
    default the machine's. Raises `InputError` for an unknown kernel or pattern, or another PE's address.
    """
    design = start_design({"machine": load_machine(machine)}, {})
    reader = _MessageReader(design.machine, dtype_itemsize(dtype), cfg)
    operations = []
    listed = checks.items(messages, "messages", MemoryWriteMsg, MemoryReadMsg, KernelLaunchMsg)
    for index, message in enumerate(listed):
        with located(f"messages[{index}]"):
            operations.append(reader.operation(message))
    ranks = np.array(sorted(reader.used) or [0])
    runs = tuple(Run(index, (index - 1,) if index else ()) for index in range(len(operations)))
    program = Program(design.machine.network, [ranks], operations, runs)
    quantities = Quantities().by_name | {_ONE: Quantity(number(1))}
    return Job(
        design.machine,
        partial(Sequenced, program),
        program.key,
        quantities,
        design.definitions,
        design.ranges,
        "messages",
    )


class _MessageReader:
    def __init__(self, machine: Machine, itemsize: int, cfg: AddressConfig | None) -> None:
        self.machine, self.itemsize = machine, itemsize
        self.counts = level_counts({level.name: level.size for level in machine.levels})[::-1]
        if cfg is None and any(kind in machine.memories for kind in MEM_KINDS):
            cfg = AddressConfig.from_machine(machine)
        self.cfg = None if cfg is None else checked_config(cfg)
        self.used: set[int] = set()

    def operation(self, message: Message) -> Operation:
        if isinstance(message, KernelLaunchMsg):
            return self._launch(message)
        if isinstance(message, MemoryReadMsg):
            owner, pa = (message.src_sip, message.src_cube, message.src_pe), message.src_pa
        else:
            owner, pa = (message.dst_sip, message.dst_cube, message.dst_pe), message.dst_pa
            read_choice(message.src_kind, "src_kind", _SOURCES)
            if message.pattern is not None:
                read_choice(message.pattern, "pattern", PATTERNS)
        rank, memory = self._locate(owner, pa, message.nbytes)
        host = HOST if self.machine.host else None
        source, target = (memory, host) if isinstance(message, MemoryReadMsg) else (host, memory)
        accesses = (Kind.LOAD, source), (Kind.STORE, target)
        work = [_work(kind, {rank: message.nbytes}, end) for kind, end in accesses if end]
        return Transfer(message.msg_type.removeprefix("memory_"), work)

    def _locate(self, owner: tuple[int, int, int], pa: int, nbytes: int) -> tuple[int, str | None]:
        """The rank and the memory of a block."""
        for what, index, count in zip(("sip", "cube", "pe"), owner, self.counts, strict=True):
            if index >= count:
                raise InputError(f"{what} is {index}, outside the machine. It must be from 0 to {count - 1}.")
        rank = int(np.ravel_multi_index(owner, self.counts))
        self.used.add(rank)
        if self.cfg is None:  # The machine has none of the memories that addresses are given to.
            return rank, default_memory(self.machine)
        first, last = (decode_address(address, self.cfg) for address in (pa, pa + max(nbytes, 1) - 1))
        kind, pe = first.mem_kind, "" if first.pe is None else f", pe {first.pe}"
        rack = f"rack {first.rack}, " if first.rack else ""
        where = f"the {kind} of {rack}sip {first.sip}, cube {first.cube}{pe}"
        if (first.rack, first.sip, first.cube) != (0, *owner[:2]) or first.pe not in (None, owner[2]):
            raise InputError(
                f"the address {pa:#x} is in {where}, not with the PE {owner}. "
                "Take addresses from that PE's allocator."
            )
        if last.offset - first.offset != max(nbytes, 1) - 1:
            raise InputError(f"{nbytes:,} bytes from {pa:#x} run past the end of {where}.")
        if kind == "tcm" and first.offset < self.cfg.tcm_scheduler_reserved_bytes:
            raise InputError(f"the address {pa:#x} is in the scheduler's reserve in {where}.")
        if kind not in self.machine.memories:
            raise InputError(f"the address {pa:#x} is in {where}, but the machine has no such memory.")
        return rank, kind

    def _launch(self, message: KernelLaunchMsg) -> Launch:
        """The last tensor is the output. One that is alone is also the input."""
        kernel = read_kernel(message.kernel_ref.name)
        read_choice(message.kernel_ref.kind, "the kernel's kind", _KERNEL_KINDS)
        tensors = [arg for arg in message.args if isinstance(arg, TensorArg)]
        if not tensors or not all(any(shard.nbytes for shard in arg.shards) for arg in tensors):
            raise InputError("a launch runs where its tensors are, so it needs some, each with a shard.")
        traffic: defaultdict[tuple[Kind, str], Counter[int]] = defaultdict(Counter)
        held = [Counter[int]() for _ in tensors]
        for index, tensor in enumerate(tensors):
            if len(tensors) == 1:
                kinds = [Kind.LOAD, Kind.STORE]
            else:
                kinds = [Kind.STORE if index == len(tensors) - 1 else Kind.LOAD]
            for shard in tensor.shards:
                rank, memory = self._locate((shard.sip, shard.cube, shard.pe), shard.pa, shard.nbytes)
                held[index][rank] += shard.nbytes
                if memory:
                    for kind in kinds:
                        traffic[kind, memory][rank] += shard.nbytes
        if kernel == GEMM:
            operations = self._gemm_flops(message, tensors, held)
        else:
            operations = {rank: held[-1][rank] / self.itemsize for rank in sorted(set().union(*held))}
        accesses = [_work(kind, dict(sizes), memory) for (kind, memory), sizes in traffic.items()]
        return Launch(kernel, _work(Kind.COMPUTE, operations), accesses)

    def _gemm_flops(
        self, message: KernelLaunchMsg, tensors: Sequence[TensorArg], held: Sequence[Counter[int]]
    ) -> dict[int, float]:
        """Each PE's FLOPs. Shards have no shapes, but the tensors' sizes m k, k n and m n give m k n.

        A PE that holds fractions a, b and c of the three does at most sqrt(a b c) of the multiplications
        (the Loomis-Whitney inequality), and no more than its fraction of any one.
        """
        if len(tensors) != 3:
            raise InputError(f"a gemm takes three tensors, a, b and the output, and this has {len(tensors)}.")
        sizes = [
            sum({shard.offset_bytes: shard.nbytes for shard in tensor.shards}.values()) for tensor in tensors
        ]
        integers = [
            arg.value for arg in message.args if isinstance(arg, ScalarArg) and "int" in dtype_name(arg.dtype)
        ]
        if len(integers) == 3:
            m, k, n = (checks.whole(value, "each of a gemm's m, k and n", 1) for value in integers)
            for title, size, elements in zip(
                ("a", "b", "the output"), sizes, (m * k, k * n, m * n), strict=True
            ):
                if size / elements not in (1, 2, 4, 8):
                    raise InputError(
                        f"m, k and n give {title} {elements:,} elements, but its shards hold {size:,} bytes."
                    )
            multiplications = float(m * k * n)
        else:
            multiplications = math.sqrt(math.prod(size / self.itemsize for size in sizes))
        operations = {}
        for rank in sorted(set().union(*held)):
            fractions = [min(by_rank[rank] / size, 1.0) for by_rank, size in zip(held, sizes, strict=True)]
            operations[rank] = 2 * multiplications * min(math.sqrt(math.prod(fractions)), *fractions)
        return operations


def _work(kind: Kind, sizes: dict[int, float], memory: str | None = None) -> Work:
    distinct, which = np.unique(np.array(list(sizes.values()), float), return_inverse=True)
    amounts = tuple(Amount(_ONE, 0, size) for size in distinct.tolist())
    return Work(kind, np.array(list(sizes)), amounts, which, memory)
