import xml.etree.ElementTree as ET

import pytest

import costmodel
import schedules
from schedules.algorithms import by_name
from schedules.collectives import ROUTED
from validation import simulate

GPU = {"name": "gpu", "topology": "line", "shape": 3, "bandwidth": "90 GB/s", "latency": "1 us"}
NODE = {"name": "node", "topology": "switch", "shape": 2, "bandwidth": "20 GB/s", "latency": "3 us"}
MACHINE = {
    "levels": [GPU, NODE],
    "memories": {"hbm": {"bandwidth": "700 GB/s", "latency": "0.2 us"}},
    "home": "hbm",
    "reduce_bandwidth": "300 GB/s",
    "send_overhead": "0.3 us",
    "slots": 2,
}
# A file may send a message's pieces one by one, so they are whole, as its runtime needs them to be.
STUDY = {"machine": MACHINE, "collective": "all_reduce", "size": 1_008_000, "chunks": 2}
# Each algorithm's first and last collective, and all of those that are synthesized.
CASES = [
    (name, collective)
    for name, algorithm in by_name().items()
    for collectives in [[c for c in algorithm.collectives if c not in ("barrier", *ROUTED)]]
    if collectives
    for collective in (
        collectives if "synthesized" in name else dict.fromkeys((collectives[0], collectives[-1]))
    )
    if not algorithm.teams
]


@pytest.mark.parametrize("algorithm, collective", [*CASES, ("bruck", "all_gather"), ("direct", "gather")])
def test_a_file_reads_back_and_takes_the_same_time(tmp_path, algorithm, collective):
    study = STUDY | {"algorithm": algorithm, "collective": collective, "root": 4}
    if by_name()[algorithm].needs_grid:
        study["node.topology"] = "ring"
    costmodel.synthesize(study, path := tmp_path / "out.xml")
    from_file = study | {"algorithm": str(path)}
    assert simulate(from_file).time_s[0] == pytest.approx(simulate(study).time_s[0], rel=1e-9)
    if "synthesized" in algorithm:
        assert costmodel.sweep(from_file).time_s[0] == pytest.approx(
            costmodel.sweep(study).time_s[0], rel=1e-9
        )
    for gpu in ET.parse(path).getroot():
        for side in ("send", "recv"):  # The runtime has one connection for a peer and a channel.
            ends = [(block.get(side), block.get("chan")) for block in gpu if block.get(side) != "-1"]
            assert len(ends) == len(set(ends))


def test_the_command_synthesizes_unless_the_study_names_an_algorithm(command, tmp_path):
    (tmp_path / "s.yaml").write_text(
        "machine: wafer\ncollective: all_gather\nranks: 3\nsweep: {size: [1 KiB, 1 GiB]}"
    )
    assert "--set 'size=1 KiB'" in str(command("synthesize", "s.yaml").exception)
    done = command("synthesize", "s.yaml", "--row", "1", "-o", "out.xml")
    assert "synthesized on 3 ranks, verified" in done.stderr and "made for die.bandwidth" in done.stderr
    assert (tmp_path / "out.xml").read_text().startswith("<!-- Made for die.bandwidth")
    assert "is a correct all_gather on 3 ranks" in command("verify", "out.xml").stdout


@pytest.mark.parametrize(
    "change, message",
    [
        ({"collective": "barrier", "algorithm": "ring"}, "MSCCL has no barrier"),
        (
            {"machine": {"levels": [NODE | {"in_network": True}]}, "algorithm": "in_network"},
            "in-network steps",
        ),
        ({"collective": "gather"}, "infeasible: synthesized.* does not do gather"),
        ({"members": [[0, 1, 2], [3, 4]]}, "2 different schedules"),
    ],
)
def test_what_a_file_cannot_hold_is_refused_and_nothing_is_written(tmp_path, change, message):
    with pytest.raises(costmodel.InputError, match=message):
        costmodel.synthesize(STUDY | change, tmp_path / "out.xml")
    assert not list(tmp_path.iterdir())


def test_a_name_stays_text():
    text = schedules.to_msccl(schedules.build("ring", ranks=2), 'a"<b>', "c --> d")
    assert ET.fromstring(text).get("name") == 'a"<b>'
