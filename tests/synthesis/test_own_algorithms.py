import pytest
from hypothesis import Phase, given, settings

import costmodel
import schedules
from validation.strategies import studies

SOURCE = '''
import numpy as np

def fastest_neighbour(b):
    """A broadcast on three ranks, which goes through the root's faster neighbour."""
    links = b.links
    outgoing = np.flatnonzero(links.src == b.root)
    first = links.dst[outgoing[np.argmax(links.bandwidth[outgoing])]]
    b.relay([b.root, first], [first, 3 - b.root - first], 0)

def chain(b):
    b.relay(b.ranks[:-1], b.ranks[1:], 0, reduce=True)
    b.relay(b.ranks[:0:-1], b.ranks[-2::-1], 0)

def forgets_the_fourth(b):
    chain(b) if b.n < 4 else b.transfer(0, 1, 0, reduce=True)

def only_on_equal_links(b):
    chain(b) if (b.links.bandwidth == 1).all() else None
'''
few = settings(max_examples=12, phases=[Phase.generate])
few_and_healthy = settings(few, deadline=None, suppress_health_check=[])  # As the manual has it.


@pytest.fixture
def users_file(tmp_path):
    (tmp_path / "own.py").write_text(SOURCE)
    return f"{tmp_path / 'own.py'}:"


def triangle(slow):
    level = {"name": "net", "topology": "ring", "shape": 3, "bandwidth": "4 GB/s", "latency": 0}
    return {"levels": [level | {"links": [{"from": 0, "to": slow, "bandwidth": "1 GB/s"}]}]}


def test_the_builder_shows_neighbours_and_relative_bandwidths():
    seen = {}

    def look(b):
        seen.update({(src, dst): share for src, dst, share in zip(*b.links[:3], strict=True)})
        raise schedules.NotApplicable("seen")

    costmodel.sweep({"machine": triangle(2), "collective": "broadcast", "algorithm": look, "size": 1})
    assert seen == {(0, 1): 1, (1, 0): 1, (1, 2): 1, (2, 1): 1, (0, 2): 0.25, (2, 0): 0.25}


def test_each_machine_and_each_group_gets_the_steps_for_its_own_links(users_file):
    study = {"collective": "broadcast", "algorithm": users_file + "fastest_neighbour", "size": "1 GB"}
    with pytest.warns(UserWarning, match="the axis machine changes no result"):
        table = costmodel.sweep(study | {"sweep": {"machine": [triangle(1) | {"name": "a"}, triangle(2)]}})
    assert table.time_s.tolist() == pytest.approx([0.5, 0.5])
    pair = {"name": "pair", "topology": "line", "shape": 2, "bandwidth": "1 GB/s", "latency": 0}
    machine = {"levels": [*triangle(1)["levels"], pair]}
    table = costmodel.sweep(study | {"machine": machine, "members": [[0, 1, 2], [3, 5, 4]]})
    assert table.time_s[0] == pytest.approx(0.5)


def test_verify_on_a_machine(command, users_file):
    assert (
        "on 8 ranks of nvlink8"
        in command("verify", users_file + "only_on_equal_links", "--machine", "nvlink8").stdout
    )
    done = command("verify", users_file + "only_on_equal_links", "--machine", "sip6", "--ranks", "16")
    assert done.exit_code == 1 and done.stderr.startswith("failed")
    assert "die.in_network: true" in str(command("verify", "in_network", "--machine", "wafer").exception)
    assert "on one switch" in str(command("verify", "in_network", "--machine", "nvlink_cluster").exception)


@pytest.mark.parametrize(
    "file, does", [("own.py:chain", {"all_reduce", "reduce", "barrier"}), ("chain.xml", {"reduce"})]
)
def test_strategies_take_a_function_or_a_file(users_file, tmp_path, file, does):
    (tmp_path / "chain.xml").write_text(schedules.to_msccl(schedules.build("chain", "reduce", 14, root=3)))
    feasible = []

    @few
    @given(studies(algorithm=str(tmp_path / file)))
    def check(study):
        assert study["collective"] in does
        feasible.append(costmodel.sweep(study).feasible[0])

    check()
    assert all(feasible)


def choosy(accepts):
    def algorithm(b):
        if b.collective != "reduce" or not accepts(b):
            raise schedules.NotApplicable("not this group")
        for rank in set(range(b.n)) - {b.root}:
            b.transfer(rank, b.root, 0, reduce=True)

    return algorithm


@pytest.mark.parametrize(
    "accepts",
    [lambda b: b.n in (4, 8), lambda b: b.n == 6 and b.root == 0 and b.chunks == 1, lambda b: b.n == 20],
    ids=["two sizes", "one size and root", "more than most_ranks"],
)
def test_strategies_draw_only_what_a_function_accepts(accepts):
    machines = set()

    @few_and_healthy
    @given(studies(algorithm=choosy(accepts)))
    def check(study):
        assert costmodel.sweep(study, engine="rough").reason[0] == ""
        machines.add(repr(study["machine"]))

    check()
    assert len(machines) > 3


def test_strategies_give_an_in_network_algorithm_its_switch():
    @few_and_healthy
    @given(studies(algorithm=lambda b: b.stream(0, 0), collective="all_reduce"))
    def check(study):
        assert costmodel.sweep(study, engine="rough").reason[0] == ""

    check()


def test_a_property_test_finds_a_fault(users_file):
    @few
    @given(studies(algorithm=users_file + "forgets_the_fourth"))
    def check(study):
        costmodel.sweep(study)

    with pytest.raises(schedules.VerificationError):
        check()


def test_an_unknown_name_is_bad_input():
    with pytest.raises(costmodel.InputError, match='Did you mean "ring"'):
        given(studies(algorithm="rign"))(lambda study: None)()
