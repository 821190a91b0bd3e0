from pathlib import Path

import pytest

import costmodel
from costmodel import InputError

WORDS = (
    {"broadcast", "reduce", "allgather", "reducescatter", "allreduce"},
    {"tree", "ring", "collnet_direct", "collnet_chain", "nvls", "nvls_tree", "pat"},
    {"ll", "ll128", "simple"},
)
# LL128 is so poor here that NCCL, which does not know it, chooses badly.
MACHINE = {"extends": "dgx_h100", "gpu.shape": 2, "node.shape": 2, "node.rails": 2}
MACHINE["library"] = {"ll128_efficiency": 0.03}


def plugin(text, collective, size, nodes, ranks, missing=()):
    """The first rule that matches and that NCCL can run, as the example plugin finds it."""
    for line in text.splitlines():
        name, least, most, algorithm, protocol, channels, *counts = line.split(",")
        assert all(word in known for word, known in zip((name, algorithm, protocol), WORDS, strict=True))
        matches = all(
            int(count) in (-1, actual) for count, actual in zip(counts, (nodes, ranks), strict=True)
        )
        if name == collective and int(least) <= size <= int(most) and matches and algorithm not in missing:
            return algorithm, protocol, int(channels)
    return None


@pytest.fixture(scope="module")
def tuning():
    return costmodel.tuner(MACHINE, [4, 2])


def test_every_call_finds_a_rule_that_keeps_nccls_channels(tuning):
    text = tuning.to_conf()
    edges = {0, 2**50, *tuning.table.min_bytes, *tuning.table.max_bytes}
    for collective in WORDS[0]:
        for size in edges:
            for nodes, ranks in ((2, 4), (1, 2), (3, 24)):
                assert plugin(text, collective, size, nodes, ranks, missing=("nvls", "nvls_tree"))[2] == 0
    for _, rows in tuning.table.groupby(["collective", "ranks"]):
        assert list(rows.min_bytes) == [0, *(rows.max_bytes[:-1] + 1)]


def test_the_file_has_the_fastest_only_where_the_gain_is_clear(tuning):
    sizes = [2**power for power in range(8, 32)]
    study = {"machine": MACHINE, "collective": "all_gather", "dtype": "bf16", "sweep": {"size": sizes}}
    default, best = (
        costmodel.sweep(study | {"library.choice": choice}) for choice in ("estimate", "fastest")
    )
    is_clear = 1 - best.time_s / default.time_s > 0.35
    assert is_clear.any() and not is_clear.all()
    expected = best.chosen_protocol.astype(str).where(is_clear, default.chosen_protocol.astype(str))
    assert [plugin(tuning.to_conf(), "allgather", size, 2, 4)[1] for size in sizes] == list(expected)
    gains = tuning.table.query("collective == 'all_gather' and ranks == 4").gain
    assert gains.max() >= (1 - best.time_s / default.time_s).max() - 1e-12 and "ring/ll128" in str(tuning)


def test_a_calibrations_own_error_is_the_margin():
    record = {"measured": {"node_counts": {"all_gather": [1]}}, "held_out": {"by size": {"p90": "5000%"}}}
    kept = costmodel.tuner(MACHINE | {"calibration": record}, 2)
    assert not kept.table.gain.any() and "keeps NCCL's own" in str(kept)
    assert costmodel.tuner(MACHINE | {"calibration": record}, 2, error="10%").table.gain.any()


def test_a_machine_that_the_first_release_fitted():
    tuning = costmodel.tuner(Path(__file__).with_name("files") / "first_release.yaml", 8)
    assert plugin(tuning.to_conf(), "allreduce", 2**32, 1, 8) == ("nvls", "simple", 0)
    assert "Calibrate it again" in tuning.notes[0]


@pytest.mark.parametrize(
    ("machine", "options", "message"),
    [
        ("wafer", {}, "wafer has no library"),
        ("h100", {"ranks": 9}, "machine has 8"),
        ("h100", {"ranks": 1}, "ranks is 1"),
        ("h100", {"ranks": []}, "0 counts"),
        ("h100", {"error": "-5%"}, "zero or more"),
    ],
)
def test_bad_input_is_refused(machine, options, message):
    with pytest.raises(InputError, match=message):
        costmodel.tuner(machine, **options)


def test_the_command(cli, tmp_path):
    done = cli("tuner", "--machine", "h100", "--ranks", "2,4", "-o", "nccl_tuner.conf")
    assert (done.returncode, done.stdout) == (0, "") and "NCCL's own" in done.stderr
    assert (tmp_path / "nccl_tuner.conf").read_text() == costmodel.tuner("h100", [2, 4]).to_conf()
