"""Any log gives a result or an `InputError`, in bounded time."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from costmodel.comms import job_study, read_logs
from costmodel.comms.logs.report import log_json, log_text
from schedules.errors import InputError
from tests.comms.lines import JOB, WORLD, call, say
from tests.inputs.damage import damaged

LOGS = [JOB, *(path.read_text().splitlines() for path in sorted(Path(__file__).parent.glob("files/*.log")))]
WORDS = sorted({word for lines in LOGS for line in lines for word in line.split()})
NUMBERS = ["0", "1", "2", "3", "5", "-1", "127", "99999999", "9" * 15, "f" * 16, "9" * 5000]

twice_as_many = settings(max_examples=2 * settings().max_examples)


def check(path, data):
    path.write_bytes(data)
    try:
        log = read_logs(path)
        assert json.dumps(log_json(log), allow_nan=False) and log_text(log)
        assert all(0 <= rank < c.size for c in log.communicators for rank in c.members)
        for row in job_study(log)["sweep"]["call"]:
            assert row["calls"] > 0 and all(len(set(group)) == len(group) for group in row["members"])
    except InputError as error:
        assert str(error)


@st.composite
def edited(draw):
    """A log in which words have changed, and lines are lost, repeated or printed into one another."""
    lines = list(draw(st.sampled_from(LOGS)))
    for _ in range(draw(st.integers(1, 12))):
        k, other = draw(st.integers(0, len(lines) - 1)), draw(st.sampled_from(lines))
        words, at = lines[k].split(" "), draw(st.integers(0, len(lines[k])))
        numbers = [index for index, word in enumerate(words) if word.isdigit()]
        if numbers and draw(st.booleans()):
            words[draw(st.sampled_from(numbers))] = draw(st.sampled_from(NUMBERS))
        else:
            words[at % len(words)] = draw(st.sampled_from(WORDS))
        start, end = lines[k][:at], lines[k][at:]
        choices = [[" ".join(words)], [start + other, end], [start + other], [other], [lines[k], other]]
        lines[k : k + 1] = draw(st.sampled_from(choices))
    return "\n".join(lines).encode()


@twice_as_many
@given(data=edited())
def test_edited_logs(tmp_path, data):
    check(tmp_path / "a.log", data)


@twice_as_many
@given(data=st.sampled_from(LOGS).flatmap(lambda lines: damaged("\n".join(lines))) | st.binary())
def test_damaged_bytes(tmp_path, data):
    check(tmp_path / "a.log", data)


NAMES = st.sampled_from(["AllReduce", "Broadcast", "Gather", "Send", "Recv"])
SMALL = st.integers(0, 3)


@given(calls=st.lists(st.tuples(SMALL, NAMES, SMALL, SMALL, SMALL), max_size=40))
def test_any_calls_in_any_order(tmp_path, calls):
    lines = [call(r, name, count, root, at=at) for r, name, count, root, at in calls]
    check(tmp_path / "a.log", "\n".join([*WORLD, *lines]).encode())


@pytest.mark.parametrize(
    "piece",
    ["a", " 1", ":1", "1 ", " NCCL INFO ", "n0:1:1 [0] ", "Init COMPLETE", "opCount ", " used 1", "\x1b["],
)
def test_a_long_line_of_one_piece(tmp_path, piece):
    """A pattern that backtracks, or a loop over pairs, would take hours."""
    starts = ["", say(0, ""), say(0, "Channel 00/01 :"), WORLD[0].removesuffix(" - Init COMPLETE")]
    lines = [start + piece * (50_000 // len(piece)) + end for start in starts for end in ("", WORLD[1])]
    check(tmp_path / "a.log", "\n".join([*WORLD, *lines]).encode())
