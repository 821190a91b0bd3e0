import json
import os
import signal
import subprocess
import sys

import pandas as pd
import pyarrow.parquet as pq
import pytest

import costmodel
from costmodel import InputError
from costmodel.outputs.stream_sweep import stream_sweep
from costmodel.outputs.tables import write_table
from costmodel.studies import load_study
from costmodel.sweeps.fingerprint import fingerprint
from costmodel.timing.engine import CompiledEngine


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["folder", "file.parquet"])
def test_the_stream_is_the_table(study, full, same, tmp_path, name):
    assert stream_sweep(study, tmp_path / name, block_size=25).rows == len(full)
    same(pd.read_parquet(tmp_path / name), full)


def test_a_streamed_csv_is_the_same_file(study, full, tmp_path):
    stream_sweep(study, tmp_path / "streamed.csv", where="lanes > 2", block_size=25)
    write_table(full[full.lanes > 2], tmp_path / "whole.csv")
    assert (tmp_path / "streamed.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()


def test_one_schema_with_a_breakdown_and_empty_parts(study, same, tmp_path):
    study = study | {"sweep": {"over": [["sip"], ["cube"]], **study["sweep"]}}
    del study["over"]
    stream_sweep(study, tmp_path, where="feasible and buffer_kind == 'hbm'", breakdown=True, block_size=60)
    parts = [pq.read_table(path) for path in sorted(tmp_path.glob("part-*"))]
    assert len({part.schema for part in parts}) == 1 and parts[0].num_rows == 0
    table = costmodel.sweep(study, breakdown=True)
    streamed = pq.read_table(tmp_path).to_pandas()
    same(streamed[list(table)], table[table.feasible & (table.buffer_kind == "hbm")], index=False)
    assert "time_s.pe.latency" in streamed and not streamed.drop(columns=list(table)).any(axis=None)


def test_a_killed_run_resumes_with_no_row_lost_or_doubled(study, full, same, tmp_path):
    # It dies with the fourth part written and not yet renamed.
    script = f"""
import os, signal
from costmodel.outputs.stream_sweep import stream_sweep
rename = os.replace
os.replace = lambda a, b: os.kill(os.getpid(), signal.SIGKILL) if "part-00003" in str(b) else rename(a, b)
stream_sweep({study!r}, {str(tmp_path)!r}, block_size=12)
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=300).returncode == -signal.SIGKILL
    assert not json.loads((tmp_path / "_manifest.json").read_text())["complete"]
    assert len(list(tmp_path.glob(".part-*"))) == 1
    same(pd.read_parquet(tmp_path), full.head(36))
    first = (tmp_path / "part-00000.parquet").stat()

    assert stream_sweep(study, tmp_path, block_size=77) == (len(full), 36)
    same(pd.read_parquet(tmp_path), full)
    assert (tmp_path / "part-00000.parquet").stat().st_mtime_ns == first.st_mtime_ns
    assert json.loads((tmp_path / "_manifest.json").read_text())["complete"]
    assert not list(tmp_path.glob(".*"))


def test_lost_and_cut_parts_are_made_again_and_other_files_stay(study, tmp_path):
    stream_sweep(study, tmp_path, block_size=60)
    (tmp_path / "_notes.txt").write_text("mine")
    before = contents(tmp_path)
    (tmp_path / "part-00001.parquet").unlink()
    os.truncate(tmp_path / "part-00004.parquet", 100)
    assert stream_sweep(study, tmp_path).resumed_points == 240
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overrides": {"cube.latency": 1e-9}}, "another study"),
        ({"where": "feasible"}, "another --where"),
        ({"breakdown": True}, "--breakdown"),
    ],
)
def test_another_sweep_is_refused(study, tmp_path, options, message):
    stream_sweep(study, tmp_path)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=message):
        stream_sweep(study, tmp_path, **options)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("part-00000.parquet", "theirs", "already holds other files"),
        ("_manifest.json", '{"format": 1}', "not a sweep's"),
        ("_manifest.json", "{", "damaged"),
        ("_manifest.json", '{"kind": "costmodel sweep", "format": 3}', "another release.*has format 3"),
    ],
)
def test_a_folder_of_other_files_is_left_alone(study, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        stream_sweep(study, tmp_path)
    assert contents(tmp_path) == {name: text.encode()}


def test_a_folder_of_another_release_is_refused_for_that(study, tmp_path):
    stream_sweep(study, tmp_path)
    manifest = json.loads((tmp_path / "_manifest.json").read_text())
    assert manifest["format"] == 2
    (tmp_path / "_manifest.json").write_text(json.dumps(manifest | {"release": "9.1", "study": "digest"}))
    with pytest.raises(InputError, match=r"another release of costmodel.*from release 9\.1"):
        stream_sweep(study, tmp_path)


def test_two_runs_do_not_share_a_folder(study, tmp_path):
    with pytest.raises(InputError, match="another run is writing"):
        stream_sweep(study, tmp_path, progress=lambda _: stream_sweep(study, tmp_path))


def test_an_interrupted_file_leaves_the_earlier_one(study, tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / "out.parquet").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        stream_sweep(study, tmp_path / "out.parquet", block_size=60, progress=interrupt)
    assert contents(tmp_path) == {"out.parquet": b"earlier"}


@pytest.mark.parametrize(
    ("name", "old", "new", "differs"),
    [
        ("machine.yaml", "50 GB/s", "51 GB/s", True),
        ("machine.yaml", "ring", "line", True),
        ("machine.yaml", "50 GB/s", "400 Gb/s", False),
        ("mine.py", "ring.write(b)", "ring.write(b); pass", True),
        ("points.csv", "4096", "4098", True),
        ("study.yaml", "all_reduce", "all_gather", True),
        ("study.yaml", "all_reduce", "AllReduce  # as before", False),
    ],
)
def test_the_fingerprint_follows_the_files_meaning(study_files, name, old, new, differs):
    before = fingerprint(load_study(study_files / "study.yaml"))
    moved = study_files.rename(study_files.with_name("moved"))
    assert old in (moved / name).read_text()
    (moved / name).write_text((moved / name).read_text().replace(old, new))
    assert (fingerprint(load_study(moved / "study.yaml")) != before) == differs


def test_the_fingerprint_covers_a_function_given_from_python(study):
    def of(count):
        return fingerprint(load_study(study, {"algorithm": lambda b: b.cut(count)}))

    assert of(2) == of(2) != of(3)


@pytest.mark.parametrize("outermost", [True, False])
@pytest.mark.parametrize("where", [None, "size > 300"])
def test_each_structure_is_saved_as_it_ends(same, tmp_path, outermost, where):
    axes = [("algorithm", ["ring", "lrab", "direct"]), ("size", [256, 512, 1024])]
    study = {"machine": "sip6", "collective": "all_reduce", "over": ["sip"]}
    study["sweep"] = dict(axes if outermost else axes[::-1])
    compiled, stop_at = [], ["direct"]

    def engine(job):
        if job.algorithm in stop_at:
            raise KeyboardInterrupt
        compiled.append(job.algorithm)
        return CompiledEngine("auto")(job)

    with pytest.raises(KeyboardInterrupt):
        stream_sweep(study, tmp_path, engine=engine, where=where, breakdown=True)
    assert len(pd.read_parquet(tmp_path)) == outermost * (4 if where else 6)
    compiled.clear(), stop_at.clear()
    counts = []
    stream_sweep(study, tmp_path, engine=engine, where=where, breakdown=True, progress=counts.append)
    assert compiled == ["direct"] and sum(counts) == 9
    table = costmodel.reduce_sweep(study, where=where, breakdown=True)
    same(pd.read_parquet(tmp_path)[list(table)], table, index=False)
    assert [path.name for path in tmp_path.glob("_*")] == ["_manifest.json"]


def test_a_folder_keeps_the_columns_that_it_was_started_with(study, full, same, tmp_path):
    stream_sweep(study, tmp_path)
    first, *others = sorted(tmp_path.glob("part-*"))
    pq.write_table(pq.read_table(first).drop_columns("unconstrained_time_s"), first)
    for path in others:
        path.unlink()
    assert stream_sweep(study, tmp_path).resumed_points == 60
    same(pd.read_parquet(tmp_path), full.drop(columns="unconstrained_time_s"))


def test_a_folder_of_another_compiled_engine_is_refused(tmp_path):
    study = {"machine": "nvlink8", "collective": "all_reduce", "algorithm": "ring", "size": 4096}
    costmodel.stream_sweep(study, tmp_path, engine="rough")
    assert costmodel.stream_sweep(study, tmp_path, engine="rough").resumed_points == 1
    with pytest.raises(InputError, match="another engine"):
        costmodel.stream_sweep(study, tmp_path)
