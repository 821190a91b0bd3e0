"""What a machine does follows from its keys, and never from a guess at its age."""

import pytest

import costmodel
from costmodel import InputError

LEVELS = [
    {"name": "gpu", "topology": "switch", "shape": 8, "bandwidth": "450 GB/s", "latency": "1 us"},
    {"name": "node", "topology": "switch", "shape": 4, "bandwidth": "50 GB/s", "latency": "1 us"},
]
NOTE = {"measured": {"ranks": [2, 32]}}
FIT = {**NOTE, "rows": 12, "error": {"median": "3%"}}
GIB = 2**30


def broadcast(**keys):
    study = {"machine": {"levels": LEVELS, **keys}, "collective": "broadcast", "size": GIB}
    return costmodel.sweep(study | {"columns": ["time_s", "chosen", "chosen_chunks"]}).iloc[0]


@pytest.fixture(scope="module")
def plain():
    return broadcast()


@pytest.mark.parametrize(
    "keys",
    [
        {"calibration": NOTE},
        {"calibration": NOTE, "format": 1},
        {"calibration": NOTE, "format": 2},
        {"calibration": FIT},
        {"calibration": FIT, "format": 2},
        {"calibration": FIT | {"measured": {"node_counts": {"broadcast": [4]}}}, "format": 1},
    ],
)
def test_a_calibration_record_changes_no_time(plain, keys):
    assert plain.time_s <= 10.7e-3
    assert broadcast(**keys).equals(plain)


def test_a_record_does_not_lift_an_efficiency_above_1():
    machine = {"levels": LEVELS, "protocols": {"all_reduce_ll": {"efficiency": 8, "algorithms": ["ring"]}}}
    for keys in ({}, {"calibration": NOTE, "format": 1}, {"calibration": FIT}):
        time = costmodel.compile(machine | keys, collective="all_reduce", size=8 * GIB, chunks=1).evaluate()
        assert time == pytest.approx(2 * 31 / 32 * 8 * GIB / 50e9, rel=0.01)


def test_auto_keeps_to_the_machines_limits(plain):
    assert plain.chosen_chunks == 64
    assert broadcast(auto={"max_chunks": 3}).chosen_chunks == 3
    limited = broadcast(auto={"algorithms": ["binomial_tree"], "max_chunks": 1})
    assert (limited.chosen, limited.chosen_chunks) == ("binomial_tree", 1)
    named = {"levels": LEVELS, "auto": {"algorithms": "ring"}}
    assert costmodel.compile(named, collective="broadcast", algorithm="chain").algorithms == ("chain",)


@pytest.mark.parametrize(
    ("keys", "links"),
    [
        ({}, 1),
        ({"emulates": "simple"}, 8),
        ({"emulates": "simple", "node.pipelined_hops": "n_nodes - 1"}, 8 * 3),
        ({"emulates": "simple", "node.pipelined_hops": 3, "algorithms": ["direct"]}, 1),
    ],
)
@pytest.mark.filterwarnings("ignore:.*no one protocol")
def test_an_emulated_ring_is_capped_at_its_rails_and_pipelined_hops(keys, links):
    machine = {"levels": LEVELS, "protocols": {"p": {"node.efficiency": 1000, **keys}}}
    free = {"gpu.bandwidth": 1e30, "gpu.latency": 0, "node.latency": 0}
    model = costmodel.compile(machine, free, collective="broadcast", algorithm="ring", size=GIB)
    assert model.evaluate() == pytest.approx(3 * GIB / 50e9 / links)  # Three hops between nodes, in turn.


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format: 3\nnew_key: 1", "2: format is 3, and this release reads up to 2. Upgrade costmodel"),
        ("format: 0", "2: format is 0"),
        ("format: two", "2: format"),
        ("auto: {algorithms: [rign]}", '2: auto.algorithms is "rign".*Did you mean "ring"'),
        ("auto: {max_chunks: 0}", "2: auto.max_chunks is 0"),
        ("auto: ring", '2: auto is "ring"'),
        ("protocols: {p: {emulates: fast}}", '2: p.emulates is "fast"'),
        (
            "protocols: {p: {gpu.pipelined_hops: 2}}",
            "2: p.gpu.pipelined_hops is for a protocol that emulates",
        ),
        ("format: 1\nprotocols: [a]\ncalibration: {rows: 1, error: 1, measured: {}}", "3: protocols is"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    level = "{name: gpu, topology: ring, shape: 2, bandwidth: 1 GB/s, latency: 1 us}"
    (tmp_path / "machine.yaml").write_text(f"levels: [{level}]\n{text}")
    with pytest.raises(InputError, match=f"machine.yaml:{message}"):
        costmodel.load_machine(tmp_path / "machine.yaml")
