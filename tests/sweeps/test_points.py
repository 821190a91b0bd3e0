import numpy as np
import pandas as pd
import pytest

import costmodel
from costmodel import InputError

HEAD = "machine: sip6\ncollective: all_reduce\nalgorithm: lrab\nover: [sip]\n"
PLAIN = {"machine": "sip6", "collective": "all_reduce", "algorithm": "lrab", "over": ["sip"]}
CLEAN = "size,sip.latency,buffer_kind\n1024,1.5e-7,tcm\n65536,2.5e-6,hbm\n"


@pytest.fixture
def priced(tmp_path):
    def price(points=None, study="", overrides=None, samples=None, seed=None):
        options = {} if samples is None and seed is None else {"samples": {"points": samples, "seed": seed}}
        (tmp_path / "study.yaml").write_text(HEAD + study)
        if points is not None:
            (tmp_path / "points.csv").write_bytes(points if isinstance(points, bytes) else points.encode())
            options["points"] = tmp_path / "points.csv"
        return costmodel.sweep(tmp_path / "study.yaml", (overrides or {}) | options)

    return price


def test_each_point_costs_what_it_does_alone(priced, same):
    frame = pd.DataFrame(
        {"size": [1024, 65536], "sip.latency": [1.5e-7, 2.5e-6], "buffer_kind": ["tcm", "hbm"]}
    )
    table = priced(CLEAN)
    assert list(table.time_s) == [costmodel.sweep(PLAIN | row).time_s[0] for row in frame.to_dict("records")]
    for given in (frame, frame.convert_dtypes(), frame.astype("category").set_axis([7, 3])):
        same(costmodel.sweep(PLAIN | {"points": given}), table)


@pytest.mark.parametrize(
    "text",
    [
        "size;sip.latency;buffer_kind\n1024;1,5e-7;tcm\n65536;2,5e-6;hbm\n",
        "size;sip.latency;buffer_kind\n1 KiB;0,15 us;tcm\n64 KiB;2,5 µs;hbm\n",
        CLEAN.replace(",", "\t"),
        " Size , SIP.Latency , Buffer Kind \n1024,1.5e-7,TCM\n65536,2.5e-6,hbm\n",
        "buffer_kind,sip.latency,size\ntcm,150 ns,1 KiB\nhbm,2.5 us,64 KiB\n",
        "My points\n\n" + CLEAN.replace("\n", "\n,,\n\n"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        ",size,sip.latency,buffer_kind\n0,1024,1.5e-7,tcm\n1,65536,2.5e-6,hbm\n",
    ],
)
def test_files_as_people_write_them(priced, same, text):
    clean = priced(CLEAN)
    same(priced(text)[clean.columns], clean)


@pytest.mark.parametrize(
    "study",
    [
        "size: 1 MiB\nSIP.latency: 1 us\n",
        "n_elem: 8\nsweep: {buffer_kind: [sram, hbm]}\n",
        "sweep:\n  pair: [{size: 1, buffer_kind: tcm}, {size: 2, buffer_kind: hbm}]\n",
    ],
)
def test_points_from_the_flag_win(priced, same, study):
    same(priced(CLEAN, study), priced(CLEAN))


def test_points_give_variables_and_leave_the_rest_of_a_linked_axis(priced):
    study = "let: {lanes: 1}\nsip.bandwidth: lanes * rate * 1 GB/s\nsweep:\n"
    study += "  pair: [{size: 1, buffer_kind: tcm}, {size: 2, buffer_kind: hbm}]\n"
    table = priced("lanes,rate,size\n4,8,512\n", study)
    expected = costmodel.sweep(PLAIN | {"sip.bandwidth": 32e9, "size": 512}, {"buffer_kind": ["tcm", "hbm"]})
    assert list(table.time_s) == list(expected.time_s)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("size,sip.latancy\n1,1 us\n", 'Did you mean "sip.latency"'),
        ("size,sip.bandwidth\n1,1e9\n2,0\n", r"points\.csv:3: sip\.bandwidth"),
        ("size,sip.bandwidth\n1,1e9\n2,nan\n", r"points\.csv:3: sip\.bandwidth"),
        ("size,sip.bandwidth\n1,50 gb/s\n", r"points\.csv:2: sip\.bandwidth"),
        ("size,sip.bandwidth\n1,1e9\n,2e9\n", r"points\.csv:3: size is empty"),
        ('size,lanes\n1,"1,024"\n', r"points\.csv:2: lanes .* decimals or thousands"),
        ("size\n1\nN/A\n", r"points\.csv:3: size is N/A"),
        ("size\n", r"points\.csv has a header and no rows"),
    ],
)
def test_mistakes_are_named(priced, text, message):
    with pytest.raises(InputError, match=message):
        priced(text)


def test_a_gap_in_a_data_frame_is_refused():
    with pytest.raises(InputError, match="size is empty"):
        costmodel.sweep(PLAIN | {"points": pd.DataFrame({"size": [1.0, np.nan]})})


def test_set_and_points_may_not_both_give_a_setting(priced):
    with pytest.raises(InputError, match="--set gives size"):
        priced(CLEAN, overrides={"size": 8})


def test_sobol_samples_fill_each_range_evenly_and_repeat(priced, same):
    study = """sweep:
  buffer_kind: [tcm, hbm]
  size: {from: 1 MiB, to: 2 MiB, points: 3}
  sip.bandwidth: {from: 1 GB/s, to: 256 GB/s, scale: log}
"""
    table = priced(study=study, samples="64", seed=5)
    assert np.histogram(np.log2(table["sip.bandwidth"] / 1e9), 8, (0, 8))[0].tolist() == [16] * 8
    assert np.histogram(table["size"], 4, (2**20, 2**21))[0].tolist() == [32] * 4
    same(priced(study=study + "samples: {points: 8, seed: 5}", samples=64), table)
    same(priced(study=study + "samples: 64", seed=5), table)
    assert not priced(study=study, samples=64)["size"].equals(table["size"])


def test_points_may_name_the_machine():
    points = pd.DataFrame({"machine": ["nvlink8", "wafer"], "size": [1e6, 1e6]})
    study = {"collective": "all_gather", "algorithm": "ring", "ranks": 4}
    alone = [
        costmodel.sweep({**study, "machine": name, "size": 1e6}).time_s.item() for name in points.machine
    ]
    assert costmodel.sweep({**study, "points": points}).time_s.tolist() == alone
