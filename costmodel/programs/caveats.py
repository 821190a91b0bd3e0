"""What a user should know about results that are still worth giving."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Iterator

import numpy as np

from costmodel.inputs.expressions import Scope, evaluate
from costmodel.inputs.units import format_size
from costmodel.programs.design import Design

SKIPPED = "auto skipped {}: too many messages. Raise max_messages, or name one, to price them."
UNCORRECTED = (
    "{}: too large for the correction for shared links, so bytes are only counted round by round. "
    "The time is a rough one, as its error_estimate says."
)
BORROWED = (
    "{}: the machine has no one protocol for this, so it borrows another's parameters, held to the links' "
    "bandwidth. The time is a rough one."
)
OUT_OF_SIZES = (
    "{}: MSCCL's runtime would not use the file at such a size, and would fall back on the library's own "
    "algorithm. The time is that of the file's schedule."
)
NOTE = "{}"  # One of a design's own.

Caveat = tuple[str, str]  # One of the sentences above, and an algorithm that it holds for.


def size_caveats(design: Design, scope: Scope) -> Iterator[Caveat]:
    """Those of the points in `scope` whose size is outside what an algorithm's file is for."""
    for algorithm, size in design.named if not design.reason else ():
        least, most = algorithm.sizes
        if least > 0 and np.any(evaluate(size, scope) < float(least)):
            yield OUT_OF_SIZES, f"{algorithm.name} below its minBytes of {format_size(least)}"
        if most < math.inf and np.any(evaluate(size, scope) > float(most)):
            yield OUT_OF_SIZES, f"{algorithm.name} above its maxBytes of {format_size(most)}"


def warn_of(caveats: Iterable[Caveat]) -> None:
    """One warning for each sentence."""
    names: dict[str, dict[str, None]] = {}
    for sentence, algorithm in caveats:
        names.setdefault(sentence, {})[algorithm] = None
    for sentence, algorithms in names.items():
        for text in algorithms if sentence == NOTE else [sentence.format(", ".join(algorithms))]:
            warnings.warn(text, stacklevel=3)
