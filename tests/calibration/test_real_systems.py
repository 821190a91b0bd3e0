"""Answers that real systems have measured."""

import numpy as np
import pandas as pd
import pytest

import costmodel
from benchmarks.data_sheets import LARGE
from costmodel.calibration.rows import price, usable_rows
from costmodel.timing.engine import CompiledEngine
from measured.systems import HERE, data_sheet


def level(name, shape, bandwidth, topology="switch", **more):
    return {
        "name": name,
        "topology": topology,
        "shape": shape,
        "bandwidth": bandwidth,
        "latency": 5e-7,
        **more,
    }


@pytest.mark.parametrize("system", ["aws_p4de", "aws_p5", "gcp_a3_ultra", "lambda_b200"])
def test_large_sizes_from_the_data_sheet(system):
    table = costmodel.read_measurements(HERE / f"{system}.csv").table
    machine, engine = costmodel.load_machine(data_sheet(system, 2)), CompiledEngine()
    rows = usable_rows(table[table["bytes"] >= LARGE], machine, None, engine)
    errors = price(rows.cases(machine, {}, engine), {}) * 1e6 / rows.table["time_us"] - 1
    assert errors.abs().median() < 0.2


# Each limit is about 4 points above the error with the shipped constants. Small sizes on AWS are not held,
# as they are over 50% off.
@pytest.mark.parametrize(
    ("system", "small_limit", "large_limit"),
    [
        ("a100_sxm", 0.09, 0.065),
        ("h100_sxm", 0.085, 0.07),
        ("b200_sxm", 0.075, 0.075),
        ("gb200_nvl72", 0.09, 0.08),
        ("h100_cluster", 0.08, 0.06),
        ("abci_a100", 0.14, None),  # It has no large sizes.
        ("aws_p4de", None, 0.05),
        ("aws_p5", None, 0.125),
        ("gcp_a3_ultra", 0.07, 0.08),
        ("lambda_b200", 0.125, 0.10),
    ],
)
def test_the_median_error_from_the_data_sheet(system, small_limit, large_limit):
    table = costmodel.read_measurements(HERE / f"{system}.csv").table
    table = table.query("nodes <= 4 and collective not in ('broadcast', 'reduce')")
    machine, engine = costmodel.load_machine(data_sheet(system, table["nodes"].max())), CompiledEngine()
    rows = usable_rows(table, machine, None, engine)
    errors = abs(price(rows.cases(machine, {}, engine), {}) * 1e6 / rows.table["time_us"] - 1)
    is_large = rows.table["bytes"] >= LARGE
    if small_limit:
        assert errors[~is_large].median() < small_limit
    if large_limit:
        assert errors[is_large].median() < large_limit


@pytest.mark.parametrize("more", [{}, {"library": {"name": "nccl", "gpu": "ampere"}}])
def test_four_dgx_a100_use_all_their_nics(more):
    machine = {"levels": [level("gpu", 8, "300 GB/s"), level("net", 4, "200 Gb/s", rails=8)], **more}
    (busbw,) = costmodel.sweep({"machine": machine, "collective": "all_reduce", "size": "8 GiB"}).busbw_GBps
    # NCCL's rings carry each byte 2 x 31 / 32 times over the NICs. An ideal algorithm needs only 2 x 3 / 4.
    most = 8 * 25 if more else 8 * 25 * (31 / 32) / (3 / 4)
    assert (180 if more else 192) <= round(busbw, 6) <= most  # NVIDIA/nccl#1576 measures 192.


def test_a_fit_on_four_nodes_predicts_sixteen():
    table = costmodel.read_measurements(HERE / "abci_a100.csv").table.query("collective == 'all_reduce'")
    fit = costmodel.calibrate(table[table["nodes"] <= 4], data_sheet("abci_a100", 16), held_out=False)
    engine = CompiledEngine()
    rows = usable_rows(table[table["nodes"] > 4], fit.machine, None, engine)
    errors = price(rows.cases(fit.machine, {}, engine), {}) * 1e6 / rows.table["time_us"] - 1
    assert errors.abs().median() < 0.12


def test_a_tree_on_four_dgx_a100_keeps_its_pipeline_full():
    study = {"machine": "dgx_a100", "node.shape": 4, "collective": "all_reduce"}
    study["sweep"] = {"size": ["8 MiB", "16 MiB", "32 MiB"]}
    times = costmodel.sweep(study).time_s.to_numpy()
    # From NVIDIA/deepops, docs/slurm-cluster/slurm-perf-cluster.md. No parameter was fitted to them.
    assert times == pytest.approx([320e-6, 381e-6, 586e-6], rel=0.15)
    assert (costmodel.sweep(study | {"node.bandwidth": "100 Gb/s"}).time_s > times).all()


@pytest.mark.parametrize(
    ("latency", "more"),
    [
        ("1 us", {}),
        ("10 us", {}),
        ("2 * 1 us", {"library": {"name": "nccl", "gpu": "hopper", "wire_latency": "100 ns"}}),
    ],
)
def test_a_guessed_latency_does_not_spoil_a_fit(latency, more):
    table = costmodel.read_measurements(HERE / "h100_sxm.csv").table.query("collective == 'all_gather'")
    gpu = level("gpu", 8, "450 GB/s", in_network=True, latency=latency)
    fit = costmodel.calibrate(table[table["ranks"] != 4], {"levels": [gpu], **more}, held_out=False)
    engine = CompiledEngine()
    rows = usable_rows(table[table["ranks"] == 4], fit.machine, None, engine)
    errors = price(rows.cases(fit.machine, {}, engine), {}) * 1e6 / rows.table["time_us"] - 1
    assert errors.abs().median() < 0.05 and "gpu.latency" in fit.fitted


def test_a_guessed_network_latency_is_lowered():
    table = costmodel.read_measurements(HERE / "lambda_b200.csv").table
    machine = costmodel.load_machine(data_sheet("lambda_b200", 2)).document
    guessed = machine | {"levels": [machine["levels"][0], machine["levels"][1] | {"latency": "30 us"}]}
    usual, fit = (costmodel.calibrate(table, m, held_out=False) for m in (machine, guessed))
    assert fit.machine["node.latency"] < 5e-6 and fit.error.median < usual.error.median + 0.02
    assert fit.machine["gpu.latency"] == usual.machine["gpu.latency"] == pytest.approx(100e-9)


def test_a_machine_that_is_right_already_is_kept(timings):
    machine = {"levels": [level("gpu", 8, "450 GB/s", latency="2 us")]}
    machine["library"] = {"name": "nccl", "gpu": "hopper"}
    fit = costmodel.calibrate(timings(machine, engine="model"), machine, held_out=False)
    assert fit.error.p90 < 1e-9 and fit.machine["gpu.latency"] == 2e-6 and "it is kept" in fit.notes[0]


def test_two_nodes_of_h100():
    study = {"machine": "h100_cluster", "collective": "all_reduce", "dtype": "float", "size": "8 GiB"}
    row = costmodel.sweep(study | {"ranks": 16}).iloc[0]
    assert row.time_s == pytest.approx(34e-3, rel=0.1) and row.extrapolated


def test_a_full_mesh_is_fitted_on_all_its_links():
    sizes = 2048 * 4 ** np.arange(12)
    case = {"collective": "all_reduce", "ranks": 8, "nodes": 1, "dtype": "float"}
    table = pd.DataFrame({**case, "bytes": sizes, "time_us": 25 + sizes * 1.75 / 320e3})
    fit = costmodel.calibrate(table, {"levels": [level("gpu", 8, "64 GB/s", "full")]}, held_out=False)
    assert fit.table.predicted_us.iloc[-1] == pytest.approx(47e3, rel=0.02) and fit.error.median < 0.03
    assert len(fit.notes) == 1


def test_weights_must_fit_on_a_released_preset():
    tensors = {
        "w": {"shape": [405000, 1000000]},
        "x": {"shape": [8192, 405000]},
        "y": {"shape": [8192, 10**6]},
    }
    program = [{"launch": "gemm", "inputs": ["x", "w"], "output": "y"}]
    row = costmodel.sweep({"machine": "h100_cluster", "tensors": tensors, "program": program}).iloc[0]
    assert not row.feasible and "do not fit in hbm" in row.reason
