"""The forms of line that NCCL and RCCL print. The logs in `files` are made up, in the layout of real ones."""

import random
from pathlib import Path

import pytest

from costmodel.comms import read_logs
from costmodel.comms.logs import columns
from costmodel.comms.logs.report import log_json, log_text
from tests.comms.lines import JOB, WORLD, call, groups, init, rows, say

FILES = Path(__file__).parent / "files"


def json_of(name):
    return log_json(read_logs(FILES / name))


def calls(data):
    return [(c["collective"], c["size"], c["calls"]) for c in data["communicators"][0]["calls"]]


def sizes(data):
    return [(c["size"], c["complete"]) for c in data["communicators"]]


def test_neighbour_lines_leave_the_ring_order_whole():
    data = json_of("ring-order.log")
    assert data["communicators"][0]["rings"] == [{"order": [0, 2, 1, 3], "channels": [0, 1], "cut": False}]
    assert not any("ring" in note for note in data["notes"])


@pytest.mark.parametrize(
    "text",
    [
        "Ring 00 : 3 -> 0 -> 2",
        "Ring 00 : 0[0] -> 2[2] via P2P/IPC",
        "Ring 00 : 3 -> 0 [receive] via NET/Socket/0",
        "Ring 00 : 0 -> 2 via direct shared memory",
        "Channel 00 : 0 -> 2 [send] via NET/IB/0",
        "Channel 00/0 : 0[1a000] -> 2[2a000] via P2P/CUMEM/read",
        "Channel 00/0 : 3[c1000] -> 0[1a000] [receive] via NET/IB/0/GDRDMA comm 0x1 nRanks 04",
    ],
)
def test_no_other_line_is_taken_for_the_ring_order(read, text):
    log = read([say(0, "Channel 00/01 :    0   2   1   3"), say(0, text), *WORLD])
    assert log.communicators[0].rings == (((0, 2, 1, 3), (0,), False),)


@pytest.mark.parametrize("printed", [[], [say(0, "Channel 00/01 : 0 2 1...")]])
def test_neighbours_give_an_order_that_is_missing_or_cut(read, printed):
    ring = [0, 2, 1, 3]
    lines = [say(r, f"Ring 00 : {ring[k - 1]} -> {r} -> {ring[(k + 1) % 4]}") for k, r in enumerate(ring)]
    assert read([*printed, *lines, *WORLD]).communicators[0].rings == ((tuple(ring), (0,), False),)
    assert all(ring.cut for ring in read([*printed, *lines[:3], *WORLD]).communicators[0].rings)


def test_rccl_inits():
    data = json_of("rccl-init.log")
    assert sizes(data) == [(2, True)] and not any("failed" in note for note in data["notes"])


@pytest.mark.parametrize(
    "tail",
    [
        "busId {bus} localSize 280 used 91234567 bytes",
        "busId {bus} used 91234567 bytes",
        "nvmlDev 0 busId {bus} commId 0x1 localSize 280 used 91234567 bytes on core 5",
    ],
)
def test_other_fields_of_an_init_are_passed_over(read, tail):
    log = read(["RCCL version 2.18.3+hip6.0 HEAD:2f6d59e", *(init(r, tail=tail) for r in range(4))])
    assert groups(log) == [[0, 1, 2, 3]] and log_text(log).startswith("RCCL 2.18.3: 1 communicator")


def test_rccl_calls():
    assert calls(json_of("rccl-calls.log")) == [("all_reduce", 2**20, 1)]
    assert calls(json_of("rccl-msccl.log")) == [("all_reduce", 4096, 4)]


@pytest.mark.parametrize(
    ("name", "collective", "size"),
    [
        ("mscclpp_ncclAllGather", "all_gather", 160),
        ("mscclFuncAllReduce", "all_reduce", 40),
        ("mscclFuncAllToAll", "all_to_all", 160),
        ("AllToAllPivot", "all_to_all", 160),
    ],
)
def test_the_names_that_rccl_gives_calls(read, name, collective, size):
    assert rows(read([*WORLD, *(call(r, name, 10) for r in range(4))])) == [
        (collective, size, 1, [[0, 1, 2, 3]])
    ]


def test_a_call_that_is_not_understood_gets_a_note(read):
    good = call(0, "AllReduce", 12)
    spoilt = [good.replace(*pair) for pair in (("12", "1x"), ("1f", "g"), ("op 0", "op"), ("=4]", "=]"))]
    log = read([*WORLD, good, *spoilt, call(0, "Shuffle", 1), call(0, "Reduce", 1, root=4), good[:-30]])
    assert rows(log) == [("all_reduce", 48, 1, [[0, 1, 2, 3]])]
    assert "5 call lines could not be read" in log_text(log) and "2 calls of an unknown" in log_text(log)


def test_the_largest_numbers_of_a_call(read):
    lines = [call(r, "AllReduce", 10**15 - 1 - (r == 3), at=2**64 - 1) for r in range(4)]
    (mismatch,) = log_json(read([*WORLD, *lines]))["mismatches"]
    assert (mismatch["op_count"], mismatch["calls"][0]["count"]) == (2**64 - 1, 10**15 - 1)


def test_a_scatter_is_not_an_all_to_all():
    assert json_of("scatter.log")["communicators"][0]["calls"] == [
        {"collective": "scatter", "size": 4 * 65536, "dtype": "fp8", "calls": 1, "root": 0}
    ]


@pytest.mark.parametrize("to_itself", [True, False])
@pytest.mark.parametrize(
    ("collective", "there", "back"), [("scatter", "Send", "Recv"), ("gather", "Recv", "Send")]
)
def test_scatters_and_gathers_beside_an_all_to_all(read, collective, there, back, to_itself):
    peers = [r for r in range(4) if to_itself or r != 2]
    fan = [line for r in peers for line in (call(2, there, 5, r), call(r, back, 5, 2))]
    everyone = [call(r, name, 5, peer) for r in range(4) for peer in range(4) for name in (there, back)]
    assert log_json(read([*WORLD, *fan, *everyone, *fan]))["communicators"][0]["calls"] == [
        {"collective": "all_to_all", "size": 80, "dtype": "fp32", "calls": 1},
        {"collective": collective, "size": 80, "dtype": "fp32", "calls": 2, "root": 2},
    ]


def test_sizes_that_coincide_in_an_uneven_all_to_all_make_no_scatter(read):
    generator, n = random.Random(0), 16
    lines = [init(r, size=n) for r in range(n)]
    for source, target in [(source, target) for source in range(n) for target in range(n)] * 12:
        count = generator.choice((8, 9))
        lines += [call(source, "Send", count, target, size=n), call(target, "Recv", count, source, size=n)]
    assert {collective for collective, *_ in calls(log_json(read(lines)))} == {"all_to_all", "send_recv"}


def test_a_grown_communicator_is_one(read):
    assert sizes(json_of("grow.log")) == [(6, True), (4, True)]
    lines = [line for line in (FILES / "grow.log").read_text().splitlines() if "START" not in line]
    data = log_json(read(lines))
    assert sizes(data) == [(6, True), (4, True)] and data["communicators"][0]["parent"] == "c1"


def test_tuning_lines_that_name_a_kernel(read):
    data = json_of("symmetric.log")
    assert data["tuning_lines"] == 3
    assert [tuple(row.values()) for row in data["tuning"]] == [
        ("all_gather", "COPY_ENGINE", "cudaMemcpy", 1),
        ("all_reduce", "RING", "LL", 1),
        ("all_reduce", "SYMMETRIC", "AllReduce_AGxLLMC_R", 1),
    ]
    assert "1 tuning line, damaged" in log_text(read([*WORLD, say(0, "AllReduce: 8 Bytes -> Algo ?")]))


def test_an_address_that_is_used_again_belongs_to_the_later_communicator(read):
    again = [init(r, r % 2, 2, tail=f"busId {{bus}} commId 0x{5 + r // 2}") for r in range(4)]
    third = [line.replace("commId 0x1", "commId 0x2") for line in WORLD]
    data = log_json(read([*WORLD, call(0, "Reduce", 1), *again, *third, call(0, "Reduce", 2)]))
    assert [[c["size"] for c in communicator["calls"]] for communicator in data["communicators"]] == [
        [4],
        [8],
        [],
        [],
    ]


@pytest.mark.parametrize("length", [1, 500])
def test_the_length_of_a_block_changes_nothing(read, monkeypatch, length):
    lines = [
        *JOB,
        *(FILES / "interleaved.log").read_text().splitlines(),
        call(1, "Reduce", 1),
        call(2, "Bcast", 1),
    ]
    whole = log_json(read(lines))
    monkeypatch.setattr(columns, "_BLOCK_LENGTH", length)
    assert log_json(read(lines)) == whole


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", "\n50% █▌ é\r").encode(),
        lambda text: text.replace("\n", "\n\ufeff\0\0").encode(),
        lambda text: text.replace("INFO", "\x1b[1;31m\x1b[KINFO\x1b[m\x1b[K").encode(),
        lambda text: text.replace(" - ", " \u2013 ").replace(" ", "\xa0").encode(),
        lambda text: text.replace("\n", "  \n\n\t").encode(),
        lambda text: text.replace("\n", "\n" + "x" * 2**22 + "\n", 1).encode(),
    ],
)
def test_logs_as_people_save_them(read, tmp_path, saved):
    (tmp_path / "saved.log").write_bytes(saved("\n".join(JOB)))
    assert log_json(read_logs(tmp_path / "saved.log")) == log_json(read(JOB))
