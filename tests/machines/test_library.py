import pytest

import costmodel
from costmodel import InputError, load_machine

WHOLE = ["dgx_a100", "dgx_h100", "dgx_b200", "mi300x", "nvl72_racks"]


@pytest.mark.parametrize("preset", WHOLE)
def test_a_preset_is_whole_and_grows_by_one_setting(preset):
    machine = load_machine({"extends": preset, "node.shape": 2048})
    assert [level.name for level in machine.levels] == ["gpu", "node"] and machine.n_ranks >= 16384
    assert machine.library and machine["hbm.capacity"] < 2**38 and machine["compute_rate"] < 1e16
    assert "fp8" not in machine.levels[0].in_network


def test_the_library_picks_its_algorithm_and_protocol_by_size_and_type():
    sweep = {"dtype": ["fp16", "fp8"], "size": ["1 KiB", "1 GiB"]}
    table = costmodel.sweep({"machine": "dgx_h100", "collective": "all_reduce", "ranks": 8, "sweep": sweep})
    assert list(table.chosen) == ["ring", "in_network", "ring", "ring"]
    assert list(table.chosen_protocol) == ["ll", "simple", "ll", "simple"]


@pytest.mark.parametrize(
    ("library", "message"),
    [
        ("{name: mpi, gpu: hopper}", "library.name.*mpi"),
        ("{name: rccl, gpu: hopper}", "library.gpu for rccl.*hopper"),
        ("{name: nccl}", "gpu"),
        ("nccl", "needs a name and a GPU"),
        ("{name: nccl, gpu: hopper, simple_efficiency: 1.2}", "at most 1"),
        ("{name: nccl, gpu: hopper, lanch: 1 us}", "launch"),
    ],
)
def test_a_bad_library_is_refused_with_its_line(tmp_path, library, message):
    (tmp_path / "m.yaml").write_text(f"extends: wafer\nlibrary: {library}\n")
    with pytest.raises(InputError, match=f"m.yaml:2: .*{message}"):
        load_machine(tmp_path / "m.yaml")


def test_without_a_library_auto_tries_a_few_depths():
    level = {"name": "link", "topology": "switch", "shape": 8, "bandwidth": 1e9, "latency": 0}
    study = {"machine": {"levels": [level]}, "collective": "broadcast", "size": 16e6}
    study["columns"] = ["time_s", "chosen_chunks"]
    ((time, depth),) = costmodel.sweep(study).itertuples(index=False)
    # Down a chain of 7 links, 16 chunks of 1 ms each.
    assert depth == 16 and 16e-3 < time <= (6 + 16) * 1e-3
    assert costmodel.sweep(study | {"chunks": 1}).time_s[0] > 2 * time
