"""A study's variable, label or metric shadows the built-in of that name. A swept setting is the setting."""

import pickle

import numpy as np
import pandas as pd
import pytest

import costmodel
from costmodel import InputError
from costmodel.inputs.shipped import shipped
from costmodel.studies import load_study
from costmodel.studies.scoping import RESERVED
from costmodel.studies.settings import Settings
from costmodel.timing.engine import CompiledEngine

pytestmark = pytest.mark.filterwarnings("ignore:.*changes no result")
UNSUITED = "do not suit the setting"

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
RING |= {"constraints": ["time_s > 0"], "let": {"delay": "1 us"}, "uncertain": {"delay": "10%", "samples": 2}}


def built_in_names():
    """Whatever studies on the shipped machines know, so a new name is tried as soon as it exists."""
    cases = {}
    for machine in (MACHINE, *shipped("machines")):
        study = load_study({**RING, "machine": machine})
        for key in sorted({*study.names, *study.results} - {"delay", *RESERVED}):
            kind = "time_s.PART" if key.startswith("time_s.") else key.rpartition(".")[2]
            cases.setdefault((kind, "." in key), (key, machine))
    return [pytest.param(key, machine, id=key) for key, machine in cases.values()]


# A word is checked against these only once the machine is known, so any word suits them.
TAKE_ANY_WORD = {
    "machine", "protocol", "dtype", "buffer_kind", "home", "over", "concurrent", "members", "split",
    "mapping",
}  # fmt: skip
BUILT_IN = built_in_names()


def test_the_names_that_are_tried():
    tried = {case.id for case in BUILT_IN}
    assert {"send_overhead", "gpu.n_switches", "gpu.spine", "win_rate", "size", "n_ranks", "reason"} <= tried


def same_but_for_the_name(table, plain, key):
    """The built-in result of that name gives way."""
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


@pytest.mark.parametrize(("key", "machine"), BUILT_IN)
@pytest.mark.filterwarnings(f"ignore:.*{UNSUITED}")
def test_a_study_gives_what_it_would_under_any_other_name(key, machine, kept):
    base = {**RING, "machine": machine}
    settings = Settings(load_study(base).machines, None)

    def studies(variable):
        used = {"launch_latency": f"{variable} * delay", "metrics": {"twice": f"2 * {variable}"}}
        yield {"let": {variable: 3, **RING["let"]}, **used}, f"{variable} == 3"
        yield {"metrics": {variable: "3 * 2", "twice": f"2 * {variable}"}}, f"{variable} == 6"
        if key not in settings:
            yield {"sweep": {variable: [3, 5]}, **used}, f"{variable} > 3"
        if "." in key:  # In a table, a name with a dot must be a setting.
            return
        if key not in settings:
            yield {"points": {variable: [3, 5], "copies": [4, 4]}, **used}, f"{variable} > 3"
        if key not in TAKE_ANY_WORD:
            entries = [{variable: label, "copies": 4} for label in "xy"]
            yield {"sweep": {"job": entries}}, f"{variable} == 'y'"

    for (study, where), (plain, plain_where) in zip(studies(key), studies("mine"), strict=True):
        table = kept(base | study, where)
        assert len(table) == 1
        same_but_for_the_name(table, kept(base | plain, plain_where), key)


@pytest.mark.parametrize("key", ["idle_power", "unconstrained_time_s"])
@pytest.mark.filterwarnings(f"ignore:.*{UNSUITED}")
def test_every_feature_takes_the_own_name(key):
    def run(variable):
        study = {
            **RING,
            "machine": {**MACHINE, "step_latency": f"{variable} / 4"},
            "sweep": {variable: {"from": "1 us", "to": "9 us"}},
            "objectives": f"time_s + 1e-11 / {variable} * 1 s * 1 s",
            "uncertain": {variable: "20%", "samples": 4, "per": variable},
            "plot": {"x": variable},
        }
        table = costmodel.sweep(study)
        problem = costmodel.Problem({**study, "uncertain": {variable: "20%"}})
        point = {variable: 2e-6}
        model = costmodel.compile(study["machine"], collective="all_reduce", let={variable: "1 us"})
        model = pickle.loads(pickle.dumps(model))
        assert costmodel.plot_sweep(table, study).axes[0].get_xlabel().startswith(variable)
        assert variable in costmodel.report(
            {**study, "uncertain": {variable: "20%", "samples": 4}}, agreement=None
        )
        tables = table, costmodel.optimize(problem), costmodel.explain(study, row=1).gains
        return tables, [
            [effect["setting"] for effect in table.attrs["effects"]] == [variable],
            problem.gradient(point)[variable].item(),
            problem.decode([0.5])[variable],
            model.evaluate(point),
            model.gradient(point)[variable],
            model.defaults[variable],
        ]

    (tables, numbers), (plain_tables, plain_numbers) = run(key), run("mine")
    assert numbers == plain_numbers and all(numbers)
    for table, plain in zip(tables, plain_tables, strict=True):
        plain = plain.rename(columns=lambda title: title if title == "mine" else title.replace("mine", key))
        same_but_for_the_name(table, plain, key)


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("send_overhead", lambda variable: {"let": {variable: 8}}),
        ("n_ranks", lambda variable: {"sweep": {variable: [8, 16]}}),
    ],
)
def test_a_program_takes_the_own_name(key, values):
    def time(variable):
        program = {
            "tensors": {"x": {"shape": [variable, 64]}},
            "program": [{"all_reduce": "x", "repeat": variable}],
        }
        return costmodel.sweep({"machine": MACHINE, **values(variable), **program}).time_s.tolist()

    assert time(key) == time("mine")


def test_the_machines_value_of_the_setting_stays():
    study = {**RING, "machine": {**MACHINE, "send_overhead": 1e-3}}
    shadowed = costmodel.sweep(
        {**study, "let": {"send_overhead": 0, "delay": 1}, "columns": ["time_s", "send_overhead"]}
    )
    assert shadowed.time_s[0] == costmodel.sweep(study).time_s[0] > 1e-3 and shadowed.send_overhead[0] == 0


def test_a_machine_keeps_its_meaning_of_a_count():
    study = {**RING, "machine": {**MACHINE, "launch_latency": "n_ranks * gpu.size * 1 ms"}}
    variables = {"let": {"n_ranks": 9, "gpu.size": 9, "delay": 1}, "metrics": {"both": "n_ranks * gpu.size"}}
    table = costmodel.sweep(study | variables)
    assert table.time_s[0] == pytest.approx(2 * 2 * 1e-3, rel=0.02) and table.both[0] == 81


def test_a_setting_may_be_given_from_a_variable_of_its_name():
    study = {**RING, "machine": MACHINE, "size": "2 * size", "let": {"size": "512 KiB", "delay": 1}}
    assert costmodel.sweep(study).time_s[0] == costmodel.sweep({**RING, "machine": MACHINE}).time_s[0]


@pytest.mark.parametrize("key", ["size", "n_elem"])
def test_the_gradient_by_a_variable_named_as_the_size(key):
    model = costmodel.compile(MACHINE, collective="all_reduce", let={key: 2}, launch_latency=f"{key} * 1 us")
    assert model.gradient({key: 3})[key] == pytest.approx(1e-6)


def test_a_setting_under_let_that_nothing_uses_draws_a_warning():
    with pytest.warns(UserWarning, match="gpu.latency is under let.*move it up"):
        load_study({**RING, "machine": MACHINE, "let": {"gpu.latency": "1 s"}})


SWEPT = """
machine:
  levels: [{name: net, topology: ring, shape: 4, bandwidth: 50 GB/s, latency: 1 us}]
collective: all_reduce
algorithm: ring
size: 1 KiB
"""
OVERHEADS = "sweep: {send_overhead: [1 us, 100 us]}\n"
SHARE = "metrics: {share: send_overhead / time_s}\n"


@pytest.fixture
def study_with(tmp_path):
    def write(text):
        (tmp_path / "study.yaml").write_text(SWEPT + text)
        return tmp_path / "study.yaml"

    return write


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("version", ["", "format: 1\n", "format: 2\n"])
@pytest.mark.parametrize(
    "text",
    [
        OVERHEADS,
        OVERHEADS + SHARE,
        OVERHEADS + "constraints: [send_overhead < 1 s]",
        OVERHEADS + "columns: {us: send_overhead * 1e6, time_s: time_s}",
        OVERHEADS + "let: {twice: 2 * send_overhead}",
        OVERHEADS + "step_latency: 0 * send_overhead",
        "sweep: {send_overhead: {from: 1 us, to: 100 us, points: 2}}\n" + SHARE,
        "sweep: {nic: [{send_overhead: 1 us}, {send_overhead: 100 us}]}\n" + SHARE,
        "points: {send_overhead: [1 us, 100 us]}\n" + SHARE,
        "sweep: {x: [1 us, 100 us]}\nsend_overhead: x\n" + SHARE,
        "let: {fast: 1 us, slow: 100 us}\nsweep: {send_overhead: [fast, slow]}\n" + SHARE,
    ],
)
def test_a_swept_setting_is_the_setting_whatever_uses_it(study_with, version, text):
    # Six steps, each with the overhead, a latency, and a quarter of the buffer.
    expected = [6 * (overhead + 1e-6 + 256 / 50e9) for overhead in (1e-6, 100e-6)]
    np.testing.assert_allclose(costmodel.sweep(study_with(version + text)).time_s, expected, rtol=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        "sweep: {send_overhead: [1, 100]}\n" + SHARE,
        "sweep: {send_overhead: [1 KiB, 2 KiB]}\n" + SHARE,
        "sweep: {send_overhead: {from: 1, to: 100, points: 2}}\n" + SHARE,
        "sweep: {nic: [{send_overhead: low}, {send_overhead: high}]}",
        "sweep: {nic: [{send_overhead: 1}, {send_overhead: 100}]}",
        "points: {compute_time: [short, long]}",
        "points: {launch_latency: [short, long]}",
    ],
)
def test_values_that_do_not_suit_the_setting_are_the_studys_own(study_with, text):
    with pytest.warns(UserWarning, match=f"study.yaml:7: .*{UNSUITED}"):
        table = costmodel.sweep(study_with(text))
    assert table.iloc[:, 0].nunique() == 2
    np.testing.assert_allclose(table.time_s, 6 * (1e-6 + 256 / 50e9), rtol=1e-9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sweep: {send_overhead: [1, 100]}", "send_overhead is 1, with no unit"),
        ("sweep: {send_overhead: [1 GB/s]}", "send_overhead"),
        ("sweep: {send_overhead: [1 us, 100]}\n" + SHARE, "send_overhead is 100, with no unit"),
        ("sweep: {send_overhead: [-1 us]}\n" + SHARE, "must be zero or more"),
        ("sweep: {send_overhead: [1 uss]}\n" + SHARE, "uss"),
        ("sweep: {net.bandwidth: [50, 100]}\nmetrics: {cost: 2 * net.bandwidth}", "with no unit"),
        ("sweep: {job: [{launch_latency: 5}]}", "with no unit"),
        ("sweep: {job: [{net.ramp: 5}]}", "with no unit"),
        ("sweep: {job: [{chunks: 1.5}]}", "whole number"),
        ("sweep: {job: [{compute_time: rofline}]}", 'Did you mean "roofline"'),
        ("sweep: {job: [{traffic: missing.csv}]}", "missing.csv"),
        ("sweep: {job: [{step_latency: 2 * typo}]}", '"typo", which is not known'),
        ("sweep: {job: [{chunk: 2}]}", 'Did you mean "chunks"'),
        ("sweep: {job: [{launch_latency_us: 2}]}", 'Did you mean "launch_latency"'),
        ("sweep: {launch_latency: [{from: 1 us, to: 2 us}]}", "launch_latency"),
        ("sweep: {n_ranks: [2, 4]}", '"n_ranks" is not a setting, and no expression uses it'),
        (OVERHEADS + "let: {send_overhead: 1}", "both fixed and swept"),
        (OVERHEADS + "metrics: {send_overhead: 1}", "is taken by an axis"),
    ],
)
def test_a_mistake_in_a_swept_setting_stays_an_error(study_with, text, message):
    with pytest.raises(InputError, match=rf"study.yaml:\d+: .*{message}"):
        load_study(study_with(text))


def test_a_linked_axis_may_have_the_name_of_a_setting(study_with):
    table = costmodel.sweep(study_with("sweep: {traffic: [{ranks: 2}, {ranks: 4}]}"))
    assert table.ranks.tolist() == [2, 4]


@pytest.mark.parametrize(
    "more",
    [
        {"points": {"send_overhead_us": [1, 2]}},
        {"points": {"algorithms": ["few", "many"]}},
        {"points": {"chunk": [1, 2]}, "metrics": {"twice": "2 * chunk"}},
    ],
)
def test_a_column_may_be_spelt_like_a_setting(more):
    ((title, values),) = more["points"].items()
    assert costmodel.sweep({**RING, "machine": MACHINE, **more})[title].tolist() == values


@pytest.mark.parametrize("key", RESERVED)
@pytest.mark.parametrize("block", ["let", "metrics", "points"])
def test_the_answer_of_a_study_cannot_be_shadowed(key, block):
    with pytest.raises(InputError, match="is taken"):
        load_study(
            {"machine": MACHINE, "collective": "barrier", block: {key: [1] if block == "points" else 1}}
        )
