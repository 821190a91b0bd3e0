"""Fat trees that hash their flows. Means are checked by counting every way in which the flows can fall."""

import itertools
from collections import Counter

import numpy as np
import pytest

import costmodel
from schedules import InputError
from validation import simulate, validate
from validation.references.packets import packet_cases

pytestmark = pytest.mark.filterwarnings("ignore:.*changes no result")


def fat_tree(shape, **level):
    net = {"name": "net", "topology": "fat_tree", "shape": shape, "bandwidth": 1e9, "latency": 0}
    return {"levels": [net | {"routing": "ecmp"} | level]}


def across_leaves(members, **level):
    """Each member of one leaf sends 1 GB to its counterpart in the other, which takes 1 s on its own."""
    work = {"collective": "broadcast", "algorithm": "direct", "size": 1e9}
    pairs = [[member, members + member] for member in range(members)]
    return {"machine": fat_tree([members, 2], **level), "members": pairs, **work}


def seeds(study, count):
    return costmodel.sweep(study | {"sweep": {"net.seed": range(count)}}, engine="exact").time_s


@pytest.mark.parametrize(("members", "queue_pairs", "ratio"), [(4, 1, 1), (3, 2, 1), (6, 1, 2)])
def test_the_fullest_uplink_sets_the_time(members, queue_pairs, ratio):
    falls = itertools.product(range(members // ratio), repeat=members * queue_pairs)
    times = [max(1, max(Counter(fall).values()) / queue_pairs) for fall in falls]
    study = across_leaves(members, queue_pairs=queue_pairs, oversubscription=ratio)
    drawn, mean = seeds(study, 60), costmodel.sweep(study).iloc[0]
    assert set(drawn.round(9)) <= set(times) and drawn.nunique() > 1
    assert drawn.mean() == pytest.approx(np.mean(times), rel=0.08)
    assert mean.time_s == pytest.approx(np.mean(times), rel=1e-6)
    assert mean.error_estimate > np.std(times) / np.mean(times)


def test_more_queue_pairs_come_nearer_to_spraying():
    axes = {"net.routing": ["ecmp", "spray"], "net.queue_pairs": [1, 4, 64]}
    times = costmodel.sweep(across_leaves(16) | {"sweep": axes}).time_s
    assert times[0] > 1.4 * times[1] > 1.4 * 1.4 * times[2] > 1.4 * 1.4
    assert list(times[3:]) == pytest.approx([1, 1, 1])


def test_an_explanation_says_that_the_time_is_a_mean():
    assert "this is the mean over hashes" in " ".join(costmodel.explain(across_leaves(16)).notes)


def test_one_flow_a_leaf_meets_no_other():
    study = {"machine": fat_tree("4x4"), "collective": "all_gather", "algorithm": "ring", "size": 16e9}
    row = costmodel.sweep(study).iloc[0]
    assert (row.time_s, row.error_estimate) == (pytest.approx(15), 0)
    assert list(seeds(study, 3)) == pytest.approx([15] * 3)


def test_a_swept_oversubscription_changes_the_number_of_uplinks():
    swept = costmodel.sweep(across_leaves(8) | {"sweep": {"net.oversubscription": [1, 2, 8]}}).time_s
    alone = [costmodel.sweep(across_leaves(8, oversubscription=ratio)).time_s[0] for ratio in (1, 2)]
    assert list(swept) == pytest.approx([*alone, 8])


@pytest.mark.parametrize("level", [{}, {"rails": 4}, {"spine": "shared"}, {"rails": 1, "queue_pairs": 3}])
def test_the_exact_engine_and_the_event_engine_hash_alike(level):
    machine = fat_tree("2x2x2", latency=1e-6, seed=5, oversubscription=[1, 2], **level)
    machine["levels"].insert(
        0, {"name": "gpu", "topology": "full", "shape": 2, "bandwidth": 9e9, "latency": 0}
    )
    study = {"machine": machine, "collective": "all_to_all", "algorithm": "direct", "size": 2**20}
    study["columns"] = ["time_s", "net.bytes"]
    exact, event = costmodel.sweep(study, engine="exact").iloc[0], simulate(study).iloc[0]
    assert list(exact) == pytest.approx(list(event), rel=1e-9)
    sprayed = costmodel.sweep(study | {"net.routing": "spray"}).iloc[0]
    assert costmodel.sweep(study)["net.bytes"][0] == pytest.approx(sprayed["net.bytes"])
    assert exact.time_s > sprayed.time_s and validate(study).passed


def test_rounds_that_change_partners_get_the_mean_of_their_seeds():
    study = {"machine": fat_tree("4x4"), "collective": "all_to_all", "algorithm": "pairwise", "size": 2**20}
    assert costmodel.sweep(study).time_s[0] == pytest.approx(seeds(study, 24).mean(), rel=0.05)


def test_the_slowest_of_many_groups_sets_a_training_step():
    job = {"model": "llama3-8b", "gpus": 128, "seq": 4096, "global_batch": 32, "tp": 8, "pp": 4}
    machine = {"machine": "dgx_h100", "node.topology": "fat_tree", "node.shape": "4x4", "node.bandwidth": 1e8}
    study = {**machine, "training": job, "sweep": {"node.routing": ["ecmp", "spray"]}}
    hashed, sprayed = costmodel.sweep(study).time_s
    assert hashed > 1.1 * sprayed


def test_against_a_packet_simulator():
    cases = [case for case in packet_cases() if case.is_hashed]
    errors = [abs(costmodel.sweep(case.study).time_s[0] / case.time_s - 1) for case in cases]
    assert len(errors) == 24 and np.median(errors) <= 0.08 and max(errors) <= 0.3


@pytest.mark.parametrize(
    ("level", "message"),
    [
        ("topology: ring, shape: 4, routing: ecmp", "routing: ecmp is for a fat tree, and net is a ring"),
        ("topology: switch, shape: 4, queue_pairs: 2", "queue_pairs is for a fat tree"),
        ("topology: fat_tree, shape: 4x2, routing: ecmp, queue_pairs: 0", "queue_pairs"),
        ("topology: fat_tree, shape: 4x2, routing: ecnp", 'Did you mean "ecmp"'),
    ],
)
def test_a_contradiction_is_refused_with_its_line(tmp_path, level, message):
    (path := tmp_path / "m.yaml").write_text(
        f"levels:\n  - {{name: net, {level}, bandwidth: 1 GB/s, latency: 1 us}}\n"
    )
    with pytest.raises(InputError, match=f"m.yaml:2.*{message}"):
        costmodel.load_machine(path)
