"""What the runtimes that load MSCCL files can hold: Azure's MSCCL executor, and RCCL.

Both read a file into arrays of a fixed size. Where the two differ, the smaller limit is the one here.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from schedules.collectives import COLLECTIVES
from schedules.custom.msccl_xml import Block, MscclProgram
from schedules.errors import InputError

DEFAULT_MAX_STEPS = 64  # In a thread block: MSCCL_MAX_NUM_STEPS, which a build may raise.
NO_LIMITS = 0  # As `max_steps`, for a file that only a simulator will read.
MAX_COUNT = 71  # Chunks in one step.
MAX_ELEMENTS = 4096  # The parser keeps <algo>, every <gpu>, and one GPU's thread blocks and steps.
MAX_CHILDREN = 1024  # Of one element.
_MAX_BLOCKS = 64
_MAX_CHANNELS = 32
_MAX_PEERS = 32  # Each way, on one channel.
_MAX_OFFSET = 2**15 - 1
_REQUIRED = ("name", "proto", "nchannels", "inplace", "outofplace", "minBytes", "maxBytes")


class DoesNotLoad(InputError):
    """An MSCCL program is beyond a limit of the runtimes."""


def runtime_name(collective: str) -> str:
    """A collective as the `coll` attribute spells it."""
    return collective.replace("_", "")


def check_gpu(rank: int, blocks: Mapping[int, Block], n_ranks: int, max_steps: int) -> None:
    """Raises `DoesNotLoad` for the first limit that a GPU's thread blocks break."""
    if max_steps == NO_LIMITS:
        return
    for what, count, limit in _counts(blocks, n_ranks, max_steps):
        if count > limit:
            raise DoesNotLoad(f"GPU {rank} has {what.format(f'{count:,}')}, and the runtimes take {limit:,}")
    if missing := set(range(len(blocks))) - set(blocks):
        raise DoesNotLoad(f"GPU {rank} has no thread block {min(missing)}, and the runtimes allow no gap")


def _counts(blocks: Mapping[int, Block], n_ranks: int, max_steps: int) -> Iterator[tuple[str, int, int]]:
    """Each thing that is limited, with a place for its count; the count; and the limit."""
    for number, block in blocks.items():
        yield f"{{}} steps in thread block {number}", max(block.steps, default=-1) + 1, max_steps
    steps = [step for block in blocks.values() for step in block.steps.values()]
    yield "{} thread blocks", len(blocks), _MAX_BLOCKS
    yield "{} channels", max((block.channel + 1 for block in blocks.values()), default=0), _MAX_CHANNELS
    ends = Counter(
        (block.channel, side)
        for block in blocks.values()
        for side, peer in enumerate((block.send, block.recv))
        if peer >= 0
    )
    yield "{} peers one way on a channel", max(ends.values(), default=0), _MAX_PEERS
    yield "a step of {} chunks", max((step.chunks for step in steps), default=0), MAX_COUNT
    offsets = (place.offset for step in steps for place in (step.src, step.dst) if place)
    yield "a chunk at offset {}", max(offsets, default=0), _MAX_OFFSET
    yield "{} XML elements to read", 1 + n_ranks + len(blocks) + len(steps), MAX_ELEMENTS
    yield "{} <gpu> elements to read", n_ranks, MAX_CHILDREN


def collective_notes(collective: str, root: int | str) -> list[str]:
    """What someone who runs a file of this collective must know."""
    if collective == "send_recv":
        return ["the runtimes have no collective for send_recv, so only a simulator can read the file."]
    if COLLECTIVES[collective].rooted:
        return [
            f"the file is for root {root}, but the runtimes ignore its root and would use it for any "
            f"{collective} of its size. Load it only in a job whose every {collective} has root {root}."
        ]
    return []


def header_notes(program: MscclProgram) -> list[str]:
    """What Azure's executor and RCCL would refuse in `<algo>`, though other tools write it so."""
    notes = []
    if program.header.get("coll") != (name := runtime_name(program.collective)):
        notes.append(f'Azure\'s executor and RCCL read this collective only as coll="{name}".')
    if missing := [key for key in _REQUIRED if key not in program.header]:
        notes.append(f"Azure's executor and RCCL also need these in <algo>: {', '.join(missing)}.")
    return notes
