"""The presets and the studies that ship in the package."""

import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import costmodel
import validation
from costmodel.inputs.shipped import shipped
from costmodel.inputs.yaml_files import load_yaml
from costmodel.studies import load_study
from costmodel.sweeps.sweeper import Sweeper
from validation.references import references

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize("name", shipped("machines"))
def test_every_preset_says_where_it_is_from_and_runs(name):
    document = load_yaml(shipped("machines")[name])
    assert document["format"] == 2 and document["description"] and document["figures"]
    ranks = min(16, costmodel.load_machine(name).n_ranks)
    table = costmodel.sweep(
        {"machine": name, "collective": "all_reduce", "algorithm": "ring", "ranks": ranks, "size": 4096}
    )
    assert 0 < table.time_s[0] < 1e-2


@pytest.mark.parametrize(
    ("name", "ranks"), [("nvlink8", 8), ("nvlink_cluster", 1024), ("torus_pod", 128), ("wafer", 64)]
)
def test_the_nominal_presets_can_hold_tensors(name, ranks):
    machine = costmodel.load_machine(name)
    assert machine.n_ranks == ranks
    assert np.isfinite([machine[key] for key in ("hbm.capacity", "compute_rate", "host.bandwidth")]).all()


@pytest.mark.parametrize("name", shipped("studies"))
def test_every_study_is_described_and_runs(name):
    study = load_study(name)
    assert study.fields.get("format") == 2 and study.fields.get("description")
    sweeper = Sweeper(study)
    columns = sweeper.rows(np.array([0, study.n_points - 1]))
    assert list(columns) == [output.title for output in sweeper.layout]


def test_buffer_kinds_is_kernbenchs_table():
    table = costmodel.sweep("buffer-kinds")
    keys = list(zip(table.buffer_kind, table.bytes_per_pe, strict=True))
    assert keys == [(kind, size) for kind in ("hbm", "sram", "tcm") for size in (256, 2048, 16384, 65536)]
    known = {
        (r.study["buffer_kind"], r.study["size"]): r.time_s for r in references() if r.source == "kernbench"
    }
    assert table.latency_ns.tolist() == pytest.approx([known[key] * 1e9 for key in keys], rel=0.005)


def test_design_space_is_a_million_feasible_points():
    table = costmodel.sweep("design-space")
    assert len(table) >= 10**6 and len(load_study("design-space").axes) >= 5 and table.feasible.all()


def test_the_torus_is_fastest():
    times = costmodel.sweep("topologies").pivot(index="size", columns="sip.topology", values="time_s")
    assert ((times.torus < times.ring) & (times.torus < times.mesh)).all()


@pytest.mark.parametrize("run", [costmodel.sweep, validation.simulate])
def test_a_poor_mapping_costs_more(run):
    times = run("rank-mapping").pivot(index="size", columns="layout", values="time_s")
    assert ((times.packed < times.pairs) & (times.pairs < times.alternating)).all()


def test_the_wheel_holds_every_file_of_the_packages(tmp_path):
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    wanted = {
        path.relative_to(ROOT).as_posix()
        for package in ("costmodel", "schedules", "validation")
        for path in (ROOT / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {"costmodel/data/machines/sip6.yaml", "costmodel/data/templates/study.yaml"} <= wanted
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name} == wanted
