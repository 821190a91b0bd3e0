import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import costmodel
from costmodel.calibration import calibrate
from costmodel.calibration.holdout import RANKS, SIZES, folds, interpolate
from costmodel.inputs.shipped import find_file
from costmodel.machines.library import PARAMETERS
from validation.engine import EventEngine

MEASURED = Path(__file__).parents[2] / "measured"
FIRST_RELEASE = Path(__file__).with_name("files") / "first_release.yaml"  # Its h100_cluster.


def swept(machine, table):
    """Microseconds for each row, by way of studies."""
    times = pd.Series(np.nan, table.index)
    for key, rows in table.groupby(["collective", "ranks", "nodes", "dtype"]):
        case = dict(zip(("collective", "ranks", "nodes", "dtype"), key, strict=True))
        study = {"machine": machine, **case, "sweep": {"size": rows["bytes"].tolist()}}
        results = costmodel.sweep(study, engine="model")  # As a fit prices them.
        assert not results["extrapolated"].any()
        times[rows.index] = results["time_s"].to_numpy() * 1e6
    return times


@pytest.fixture(scope="module")
def from_nominal():
    table = costmodel.read_measurements(MEASURED / "h100_sxm.csv").table
    return calibrate(table[table["collective"] == "all_reduce"], "nvlink8", held_out=False)


def test_the_written_machine_gives_the_reported_times(from_nominal, tmp_path):
    from_nominal.save(tmp_path / "fitted.yaml")
    table = from_nominal.table
    assert swept(tmp_path / "fitted.yaml", table).to_numpy() == pytest.approx(
        table["predicted_us"], rel=1e-12
    )
    assert from_nominal.error.median < 0.04
    (note,) = from_nominal.notes
    assert "NCCL on hopper is assumed" in note and "launch_latency, reduce_bandwidth" in note


@pytest.mark.parametrize("collective", ["all_reduce", "all_gather", "broadcast"])
def test_doubling_a_bandwidth_halves_large_times_and_spares_small_ones(from_nominal, collective):
    model = costmodel.compile(from_nominal.machine, collective=collective, dtype="int8")
    times = model.evaluate({"size": [[8], [2**34]], "gpu.bandwidth": [450e9, 900e9]})
    small, large = times[:, 1] / times[:, 0]
    assert 0.97 < small <= 1 and 0.5 <= large < 0.62


def test_what_was_not_measured_stays_physical(from_nominal):
    # A rank must take in 7/8 of an all-gather, through 450 GB/s.
    time = costmodel.compile(from_nominal.machine, collective="all_gather", size=2**33).evaluate()
    assert 1 < time / (7 / 8 * 2**33 / 450e9) < 1.7


def test_a_wrong_bandwidth_draws_a_warning(node, timings):
    slow = node | {"levels": [node["levels"][0] | {"bandwidth": "100 Gb/s"}]}
    _, note = calibrate(timings(node, algorithm="ring"), slow, held_out=False).notes
    assert "Check the machine's bandwidths" in note


@pytest.mark.parametrize(
    ("preset", "file"),
    [
        ("a100", "a100_sxm.csv"),
        ("h100", "h100_sxm.csv"),
        ("b200", "b200_sxm.csv"),
        ("h100_cluster", "h100_cluster.csv"),
        ("gb200_nvl72", "gb200_nvl72.csv"),
        pytest.param(FIRST_RELEASE, "h100_cluster.csv", id="first_release"),
    ],
)
def test_a_preset_has_the_error_that_it_states(preset, file):
    machine, table = costmodel.load_machine(preset), costmodel.read_measurements(MEASURED / file).table
    errors = (swept(machine, table) / table["time_us"] - 1).abs()
    limit = costmodel.compile(
        machine, collective="all_reduce", algorithm="ring", ranks=8, size=2**44
    ).evaluate()
    assert limit >= 2 * 7 / 8 * 2**44 / machine["nvlink.bandwidth"]
    stated = machine.document["calibration"]
    assert (stated["sources"], stated["rows"]) == ([file], len(table))
    assert stated["error"] == {"median": f"{errors.median():.1%}", "p90": f"{errors.quantile(0.9):.1%}"}


@pytest.mark.parametrize("preset", ["a100", "h100", "b200", "h100_cluster", "gb200_nvl72"])
def test_a_fitted_preset_is_short_and_whole(preset):
    machine = costmodel.load_machine(preset)
    assert len(find_file(preset, "machines").read_text().splitlines()) < 100
    assert len(set(machine.document["library"]) & set(PARAMETERS)) <= 20
    assert machine["hbm.capacity"] < 2**38 and machine["compute_rate"] < 1e16
    assert "fp8" not in machine.levels[0].in_network


def test_the_first_releases_settings_still_act_on_its_presets():
    assert (
        costmodel.load_machine(FIRST_RELEASE).ranges.keys()
        <= costmodel.load_machine("h100_cluster").ranges.keys()
    )
    study = {"machine": "h100", "collective": "all_gather", "size": "8 GiB", "protocol": "all_gather_simple"}
    sweep = {"all_gather_simple.nvlink.efficiency": [1, 0.5], "nvlink.latency": ["100 ns", "200 ns"]}
    times = costmodel.sweep(study | {"sweep": sweep}).time_s
    assert times[2] / times[0] == pytest.approx(2, rel=0.03)
    small = costmodel.sweep(study | {"size": 64, "sweep": sweep}).time_s
    assert small[1] - small[0] == pytest.approx(7 * 2 * 100e-9)  # Seven hops, of two links each.


def test_figures_are_recovered_and_the_rest_are_left_alone(timings):
    true = {"launch": 11e-6, "ll_hop": 1.3e-6, "simple_efficiency": 0.6}
    node = {"extends": "dgx_a100", "node.shape": 1}
    made = timings(node | {"library": true}, collective="all_gather", engine=EventEngine)
    result = calibrate(made, node, held_out=False)
    assert {key: result.machine[f"library.{key}"] for key in true} == pytest.approx(true, rel=0.03)
    assert not {"library.network_hop", "library.nvls_launch", "library.pair_launch"} & set(result.fitted)


def test_the_engines_agree_on_protocols_ramps_and_reduction_in_the_switch():
    sweep = {"dtype": ["fp16", "int8"], "size": [2**10, 2**20, 2**24, 2**32]}
    study = {"machine": "h100", "collective": "all_reduce", "sweep": sweep}
    compiled, events = costmodel.sweep(study), costmodel.sweep(study, engine=EventEngine)
    assert compiled["time_s"].to_numpy() == pytest.approx(events["time_s"].to_numpy(), rel=1e-9)
    assert list(compiled["chosen_protocol"]) == list(events["chosen_protocol"])
    assert compiled["chosen_protocol"].nunique() == 3
    assert list(compiled["chosen"][[3, 7]]) == ["in_network", "ring"]


@pytest.mark.parametrize(
    "choice",
    [
        {"algorithm": "hierarchical"},
        {"algorithm": "bidirectional_ring"},
        {"algorithm": "ring", "protocol": "tree_simple"},
        {"protocol": "tree_simple"},
    ],
)
@pytest.mark.filterwarnings("ignore:.*no one protocol")
def test_a_protocol_meant_for_another_algorithm_never_beats_the_links(choice):
    settings = {"collective": "all_reduce", "ranks": 16, "size": 2**30} | choice
    study = settings | {"machine": "h100_cluster"}
    (time,) = costmodel.sweep(study, engine="model")["time_s"]
    # Some rank sends 2 x 15/16 of the buffer, through NVLink and its network port together.
    assert time > 2 * 15 / 16 * 2**30 / (450e9 + 50e9)
    assert costmodel.compile("h100_cluster", **settings).evaluate() == pytest.approx(time)
    assert costmodel.sweep(study, engine=EventEngine)["time_s"][0] == pytest.approx(time, rel=0.05)


def test_a_ring_across_nodes_uses_the_rails_that_its_ranks_reach():
    study = {"machine": "h100_cluster", "collective": "all_gather", "nodes": 3, "size": "48 GiB"}
    study["sweep"] = {"network.rails": [8, 1], "ranks": [3, 6]}
    times = costmodel.sweep(study)["time_s"].to_numpy()
    assert times == pytest.approx(costmodel.sweep(study, engine=EventEngine)["time_s"].to_numpy(), rel=1e-9)
    # A rank takes in 2/3 or 5/6 of the buffer.
    assert times / times[0] == pytest.approx([1, 1.25 / 2, 1, 1.25], rel=0.02)


@pytest.mark.parametrize(
    ("change", "outside"),
    [
        ({}, False),
        ({"size": "16 GiB", "ranks": 80, "nodes": 10}, False),
        ({"size": "17 GiB"}, True),
        ({"size": "1 MiB"}, True),
        ({"ranks": 2, "nodes": 1}, True),
        ({"ranks": 12, "nodes": 12}, True),
        ({"ranks": 16, "nodes": 2}, True),  # Between 1 and 10, which are far apart.
        ({"collective": "all_to_all", "ranks": 16, "nodes": 2}, False),
        ({"collective": "broadcast"}, True),
        ({"algorithm": "ring"}, False),
        ({"algorithm": "hierarchical"}, True),
    ],
)
@pytest.mark.filterwarnings("ignore:.*no one protocol")
def test_points_outside_the_measured_range_are_marked(change, outside):
    study = {"machine": "h100_cluster", "collective": "all_gather", "ranks": 20, "nodes": 10, "size": "1 GiB"}
    assert list(costmodel.sweep(study | change)["extrapolated"]) == [outside]


@pytest.mark.parametrize("scheme", [SIZES, RANKS])
def test_interpolation_is_exact_on_a_power_law_and_never_sees_its_row(scheme):
    rows = [(n, size + n) for n in (2, 4, 16) for size in (10, 100, 300, 1000, 5000)]
    table = pd.DataFrame(rows, columns=["ranks", "bytes"]).assign(collective="reduce", dtype="fp16", nodes=1)
    table["time_us"] = exact = 3 * table["ranks"] ** 0.5 * table["bytes"] ** 0.8
    assert list(np.sum(folds(table, scheme), axis=0)) == [1] * len(table)
    assert interpolate(table, scheme) == pytest.approx(exact)
    table.loc[7, "time_us"] = 1e9
    assert interpolate(table, scheme)[7] == pytest.approx(3 * 4**0.5 * 304**0.8)


def test_a_program_never_borrows_its_way_past_the_links():
    study = {
        "machine": "h100_cluster",
        "ranks": 16,
        "tensors": {"y": {"shape": [16384, 32768]}, "z": {"shape": [64]}},
    }
    alone = costmodel.sweep(
        {"machine": "h100_cluster", "ranks": 16, "collective": "all_reduce", "size": 2**30}
    )
    with warnings.catch_warnings(action="error"):
        as_program = costmodel.sweep({**study, "program": [{"all_reduce": "y"}]})
    assert as_program.time_s[0] == pytest.approx(alone.time_s[0])
    mixed = [{"all_reduce": "y", "algorithm": "hierarchical"}, {"broadcast": "z", "algorithm": "chain"}]
    with pytest.warns(UserWarning, match="hierarchical, chain: the machine has no one protocol"):
        time = costmodel.sweep({**study, "program": mixed}).time_s[0]
    assert time > 2 * 7 / 8 * 2**30 / 450e9  # What a node's own links must carry.
