"""In round k, each rank sends to rank + k and receives from rank - k."""

from __future__ import annotations

from collections.abc import Iterator

from schedules.algorithm import Algorithm
from schedules.algorithms._blocks import linear_rounds
from schedules.algorithms._exchanges import EXCHANGES, Shift, exchange_messages, write_exchanges
from schedules.steps.builder import Builder


def write(b: Builder) -> None:
    write_exchanges(b, _round_by_round)


def _round_by_round(b: Builder, shifts: Iterator[Shift]) -> None:
    for shift in shifts:
        shift.send(b)
        shift.receive(b)


ALGORITHM = Algorithm(
    "pairwise",
    "In round k, send to rank + k and receive from rank - k",
    write,
    EXCHANGES,
    exchange_messages,
    takes_traffic=True,
    rounds=linear_rounds,
)
