"""A study's own variable, label or metric wins over every name that came after the first release."""

import pickle

import numpy as np
import pandas as pd
import pytest

import costmodel
from costmodel import InputError
from costmodel.inputs.shipped import shipped
from costmodel.studies import load_study
from costmodel.studies.settings import Settings
from costmodel.timing.engine import CompiledEngine

pytestmark = pytest.mark.filterwarnings("ignore:.*(the study's own variable|changes no result)")

LINKS = {"bandwidth": 5e10, "latency": 1e-6}
MACHINE = {
    "levels": [
        {"name": "gpu", "topology": "switch", "shape": 2, **LINKS},
        {"name": "node", "topology": "fat_tree", "shape": "2x2", **LINKS},
    ],
    "memories": {"hbm": {"bandwidth": 1e12}},
    "host": LINKS,
    "protocols": {"ll": {"efficiency": 0.5}},
}
RING = {"collective": "all_reduce", "algorithm": "ring", "ranks": 2, "size": "1 MiB"}
RING |= {"constraints": ["ranks > 0"], "uncertain": {"size": "10%", "samples": 2}}


def later_names():
    """Whatever studies on the shipped machines know today, so a new name is tried as soon as it exists."""
    found = {}
    for machine in (MACHINE, *shipped("machines")):
        study = load_study({**RING, "machine": machine})
        settings = Settings(study.machines, None)
        for key in sorted({*study.names, *study.results}):
            kind = "time_s.PART" if key.startswith("time_s.") else key.rpartition(".")[2]
            if not settings.was_released(key):
                found.setdefault((kind, key.count(".") > 0), (key, machine))
    return [pytest.param(key, machine, id=key) for key, machine in found.values()]


LATER = later_names()


def test_the_names_that_are_tried():
    tried = {case.id for case in LATER}
    assert {"send_overhead", "ll.send_overhead", "gpu.n_switches", "gpu.spine", "win_rate"} <= tried
    assert not tried & {"size", "time_s", "gpu.latency", "gpu.n_links", "hbm.capacity", "ll.efficiency"}


def same_but_for_the_name(table, plain, key):
    """The later result of that name gives way."""
    plain = plain[[title for title in plain if title.lower() != key]].rename(columns={"mine": key})
    pd.testing.assert_frame_equal(table, plain)


@pytest.fixture(scope="module")
def kept():
    """`reduce_sweep`, with each structure compiled and each study run once."""
    engine, tables = CompiledEngine(), {}

    def run(study, where):
        if (mark := repr((study, where))) not in tables:
            tables[mark] = costmodel.reduce_sweep(study, where=where, engine=engine)
        return tables[mark]

    return run


@pytest.mark.parametrize(("key", "machine"), LATER)
def test_a_study_gives_what_it_would_under_any_other_name(key, machine, kept):
    def studies(own):
        used = {"launch_latency": f"{own} * 1 us", "metrics": {"twice": f"2 * {own}"}}
        yield {"let": {own: 3}, **used}, f"{own} == 3"
        if not key.startswith("library."):  # On a machine that has a library, to sweep one is to set it.
            yield {"sweep": {own: [3, 5]}, **used}, f"{own} > 3"
        yield {"metrics": {own: "3 * ranks", "twice": f"2 * {own}"}}, f"{own} == 6"
        if "." not in key:  # A table never could have a column with a dot that is no setting.
            yield {"points": {own: [3, 5], "chunks": [1, 1]}}, f"{own} > 3"
            yield {"sweep": {"job": [{own: "a", "chunks": 1}, {own: "b", "chunks": 1}]}}, f"{own} == 'b'"

    base = {**RING, "machine": machine}
    for (study, where), (plain, plain_where) in zip(studies(key), studies("mine"), strict=True):
        table = kept(base | study, where)
        assert len(table) == 1
        same_but_for_the_name(table, kept(base | plain, plain_where), key)


@pytest.mark.parametrize("key", ["send_overhead", "unconstrained_time_s"])
def test_every_feature_takes_the_own_name(key, tmp_path):
    def run(own):
        study = {
            **RING,
            "machine": {**MACHINE, "step_latency": f"{own} / 4"},
            "sweep": {own: {"from": "1 us", "to": "9 us"}},
            "objectives": f"time_s + 1e-11 / {own} * 1 s * 1 s",
            "uncertain": {own: "20%", "samples": 4, "per": own},
            "plot": {"x": own},
        }
        table = costmodel.sweep(study)
        problem = costmodel.Problem({**study, "uncertain": {own: "20%"}})
        point = {own: 2e-6}
        model = costmodel.compile(study["machine"], collective="all_reduce", let={own: "1 us"})
        model = pickle.loads(pickle.dumps(model))
        assert costmodel.plot_sweep(table, study).axes[0].get_xlabel().startswith(own)
        assert own in costmodel.report({**study, "uncertain": {own: "20%", "samples": 4}}, agreement=None)
        tables = table, costmodel.optimize(problem), costmodel.explain(study, row=1).gains
        return tables, [
            [effect["setting"] for effect in table.attrs["effects"]] == [own],
            problem.gradient(point)[own].item(),
            problem.decode([0.5])[own],
            model.evaluate(point),
            model.gradient(point)[own],
            model.defaults[own],
        ]

    (tables, numbers), (plain_tables, plain_numbers) = run(key), run("mine")
    assert numbers == plain_numbers and all(numbers)
    for table, plain in zip(tables, plain_tables, strict=True):
        plain = plain.rename(columns=lambda title: title if title == "mine" else title.replace("mine", key))
        same_but_for_the_name(table, plain, key)


def test_a_program_takes_the_own_name():
    def time(own):
        program = {"tensors": {"x": {"shape": [own, 64]}}, "program": [{"all_reduce": "x", "repeat": own}]}
        return costmodel.sweep({"machine": MACHINE, "sweep": {own: [8, 16]}, **program}).time_s.tolist()

    assert time("send_overhead") == time("mine")


def test_the_machines_value_of_the_setting_stays():
    study = {**RING, "machine": {**MACHINE, "send_overhead": 1e-3}}
    own = costmodel.sweep({**study, "let": {"send_overhead": 0}, "columns": ["time_s", "send_overhead"]})
    assert own.time_s[0] == costmodel.sweep(study).time_s[0] > 1e-3 and own.send_overhead[0] == 0


def test_a_swept_name_is_the_setting_unless_the_study_uses_it_as_a_variable():
    base, values = {**RING, "machine": MACHINE}, ["0 us", "100 us"]
    times = [costmodel.sweep({**base, "send_overhead": value}).time_s[0] for value in values]
    axis, metrics = {"sweep": {"send_overhead": values}}, {"metrics": {"share": "send_overhead / time_s"}}
    for setting in (
        axis,
        {**axis, "columns": {"overhead": "send_overhead", "time_s": "time_s"}},
        {"points": {"send_overhead": [0, 1e-4]}},
        {"sweep": {"nic": [{"send_overhead": value} for value in values]}},
        {"sweep": {"x": values}, "send_overhead": "x", **metrics},
        {**axis, **metrics, "machine": {**MACHINE, "send_overhead": 0}},
    ):
        np.testing.assert_allclose(costmodel.sweep(base | setting).time_s, times, rtol=1e-12)
    with pytest.warns(UserWarning, match="own variable.*send_overhead: x"):
        assert costmodel.sweep(base | axis | metrics).time_s.tolist() == [times[0]] * 2
    with pytest.raises(InputError, match="send_overhead"):
        load_study({**base, "sweep": {"send_overhead": ["1 GB/s"]}})


def test_a_column_may_be_spelt_like_a_later_setting():
    table = costmodel.sweep({**RING, "machine": MACHINE, "points": {"send_overhead_us": [1, 2]}})
    assert table.send_overhead_us.tolist() == [1, 2]


@pytest.mark.parametrize("key", ["time_s", "n_nodes", "gpu.n_links", "gpu.latency"])
def test_a_name_of_the_first_release_is_taken(key):
    with pytest.raises(InputError, match="is taken"):
        load_study({**RING, "machine": MACHINE, "metrics": {key: 1}})
