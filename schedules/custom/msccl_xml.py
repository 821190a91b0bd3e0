"""Reading an MSCCL file into plain records, each checked against the file's own declarations."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from xml.sax import ContentHandler

from schedules.collectives import COLLECTIVES, ROUTED
from schedules.errors import InputError, TooLarge, located, suggest
from schedules.limits import MAX_LANES, MAX_MSCCL_SPARE_CHUNKS, MAX_RANKS, MAX_TRACKED_PIECES
from schedules.xml_files import parse_xml

# The letters of a step's type: send, receive (first) or reduce (second), and copy to `dst`. So "rrcs" is
# NCCL's recvReduceCopySend. "cpy" and "re" are a local copy and a local reduction.
RECEIVING = ("r", "rcs", "rrc", "rrs", "rrcs")
SENDING = ("s", "rcs", "rrs", "rrcs")
_READING = ("s", "rrc", "rrs", "rrcs", "cpy", "re")
_STORING = ("r", "rcs", "rrc", "rrcs", "cpy", "re")
_TYPES = ("s", *RECEIVING, "cpy", "re", "nop")
_NESTING = ("algo", "gpu", "tb", "step")
_COLLECTIVES = {name.replace("_", ""): name for name in COLLECTIVES if name not in ("barrier", *ROUTED)}
_MAX_NUMBER = 2**31 - 1
_MAX_BYTES = 2**64 - 1
_CHUNKS_PER_STEP = 128  # Or one for each GPU, if that is more.


class Location(NamedTuple):
    buffer: str  # "i", "o" or "s".
    offset: int


class Step(NamedTuple):
    """`src` and `dst` are None where the step does not use them on its own GPU."""

    line: int
    type: str
    src: Location | None
    dst: Location | None
    chunks: int
    awaits: tuple[int, int] | None  # A thread block and a step of it.
    signals: bool  # Its `hasdep`: whether the runtime tells the other thread blocks that it is done.


class Block(NamedTuple):
    send: int
    recv: int
    channel: int
    steps: dict[int, Step]


@dataclass
class MscclProgram:
    """`gpus[rank][id]` is a thread block. `scratch` is the most scratch chunks that a GPU declares.

    The runtime takes the program for sizes from `min_bytes` to `max_bytes`, where 0 is no upper limit.
    """

    collective: str
    n_ranks: int
    chunks: int
    in_place: bool
    root: int
    min_bytes: int = 0
    max_bytes: int = 0
    header: dict[str, str] = field(default_factory=dict)  # The attributes of <algo>, as they are written.
    scratch: int = 0
    gpus: dict[int, dict[int, Block]] = field(default_factory=dict)

    def has_block(self, buffer: str) -> bool:
        """Whether buffer "i" or "o" is only a rank's own block of the whole."""
        collective = COLLECTIVES[self.collective]
        return (collective.input if buffer == "i" else collective.result) == "block"


def parse_program(text: str, shown: str) -> MscclProgram:
    """Raises `InputError`, with the file and line, for anything but a well-formed MSCCL program."""
    reader = _XmlReader(shown)
    parse_xml(text, reader, shown)
    program = reader.program
    if len(program.gpus) != program.n_ranks:
        missing = next(rank for rank in range(program.n_ranks) if rank not in program.gpus)
        raise InputError(f"{shown}: ngpus is {program.n_ranks}, but there is no <gpu> with id {missing}.")
    for blocks in program.gpus.values():
        for step in (step for block in blocks.values() for step in block.steps.values() if step.awaits):
            block, number = step.awaits or (0, 0)
            if block not in blocks or number not in blocks[block].steps:
                raise InputError(
                    f"{shown}:{step.line}: the step waits for step {number} of thread block {block}, "
                    "which its GPU does not have."
                )
    _check_chunks(program, shown)
    return program


def _check_chunks(program: MscclProgram, shown: str) -> None:
    """The verifier follows every chunk, so a few steps with huge counts would cost it as much as millions."""
    steps = [step for gpu in program.gpus.values() for block in gpu.values() for step in block.steps.values()]
    named = program.chunks + sum(step.chunks for step in steps)
    each = max(_CHUNKS_PER_STEP, program.n_ranks)
    if named > MAX_MSCCL_SPARE_CHUNKS + each * len(steps):
        raise TooLarge(
            f"{shown}: nchunksperloop and the cnt of its steps add up to {named:,} chunks, and the limit is "
            f"{MAX_MSCCL_SPARE_CHUNKS:,} plus {each:,} a step. Cut the buffer into fewer, larger chunks."
        )


class _Element:
    """The attributes of one element. Names and words may be in any letter case."""

    def __init__(self, tag: str, attributes: Any) -> None:
        self.tag, self.written = tag, dict(attributes.items())
        self.values = {name.lower(): value.strip().lower() for name, value in attributes.items()}

    def number(self, name: str, least: int, most: int, default: int | None = None) -> int:
        if default is not None and name not in self.values:
            return default
        text = self._text(name)
        if not re.fullmatch(r"[-+]?[0-9]{1,20}", text) or not least <= int(text) <= most:
            raise InputError(f"{name} is {text[:40]!r}. It must be a whole number from {least} to {most:,}.")
        return int(text)

    def word(self, name: str, choices: Collection[str]) -> str:
        text = self._text(name)
        if (word := re.sub(r"[-_ ]", "", text)) not in choices:
            raise InputError(f"{name} is {text[:40]!r}, which is not known. {suggest(text[:40], choices)}")
        return word

    def _text(self, name: str) -> str:
        if name not in self.values:
            raise InputError(f"<{self.tag}> has no {name}.")
        return self.values[name]


class _XmlReader(ContentHandler):
    program: MscclProgram

    def __init__(self, shown: str) -> None:
        super().__init__()
        self.shown, self.depth = shown, 0

    def setDocumentLocator(self, locator: Any) -> None:
        self.locator = locator

    def startElement(self, name: str, attrs: Any) -> None:
        self.line = self.locator.getLineNumber()
        with located(f"{self.shown}:{self.line}"):
            if self.depth == len(_NESTING) or name.lower() != _NESTING[self.depth]:
                raise InputError(f"<{name[:40]}> does not belong here. MSCCL nests {' > '.join(_NESTING)}.")
            read = (self._algo, self._gpu, self._block, self._step)[self.depth]
            read(_Element(name, attrs))
        self.depth += 1

    def endElement(self, name: str) -> None:
        self.depth -= 1

    def _algo(self, element: _Element) -> None:
        n = element.number("ngpus", 1, MAX_RANKS)
        self.program = program = MscclProgram(
            _COLLECTIVES[element.word("coll", _COLLECTIVES)],
            n,
            element.number("nchunksperloop", 1, MAX_TRACKED_PIECES),
            bool(element.number("inplace", 0, 1, default=0)),
            element.number("root", 0, n - 1, default=0),
            element.number("minbytes", 0, _MAX_BYTES, default=0),
            element.number("maxbytes", 0, _MAX_BYTES, default=0),
            element.written,
        )
        if 0 < program.max_bytes < program.min_bytes:
            raise InputError(f"minBytes, {program.min_bytes:,}, is above maxBytes, {program.max_bytes:,}.")
        has_blocks = program.collective == "all_to_all" or COLLECTIVES[program.collective].has_blocks
        if has_blocks and program.chunks % n:
            raise InputError(f"nchunksperloop is {program.chunks}, which {n} GPUs cannot share equally.")

    def _gpu(self, element: _Element) -> None:
        program = self.program
        self.rank = _unused_id(element, "id", program.n_ranks - 1, program.gpus)
        program.gpus[self.rank] = {}
        block = program.chunks // program.n_ranks
        self.sizes = {buffer: block if program.has_block(buffer) else program.chunks for buffer in "io"}
        self.sizes["s"] = element.number("s_chunks", 0, _MAX_NUMBER, default=0)
        program.scratch = max(program.scratch, self.sizes["s"])

    def _block(self, element: _Element) -> None:
        blocks = self.program.gpus[self.rank]
        number = _unused_id(element, "id", MAX_LANES - 1, blocks)
        send, recv = (element.number(name, -1, self.program.n_ranks - 1, -1) for name in ("send", "recv"))
        if self.rank in (send, recv):
            raise InputError(f"a thread block of GPU {self.rank} has that GPU itself as its peer.")
        self.block = blocks[number] = Block(send, recv, element.number("chan", 0, MAX_LANES - 1, 0), {})

    def _step(self, element: _Element) -> None:
        number, kind = _unused_id(element, "s", _MAX_NUMBER, self.block.steps), element.word("type", _TYPES)
        for name, peer, kinds in (("send", self.block.send, SENDING), ("recv", self.block.recv, RECEIVING)):
            if kind in kinds and peer < 0:
                raise InputError(
                    f'a step of type "{kind}" needs a {name} peer, and its thread block has none.'
                )
        chunks = 0 if kind == "nop" else element.number("cnt", 0, MAX_TRACKED_PIECES)
        src = self._location(element, "src", chunks) if kind in _READING else None
        dst = self._location(element, "dst", chunks) if kind in _STORING else None
        block = element.number("depid", -1, MAX_LANES, default=-1)
        awaits = (block, element.number("deps", 0, _MAX_NUMBER)) if block >= 0 else None
        signals = bool(element.number("hasdep", 0, 1, default=0))
        self.block.steps[number] = Step(self.line, kind, src, dst, chunks, awaits, signals)

    def _location(self, element: _Element, side: str, chunks: int) -> Location:
        buffer, offset = element.word(f"{side}buf", self.sizes), element.number(f"{side}off", 0, _MAX_NUMBER)
        if offset + chunks > self.sizes[buffer]:
            raise InputError(
                f'{side}off {offset} and cnt {chunks} go past the end of buffer "{buffer}", '
                f"which has {self.sizes[buffer]} chunks."
            )
        return Location(buffer, offset)


def _unused_id(element: _Element, name: str, most: int, taken: Collection[int]) -> int:
    number = element.number(name, 0, most)
    if number in taken:
        raise InputError(f"a second <{element.tag}> has {name} {number}.")
    return number
