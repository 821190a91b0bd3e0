"""Machine and study files as people write them, and as they get them wrong."""

import contextlib
import re
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import costmodel
from costmodel import InputError

CLEAN = """\
machine:
  levels:
    - {name: gpu, topology: switch, shape: 2, bandwidth: 50 GB/s, latency: 1500 ns}
    - {name: leaf, topology: fat_tree, shape: 3x2, bandwidth: 25 GB/s, latency: 2 us, oversubscription: 2}
  memories:
    sram: {bandwidth: 500 GB/s, capacity: 1000000000, per: gpu}
  slots: 10
collective: all_to_all
algorithm: pairwise
buffer_kind: sram
let: {factor: 0.000001}
step_latency: factor * 1 s
sweep:
  size: [65536, 1000]
  gpu.latency: {from: 1 us, to: 2 us, points: 2}
metrics: {cost: 2 * gpu.count}
constraints: [cost < 100]
"""


def sweep_text(folder, text, encoding="utf-8"):
    (folder / "study.yaml").write_bytes(text.encode(encoding))
    with contextlib.chdir(folder):
        return costmodel.sweep("study.yaml")


@pytest.mark.parametrize(
    ("clean", "written"),
    [
        ("1000000000", "1e9"),
        ("0.000001", "1e-6"),
        (", 1000]", ", 1_000]"),
        (", 1000]", ", 1 KB]"),
        *(("3x2", shape) for shape in ("3X2", "3 x 2", "3×2", "[3, 2]")),
        *(("65536", size) for size in ("64KiB", "64 kib")),
        ("50 GB/s", "400Gbps"),
        ("from: 1 us", "from: 1 µs"),
        ("latency: 2 us", "latency: 2 usec"),
        ("slots: 10", "slots: 010"),
        ("oversubscription: 2", "oversubscription: 2:1"),
        ("pairwise", "PairWise"),
        ("all_to_all", "AllToAll"),
        ("fat_tree", "Fat_Tree"),
        ("buffer_kind: sram", "Buffer_Kind: SRAM"),
        ("name: gpu", "NAME: GPU"),
        ("gpu.latency", "GPU.Latency"),
        ("factor * 1 s", "FACTOR*1s"),
        ("sram", "no"),
        ("leaf", "on"),
        ("\n", "\r\n"),
        ("machine:\n", "\ufeffmachine:\n"),
    ],
)
def test_other_spellings_give_the_clean_result(tmp_path, clean, written):
    expected, actual = sweep_text(tmp_path, CLEAN), sweep_text(tmp_path, CLEAN.replace(clean, written))
    assert clean in CLEAN
    assert actual.drop(columns="bottleneck").equals(expected.drop(columns="bottleneck"))


def test_utf_16(tmp_path):
    assert sweep_text(tmp_path, CLEAN, "utf-16").equals(sweep_text(tmp_path, CLEAN))


GRAPH = "topology: graph, links: [{from: 0, to: 1}, {from: 2, to: 3}], shape: 4"


@pytest.mark.parametrize(
    ("clean", "written", "message"),
    [
        ("50 GB/s", "50 gb/s", "3: .*bits or bytes"),
        ("50 GB/s", "50", '3: gpu.bandwidth is 50, with no unit. Write "50 GB/s" or "50 Gb/s"'),
        ("50 GB/s", "0 GB/s", "3: gpu.bandwidth is 0 B/s. A bandwidth must be above zero"),
        ("50 GB/s", "-1 GB/s", "3: .*above zero"),
        ("50 GB/s", ".nan", "3: gpu.bandwidth is nan"),
        ("50 GB/s", "50 us", "3: .*not a bandwidth"),
        ("bandwidth: 50 GB/s, ", "", '3: level "gpu" needs "bandwidth"'),
        ("bandwidth: 25", "bandwith: 25", '4: "bandwith" is not a key of a level. Did you mean "bandwidth"'),
        ("fat_tree", "fattree", '4: .*Did you mean "fat_tree"'),
        ("3x2", "6", "4: .*members a leaf by leaves"),
        ("3x2", "3000x2000", "4: .*the limit is"),
        ("name: leaf", "name: gpu", '4: the name "gpu" is taken'),
        ("topology: switch, shape: 2", GRAPH, "3: .*not connected.* 0 to member 2"),
        (
            "topology: switch, shape: 2",
            GRAPH.replace("graph", "ring").replace("to: 1", "to: 2"),
            "3: .*not neighbours",
        ),
        ("per: gpu", "per: cpu", '6: sram.per is "cpu".*Did you mean "gpu"'),
        ("slots: 10", "slots: 0", "7: slots is 0"),
        ("collective:", "colective:", '8: "colective" is not a setting. Did you mean "collective"'),
        ("machine:", "machin:", '1: .*Did you mean "machine"'),
        ("pairwise", "pairwize", '9: .*Did you mean "pairwise"'),
        ("pairwise", "[ring, direct]", "9: .*move it under sweep"),
        ("pairwise", "pairwise\nalgorithm: ring", "10: .*already set on line 9"),
        ("pairwise", "pairwise\nAlgorithm: ring", "10: .*set twice"),
        ("pairwise", "pairwise\nsize: 1", "15: size is both fixed and swept"),
        ("pairwise", "pairwise\nn_elem: 1", ".*size and n_elem are both given"),
        ("pairwise", "pairwise\nformat: 3", "10: format is 3.*Upgrade"),
        ("pairwise", "pairwise\nover: [gpus]", '10: over is "gpus".*Did you mean "gpu"'),
        ("pairwise", "pairwise\nrack.latency: 1 us", '10: "rack.latency" is not a setting'),
        ("pairwise", "pairwise\nranks: 13", "10: ranks is 13, but the machine has 12"),
        ("pairwise", "pairwise\nmembers: [[0, 12]]", "10: members has rank 12, which is outside the machine"),
        ("pairwise", "pairwise\nmembers: [[3, 1, 3]]", "10: members: Rank 0 and rank 2 are both on device 3"),
        ("pairwise", "pairwise\nmapping: 0,1,1", "10: mapping: Rank 1 and rank 2 are both on device 1"),
        ("pairwise", "pairwise\nlate: {12: 1 us}", "10: a rank in late is 12"),
        ("pairwise", "pairwise\nroot: 12", "10: root is 12"),
        ("pairwise", "pairwise\nchunks: 1.5", "10: chunks is 1.5"),
        ("pairwise", "pairwise\ntraffic: [[0, 1], [1, 0]]", "10: traffic must have 12 rows"),
        ("buffer_kind: sram", "buffer_kind: dram", '10: .*Did you mean "sram"'),
        ("0.000001", "step_latency", "1[12]: .*depends on itself"),
        ("factor * 1 s", "factr * 1 s", '12: .*Did you mean "factor"'),
        ("factor * 1 s", "factor * 1", "12: .*a plain number, not a time"),
        ("factor * 1 s", "1 s + 1 GB", "12: .*mixes a time with a size"),
        ("factor * 1 s", "time_s", "12: .*only metrics, constraints and columns"),
        ("[65536, 1000]", "[]", "14: the axis size is empty"),
        ("[65536, 1000]", "65536", "14: .*needs a list"),
        ("[65536, 1000]", "[1, -1]", "14: size is -1"),
        ("[65536, 1000]", "[1, .nan]", "14: size is NaN"),
        ("  size:", "  sise:", '14: "sise" is not a setting, and no expression uses it. Did you mean "size"'),
        ("points: 2", "points: 0", "15: points of gpu.latency is 0"),
        ("points: 2", "points: 1e12", "15: .*to 10,000,000"),
        (", points: 2", "", "15: .*needs one of points"),
        ("from: 1 us", "scale: log, from: 0 us", "15: .*above zero on a log scale"),
        ("{cost:", "{time_s:", '16: the name "time_s" is taken'),
        ("cost < 100", "cost", "17: .*not a condition"),
        ("all_to_all", "gather\ntraffic: [[0]]", "9: traffic is for all_to_all"),
        ("cost < 100", "time_s < 4 GB", '17: "time_s < 4 GB" mixes'),
        ("cost < 100", "cost + 100", "17: .*not a condition"),
        ("cost < 100", "cots < 100", '17: .*Did you mean "cost"'),
    ],
)
def test_a_mistake_is_refused_with_its_location(tmp_path, clean, written, message):
    with pytest.raises(InputError, match=r"^study\.yaml:" + message):
        sweep_text(tmp_path, CLEAN.replace(clean, written, 1))


def test_a_machine_file_is_found_beside_its_study_and_has_its_own_lines(tmp_path):
    machine = "levels:\n  - {name: net, topology: ring, shape: 4, bandwidth: 1 GB/s, latency: 0 s}\n"
    (tmp_path / "m.yaml").write_text(machine)
    (tmp_path / "s.yaml").write_text("machine: m.yaml\ncollective: all_gather\nalgorithm: ring\nsize: 4 GB\n")
    assert costmodel.sweep(tmp_path / "s.yaml").time_s.item() == pytest.approx(3)
    (tmp_path / "m.yaml").write_text(machine.replace("ring", "rink"))
    with pytest.raises(InputError, match=r"m\.yaml:2: .*ring"):
        costmodel.sweep(tmp_path / "s.yaml")


def level(shape, topology="ring"):
    return {"levels": [{"name": "net", "topology": topology, "shape": shape, "bandwidth": 1e9, "latency": 0}]}


@pytest.mark.parametrize(
    ("more", "advice"),
    [
        (
            {"sweep": {key: range(1, 1001) for key in ("net.latency", "net.bandwidth", "step_latency")}},
            "--top",
        ),
        ({"machine": level(200_000), "algorithm": "pairwise"}, "hierarchical"),
        ({"machine": level(2000, "line"), "algorithm": "direct", "collective": "all_to_all"}, "hierarchical"),
        ({"machine": level(5000, "graph")}, "several levels"),
        ({"sweep": {"chunks": range(1, 1001), "net.shape": range(1, 1001)}}, "distinct structures"),
        ({"let": {f"v{k}": f"v{k + 1} + 1" for k in range(1000)} | {"v1000": 1}}, "nested"),
    ],
)
def test_past_a_limit_the_message_says_what_to_do(more, advice):
    with pytest.raises(InputError, match=advice):
        costmodel.sweep(
            {"machine": level(4), "collective": "all_reduce", "algorithm": "ring", "size": 1, **more}
        )


JUNK = [
    "", "0", "-1", "1.5", "1e400", ".nan", "true", "[]", "{}", "[[1]]", "[1, x]", "{a: 1}", "[{a: 1}]", "x",
    "3x0", "'='", "1 us", "size", "gpu", "auto", "'\"a\"'", "[gpu.count]", "{from: 1, to: 2}", "[null]",
    "[{}]", "a.py:f",
]  # fmt: skip
KEYS = [
    "over", "ranks", "nodes", "members", "split", "mapping", "groups", "late", "traffic", "root", "chunks",
    "dtype", "concurrent", "protocol", "home", "columns", "samples", "points", "gpu.links", "gpu.shape",
    "gpu.rails", "name", "gpu.in_network", "sram.shared", "max_messages", "groups.tp", "late.1",
    "leaf.topology", "format", "sram.per", "group_axes",
]  # fmt: skip
WORDS = [match.span() for match in re.finditer(r"[\w./]+(?: [\w/]+)?|\[.*?\]|\{.*?\}", CLEAN)]


@settings(max_examples=600)
@given(st.data())
def test_a_damaged_study_gives_only_input_errors(tmp_path_factory, data):
    junk, key = data.draw(st.sampled_from(JUNK)), data.draw(st.sampled_from(KEYS))
    start, end = data.draw(st.sampled_from(WORDS))
    texts = [
        CLEAN[:start] + junk + CLEAN[end:],
        CLEAN + f"{key}: {junk}\n",
        CLEAN.replace("sweep:\n", f"sweep:\n  {key}: [{junk}]\n"),
        CLEAN.replace("sweep:\n", f"sweep:\n  case: [{{{key}: {junk}}}, {{}}]\n"),
    ]
    with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore"):
        table = sweep_text(tmp_path_factory.getbasetemp(), data.draw(st.sampled_from(texts)))
        assert "time_s" not in table or (table.time_s >= 0).all()


@pytest.mark.parametrize("key", ["size", "gpu.bandwidth", "leaf.shape", "sise"])
def test_a_bad_override_is_not_blamed_on_a_line_of_the_file(tmp_path, key):
    (tmp_path / "study.yaml").write_text(CLEAN)
    with pytest.raises(InputError, match=r"study.yaml: --set: (?!--set)"):
        costmodel.sweep(tmp_path / "study.yaml", {key: -1})


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"size": {"from": 8, "to": 2, "factor": 2}}, "its lower end first"),
        ({"size": {"from": 2, "to": 8, "factor": 1}}, "a factor above 1"),
        ({"size": {"from": 8, "to": 2, "step": 1}}, "never leads to its end"),
        ({"gpu.latency": [1e-6]}, "of nvlink8, but not of every machine"),
        ({"case": [{"gpu.latency": 1e-6}]}, "of nvlink8, but not of every machine"),
    ],
)
def test_a_bad_axis_is_refused_with_its_cause(sweep, message):
    with pytest.raises(InputError, match=message):
        costmodel.sweep({"collective": "barrier", "sweep": {"machine": ["nvlink8", "sip6"]} | sweep})
