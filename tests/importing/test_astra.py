"""Machines from ASTRA-sim's files."""

import json
import re
from pathlib import Path

import pytest

import costmodel
from benchmarks.traces import write_rank
from costmodel import InputError, import_machine
from costmodel.inputs.yaml_files import load_yaml
from tests.traces.nodes import collective
from validation.references import references

NETWORK = """topology: [ Switch, Ring ]
npus_count: [ 4, 2 ]
bandwidth: [ 400, 50.0 ]  # GB/s
latency: [ 900, 0 ]
"""
SYSTEM = {"endpoint-delay": 10, "all-reduce-implementation": ["ring", "ring"], "local-mem-bw": 1600}


@pytest.fixture
def files(tmp_path):
    def write(network=NETWORK, system=SYSTEM):
        (tmp_path / "net.yml").write_text(network, encoding="utf-8")
        (tmp_path / "system.json").write_text(json.dumps(system, indent="\t"))
        return [tmp_path / "system.json", tmp_path / "net.yml"]

    return write


@pytest.mark.parametrize(
    "case", [r for r in references() if r.source == "astra_sim"][::15], ids=lambda r: r.name
)
def test_an_imported_machine_gives_astra_sims_time(files, tmp_path, case):
    machine, names = case.study["machine"], {"full": "FullyConnected", "ring": "Ring", "switch": "Switch"}
    levels = machine["levels"]
    network = {"topology": [names[k["topology"]] for k in levels], "npus_count": [k["shape"] for k in levels]}
    network |= {key: [float(k[key].split()[0]) for k in levels] for key in ("bandwidth", "latency")}
    delay, rate = (float(machine[key].split()[0]) for key in ("step_latency", "reduce_bandwidth"))
    system = {"endpoint-delay": delay, "local-mem-bw": round(3 * rate)}
    system[f"{case.study['collective'].replace('_', '-')}-implementation"] = ["ring"] * len(levels)
    import_machine(files(json.dumps(network), system)).write(
        tmp_path / "m.yaml", tmp_path / "runs" / "s.yaml"
    )
    table = costmodel.sweep(tmp_path / "runs" / "s.yaml", {"size": case.study["size"]})
    assert table.time_s[0] == pytest.approx(case.time_s, rel=case.tolerance)


def test_every_figure_is_marked(files):
    found = import_machine(files(system={"local-mem-bw": 1600, "peak-perf": 900}))
    figures = [line for line in found.text.splitlines() if re.match(r" *(?!format)\w+: \d", line)]
    assert len(figures) == 12 and all(re.search("# (read|assumed): ", line) for line in figures)
    wanted = {
        "dim1.bandwidth": 50 * 2**30,
        "dim0.latency": 9e-7,
        "compute_rate": 9e14,
        "hbm.bandwidth": 16e11,
    }
    assert {key: found.machine[key] for key in wanted} == wanted


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"boost-mode": 0, "collective-optimization": "localBWAware", "trace-enabled": 1}, []),
        ({"model-shared-bus": 1, "L": 300}, [r"system.json:\d+: model-shared-bus \(1\)", r"L \(300\)"]),
        ({"collective-optimization": "baseline"}, [r"collective-optimization \(baseline\) is not modelled"]),
        ({"all-reduce-implementation": ["ring", "direct"]}, [r"\(ring, direct\) is not modelled"]),
        ({"all-gather-implementation": ["oneDirect"]}, []),
        (
            {"all-gather-implementation": ["ring"]},
            ["names 1 of the network's 2 dimensions.* leaves out dim1"],
        ),
        ({"preferred-dataset-splits": 4}, [r"active-chunks-per-dimension \(1\) is not modelled"]),
    ],
)
def test_what_is_not_modelled_is_named(files, options, named):
    found = import_machine(files(system=SYSTEM | options))
    assert len(found.notes) == len(named) == found.text.count("# Note:")
    assert all(map(re.search, named, found.notes))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("400", "tbd", 'net.yml:3: bandwidth is "tbd"'),
        ("400", "0", "net.yml:3: bandwidth is 0"),
        ("900, 0", "900", "net.yml:4: latency lists 1, but topology lists 2"),
        ("Ring", "Torus", 'net.yml:1: topology is "Torus"'),
        ("npus_count", "npus", 'net.yml:1: .* needs "npus_count"'),
        ("4, 2", "4096, 4096", "net.yml: dim1.shape makes 16,777,216 ranks"),
        (NETWORK, "", "net.yml is empty"),
        (NETWORK, "levels: []", "net.yml is neither"),
        (NETWORK, "peak-perf: 1", "system.json and .*net.yml are each ASTRA-sim's system file"),
        (NETWORK, "memory-type: NO_MEMORY_EXPANSION", "give either ASTRA-sim's network file"),
        ("# GB/s", "#" * 2**22, "net.yml is larger than 4 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_are_refused(files, old, new, cause):
    with pytest.raises(InputError, match=cause):
        import_machine(files(NETWORK.replace(old, new)))


def test_no_input_is_written_over(files):
    system, network = files()
    with pytest.raises(InputError, match="also one of the other files"):
        import_machine([system, network]).write(network.with_name("m.yaml"), network)
    assert network.read_text() == NETWORK and not network.with_name("m.yaml").exists()


def test_a_files_text_stays_in_comments(files):
    found = import_machine(files(system=SYSTEM | {"x\nslots: 1\n": "y\u2028slots: 2"}))
    assert found.machine.slots is None and "slots: 1" in found.text


def test_the_command_writes_a_study_of_a_trace(files, cli, tmp_path):
    (tmp_path / "groups.json").write_text('{\n\t"1":[0,1]\n}')
    traces = [tmp_path / f"job.{rank}.et" for rank in range(2)]
    for trace in traces:
        trace.touch()
    done = cli("import", *files(), *traces, "groups.json", "-o", "m.yaml", "--study", "runs/s.yaml")
    assert (done.returncode, done.stdout) == (0, "") and "8 ranks" in done.stderr
    study = load_yaml(tmp_path / "runs" / "s.yaml")
    wanted = {"machine": "../m.yaml", "chakra": "../job", "comm_groups": "../groups.json"}
    assert {key: study[key] for key in wanted} == wanted and "50 GiB/s" in study["sweep"]["dim1.bandwidth"]


def test_every_sample_network_is_read(samples):
    networks = sorted((samples / "chakra").rglob("*.yml"))
    assert len(networks) > 10
    for network in networks:
        system = network.parents[1] / "system" / "analytical" / f"{network.stem}.json"
        if "[ tbd" in network.read_text():
            with pytest.raises(InputError, match="tbd"):
                import_machine(network)
            continue
        machine = import_machine([network, system] if system.exists() else network).machine
        assert [level.size for level in machine.levels] == load_yaml(network)["npus_count"]


def test_roofline_enabled_becomes_the_traces_compute_time(files, tmp_path):
    (tmp_path / "job.0.et").touch()
    for enabled, wanted in ((1, "roofline"), (0, None)):
        system = SYSTEM | {"roofline-enabled": enabled, "peak-perf": 900}
        found = import_machine([*files(system=system), tmp_path / "job"])
        found.write(tmp_path / "m.yaml", tmp_path / "s.yaml")
        assert load_yaml(tmp_path / "s.yaml").get("compute_time") == wanted and not found.notes
    with pytest.raises(InputError, match=r"system.json:2: roofline-enabled needs peak-perf"):
        import_machine([*files(system={"roofline-enabled": 1}), tmp_path / "job"])


def test_each_collective_keeps_its_own_algorithm(files, tmp_path):
    """An all-to-all sends 7/8 of 64 MiB up each link, and a ring all-reduce twice as much."""
    network = "topology: [Switch]\nnpus_count: [8]\nbandwidth: [50]\nlatency: [0]"
    system = {
        "all-reduce-implementation": ["ring"],
        "all-to-all-implementation": ["direct"],
        "endpoint-delay": 0,
    }
    once, point = 7 / 8 * 2**26 / (50 * 2**30), {"dim0.bandwidth": "50 GiB/s"}
    for rank in range(8):
        write_rank(
            tmp_path / f"t.{rank}.et", [collective(1, 2**26, kind="all_to_all"), collective(2, 2**26, 1)]
        )
    import_machine([*files(network, system), tmp_path / "t"]).write(tmp_path / "m.yaml", tmp_path / "s.yaml")
    assert costmodel.sweep(tmp_path / "s.yaml", point).time_s[0] == pytest.approx(3 * once)

    import_machine(files(network, system)).write(tmp_path / "m.yaml", tmp_path / "s.yaml")
    table = costmodel.sweep(
        tmp_path / "s.yaml", {"size": "64 MiB", "collective": ["all_reduce", "all_to_all"]}
    )
    assert list(table.time_s) == pytest.approx([2 * once, once])
    steps = [{"collective": kind, "size": "64 MiB"} for kind in ("all_to_all", "all_reduce")]
    study = {
        "machine": tmp_path / "m.yaml",
        "program": steps,
        "algorithm": load_yaml(tmp_path / "s.yaml")["algorithm"],
    }
    assert costmodel.sweep(study).time_s[0] == pytest.approx(3 * once)


@pytest.mark.parametrize(("system", "delay"), [({"local-mem-bw": 1}, 1e-8), ({"endpoint-delay": 0}, 0)])
def test_the_endpoint_delay_is_10_ns_by_default(files, system, delay):
    machine = import_machine(files(system=system)).machine
    assert machine["launch_latency"] == machine["step_latency"] == delay


def test_version_1(files, tmp_path):
    machine = import_machine(Path(__file__).parent / "files/astra1-network.json").machine
    assert (machine.n_ranks, machine["dim0.bandwidth"], machine["dim0.latency"]) == (8, 40e9, 400e-9)
    network = {"topologies-per-dim": ["Ring", "FullyConnected", "Switch"], "units-count": [4, 4, 2]}
    network |= {"links-count": [4, 3, 2], "link-bandwidth": [10, 10, 10], "link-latency": [5, 5, 5]}
    network |= {"topology-name": "Hierarchical", "nic-latency": [0, 0, 0], "router-latency": [0, 0, 9]}
    (tmp_path / "system.txt").write_text("endpoint-delay: 1\nall-reduce-implementation: ring_ring_ring\n")
    found = import_machine([files(json.dumps(network))[1], tmp_path / "system.txt"])
    assert [found.machine[f"dim{k}.bandwidth"] for k in range(3)] == [20e9, 10e9, 20e9]
    assert len(found.notes) == 1 and "router-latency (0, 0, 9) is not modelled" in found.notes[0]
    torus = {
        "topology-name": "Torus2D",
        "units-count": [3, 4],
        "link-bandwidth": [1, 1],
        "link-latency": [1, 1],
    }
    assert import_machine(files(json.dumps(torus))[1]).machine.n_ranks == 12
