"""Files that Azure's MSCCL executor and RCCL can load."""

import xml.etree.ElementTree as ET

import pytest

import costmodel
import schedules
from validation import simulate

NAMES = {"allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "reduce", "gather", "scatter"}
MACHINE = {"levels": [{"name": "gpu", "topology": "switch", "shape": 4, "bandwidth": 1e11, "latency": 1e-6}]}
STUDY = {"machine": MACHINE, "collective": "all_reduce", "size": "1 GiB"}


def one_long_message(b):
    b.cut(150)
    b.transfer(0, 1, schedules.Span(0, 150))


def assert_loads(text, max_steps=64):
    """The loaders' rules, on the XML itself."""
    algo = ET.fromstring(text)
    assert algo.get("coll") in NAMES
    ends = {"send": [], "recv": []}
    for gpu in algo:
        assert [int(block.get("id")) for block in gpu] == list(range(len(gpu))) and len(gpu) <= 64
        for block in gpu:
            assert [int(step.get("s")) for step in block] == list(range(len(block)))
            assert len(block) <= max_steps and int(block.get("chan")) < int(algo.get("nchannels")) <= 32
            assert all(int(step.get("cnt")) < 72 for step in block)
            assert not any(step.get("type") == "nop" and step.get("hasdep") == "1" for step in block)
            if block.get("send") != "-1":
                ends["send"].append((gpu.get("id"), block.get("send"), block.get("chan")))
            if block.get("recv") != "-1":
                ends["recv"].append((block.get("recv"), gpu.get("id"), block.get("chan")))
    assert sorted(ends["send"]) == sorted(ends["recv"]) == sorted(set(ends["send"]))


@pytest.mark.parametrize(
    ("algorithm", "collective", "ranks", "chunks", "max_steps"),
    [
        ("ring", "reduce_scatter", 4, 1, 64),
        ("ring", "all_reduce", 20, 1, 64),  # 76 sends and receives in one lane.
        ("chain", "reduce", 4, 40, 64),
        ("double_binary_tree", "all_reduce", 6, 6, 8),
        ("bruck", "all_to_all", 9, 1, 4),
        (one_long_message, "broadcast", 2, 1, 64),
    ],
)
def test_long_lanes_and_messages_are_split(tmp_path, algorithm, collective, ranks, chunks, max_steps):
    schedule = schedules.build(algorithm, collective, ranks, chunks=chunks)
    text = schedules.to_msccl(schedule, max_steps=max_steps)
    assert_loads(text, max_steps)
    (tmp_path / "out.xml").write_text(text)
    schedules.build(tmp_path / "out.xml")  # Verifies it.


def test_an_all_gather_of_112_steps_says_what_the_limit_costs(tmp_path):
    study = {"machine": "nvlink8", "collective": "all_gather", "size": "1 GiB"}
    result = costmodel.synthesize(study, path := tmp_path / "out.xml")
    assert_loads(path.read_text())
    assert "64 steps in a thread block" in result.notes[0] and "with no limits" in result.notes[0]
    assert result.time_s < 1.05 * result.bound_s
    assert simulate(study | {"algorithm": str(path)}).time_s[0] == pytest.approx(result.time_s, rel=1e-6)


@pytest.mark.parametrize("algorithm", ["synthesized", "ring"])
def test_chunks_are_halved_where_thread_blocks_run_out(algorithm):
    result = costmodel.synthesize(STUDY | {"algorithm": algorithm, "chunks": 16}, max_steps=4)
    assert_loads(result.to_msccl(), 4)
    assert "chunks instead of 64" in result.notes[0]


def test_what_cannot_fit_is_refused_unless_the_limits_are_lifted(tmp_path):
    study = STUDY | {"algorithm": "direct", "collective": "all_to_all", "gpu.shape": 40}
    with pytest.raises(costmodel.InputError, match=r"7\d thread blocks, and the runtimes take 64"):
        costmodel.synthesize(study, path := tmp_path / "out.xml")
    assert not path.exists()
    assert not costmodel.synthesize(study, path, max_steps=0).notes and path.exists()


def test_verify_holds_a_file_to_the_limits(command, tmp_path):
    text = schedules.to_msccl(schedules.build("ring", "reduce_scatter", 3, chunks=20), max_steps=0)
    (tmp_path / "long.xml").write_text(text.replace("reducescatter", "reduce_scatter"))
    done = command("verify", "long.xml")
    assert done.exit_code == 1 and "80 steps in thread block 0, and the runtimes take 64" in done.stderr
    done = command("verify", "long.xml", "--max-steps", "256")
    assert done.exit_code == 0 and 'only as coll="reducescatter"' in done.stderr


def test_a_root_comes_with_a_note(command, tmp_path):
    study = STUDY | {"collective": "broadcast", "algorithm": "chain", "root": 2}
    (note,) = costmodel.synthesize(study, tmp_path / "out.xml").notes
    assert "for root 2, but the runtimes ignore" in note and note in command("verify", "out.xml").stderr
