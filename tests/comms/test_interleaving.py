"""Lines that one process cut into."""

import random
import re
from pathlib import Path

import pytest

from costmodel.comms import read_logs
from costmodel.comms.logs.report import log_json
from tests.comms.lines import WORLD, call, init, say


def facts(log):
    data = log_json(log)
    return data["hosts"], data["communicators"], data["mismatches"]


def interleaved(victim, at, intruder):
    return [victim[:at] + intruder, victim[at:]]


def test_an_interleaved_line_invents_no_host():
    data = log_json(read_logs(Path(__file__).parent / "files/interleaved.log"))
    (communicator,) = data["communicators"]
    assert (data["hosts"], communicator["hosts"]) == (1, ["box7"])
    assert [member["bus_id"] for member in communicator["members"]] == ["1b000", "51000", "73000"]
    assert any("cut into 1 line" in note for note in data["notes"])


CALLS = [call(r, "AllReduce", 1000 + at, at=at) for at in (1, 2) for r in range(4)]


@pytest.mark.parametrize(
    ("k", "hosts"), [(2, ("gpu-a.lab", "10-0-0-7")), (6, ("gpu-a.lab", "10-0-0-7")), (5, ("n0", "n1"))]
)
def test_a_line_interrupted_at_any_offset(read, k, hosts):
    lines = [hosts[line[1] == "1"] + line[2:] for line in [*(WORLD[r] for r in (0, 2, 1, 3)), *CALLS]]
    whole = facts(read(lines))
    for at in range(1, len(lines[k])):
        log = read([*lines[:k], *interleaved(lines[k], at, lines[k + 1]), *lines[k + 2 :]])
        if any(
            "could not be read" in note for note in log.notes
        ):  # Only an interrupted prefix can lose the line.
            assert at < lines[k].index("INFO ") + 5
            assert facts(log) == facts(read([*lines[:k], *lines[k + 1 :]])), at
        else:
            assert facts(log) == whole and not any("fewer" in note for note in log.notes), at


def test_an_interruption_in_the_first_line_of_a_host(read):
    lines = [line.replace("n0:", "node0:").replace("n1:", "node1:") for line in WORLD]
    whole = facts(read(lines))
    for at in range(lines[0].index("INFO") + 5, len(lines[0]), 3):
        assert facts(read([*interleaved(lines[0], at, lines[2]), lines[1], lines[3]])) == whole, at


@pytest.mark.parametrize(
    "name", ["v2.7.8_16n_v100.log", "v2.7.8_megatron_many_comms.log", "v2.9.9_2n_p4d.log"]
)
def test_real_logs_with_many_interleaved_lines_gain_no_host(samples, read, name):
    lines = (samples / "debug_logs" / name).read_text().splitlines()
    hosts = {member.host for member in read(lines).scan.members}
    generator = random.Random(0)
    for k in range(0, len(lines) - 1, 5):
        lines[k : k + 2] = interleaved(lines[k], generator.randrange(len(lines[k]) + 1), lines[k + 1])
    assert {member.host for member in read(lines).scan.members} == hosts


def test_buffers_of_many_processes_that_fill_in_turn(read):
    streams = ["".join(call(r, "AllReduce", at + 1, at=0) + "\n" for at in range(200)) for r in range(4)]
    mixed = "".join(stream[at : at + 4096] for at in range(0, len(streams[0]), 4096) for stream in streams)
    hosts, (world,), mismatches = facts(read([*WORLD, mixed]))
    assert (hosts, len(world["members"]), mismatches) == (2, 4, [])


def test_a_line_whose_end_never_comes_is_left_out_with_a_note(read):
    log = read([*WORLD, CALLS[0][:80] + CALLS[1], *CALLS[2:]])
    assert facts(log) == facts(read([*WORLD, *CALLS]))
    assert any("1 call line could not be read" in note for note in log.notes)


def test_an_interrupted_ring_is_joined_or_marked_as_cut(read):
    start, intruder = say(0, "Channel 00/01 : 0 2 1"), say(1, "Connected all rings")
    assert read([start + intruder, " 3", *WORLD]).communicators[0].rings == (((0, 2, 1, 3), (0,), False),)
    assert read([start + intruder, *WORLD]).communicators[0].rings == (((0, 2), (0,), True),)


@pytest.mark.parametrize("other", ["bignode1", "a-node1", "node11", "rack2.node1"])
def test_a_host_whose_name_ends_in_anothers_is_its_own(read, other):
    lines = [init(r).replace("n0:", "node1:").replace("n1:", f"{other}:") for r in range(4)]
    assert read(lines).communicators[0].hosts == ["node1", other]
    in_containers = [re.sub(r":10\d:20\d", ":7:7", line) for line in lines[::2] * 3]
    assert read(in_containers).communicators[0].hosts == ["node1", other]


@pytest.mark.parametrize("output", ["loss 0.53", "Epoch 3: 45%|##| it/s", "step=12 done", "loading..."])
def test_a_programs_own_output_before_a_line_invents_no_host(read, output):
    lines = [*WORLD, *CALLS]
    for k in (1, 6):
        assert facts(read([*lines[:k], output + lines[k], *lines[k + 1 :]])) == facts(read(lines)), k


@pytest.mark.parametrize("stamp", ["", "[2025-01-02 03:04:05] "])
@pytest.mark.parametrize("text", ["Channel 00/01 : 0 2 1 3", "AllReduce: 8 Bytes -> Algo RING proto LL"])
def test_an_interruption_in_a_prefix_loses_no_line_without_a_word(read, stamp, text):
    lines = [say(0, text), say(1, "Connected all rings"), *WORLD, *CALLS]
    victim, intruder, *rest = (stamp + line for line in lines)
    whole = read([victim, intruder, *rest])
    assert not any("could not be read" in note for note in whole.notes)
    for at in range(len(stamp), victim.index("INFO ") + 5):
        log = read([*interleaved(victim, at, intruder), *rest])
        is_whole = facts(log) == facts(whole) and log.scan.tuning == whole.scan.tuning
        assert is_whole != any("1 line about an init or a tuning choice" in note for note in log.notes), at


@pytest.mark.parametrize("lead", ["[1,{}]<stdout>:", "2025-01-02T03:04:05.{}Z ", "worker-1  | ", "{:2}: "])
def test_an_interrupted_line_is_joined_behind_a_launchers_prefix(read, lead):
    for at in range(WORLD[1].index("INFO ") + 5, len(WORLD[1]), 7):
        lines = [WORLD[0], *interleaved(WORLD[1], at, WORLD[2]), WORLD[3]]
        assert facts(read([lead.format(8 + k) + line for k, line in enumerate(lines)])) == facts(read(WORLD))
