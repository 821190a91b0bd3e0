import pytest

from costmodel import InputError
from costmodel.outputs.shards import draw
from costmodel.studies import load_study
from costmodel.workloads.tensors.survey import survey


def test_one_tensor_from_flags(cli, tmp_path):
    done = cli("place", "--shape", "1024x512", "--placement", "pe=column_wise", "--plot", "x.svg")
    rows = [line.split() for line in done.stdout.splitlines()]
    assert done.returncode == 0, done.stderr
    assert ["7", "7", "0:1024", "448:512", str(7 * 2**17), str(2**17)] in rows
    assert "128 KiB" in done.stdout.splitlines()[-1]
    assert (tmp_path / "x.svg").read_text().startswith("<?xml")


def test_tensors_that_do_not_fit_fail_the_check(cli):
    done = cli("place", "transformer-layer", "--tensor", "x", "--set", "tokens=1e6")
    assert (done.returncode, done.stdout.split(";")[0]) == (1, "x: 1000000x2048 fp16, 4.096 GB in hbm")
    assert "do not fit in hbm" in done.stderr


def test_the_picture_has_every_shard_and_memory(machine):
    tensors = {"x": {"shape": [10, 3], "placement": {"gpu": "column_wise", "node": "row_wise"}}}
    program = [{"reshard": "x", "to": {}}]
    placement = survey(load_study({"machine": machine, "tensors": tensors, "program": program}))
    assert [tensor.ranks for tensor in placement.tensors] == [[0, 1, 2, 4, 5, 6], [0]]
    assert [use.used for use in placement.memories] == [2 * 5 + 2 * 30, 0]
    first, _, memories = draw(placement).axes
    assert [text.get_text() for text in first.texts] == list("012456")
    assert memories.texts[0].get_text() == "70 B of 1 GiB per gpu"


def test_a_study_needs_tensors():
    with pytest.raises(InputError, match='has no "tensors"'):
        survey(load_study({"machine": "sip6", "collective": "barrier"}))
