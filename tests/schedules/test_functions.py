import pickle
import subprocess
import sys

import numpy as np
import pytest

from schedules import InputError, NotApplicable, VerificationError, build, run_on_buffers
from schedules.collectives import Request
from schedules.custom import function_algorithm, load_algorithm
from schedules.network import Group
from schedules.steps.ordering import in_order

STAR = """\
def star(b):  # Written a rank at a time, so the rows are not in order. Café.
    for rank in range(1, b.n):
        b.receive(0, rank, 0, reduce=True)
    for rank in range(1, b.n):
        b.send(rank, 0, 0)
        b.transfer(0, rank, 0)
"""
FIVE = Request("all_reduce", Group.flat(5))


def load(folder, text, encoding="utf-8"):
    (folder / "mine.py").write_text(text, encoding=encoding)
    return load_algorithm("mine.py:star", folder)


def swap(b):
    b.transfer(b.ranks, b.ranks ^ 1, 0, reduce=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_function_in_a_file_is_built_in_order(tmp_path, encoding):
    algorithm = load(tmp_path, STAR.replace("\n", "\r\n"), encoding)
    schedule = algorithm.build(FIVE, follow_data=True)
    assert in_order(schedule) is schedule
    assert run_on_buffers(schedule, np.arange(5)[:, None]) == [[10]] * 5
    assert algorithm.count_messages(FIVE) == 8
    assert algorithm.build(FIVE).data is None
    assert (algorithm.default_collective, algorithm.default_ranks) == (None, None)


def test_algorithms_are_equal_by_path_and_content(tmp_path):
    first = load(tmp_path, STAR)
    assert {first} == {load_algorithm(f"{tmp_path}/./mine.py:star")} == {pickle.loads(pickle.dumps(first))}
    assert first != load(tmp_path, STAR + "# edited\n")


def test_a_pickled_algorithm_runs_in_another_process_without_its_file(tmp_path):
    pickled = pickle.dumps(load(tmp_path, STAR))
    (tmp_path / "mine.py").unlink()
    code = "import pickle, sys, schedules; print(schedules.build(pickle.load(sys.stdin.buffer)).n_messages)"
    assert subprocess.run([sys.executable, "-c", code], input=pickled, capture_output=True).stdout == b"14\n"


def test_a_file_may_import_its_neighbours(tmp_path):
    (tmp_path / "star_parts.py").write_text(STAR, encoding="utf-8")
    assert load(tmp_path, "from star_parts import star").build(FIVE).n_messages == 8
    assert str(tmp_path) not in sys.path


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def star(b):\n    1 / 0", "mine.py:2: ZeroDivisionError"),
        ("\n\ndef star(b)\n    pass", "mine.py:3: SyntaxError"),
        ("import sys\ndef star(b):\n    sys.exit(0)", "mine.py:3: the algorithm called exit"),
        ("raise SystemExit", "mine.py:1: the algorithm called exit"),
        ("import no_such_module", "mine.py:1: ModuleNotFoundError"),
        ("def star(b):\n\n    b.send(0, 9, 0)", "mine.py:3: rank 9 is outside"),
        ("def star(b):\n    star(b)", "mine.py:2: RecursionError"),
        ("def star():\n    pass", "mine.py: TypeError"),
        ("def stars(b):\n    pass", 'no function "star". Did you mean "stars"'),
        ("x = 1\n\0", "binary"),
    ],
)
def test_faults_are_reported_at_the_users_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as caught:
        load(tmp_path, text).build(FIVE)
    assert type(caught.value) is InputError


def test_a_function_may_decline(tmp_path):
    text = "from schedules import NotApplicable\ndef star(b):\n    raise NotApplicable('needs 8 ranks')"
    with pytest.raises(NotApplicable, match=r"^needs 8 ranks$"):
        load(tmp_path, text).build(FIVE)


def test_a_function_from_python_is_verified_at_every_size():
    algorithm = function_algorithm(swap)
    assert {algorithm} == {pickle.loads(pickle.dumps(algorithm))}
    assert [build(algorithm, ranks=n).n_messages for n in (1, 2)] == [0, 2]
    with pytest.raises(VerificationError, match=r"^swap: Rank 0.*without the contribution of ranks 2 and 3"):
        algorithm.build(Request("all_reduce", Group.flat(4)))
    with pytest.raises(InputError, match=r"test_functions.py:\d+: rank 3 is outside"):
        build(swap, ranks=3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("mine.py",), "file.py:function"),
        (("absent.py:f",), "does not exist"),
        (("rng",), 'Did you mean "ring"'),
        ((3,), "a name, a file or a function"),
        (("ring", "all_redce"), 'Did you mean "all_reduce"'),
        (("ring", None, 0), "number of ranks"),
        (("ring", None, (4096, 4096)), "number of ranks"),
        (("ring", "broadcast", 4, 4), "root must be"),
        (("ring", "broadcast", 4, "corner"), "root must be"),
        (("ring", None, 4, None, 0), "chunks must be"),
    ],
)
def test_build_refuses_bad_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        build(*arguments)


def test_importing_the_package_does_not_import_numpy():
    code = "import sys, schedules; print('numpy' in sys.modules); from schedules import *; print(Span(0))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stdout.startswith(
        b"False\nSpan("
    )


def test_the_command_passes_a_right_algorithm(cli):
    result = cli(
        "verify", "Hierarchical", "--collective", "AllGather", "--shape", "2x3", "--chunks", 2, "--print"
    )
    assert result.returncode == 0
    assert "all-gather along level 1" in result.stdout
    assert "is a correct all_gather on 6 ranks" in result.stdout


def test_the_command_fails_a_wrong_algorithm_and_can_still_print_it(cli, tmp_path):
    load(tmp_path, STAR.replace(", reduce=True", ""))
    result = cli("verify", "mine.py:star", "--ranks", 3, "--print")
    assert result.returncode == 1
    assert "mine.py:star: Rank 0, step 1: piece 0" in result.stderr
    assert "receive all of size from rank 2 into piece 0" in result.stdout


@pytest.mark.parametrize(
    "arguments", [["absent.xml"], ["ring", "--ranks", 4, "--shape", 4], ["lrab", "--root", "x"]]
)
def test_the_command_refuses_bad_input(cli, arguments):
    result = cli("verify", *arguments)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
