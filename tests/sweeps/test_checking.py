"""The engine `auto`: exact where that is affordable, and checked where it is not."""

import numpy as np
import pandas as pd
import pytest

import costmodel
from benchmarks.checked_sweeps import judge
from costmodel.studies import load_study
from costmodel.sweeps import checking
from costmodel.sweeps.stream import Stream
from costmodel.sweeps.sweeper import Sweeper

GPUS = {"name": "gpu", "topology": "switch", "shape": 8, "bandwidth": "10 GB/s", "latency": "139 ns"}
NODES = {
    "name": "node",
    "topology": "switch",
    "shape": 16,
    "bandwidth": "500 GB/s",
    "latency": "232 ns",
    "rails": 1,
}
OUT_OF_STEP = {
    "machine": {"levels": [GPUS, NODES], "launch_latency": "5 us", "reduce_bandwidth": "1 TB/s"},
    "collective": "all_to_all",
    "algorithm": "pairwise",
}
MESH = {
    "machine": {
        "levels": [{"name": "net", "topology": "mesh", "shape": "3x4", "bandwidth": 1e11, "latency": 1e-6}]
    },
    "collective": "all_to_all",
    "algorithm": "pairwise",
    "sweep": {"size": np.geomspace(1e3, 1e9, 100), "net.latency": np.geomspace(5e-8, 5e-6, 40)},
}


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(checking, "SOLVING_WORK", 1e5)


def test_a_study_that_is_affordable_is_solved():
    pd.testing.assert_frame_equal(costmodel.sweep(MESH), costmodel.sweep(MESH, engine="exact"))


def test_tiny_latencies_put_messages_out_of_step_alone_and_in_a_large_sweep():
    """In step, as with no latency at all, it would take 83 ms."""
    assert costmodel.sweep(OUT_OF_STEP | {"size": 933e6}).time_s[0] == pytest.approx(0.2047, rel=1e-3)
    axes = {
        "size": np.geomspace(933e6, 1e3, 100),
        "node.bandwidth": np.geomspace(5e11, 1e10, 20),
        "gpu.latency": np.geomspace(139e-9, 5e-6, 15),
    }
    assert costmodel.sweep(OUT_OF_STEP | {"sweep": axes}).time_s[0] == pytest.approx(0.2047, rel=0.03)


@pytest.mark.usefixtures("small_budget")
def test_an_interpolated_sweep_states_its_error_neither_too_low_nor_too_high():
    judged = judge(MESH)
    assert 0 < judged.p95 < 0.03 and judged.covered >= 0.9 and judged.median_estimate <= 2 * judged.p95


@pytest.mark.usefixtures("small_budget")
def test_threads_blocks_and_the_rows_kept_change_no_bit():
    whole = costmodel.sweep(MESH)
    pd.testing.assert_frame_equal(costmodel.sweep(MESH, threads=1, block_size=333), whole, check_exact=True)
    best = costmodel.reduce_sweep(MESH, top=5, by="error_estimate")
    assert best.time_s.tolist() == whole.time_s[best.index].tolist()
    assert best.error_estimate.tolist() == whole.error_estimate[best.index].tolist()


def test_a_time_that_bends_at_tiny_ratios_gets_a_grid_that_is_dense_there():
    """On the usual knots it is 6% off at the 95th percentile, however fine the grid."""
    study = {
        "machine": "sip6",
        "collective": "all_to_all",
        "algorithm": "hierarchical",
        "chunks": 4,
        "slots": 2,
    }
    axes = {"size": np.geomspace(96 * 2**10, 6 * 2**20, 25)}
    axes |= dict.fromkeys(("cube.bandwidth", "sip.bandwidth"), np.geomspace(32e9, 512e9, 20))
    axes |= {"cube.latency": np.geomspace(1e-8, 2e-7, 10), "sip.latency": np.geomspace(1e-7, 2e-6, 10)}
    study = load_study(study | {"sweep": axes})
    rows = np.sort(np.random.default_rng(7).choice(study.n_points, 200, replace=False))
    time, truth = (Stream(Sweeper(study, engine)).table(rows).time_s for engine in ("auto", "exact"))
    assert (time / truth - 1).abs().quantile(0.95) < 0.03


def test_the_summary_line_gives_the_measured_error(cli, tmp_path):
    sizes, latencies = "{from: 1 KiB, to: 1 GiB, points: 1000}", "{from: 50 ns, to: 5 us, points: 1000}"
    axes = f"{{size: {sizes}, net.latency: {latencies}}}"
    level = "{name: net, topology: mesh, shape: 4x4, bandwidth: 100 GB/s, latency: 1 us}"
    text = f"machine: {{levels: [{level}]}}\ncollective: all_to_all\nalgorithm: pairwise\nsweep: {axes}\n"
    (tmp_path / "large.yaml").write_text(text)
    for output in (["--top", "1"], ["-o", "rows/"]):
        assert "points solved exactly" in cli("sweep", "large.yaml", *output).stderr


def test_an_erratic_time_states_an_error_although_it_is_solved():
    study = {"machine": "sip6", "over": ["cube", "sip"], "collective": "all_to_all", "algorithm": "pairwise"}
    sizes = 2**20 * np.arange(1, 9)
    table = costmodel.sweep(study | {"sweep": {"size": sizes}})
    moved = costmodel.sweep(study | {"sweep": {"size": sizes}, "cube.bandwidth": 128e9 * (1 + 1e-10)})
    change = (moved.time_s / table.time_s - 1).abs()
    assert change.max() > 1e-4 and table.error_estimate.max() > change.median()
