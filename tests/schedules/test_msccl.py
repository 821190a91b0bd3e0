import contextlib
import pickle
import random
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import costmodel
from costmodel.studies import load_study
from costmodel.sweeps.point import price_one
from schedules import InputError, NotApplicable, VerificationError, build, run_on_buffers
from schedules.custom import load_algorithm, loading
from tests.inputs.damage import damaged
from tests.schedules.test_algorithms import inputs_and_results


def step(number, kind, src="i0", dst="i0", after=(-1, -1), hasdep=0):
    return (
        f'<step s="{number}" type="{kind}" srcbuf="{src[0]}" srcoff="{src[1:]}" dstbuf="{dst[0]}" '
        f'dstoff="{dst[1:]}" cnt="1" depid="{after[0]}" deps="{after[1]}" hasdep="{hasdep}"/>'
    )


def two_gpus(collective, in_place, chunks, blocks):
    """A program from `blocks(me, other)`, which lists each thread block's steps."""
    lines = [
        f'<algo name="café" ngpus="2" coll="{collective}" inplace="{in_place}" nchunksperloop="{chunks}">'
    ]
    for me in (0, 1):
        lines.append(f'<gpu id="{me}" s_chunks="1">')
        for number, steps in enumerate(blocks(me, 1 - me)):
            lines += [f'<tb id="{number}" send="{1 - me}" recv="{1 - me}" chan="0">', *steps, "</tb>"]
        lines.append("</gpu>")
    return "\n".join([*lines, "</algo>"])


# Thread block 0 adds, on line 4, what thread block 1 has received.
GOOD = two_gpus(
    "allreduce",
    1,
    1,
    lambda *_: [[step(0, "re", "s0", after=(1, 1))], [step(0, "s"), step(1, "r", dst="s0", hasdep=1)]],
)
LAYOUTS = [
    ("all_reduce", 0, 1, lambda me, you: [[step(0, "s"), step(1, "rrc", "i0", "o0")]]),
    ("reduce_scatter", 0, 2, lambda me, you: [[step(0, "s", f"i{you}"), step(1, "rrc", f"i{me}", "o0")]]),
    ("reduce_scatter", 1, 2, lambda me, you: [[step(0, "s", f"i{you}"), step(1, "rrc", "o0", "o0")]]),
    ("all_gather", 1, 2, lambda me, you: [[step(0, "s"), step(1, "r", dst=f"o{you}")]]),
    (
        "all_gather",
        0,
        2,
        lambda me, you: [[step(0, "s"), step(1, "r", dst=f"o{you}")], [step(0, "cpy", dst=f"o{me}")]],
    ),
    ("all_to_all", 1, 2, lambda me, you: [[step(0, "s", f"i{you}"), step(1, "r", dst=f"o{you}")]]),
    ("broadcast", 1, 1, lambda me, you: [[step(0, "r" if me else "s")]]),
]
SAMPLES = [
    *(
        "allgather_recursive_doubling_8",
        "allgather_ring_8",
        "allreduce_allpairs_8",
        "allreduce_halving_doubling_8",
    ),
    *("allreduce_hierarchical_4x2", "allreduce_ring_4", "allreduce_ring_8", "allreduce_ring_8_2ch_2inst"),
    *("alltoall_allpairs_8", "alltoall_two_step_2x4", "astra_custom_allreduce_8"),
]


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    path = tmp_path_factory.mktemp("msccl") / "a.xml"

    def saved(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return saved


def assert_right(schedule):
    inputs, wanted = inputs_and_results(schedule.request.collective, schedule.n_ranks, 0, block=11)
    np.testing.assert_equal(run_on_buffers(schedule, inputs), list(wanted))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_buffers_in_place_and_out_of_place(save, layout):
    assert_right(build(save(two_gpus(*layout))))


@pytest.mark.parametrize("name", SAMPLES)
def test_real_files_verify_and_compute(samples, name):
    path = samples / "msccl" / f"{name}.xml"
    schedule = build(path)
    assert_right(schedule)
    assert schedule.n_lanes == 1 + max(map(int, re.findall(r'<tb id="(\d+)"', path.read_text())))


@pytest.mark.parametrize("name", SAMPLES)
def test_real_files_are_refused_without_a_reduction_or_a_receive(samples, save, name):
    text = (samples / "msccl" / f"{name}.xml").read_text()
    no_receive = dict.fromkeys(["r", "rrc"], "nop") | dict.fromkeys(["rcs", "rrs", "rrcs"], "s")
    no_reduction = {"re": "nop", "rrc": "r", "rrs": "rcs", "rrcs": "rcs"}
    tried = 0
    for old, new in [*no_receive.items(), *no_reduction.items()]:
        if matches := list(re.finditer(f'type="({old})"', text)):
            match = random.Random(0).choice(matches)
            with pytest.raises(VerificationError, match=r"[Rr]ank \d"):
                build(save(text[: match.start(1)] + new + text[match.end(1) :]))
            tried += 1
    assert tried


@pytest.mark.parametrize(
    "content",
    [
        GOOD.replace("\n", "\r\n").encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        GOOD.encode("utf-16-be"),
        GOOD.encode("cp1252"),
        ('<?xml version="1.0" encoding="utf-8"?>\n' + GOOD).encode("utf-16"),
        '\n <?xml version="1.0" encoding="utf-16"?><!-- mine -->' + GOOD,
        GOOD.replace("allreduce", "AllReduce").replace('cnt="1"', "CNT=' 1 '"),
    ],
)
def test_files_as_people_save_them(save, content):
    assert_right(build(save(content)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</algo>", "", r"a.xml:\d+: not valid XML"),
        ("<algo", '<!DOCTYPE a [<!ENTITY e "ee">]><algo', "DOCTYPE"),
        ("<gpu", "<node", "a.xml:2: <node> does not belong here"),
        ('ngpus="2"', 'ngpus="3"', "no <gpu> with id 2"),
        ('ngpus="2"', "", "<algo> has no ngpus"),
        ('nchunksperloop="1"', 'nchunksperloop="99999999999"', "from 1 to 20,000,000"),
        ('nchunksperloop="1"', 'nchunksperloop="1000000"', "a.xml: .* limit is 100,000 plus 128 a step"),
        ("allreduce", "custom", "coll is 'custom'"),
        ("allreduce", "allgather", "cannot share equally"),
        ('<gpu id="1"', '<gpu id="0"', "a second <gpu> has id 0"),
        ('type="re"', 'type="ree"', 'a.xml:4: .*Did you mean "re"'),
        ('cnt="1"', 'cnt="2"', "a.xml:4: .*past the end"),
        ('send="1"', 'send="0"', "itself"),
        ('send="1"', 'send="-1"', "needs a send peer"),
        ('hasdep="1"', 'hasdep="yes"', "a.xml:8: hasdep is 'yes'"),
        ("<algo", '<algo minBytes="9" maxBytes="8"', "a.xml:1: minBytes, 9, is above maxBytes, 8"),
        ("<algo", '<algo maxBytes="1MB"', "a.xml:1: maxbytes is '1mb'"),
        ('deps="1"', 'deps="7"', "a.xml:4: .*step 7 of thread block 1"),
    ],
)
def test_malformed_files_are_bad_input(save, old, new, message):
    with pytest.raises(InputError, match=message):
        load_algorithm(save(GOOD.replace(old, new)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('depid="1"', 'depid="-1"', r"a.xml:\d+: Rank 0.*neither waits"),
        ('type="re"', 'type="cpy"', "a.xml:4: Rank 0.*without the contribution of rank 0"),
        ('depid="-1" deps="-1"', 'depid="0" deps="0"', "cannot finish: on rank 0, step . of thread block"),
        ('hasdep="1"', 'hasdep="0"', 'a.xml:4: .*cannot finish: on rank 0.*hasdep="1". Set that on line 8.$'),
        ('hasdep="1"', "", 'a.xml:4: .*cannot finish: on rank 0.*hasdep="1". Set that on line 8.$'),
    ],
)
def test_wrong_programs_fail_at_their_line(save, old, new, message):
    with pytest.raises(VerificationError, match=message):
        build(save(GOOD.replace(old, new, 1)))


@pytest.mark.parametrize(
    "name", ["allreduce_allpairs_8", "allreduce_hierarchical_4x2", "alltoall_two_step_2x4"]
)
def test_real_files_hang_without_their_signals(samples, save, name):
    text = (samples / "msccl" / f"{name}.xml").read_text()
    waits = len(re.findall(r'depid="\d', text))
    with pytest.raises(VerificationError, match=f"cannot finish.*has {waits:,} such waits"):
        build(save(text.replace('hasdep="1"', 'hasdep="0"')))


def test_verify_fails_a_file_that_signals_nothing(cli):
    done = cli("verify", Path(__file__).parent / "files/no-hasdep.xml")
    assert done.returncode == 1 and "cannot finish" in done.stderr and 'hasdep="1"' in done.stderr


def windowed(save, limits, **more):
    machine = {
        "levels": [{"name": "gpu", "topology": "ring", "shape": 2, "bandwidth": 1e11, "latency": 1e-6}]
    }
    return {"machine": machine, "algorithm": save(GOOD.replace("<algo", f"<algo {limits}")), **more}


@pytest.mark.parametrize(
    ("size", "note"), [(1022, "below its minBytes of 1 KiB"), (4098, "above its maxBytes of 4 KiB")]
)
def test_a_size_outside_the_files_own_gets_a_note(save, size, note):
    limits = 'minBytes="1024" maxBytes="4096"'
    with pytest.warns(UserWarning, match=f"a.xml {note}: MSCCL's runtime would not use"):
        assert costmodel.sweep(windowed(save, limits, sweep={"n_elem": [1024, size // 2]})).feasible.all()
    with pytest.warns(UserWarning, match=note):
        price_one(load_study(windowed(save, limits, size=f"{size} B")))
    assert note in str(costmodel.explain(windowed(save, limits, size=f"{size} B")))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("limits", ['minBytes="1024" maxBytes="4096"', 'minBytes="0" maxBytes="0"', ""])
def test_a_size_within_the_files_own_gets_none(save, limits):
    study = windowed(save, limits, sweep={"size": ["1 KiB", "4 KiB"]})
    assert costmodel.sweep(study).feasible.all()
    assert "MSCCL" not in str(costmodel.explain(study))


def test_a_file_is_for_one_collective_and_size(save):
    algorithm = load_algorithm(save(GOOD))
    assert (algorithm.default_collective, algorithm.default_ranks) == ("all_reduce", 2)
    assert {algorithm} == {pickle.loads(pickle.dumps(algorithm))} == {load_algorithm(save(GOOD))}
    assert algorithm != load_algorithm(save(GOOD + "\n"))
    with pytest.raises(NotApplicable, match="is for 2 ranks, not 4"):
        build(algorithm, ranks=4)
    with pytest.raises(NotApplicable, match="does not do all_gather"):
        build(algorithm, "all_gather")
    with pytest.raises(NotApplicable, match="is for root 0, not 1"):
        build(save(two_gpus(*LAYOUTS[-1])), root=1)


def test_a_file_past_the_limit_is_refused(save, monkeypatch):
    monkeypatch.setattr(loading, "MAX_ALGORITHM_BYTES", 100)
    with pytest.raises(InputError, match="the limit"):
        load_algorithm(save(GOOD))


@settings(max_examples=5 * settings().max_examples)
@given(content=damaged(GOOD))
def test_a_damaged_file_is_refused_or_still_right(save, content):
    schedule = None
    with contextlib.suppress(InputError):
        schedule = build(save(content))
    if schedule is not None:
        assert_right(schedule)


VALUES = [
    *("-1", "0", "1", "2", "3", "4", "29999", str(2**31 - 1), str(2**64), "", "1.5"),
    *("i", "o", "s", "r", "rcs", "rrc", "rrs", "rrcs", "cpy", "re", "nop"),
    *("allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "reduce", "gather", "scatter"),
]


@st.composite
def edited(draw):
    """A program that stays valid XML, with attributes changed or lost, and steps lost or moved."""
    lines = draw(st.sampled_from([GOOD, *(two_gpus(*layout) for layout in LAYOUTS)])).splitlines()
    for _ in range(draw(st.integers(1, 3))):
        k = draw(st.sampled_from([k for k, line in enumerate(lines) if "=" in line]))
        name, old = draw(st.sampled_from(re.findall(r'(\w+)="(.*?)"', lines[k])))
        alike = [value for value in VALUES if value.isalpha() == old.isalpha()]
        new = draw(st.sampled_from(["", *(f' {name}="{value}"' for value in alike)]))
        if lines[k].startswith("<step") and not draw(st.integers(0, 4)):
            line = lines.pop(k)
            lines.insert(draw(st.integers(1, len(lines) - 1)), line * draw(st.integers(0, 1)))
        elif draw(st.booleans()):
            lines[k] = lines[k].replace(f' {name}="{old}"', new)
        else:
            lines = [line.replace(f' {name}="{old}"', new) for line in lines]
    return "\n".join(lines)


@settings(max_examples=5 * settings().max_examples)
@given(content=edited())
def test_an_edited_file_is_refused_or_computes_what_it_declares(save, content):
    try:
        schedule = build(save(content))
    except InputError as error:
        assert str(error)
    else:
        assert_right(schedule)


def test_a_file_with_any_number_changed_is_refused_or_still_right(save):
    refused = 0
    for match in re.finditer(r'"(-?\d+)"', GOOD):
        for number in ("-1", "0", "1", "2", "29999"):
            try:
                schedule = build(save(GOOD[: match.start(1)] + number + GOOD[match.end(1) :]))
            except InputError:
                refused += 1
            else:
                assert_right(schedule)
    assert refused > 100
