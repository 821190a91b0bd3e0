import pytest

from costmodel.machines import load_machine
from schedules import InputError

BASE = """\
name: base
description: Two levels.
levels:
  - {name: gpu, topology: switch, shape: 8, bandwidth: 450 GB/s, latency: 1 us}
  - {name: node, topology: ring, shape: 4, bandwidth: 50 GB/s, latency: 2 us, rails: 2}
memories:
  hbm: {bandwidth: 3 TB/s, capacity: 80 GB}
  sram: {bandwidth: 9 TB/s}
host: {bandwidth: 64 GB/s}
slots: 4
"""


@pytest.fixture
def child(tmp_path):
    (tmp_path / "base.yaml").write_text(BASE)

    def load(text, extends="base.yaml"):
        (tmp_path / "child.yaml").write_text(f"extends: {extends}\n{text}\n")
        return load_machine(tmp_path / "child.yaml")

    return load


def test_keys_are_changed_and_the_rest_are_kept(child):
    machine = child(
        "Levels: [{Name: NODE, Shape: 6}]\nmemories: {HBM: {capacity: 96 GB}, sram: null}\n"
        "host: {latency: 1 us}\nslots: null\ngpu.latency: 3 us"
    )
    assert (machine.name, machine.n_ranks, machine.slots, list(machine.memories)) == (
        "child",
        48,
        None,
        ["hbm"],
    )
    wanted = {"node.rails": 2, "hbm.capacity": 96e9, "hbm.bandwidth": 3e12, "gpu.latency": 3e-6}
    wanted |= {"host.bandwidth": 64e9, "host.latency": 1e-6}
    assert {key: machine[key] for key in wanted} == pytest.approx(wanted)
    assert "description" not in machine.document
    assert load_machine(machine.document).definitions == machine.definitions  # It stands alone.


def test_new_levels_go_outside_unless_a_known_one_follows(child):
    keys = "topology: full, shape: 2, bandwidth: 1 GB/s, latency: 1 us"
    machine = child(f"levels: [{{name: die, {keys}}}, {{name: gpu}}, {{name: site, {keys}}}]")
    assert machine.network.names == ("die", "gpu", "node", "site")


def test_a_preset_is_extended_in_python_and_left_as_it_was():
    base = load_machine("sip6")
    for source in ("sip6", base):
        machine = load_machine({"extends": source, "sip.bandwidth": 5e9})
        assert (machine["sip.bandwidth"], machine.n_ranks) == (5e9, base.n_ranks)
    assert load_machine(base.document).definitions == base.definitions


@pytest.mark.parametrize(
    ("text", "extends", "message"),
    [
        ("", "child.yaml", r"child.yaml:1: a machine extends itself: child.yaml -> child.yaml"),
        ("", "sip7", r'child.yaml:1: .*Did you mean "sip6"'),
        ("", "gone.yaml", r"child.yaml:1: .*gone.yaml"),
        ("", "", r'child.yaml:1: the machine needs "extends"'),
        ("levels:\n  - name: node\n    latency: 5", "base.yaml", r"child.yaml:4: node.latency .*no unit"),
        ("slots: 2\nnode.latency: 5", "base.yaml", r"child.yaml:3: node.latency .*no unit"),
        ("node.shap: 5", "base.yaml", r'child.yaml:2: "shap" is not a key'),
        (
            "nod.shape: 5",
            "base.yaml",
            r'child.yaml:2: "nod" is not a part of the machine. Did you mean "node"',
        ),
        (
            "levels: [{name: nod, shape: 2}]",
            "base.yaml",
            r'child.yaml:2: .*no level "nod".*Did you mean "node"',
        ),
        ("", "[sip6, wafer]", r"child.yaml:1: extends is .*Write one preset"),
        ("levels: [{name: node}, {name: node}]", "base.yaml", r'child.yaml:2: the name "node" is taken'),
        ("memories: {hbm: 5}\nhbm.latency: 1 us", "base.yaml", r'child.yaml:2: hbm is "5"'),
        ("memories: {l2: 5}\nl2.latency: 1 us", "base.yaml", r'l2 is "5"'),
        ("memories: 5\nnode.shape: 2", "base.yaml", r'child.yaml:2: memories is "5"'),
        ("gpu.shape: null\nnode.x: null", "base.yaml", r'child.yaml:2: level "gpu" needs "shape"'),
    ],
)
def test_mistakes_name_their_line(child, text, extends, message):
    with pytest.raises(InputError, match=message):
        child(text, extends)


def test_a_chain_has_a_limit(tmp_path):
    for k in range(20):
        (tmp_path / f"{k}.yaml").write_text(f"extends: {k + 1}.yaml")
    with pytest.raises(InputError, match="more than 16 machines extend one another"):
        load_machine(tmp_path / "0.yaml")
