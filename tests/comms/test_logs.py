import json

import pytest

import costmodel
from costmodel.comms import job_study, price_job, read_logs
from costmodel.comms.logs import tally
from costmodel.comms.logs.report import log_json, log_text
from costmodel.comms.logs.workload import ConcurrentSet
from costmodel.inputs.yaml_files import dump_yaml
from schedules.errors import InputError
from tests.comms.lines import JOB, WORLD, call, groups, init, rows, say, split


def test_the_samples_match_what_is_expected(samples):
    for name, expected in json.loads((samples / "debug_logs/expected.json").read_text()).items():
        data = log_json(read_logs(samples / "debug_logs" / name))
        assert {key: data[key] for key in expected} == expected, name


@pytest.mark.parametrize(
    "prefix", ["", "[1,0]<stdout>:", "0: ", "[default0]:", "[2025-01-02 03:04:05] ", "50%\x1b[0m"]
)
@pytest.mark.parametrize(
    ("api", "tail"),
    [("", "nvmlDev 0"), ("", "busId {bus}"), ("ncclCommInitAll ", "nvmlDev 0 busId {bus} commId 0x1")],
)
def test_versions_and_prefixes(read, prefix, api, tail):
    log = read(prefix + init(r, api=api, tail=tail.replace("Dev 0", f"Dev {r}")) for r in range(4))
    assert (groups(log), log.communicators[0].hosts) == ([[0, 1, 2, 3]], ["n0", "n1"])


@pytest.mark.parametrize("number", ["", "splitCount 1 ", "childCount 1 "])
def test_splits_find_their_parent(read, number):
    log = read([*WORLD, *(split(r, number) for r in range(4))])
    assert groups(log) == [[0, 1, 2, 3], [2, 0], [3, 1]]
    assert [(s["parent"], s["color"]) for s in log_json(log)["splits"]] == [("c0", 0), ("c0", 1)]


def test_without_ids_connections_prove_and_order_guesses(read):
    inits = [init(r, r % 2, 2, tail="busId {bus}") for r in (0, 3, 2, 1)]
    links = [say(r, "Channel 00 : 0[1a000] -> 1[2a000] via P2P/IPC") for r in range(4)]
    for lines, evidence in ((inits, "guess"), (links + inits, "connections")):
        log = read(lines)
        assert groups(log) == [[0, 1], [2, 3]]
        assert {c.matched_by for c in log.communicators} == {evidence}


def test_a_pipeline_whose_ends_are_also_paired_is_not_taken_for_a_grid(read):
    pairs, lines = [(0, 6), (0, 2), (2, 4), (4, 6)], []
    for k, pair in enumerate(pairs):
        lines += [say(r, "Trees [0] -1/-1/-1->0->-1") for r in pair]
        lines += [init(r, rank, 2, hex(k + 1), tail="busId {bus}") for rank, r in enumerate(pair)]
    assert groups(read(lines)) == [list(pair) for pair in pairs]


def test_the_megatron_sample_pairs_neighbouring_stages_and_the_two_ends(samples):
    log = read_logs([samples / "debug_logs" / "v2.7.8_megatron_many_comms.log"])
    ranks = {member.worker: rank for rank, member in log.communicators[0].members.items()}
    pairs = {tuple(ranks[m.worker] for m in c.members.values()) for c in log.communicators if c.size == 2}
    assert pairs == {(r, r + 4) for r in range(60)} | {(r, r + 60) for r in range(4)}


def test_many_scattered_communicators_have_a_short_label():
    assert ConcurrentSet({}, [f"c{2 * k}" for k in range(40)]).label == "c0+c2+c4 and 37 more"


def test_a_price_says_when_it_is_extrapolated(read):
    for count, expected in ((2**20, False), (2**36, True)):
        notes = price_job(read([*WORLD, *(call(r, "AllReduce", count) for r in range(4))]), "h100").notes
        assert any("calibrated on: all_reduce" in note for note in notes) == expected


def test_rings_duplicates_and_gaps(read):
    warning = "Duplicate GPU detected : rank {} and rank {} both on CUDA device 1a000"
    log = read([
        say(0, "Channel 00/02 :    0   2   1   3"), say(0, "Channel 01/02 : 0 3 1..."),
        say(0, "Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM"), WORLD[0] + WORLD[1],
        WORLD[2].replace(" - Init COMPLETE", "- Init START"), "Init COMPLETE",
        "[2025-01-02 03:04:05] n0:1:2 [0] init.cc:7 NCCL WARN " + warning.format(1, 0), warning.format(0, 1),
    ])  # fmt: skip
    assert log.communicators[0].rings == (((0, 2, 1, 3), (0,), False), ((0, 3), (1,), True))
    assert log.scan.duplicates == [((0, 1), "1a000", "n0")]
    for gap in ("c0 (rank 2-3)", "rank 2 of 4 on n1", "1 Init COMPLETE line could not", "start of the ring"):
        assert gap in log_text(log)


def test_calls_count_once_and_like_communicators_run_together(read):
    assert rows(read(JOB)) == [
        ("all_reduce", 1000 * 4, 3, [[0, 1, 2, 3]]),
        ("all_gather", 10 * 4 * 2, 1, [[2, 0], [3, 1]]),
    ]


def test_sends_become_an_all_to_all_or_a_shift(read):
    sends = [call(r, name, 5, peer) for r in range(4) for peer in range(4) for name in ("Send", "Recv")]
    assert rows(read([*WORLD, *sends, call(1, "Send", 9, 3)])) == [
        ("all_to_all", 5 * 4 * 4, 1, [[0, 1, 2, 3]]),
        ("send_recv", 9 * 4, 1, [[0, 2], [1, 3]]),
    ]


def test_calls_without_inits_and_logs_of_one_rank(read):
    for lines in ([call(r, "AllReduce", 1) for r in range(4)], [WORLD[2], call(2, "AllReduce", 1)]):
        assert rows(read(lines)) == [("all_reduce", 4, 1, [[0, 1, 2, 3]])]


def test_sizes_that_never_repeat_are_rounded(read, monkeypatch):
    monkeypatch.setattr(tally, "_FIRST_LIMIT", 1500)
    counts = range(10_000, 15_000)
    log = read([*WORLD, *(call(0, "AllReduce", count) for count in counts)])
    study_rows = rows(log)
    assert len(study_rows) < 100
    assert sum(size * calls for _, size, calls, _ in study_rows) == pytest.approx(4 * sum(counts), rel=2**-8)
    assert any("rounded" in note for note in log.notes)


def test_refusals(read):
    with pytest.raises(InputError, match="no NCCL output"):
        read(["hello"])
    with pytest.raises(InputError, match="NCCL_DEBUG_SUBSYS"):
        job_study(read(WORLD))


def test_the_command_prints_json_and_saves_a_study(read, cli, tmp_path):
    log = read(JOB)
    result = cli("comms", "job.log", "--json", "--study", "job.yaml")
    assert json.loads(result.stdout) == log_json(log)
    assert (tmp_path / "job.yaml").read_text() == dump_yaml(job_study(log))
    assert "would replace an input" in cli("comms", "job.log", "--study", "job.log").stderr


def test_the_price_is_calls_times_the_time_of_each(read, tmp_path):
    level = {"name": "gpu", "topology": "switch", "shape": 4, "bandwidth": "1 GB/s", "latency": "1 us"}
    machine = tmp_path / "four.yaml"
    machine.write_text(dump_yaml({"name": "four", "levels": [level]}))

    def time(**settings):
        return costmodel.sweep({"machine": str(machine), "dtype": "fp32", **settings})["time_s"][0]

    expected = [3 * time(collective="all_reduce", size=4000), time(collective="all_gather", size=80, ranks=2)]
    price = price_job(read(JOB), str(machine))
    assert [cost.total_s for cost in price.costs] == pytest.approx(expected)
    assert price.busiest_rank_s == pytest.approx(sum(expected))
    with pytest.raises(InputError, match="needs 8 ranks"):
        price_job(read([init(0, size=8), call(0, "AllReduce", 1, size=8)]), str(machine))
