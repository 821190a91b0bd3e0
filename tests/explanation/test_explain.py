import json
import math
import pickle

import pytest

import costmodel
from costmodel.explanation import explain
from costmodel.explanation import point as points
from costmodel.inputs.expressions import Scope, parse
from costmodel.timing.contention import flow_classes as classes

MIB = 2**20
RING = {"name": "gpu", "topology": "ring", "shape": 4, "bandwidth": "100 GB/s", "latency": "1 us"}
STUDY = {
    "machine": {"levels": [RING], "reduce_bandwidth": "400 GB/s", "launch_latency": "5 us"},
    "collective": "all_reduce",
    "algorithm": "ring",
    "size": 4 * MIB,
}
HOP, REDUCE = MIB / 100e9, MIB / 400e9
TIME = 5e-6 + 6 * (1e-6 + HOP) + 3 * REDUCE
SMALL_MEMORY = {
    "levels": [RING],
    "slots": 2,
    "memories": {"sram": {"bandwidth": "1 TB/s", "capacity": "2 MiB", "reserved": "512 KiB"}},
}


def test_a_ring_worked_by_hand():
    explanation = explain(STUDY)
    assert explanation.time_s == pytest.approx(TIME)
    assert explanation.bottleneck == "gpu" and explanation.notes == ()
    launch, scatter, gather = explanation.phases.itertuples(index=False)
    assert launch[1:] == pytest.approx((5e-6, 0, 5e-6))
    assert scatter[1:3] == pytest.approx((3e-6, 3 * HOP + 3 * REDUCE))
    assert gather[1:3] == pytest.approx((3e-6, 3 * HOP))
    assert dict(zip(explanation.parts.part, explanation.parts.time_s, strict=True)) == pytest.approx(
        {"gpu": 6 * (1e-6 + HOP), "reduce": 3 * REDUCE, "launch": 5e-6}
    )
    assert sorted(explanation.links.link) == ["gpu 0 -> 1", "gpu 1 -> 2", "gpu 2 -> 3", "gpu 3 -> 0"]
    assert explanation.links["bytes"].tolist() == [6 * MIB] * 4
    assert explanation.links.utilisation.tolist() == pytest.approx([6 * HOP / TIME] * 4)
    assert explanation.levels.iloc[0].tolist()[:4] == ["gpu", 4, 8, 24 * MIB]
    assert explanation.schedule_bound.time_s == pytest.approx(5e-6 + 6 * HOP)
    assert explanation.collective_bound.time_s == pytest.approx(5e-6 + 3 * HOP)  # Both candidates round.
    assert dict(
        zip(explanation.gains.setting, TIME - explanation.gains.time_s, strict=True)
    ) == pytest.approx(
        {
            "gpu.bandwidth": 3 * HOP,
            "reduce_bandwidth": 1.5 * REDUCE,
            "gpu.latency": 3e-6,
            "launch_latency": 2.5e-6,
        }
    )
    assert str(explanation.formula).splitlines() == [
        "piece = 2 * ceil(size / 8)",
        "time_s = 6 * gpu.latency + launch_latency + piece * (3 / reduce_bandwidth + 6 / gpu.bandwidth)",
    ]
    assert explanation.formula.left_out == ("step_latency",)


def test_a_zero_that_the_study_names_stays_in_the_formula():
    assert "6 * step_latency" in str(explain(STUDY, {"step_latency": 0}).formula)


@pytest.mark.parametrize(
    "collective, algorithm",
    [("all_reduce", "ring"), ("all_gather", "ring"), ("reduce_scatter", "ring"), ("all_to_all", "pairwise")],
)
def test_the_bound_is_met_by_an_optimal_algorithm(collective, algorithm):
    machine = {"levels": [RING | {"topology": "switch", "latency": 0}]}
    explanation = explain(STUDY | {"machine": machine, "collective": collective, "algorithm": algorithm})
    assert explanation.collective_bound.time_s == pytest.approx(explanation.time_s)


def test_the_bound_sees_a_node_with_one_rail_and_the_far_end_of_a_line():
    nodes = {
        "name": "node",
        "topology": "line",
        "shape": 3,
        "bandwidth": "1 GB/s",
        "latency": "9 us",
        "rails": 1,
    }
    study = {"machine": {"levels": [RING, nodes]}, "collective": "all_gather", "algorithm": "ring"}
    assert explain(study | {"size": 12e6}).collective_bound == (
        pytest.approx(8e-3),
        "8 MB must enter node 0 at 1 GB/s",
    )
    assert explain(study | {"size": 24}).collective_bound.time_s == pytest.approx(2 * 1e-6 + 2 * 9e-6)


def test_a_slow_link_is_named_and_can_be_doubled():
    level = RING | {"links": [{"from": 2, "to": 3, "bandwidth": "10 GB/s"}]}
    explanation = explain(STUDY, {"machine": {"levels": [level]}})
    assert explanation.links.link[0] == "gpu 2 -> 3" and "The busiest is gpu 2 -> 3." in str(explanation)
    faster = {"levels": [RING | {"links": [{"from": 2, "to": 3, "bandwidth": "20 GB/s"}]}]}
    assert explanation.gains.setting[0] == "gpu.links"
    assert explanation.gains.time_s[0] == pytest.approx(costmodel.sweep(STUDY, {"machine": faster}).time_s[0])


def test_a_budget_does_not_take_back_a_gain():
    explanation = explain(STUDY | {"reduce_bandwidth": "150 GB/s - gpu.bandwidth"})
    assert explanation.time_s - explanation.gains.set_index("setting").time_s[
        "gpu.bandwidth"
    ] == pytest.approx(3 * HOP)


def test_rails_are_doubled_by_compiling_again():
    nodes = {"name": "node", "topology": "full", "shape": 2, "bandwidth": "1 GB/s", "latency": 0, "rails": 1}
    study = STUDY | {"machine": {"levels": [RING, nodes]}, "over": ["node"], "concurrent": True}
    explanation = explain(study)
    assert explanation.contended and "estimate" in explanation.notes[0]
    assert explanation.gains.set_index("setting").saved["node.rails"] == pytest.approx(0.5)


def test_auto_explains_the_winner_and_lists_the_rest():
    explanation = explain(STUDY, {"algorithm": "auto"})
    candidates = [
        [*label.split(), "in", 1][:3:2] for label in explanation.algorithms.algorithm
    ]  # "ring in 2 chunks"
    tried = [{"algorithm": algorithm, "chunks": int(chunks)} for algorithm, chunks in candidates]
    table = costmodel.sweep({k: v for k, v in STUDY.items() if k != "algorithm"} | {"sweep": {"way": tried}})
    assert len(table) > 3 and explanation.algorithm == explanation.algorithms.algorithm[0]
    assert explanation.algorithms.time_s.tolist() == pytest.approx(sorted(table.time_s))
    assert explanation.algorithms.query("best_depth").algorithm.iloc[1] in str(explanation)


def test_the_runners_up_are_other_algorithms_and_a_solved_time_is_called_no_estimate():
    study = {"machine": {"levels": [RING | {"shape": 8}]}, "collective": "broadcast", "size": "1 GiB"}
    explanation = explain(study)
    table = explanation.algorithms.assign(name=explanation.algorithms.algorithm.str.split().str[0])
    best = table[table.best_depth]
    assert len(best) < len(table) and best.time_s.tolist() == sorted(table.groupby("name").time_s.min())
    shown = str(explanation).partition("\nAlgorithms\n")[2].partition("\n\n")[0]
    assert shown.count(" bidirectional_ring") == 1 and "an estimate" not in shown
    assert "not priced: binomial_tree in" not in str(explanation)


def test_a_memory_that_is_too_small():
    explanation = explain(STUDY, {"machine": SMALL_MEMORY})
    assert not explanation.feasible and math.isinf(explanation.time_s)
    assert explanation.reason == "the slots do not fit in sram: they need 2 MiB, and 1.5 MiB is free"
    assert explanation.memories.iloc[0].tolist() == ["sram", 2 * MIB, 1.5 * MIB]
    assert json.loads(json.dumps(explanation.to_dict(), allow_nan=False))["time_s"] is None
    assert "which needs least" in str(
        explain(STUDY, {"machine": SMALL_MEMORY, "algorithm": "auto", "size": "1 GiB"})
    )


def test_other_reasons():
    costly = STUDY | {"metrics": {"cost": "10 * gpu.count"}, "constraints": ["cost < 30"]}
    assert explain(costly).reason == "the constraint cost < 30 fails: cost is 40"
    assert "81.78 us" in str(explain(STUDY | {"constraints": ["time_s < 1 us"]}))
    assert "in_network" in str(explain(STUDY, {"algorithm": "in_network"}))


def test_which_row(monkeypatch):
    sweep = {"machine": SMALL_MEMORY, "size": ["1 GiB", "2 MiB", "1 MiB"]}
    explanation = explain(STUDY, sweep)
    assert (explanation.row, explanation.point) == (2, {"size": "1 MiB"})
    assert "the fastest" in explanation.notes[0] and "--set 'size=1 GiB'" in explanation.notes[0]
    assert explain(STUDY, sweep, row=1).point == {"size": "2 MiB"}
    assert "none is feasible" in explain(STUDY, sweep | {"size": ["1 GiB", "2 GiB"]}).notes[0]
    with pytest.raises(costmodel.InputError, match="row"):
        explain(STUDY, sweep, row=3)
    monkeypatch.setattr(points, "MODEST_POINTS", 2)
    assert "row 0, the first" in explain(STUDY, sweep).notes[0]


def test_a_model_of_many_stages_is_shortened():
    outer = [RING | {"name": name, "shape": 2, "bandwidth": "10 GB/s"} for name in ("node", "rack")]
    memories = {"sram": {"bandwidth": "300 GB/s", "latency": "10 ns"}}
    machine = STUDY["machine"] | {"levels": [RING | {"shape": 3}, *outer], "slots": 2, "memories": memories}
    explanation = explain(STUDY, {"machine": machine, "chunks": 5})
    formula = explanation.formula
    assert formula.n_stages > 12 and "stages" in str(explanation) and "stage_1" not in str(explanation)
    for lines in (formula.definitions, formula.nearby):
        scope = Scope({name: parse(text) for name, text in lines.items()}, formula.settings)
        assert scope["time_s"] == pytest.approx(explanation.time_s, rel=1e-9)


def test_it_pickles():
    explanation = explain(STUDY)
    assert str(pickle.loads(pickle.dumps(explanation))) == str(explanation)


def test_the_command(cli, tmp_path):
    study = STUDY | {"name": "a\x1b[2Jb", "sweep": {"gpu.latency": ["1 us", "1 ns"]}}
    (tmp_path / "s.yaml").write_text(json.dumps(study))
    assert "\x1b" not in str(explain(study))
    done = cli("explain", "s.yaml", "--row", 0, "--json")
    assert done.returncode == 0, done.stderr
    written = json.loads(done.stdout)
    assert sum(row["time_s"] for row in written["breakdown"]) == pytest.approx(TIME)
    assert len(written["links"]) == 4


def test_a_program():
    explanation = explain(
        {
            "machine": STUDY["machine"],
            "let": {"rows": 1024},
            "tensors": {"x": {"shape": ["rows", 2048]}},
            "program": [{"all_reduce": "x", "algorithm": "ring"}] * 2,
        }
    )
    assert explanation.time_s == pytest.approx(2 * TIME) == explanation.breakdown.time_s.sum()
    assert explanation.links["bytes"].tolist() == [12 * MIB] * 4
    assert 0 < explanation.collective_bound.time_s <= explanation.time_s and "any algorithm" in str(
        explanation
    )
    formula = explanation.formula
    assert formula.settings["rows"] == 1024 and "program." not in str(formula)
    scope = Scope({name: parse(text) for name, text in formula.definitions.items()}, formula.settings)
    assert scope["time_s"] == pytest.approx(2 * TIME)


def test_shared_links_agree_with_the_sweeps_columns():
    study = STUDY | {"gpu.shape": 6, "chunks": 4}
    study |= {
        "sweep": {"algorithm": ["double_binary_tree", "pairwise"], "size": ["64 KiB", "1 MiB", "1 GiB"]}
    }
    del study["algorithm"], study["size"]
    table, kinds = costmodel.sweep(study, breakdown=True), set()
    for row in range(len(table)):
        explanation = explain(study, row=row)
        parts = explanation.parts.set_index("part")
        assert explanation.breakdown.time_s.sum() == pytest.approx(table.time_s[row], rel=1e-9)
        assert parts.time_s.get("sharing", 0) == pytest.approx(table["time_s.sharing"][row], abs=1e-15)
        assert parts.bandwidth_s["gpu"] == pytest.approx(table["time_s.gpu.bandwidth"][row], rel=1e-9)
        kinds |= {word for word in ("sharing", "floor") if word in " ".join(explanation.notes)}
    assert "sharing" in kinds


def test_a_floor_decides_where_there_is_no_correction(monkeypatch):
    monkeypatch.setattr(classes, "MOST_HOPS", 0)
    # Both rings cross the link from 0 to 1, with 2 x 3 MB and 4 x 2 MB.
    explanation = explain(STUDY | {"members": [[0, 1], [0, 1, 2]], "size": 6e6})
    assert explanation.time_s == pytest.approx(5e-6 + 14e6 / 100e9) == explanation.breakdown.time_s.sum()
    assert "too large for the correction" in explanation.notes[1] and "busiest link" in explanation.notes[2]
    assert explanation.links["bytes"][0] == 14e6 and list(explanation.phases.phase) == ["whole run"]
