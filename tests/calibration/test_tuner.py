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
    edges = {0, 8191, 8192, 2**50, *tuning.table.min_bytes, *tuning.table.max_bytes}
    for collective in WORDS[0]:
        for size in edges:
            for nodes, ranks in ((2, 4), (1, 2), (3, 24)):
                rule = plugin(text, collective, size, nodes, ranks, missing=("nvls", "nvls_tree", "pat"))
                channels = rule[2] if rule else 1
                assert channels == 0 or (channels == 1 and size < 8192)  # There NCCL uses one too.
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
    for size, protocol, has_gain in zip(sizes, expected, is_clear, strict=True):
        rule = plugin(tuning.to_conf(), "allgather", size, 2, 4)
        assert rule == (("ring", protocol, 0) if has_gain or size >= 8192 else None)
    gains = tuning.table.query("collective == 'all_gather' and ranks == 4").gain
    assert gains.max() >= (1 - best.time_s / default.time_s).max() - 1e-12 and "ring/ll128" in str(tuning)


def test_a_calibrations_own_error_is_the_margin():
    record = {"measured": {"node_counts": {"all_gather": [1]}}, "held_out": {"by size": {"p90": "5000%"}}}
    kept = costmodel.tuner(MACHINE | {"calibration": record}, 2)
    assert not kept.table.gain.any() and "keeps NCCL's own" in str(kept) and "without the plugin" in str(kept)
    assert costmodel.tuner(MACHINE | {"calibration": record}, 2, error="10%").table.gain.any()


SIZES = [2**power for power in range(13, 36)]
NO_FP8 = ("nvls", "nvls_tree")  # NCCL cannot run these on fp8.


@pytest.mark.parametrize("dtype", ["fp8", "bf16"])
def test_no_rule_puts_a_sum_of_fp8_on_a_long_ring(dtype):
    text = costmodel.tuner("h100_cluster", 16, dtype=dtype).to_conf()
    for nodes, ranks in ((2, 16), (9, 9), (3, 24)):  # Two that the file was not made for.
        assert {plugin(text, "allreduce", size, nodes, ranks, NO_FP8)[0] for size in SIZES} == {"tree"}
    assert plugin(text, "allreduce", 2**30, 1, 8, NO_FP8)[0] == "ring"
    assert plugin(text, "reducescatter", 2**30, 9, 9)[0] == "pat"


def test_pat_is_kept_and_the_cost_of_avoiding_rings_is_stated():
    safe, free = (costmodel.tuner("dgx_h100", 32, nodes=32, fp8=fp8) for fp8 in (None, False))
    for tuning in (safe, free):
        assert plugin(tuning.to_conf(), "allgather", 2**16, 32, 32) == ("pat", "simple", 0)
        assert plugin(tuning.to_conf(), "allgather", 2**33, 32, 32) == ("ring", "simple", 0)
        assert tuning.table.query("collective == 'all_gather'").own_algorithm.iloc[0] == "pat"
    for collective, other in (("allreduce", "tree"), ("reducescatter", "pat")):
        assert plugin(safe.to_conf(), collective, 2**33, 32, 32)[0] == other
        assert plugin(free.to_conf(), collective, 2**33, 32, 32)[0] == "ring"
    assert f"{safe.table.loss.max():.0%} slower" in safe.notes[0] and "to keep fp8 off a ring" in str(safe)
    assert not free.notes and not free.table.loss.any()


def test_gpus_that_cannot_sum_fp8_keep_their_rings():
    assert (
        plugin(costmodel.tuner("dgx_a100", 10, nodes=10).to_conf(), "allreduce", 2**33, 10, 10)[0] == "ring"
    )


def test_one_file_has_rules_for_several_shapes(cli):
    text = cli("tuner", "-m", "dgx_h100", "--ranks", "8", "--nodes", "1", "--nodes", "8").stdout
    assert plugin(text, "allreduce", 2**14, 1, 8) == ("ring", "ll", 0)
    assert plugin(text, "allreduce", 2**14, 8, 8) == ("tree", "ll", 0)
    table = costmodel.tuner("dgx_h100", [8, 8], nodes=[1, 8]).table
    first = table.query("collective == 'all_reduce' and nodes == 8").iloc[0]
    assert (first.algorithm, first.protocol) == ("tree", "ll") and first.max_bytes > 1024
    assert plugin(text, "allreduce", 1024, 8, 8) is None  # NCCL takes that tree by itself.


def test_rules_for_one_node_match_only_one_node():
    assert set(costmodel.tuner("h100", 8).table.nodes) == {1}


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
        ("dgx_h100", {"ranks": [8, 16, 32], "nodes": [1, 2]}, "one for each"),
        ("nvl72_racks", {"ranks": 4, "nodes": [1, 2]}, "by ranks alone"),
        ("h100", {"dtype": "fp8", "fp8": False}, "does sum fp8"),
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


def test_small_sums_are_left_to_nccl_which_keeps_fp8_off_the_ring_itself():
    tuning = costmodel.tuner("gb200_nvl72", ranks=16)
    assert tuning.to_conf().startswith("allreduce,8192,")
    smallest = tuning.table.iloc[0]
    assert (smallest.algorithm, smallest.own_algorithm, smallest.loss) == ("ring", "ring", 0)
