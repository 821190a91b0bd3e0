"""Traces as people keep them, and as they go wrong."""

import gzip
import json
import random
import re
import warnings
from collections import Counter
from contextlib import suppress
from unittest.mock import patch

import pytest

import costmodel
from benchmarks.traces import node
from costmodel.importing import import_machine
from costmodel.inputs.chakra.files import RANK_FILE, read_trace
from costmodel.inputs.chakra.schema import NodeType
from schedules.errors import InputError
from tests.traces.nodes import collective, compute, receive, send
from validation.engine import EventEngine

GRAPH = [compute(0, 10), collective(1, 4000, 0), compute(2, 5, 1)]
NAMED = [collective(1, 4000, pg_name="7")]


@pytest.mark.parametrize("name", ["job", "job.", "job.1.et", "."])
def test_gzipped_and_named_in_any_way(study, micros, tmp_path, name):
    source = study(GRAPH, GRAPH, chakra=tmp_path / name)
    for rank in (0, 1):
        (tmp_path / f"job.{rank}.et.gz").write_bytes(
            gzip.compress((tmp_path / f"job.{rank}.et").read_bytes())
        )
    (tmp_path / "job.0.et").unlink()
    assert micros(source) == [19, 15, 4]


@pytest.mark.parametrize(
    ("ranks", "more", "message"),
    [
        ([GRAPH, [compute(k, 1, (k - 1) % 3) for k in range(3)]], {}, r"1.et: node 0 .*0 -> 2 -> 1 -> 0"),
        ([GRAPH, [compute(0, 1, 9)]], {}, r"job.1.et: node 0 .* node 9, which is not in the file"),
        ([GRAPH, [compute(4, 1), compute(4, 1)]], {}, r"job.1.et: node 4 .* id of a later"),
        ([GRAPH, [collective(8, 2)]], {}, r"disagree .*0.et, node 1 .*4,000 .*1.et, node 8 .* 2 bytes"),
        ([GRAPH, [collective(8, 4000, kind="reduce")]], {}, r"disagree .*has all_reduce .*has reduce"),
        ([GRAPH, GRAPH[:1]], {}, r"job.0.et, node 1 .*no match in .*job.1.et"),
        ([[send(3, 8, 1)], [receive(3, 8, 0, comm_tag=1)]], {}, r"job.0.et, node 3 .*0 receives from rank 0"),
        ([[send(3, 8, 2)], GRAPH[:1]], {}, r"job.0.et, node 3 .*job.2.et is missing"),
        ([[node(3, NodeType.COMM_SEND, comm_size=8)]] * 3, {}, r"0.et, node 3 .*no comm_dst, .* has 3 ranks"),
        ([[send(3, 8, 0)], GRAPH[:1]], {}, "rank 0 and itself"),
        ([[receive(0, 8, 1 - r), send(1, 8, 1 - r, 0)] for r in (0, 1)], {}, r"cycle: .*job.\d.et, node 0"),
        ([GRAPH, [collective(1, -4)]], {}, r"job.1.et: node 1 .*comm_size is \"-4\""),
        ([GRAPH, []], {}, "job.1.et: the file has no nodes"),
        ([NAMED, NAMED], {}, r'job.0.et, node 1 .*group "7", so the study needs comm_groups'),
        ([NAMED, NAMED], {"comm_groups": {7: [0]}}, r"job.1.et, node 1 .*does not have rank 1"),
        ([NAMED, NAMED], {"comm_groups": {7: [0, 1, 1]}}, "rank 1 twice"),
        ([GRAPH, GRAPH], {"gpu.shape": 3}, r"job.2.et is missing.*write ranks: 2"),
        ([GRAPH] * 3, {"gpu.shape": 2}, "has 3 ranks, but"),
        ([GRAPH, GRAPH], {"size": 8}, "size does not go with chakra"),
        ([GRAPH, GRAPH], {"compute_time": "roofline"}, "needs compute_rate"),
    ],
)  # fmt: skip
def test_a_mistake_names_the_file_and_the_node(study, ranks, more, message):
    with pytest.raises(InputError, match=message):
        costmodel.sweep(study(*ranks, **more))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-3], "job.1.et: the file is cut off or damaged after node 1"),
        (lambda data: data + bytes(50), "job.1.et: the file is cut off or damaged after node 2"),
        (lambda data: gzip.compress(data)[:-9], "job.1.et: the gzip file is cut off"),
        (lambda data: b'{"nodes": []}', "job.1.et: the file is JSON"),
        (None, "job.1.et is missing, though the trace goes on to rank 2"),
    ],
)
def test_a_damaged_or_missing_file(study, tmp_path, damage, message):
    source, path = study(GRAPH, GRAPH, GRAPH), tmp_path / "job.1.et"
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(InputError, match=message):
        costmodel.sweep(source)


def test_any_cut_is_refused_and_no_changed_byte_crashes(study, tmp_path):
    graph = [*GRAPH, collective(3, 10, 2)]
    source, path, draw = study(graph, graph), tmp_path / "job.1.et", random.Random(0)
    data = path.read_bytes()
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match=re.escape("job.1.et")):
            costmodel.sweep(source)
        path.write_bytes(data[:length] + draw.randbytes(1) + data[length + 1 :])
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            assert costmodel.sweep(source).feasible[0]


@pytest.mark.parametrize(
    "limit",
    [
        "inputs.chakra.files.MAX_TRACE_FILE_BYTES",
        "inputs.chakra.files.MAX_TRACE_RANKS",
        "inputs.chakra.records.MAX_TRACE_NODES",
        "workloads.chakra.design.MAX_TRACE_OPERATIONS",
    ],
)
def test_limits(study, limit):
    graph = [*GRAPH, collective(99, 48)]
    source = study(graph, graph)
    with patch(f"costmodel.{limit}", 1), pytest.raises(InputError, match="limit"):
        costmodel.sweep(source)


def test_recorded_times_do_not_count_towards_the_limit_on_operations(study):
    with patch("costmodel.workloads.chakra.design.MAX_TRACE_OPERATIONS", 1):
        assert costmodel.sweep(study(GRAPH, GRAPH)).feasible[0]


def test_every_sample_matches_its_summary(samples):
    summary = json.loads((samples / "chakra/decoded_summary.json").read_text())
    assert len(summary) == len(list((samples / "chakra").rglob("*.et*")))
    traces = {}
    for name, wanted in summary.items():
        prefix, rank = RANK_FILE.fullmatch(name).group("prefix", "rank")
        traces[prefix] = traces.get(prefix) or read_trace(prefix, samples / "chakra")
        file = traces[prefix].files[int(rank)]
        found = {
            "nodes": len(file.ids),
            "types": Counter(f"{NodeType(kind).name}_NODE" for kind in file.types),
            "sum_comm_size": sum(has.comm_size or 0 for has in file.attributes),
            "sum_num_ops": sum(has.num_ops for has in file.attributes),
            "sum_duration_micros": sum(file.micros),
            "data_deps": sum(map(len, file.data_deps)),
            "ctrl_deps": sum(map(len, file.ctrl_deps)),
            "pg_names": sorted({has.pg_name for has in file.attributes}),
            "collectives": Counter(
                f"comm_type={has.comm_type} is_cpu_op={bool(has.is_cpu_op)}"
                for kind, has in zip(file.types, file.attributes, strict=True)
                if kind == NodeType.COMM_COLL
            ),
        }
        if "collectives" in wanted:
            wanted["collectives"] = {
                k.replace("op=None", "op=False"): n for k, n in wanted["collectives"].items()
            }
        shared = found.keys() & wanted.keys()
        assert {key: found[key] for key in shared} == {key: wanted[key] for key in shared}, name


@pytest.mark.filterwarnings("ignore:chakra. control dependencies")
@pytest.mark.filterwarnings("ignore:chakra. it has one")
@pytest.mark.parametrize("prefix", ["generated_by_stg/dense", "mlcommons/chakra"])
def test_the_engines_agree_on_samples(samples, prefix):
    source = {"machine": "nvlink8", "chakra": samples / "chakra" / prefix, "ranks": 8, "algorithm": "ring"}
    if "stg" in prefix:
        source |= {"comm_groups": samples / "chakra" / f"{prefix}.json", "compute_time": "roofline"}
    model, event = (costmodel.sweep(source, engine=engine).iloc[0] for engine in (None, EventEngine))
    assert model.exposed_s == pytest.approx(event.exposed_s, rel=0.02)


def test_astra_sims_stored_result_is_four_quarters_in_turn(samples, tmp_path):
    folder = samples / "chakra/astra-sim"
    stored = int(re.search(r"finished, (\d+)", (folder / "tests/rt_template/refs/stdout.txt").read_text())[1])
    trace = folder / "examples/workload/microbenchmarks/all_reduce/8npus_1MB/all_reduce"
    files = [*(folder / "tests/rt_template/inputs").iterdir(), trace]
    import_machine(files).write(tmp_path / "m.yaml", tmp_path / "s.yaml")
    ours = costmodel.sweep(tmp_path / "s.yaml", {"dim0.bandwidth": "50 GiB/s"}).time_s[0] * 1e9
    # Three more chunks each pay a start and 14 latencies, and ASTRA-sim rounds 140 times down by 0.36 ns.
    assert ours + 3 * (10 + 14 * 510) - 140 * 0.356 == pytest.approx(stored, abs=1)
