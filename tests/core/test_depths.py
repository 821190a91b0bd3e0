"""`auto` against every built-in at every depth."""

import numpy as np
import pytest

import costmodel
import validation
from schedules.algorithms import built_in

LEVELS = [
    {"name": "gpu", "topology": "switch", "shape": 2, "bandwidth": "200 GB/s", "latency": "1 us"},
    {"name": "node", "topology": "ring", "shape": 6, "bandwidth": "25 GB/s", "latency": "2 us"},
]
STUDY = {"machine": {"levels": LEVELS, "send_overhead": "300 ns", "reduce_bandwidth": "100 GB/s"}}
SIZES = {"size": [2**10, 2**20, 2**24, 2**30]}


@pytest.mark.parametrize("collective", ["broadcast", "all_reduce"])
def test_auto_is_within_5_percent_of_the_best_built_in_at_any_depth(collective):
    study = STUDY | {"collective": collective}
    names = [name for name, algorithm in built_in().items() if collective in algorithm.collectives]
    every = costmodel.sweep(study | {"sweep": {"algorithm": names, "chunks": [1, 3, 6, 12, 24, 64], **SIZES}})
    chosen = costmodel.sweep(study | {"sweep": SIZES})
    assert (chosen.time_s.to_numpy() <= 1.05 * every.groupby("size").time_s.min().to_numpy()).all()


def test_a_large_broadcast_takes_its_deepest_pipeline():
    study = {"machine": "nvlink_cluster", "ranks": 256, "collective": "broadcast", "size": "1 GiB"}
    row = costmodel.sweep(study | {"columns": ["time_s", "chosen", "chosen_chunks"]}).iloc[0]
    assert (row.chosen, row.chosen_chunks) == ("multi_ring", 64) and row.time_s < 8.4e-3


def test_a_sweep_of_many_sizes_takes_pipelines_as_deep_as_one_size_does():
    """Its winner has 33,000 steps, which is too many to solve at each size, but not to interpolate."""
    study = {"machine": "nvlink_cluster", "ranks": 32, "collective": "broadcast", "algorithm": "multi_ring"}
    study |= {"chunks": "auto", "columns": ["time_s", "chosen_chunks"]}
    alone = costmodel.sweep(study | {"size": 2**30}).iloc[0]
    among_many = costmodel.sweep(study | {"sweep": {"size": np.linspace(2**29, 2**30, 20_000)}}).iloc[-1]
    assert among_many.chosen_chunks == alone.chosen_chunks == 64
    assert among_many.time_s == pytest.approx(alone.time_s, rel=0.03)


def test_chunks_auto_finds_the_depth_of_a_named_algorithm():
    study = STUDY | {"collective": "broadcast", "algorithm": "chain", "size": 2**22}
    table = costmodel.sweep(study | {"sweep": {"chunks": [1, 16, "Auto"]}})
    assert table.time_s[2] <= 1.05 * table.time_s[1] < table.time_s[0] / 2
    step = {"collective": "broadcast", "size": 2**22, "algorithm": "chain", "chunks": "auto"}
    assert costmodel.sweep(STUDY | {"program": [step]}).time_s[0] == pytest.approx(table.time_s[2])


def test_a_winner_of_several_chunks_is_validated_as_such():
    study = STUDY | {"collective": "broadcast", "size": 2**24}
    row = costmodel.sweep(study | {"columns": ["time_s", "chosen_chunks"]}).iloc[0]
    agreement = validation.validate(study)
    assert row.chosen_chunks > 1 and agreement.passed, agreement.failures
    assert agreement.compared[0].event.time == pytest.approx(row.time_s, rel=1e-6)


def test_depths_too_large_for_a_study_are_named():
    study = {"machine": "nvlink_cluster", "ranks": 256, "collective": "broadcast", "size": "1 GiB"}
    with pytest.warns(UserWarning, match=r"auto skipped .* in \d+ chunks"):
        costmodel.sweep(study, engine="rough")
