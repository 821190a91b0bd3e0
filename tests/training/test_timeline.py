import numpy as np
import pytest

import costmodel
from costmodel.planning.pictures import priced_step
from costmodel.planning.timeline import EXPOSED, WAITING, Intervals, stage_timelines
from costmodel.studies import load_study
from costmodel.timing.graphs.pass_graph import Span
from tests.training.jobs import job, row


def seconds(stage, *kinds):
    return sum(np.diff(stage.activities[kind], axis=0).sum() for kind in kinds if kind in stage.activities)


def test_a_longer_pass_is_exposed_and_a_longer_gap_is_waiting():
    def step(*times):
        return [Span(kind, 0, *ends, {}) for kind, ends in zip(("forward", "backward"), times, strict=True)]

    (stage,) = stage_timelines(step((0, 3), (8, 12)), step((0, 2), (4, 8)))
    drawn = {kind: np.ravel(intervals).tolist() for kind, intervals in stage.activities.items()}
    assert drawn == {"forward": [0, 2], "backward": [8, 12], EXPOSED: [2, 3], WAITING: [5, 8]}


def test_shares_of_slices():
    intervals = Intervals(np.array([1.0, 3.0]), np.array([2.0, 6.0]))
    assert intervals.shares(np.array([0.0, 2, 4, 6, 8])).tolist() == [0.5, 0.5, 1, 0]


@pytest.mark.parametrize("keys", [{"pp": 2}, {"pp": 2, "interleave": 2}, {"pp": 1}])
def test_what_is_marked_on_each_stage_adds_up_to_the_tables_exposed_time(keys):
    study = job(tp=2, dp=2, **keys)
    step = priced_step(load_study(study))[0].step(with_kinds=True)
    stages = stage_timelines(step.timeline(), step.timeline(with_network=False))
    assert len(stages) == keys["pp"]
    exposed = row(study, engine="model").exposed_s
    for stage in stages:
        assert seconds(stage, EXPOSED, WAITING) == pytest.approx(exposed)


def test_thousands_of_passes_are_drawn_as_shares_with_close_ups():
    figure = costmodel.plot_step(job(tp=2, dp=2, pp=2, global_batch=2048))
    whole, _, start, end = figure.axes
    assert "4,096 passes" in whole.get_xlabel()
    assert EXPOSED in [text.get_text() for text in whole.get_legend().get_texts()]
    assert start.get_xlim()[0] == 0 and end.get_xlim()[1] == whole.get_xlim()[1]
    for close_up in (start, end):  # Of the 2,048 passes on a stage, it has 60 and some idle time.
        assert 55 < 2048 * np.ptp(close_up.get_xlim()) / whole.get_xlim()[1] < 70
