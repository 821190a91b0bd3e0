"""A fat tree's radix. The counts are checked against trees that are wired port by port."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest

import costmodel
from costmodel.machines import change_machine, load_machine
from schedules import InputError
from validation import EventEngine

pytestmark = pytest.mark.filterwarnings("ignore:.*changes no result")
LINKS = {"bandwidth": "50 GB/s", "latency": "1 us"}
RING = {"collective": "all_reduce", "algorithm": "ring", "size": 2**20}
COUNTS = ["node.n_links", "node.n_switches", "node.n_ports"]


def cluster(shape, gpus=1, **node):
    node = {"name": "node", "topology": "fat_tree", "shape": shape, **LINKS, **node}
    return {"levels": [{"name": "gpu", "topology": "switch", "shape": gpus, **LINKS}, node]}


def tier_above(name, children, n_down, n_up, radix):
    """The cables from each child to the fewest switches that all reach every child, or None.

    Also the switch that each of the tier's `n_up` uplinks leaves from. `children` has each child's ports.
    """
    for count in range(1, n_down + 1):
        turns = itertools.cycle([(name, k) for k in range(count)])
        cables = [(port, next(turns)) for child in children for port in child]
        uplinks = [next(turns) for _ in range(n_up)]
        if max(Counter([*(switch for _, switch in cables), *uplinks]).values()) <= radix:
            owner = {port: k for k, child in enumerate(children) for port in child}
            assert len({(owner[port], switch) for port, switch in cables}) == count * len(children)
            return cables, uplinks
    return None


def wired(members, leaves, pods, ratios, radix):
    """Every cable of one tree, or None if some switch runs out of ports."""
    n_up = math.ceil(members / ratios[0]) if leaves * pods > 1 else 0
    if members + n_up > radix:
        return None
    cables, pod_uplinks = [], []
    for pod in range(pods):
        switches = [("leaf", pod, k) for k in range(leaves)]
        cables += [(("nic", leaf, k), leaf) for leaf in switches for k in range(members)]
        if not n_up:
            return cables
        n_above = math.ceil(leaves * n_up / ratios[1]) if pods > 1 else 0
        tier = tier_above(f"spine of {pod}", [[leaf] * n_up for leaf in switches], n_up, n_above, radix)
        if tier is None:
            return None
        cables += tier[0]
        pod_uplinks.append(tier[1])
    if pods == 1:
        return cables
    core = tier_above("core", pod_uplinks, len(pod_uplinks[0]), 0, radix)
    return core and cables + core[0]


def counted(cables):
    ports = Counter(end for cable in cables for end in cable if end[0] != "nic")
    return [len(cables), len(ports), ports.total()]


@pytest.mark.parametrize("ratios", [(1, 1), (2, 1), (1, 3), (1.5, 2), (0.5, 0.5)])
@pytest.mark.parametrize(
    ("gpus", "rails", "spine"), [(1, 1, "shared"), (2, 2, "rail_only"), (2, 2, "shared"), (1, 3, "shared")]
)
def test_the_counts_are_those_of_a_tree_wired_port_by_port(ratios, gpus, rails, spine):
    joined = rails if spine == "shared" else 1
    for shape in [(3, 1), (1, 2), (2, 7), (4, 3), (3, 2, 1), (2, 1, 3), (1, 2, 7), (3, 5, 2), (4, 4, 8)]:
        members, leaves, pods = (*shape, 1)[:3]
        keys = {"rails": rails, "spine": spine, "oversubscription": list(ratios[: len(shape) - 1])}
        trees = (wired(members, joined * leaves, pods, ratios, radix) for radix in itertools.count(1))
        least, tree = next((radix, tree) for radix, tree in enumerate(trees, 1) if tree)
        machine = load_machine(cluster(shape, gpus, **keys))
        assert machine["node.radix"] == least
        assert [machine[key] for key in COUNTS] == [rails // joined * n for n in counted(tree)]
        for radix in (max(least - 1, 2), least, least + 1, 2 * least + 1):
            machine = load_machine(cluster(shape, gpus, radix=radix, **keys))
            cables = wired(members, joined * leaves, pods, ratios, radix)
            assert machine["node.radix"] == radix
            assert bool(machine.unbuildable(machine.definitions, {})) == (cables is None)
            assert [machine[key] for key in COUNTS] == [rails // joined * n for n in counted(cables or tree)]


def test_32768_nics_in_two_tiers_need_switches_of_512_ports():
    machine = load_machine(cluster("64x64", 8, spine="shared"))
    assert (machine["node.radix"], machine["node.n_switches"]) == (512, 512 + 64)


@pytest.mark.parametrize(
    ("topology", "shape", "radix"), [("ring", 4, 0), ("switch", 6, 6), ("dragonfly", "2x4x9", 2 + 3 + 2)]
)
def test_other_topologies_show_their_radix_and_drop_a_stated_one(topology, shape, radix):
    machine = load_machine(cluster("2x2", radix=64))
    assert change_machine(machine, {"node.topology": topology, "node.shape": shape})["node.radix"] == radix


@pytest.mark.parametrize("engine", [None, EventEngine])
@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ("5x1", "the leaf has 5 members"),
        ("3x2", "a leaf has 3 members, and its uplinks"),
        ("1x5", "a spine must reach 5 leaves"),
        ("1x3x2", "a spine must reach its pod's 3 leaves, and has uplinks too"),
        ("1x1x5", "a core switch must reach 5 pods"),
    ],
)
def test_too_few_ports_make_a_row_infeasible(shape, cause, engine):
    study = {**RING, "machine": cluster(shape)}
    table = costmodel.sweep({**study, "sweep": {"node.radix": [4, 6]}}, engine=engine)
    assert table.reason.tolist() == [f"node.radix is 4, too few ports for {shape}: {cause}", ""]
    assert table.time_s.tolist() == [math.inf, costmodel.sweep(study, engine=engine).time_s[0]]
    assert not costmodel.sweep({**study, "node.radix": 4}, engine=engine).feasible[0]


@pytest.mark.parametrize("algorithm", ["ring", "auto"])
def test_oversubscription_frees_ports_point_by_point(algorithm):
    ratios, sizes = [1, 2, 4], [2**10, 2**20]  # A leaf then needs 8, 6 and 5 ports.
    study = {**RING, "machine": cluster("4x2", radix=6), "algorithm": algorithm}
    del study["size"]
    table = costmodel.sweep({**study, "sweep": {"node.oversubscription": ratios, "size": sizes}})
    assert table.feasible.tolist() == [False, False, True, True, True, True]

    model = costmodel.compile(study["machine"], collective="all_reduce", algorithm=algorithm, size=2**20)
    point = {"node.oversubscription": ratios}
    assert np.isinf(model.evaluate(point)).tolist() == [True, False, False] and not model.reason
    for values in (*model.gradient(point).values(), *model.breakdown(point).values()):
        assert np.isnan(values).tolist() == [True, False, False]


def test_a_model_that_no_point_can_build_says_why():
    model = costmodel.compile(cluster("1x5", radix=4), **RING)
    assert model.evaluate() == math.inf and "must reach 5 leaves" in model.reason


def test_a_search_stops_where_the_ports_run_out():
    study = {**RING, "machine": cluster("4x2", radix=6), "objectives": "time_s + 1 s * node.oversubscription"}
    best = costmodel.optimize({**study, "sweep": {"node.oversubscription": {"from": 1, "to": 4}}})
    assert best.feasible[0] and best["node.oversubscription"][0] == pytest.approx(2, rel=0.01)


def test_explain_gives_the_reason_and_suggests_no_uplinks_without_ports():
    study = {"collective": "all_to_all", "algorithm": "direct", "size": 2**30, "node.oversubscription": 4}
    tight, enough, spare = (
        costmodel.explain({**study, "machine": cluster("4x2", radix=n)}) for n in (4, 5, 6)
    )
    assert "a leaf has 4 members" in tight.reason
    assert "node.oversubscription" not in enough.gains.setting.tolist()
    assert "node.oversubscription" in spare.gains.setting.tolist()


def test_other_settings_and_metrics_follow_the_radix():
    study = {**RING, "machine": cluster("2x2"), "metrics": {"bought": "node.n_switches * node.radix"}}
    table = costmodel.sweep({**study, "node.shape": ["node.radix / 2", 4], "sweep": {"node.radix": [4, 8]}})
    assert table.bought.tolist() == [(4 + 2) * 4, (4 + 2) * 8]
    one_uplink = {"node.radix": 3, "node.oversubscription": "2 / (node.radix - 2)"}
    assert costmodel.sweep(study | one_uplink).bought[0] == (2 + 1) * 3


@pytest.mark.filterwarnings("ignore:.*is too small")
def test_a_machine_that_grows_keeps_its_radix():
    machine = {"extends": "dgx_h100", "node.topology": "fat_tree", "node.shape": "1x2", "node.radix": 3}
    job = {"model": "llama3-8b", "seq": 1024, "global_batch": 12, "tp": 8}
    study = {"machine": machine, "training": job, "sweep": {"training.gpus": [24, 32]}}
    table = costmodel.sweep({**study, "columns": ["node.n_switches", "reason"]}, engine="rough")
    assert table["node.n_switches"][0] == 8 * (3 + 1)
    assert table.reason.tolist() == [
        "",
        "node.radix is 3, too few ports for 1x4: a spine must reach 4 leaves",
    ]
    plan = costmodel.plan("llama3-8b", machine, 32, 1024, 4, {"tp": 8, "pp": 1, "cp": 1}, engine="rough")
    assert "must reach 4 leaves" in plan.verdict


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("node.radix: 1", "node.radix is .?1"),
        ("sweep: {node.radix: [8, 0]}", "node.radix is .?0"),
        ("node.radix: 8\nnode.topology: ring", "node is a ring"),
        ("sweep: {gpu.radix: [8, 16]}", "gpu is a switch"),
    ],
)
def test_a_study_that_contradicts_itself_is_refused(tmp_path, line, cause):
    (tmp_path / "s.yaml").write_text(f"machine: nvlink_cluster\ncollective: all_reduce\nsize: 1 MB\n{line}")
    with pytest.raises(InputError, match=f"s.yaml:4: .*{cause}"):
        costmodel.sweep(tmp_path / "s.yaml")


@pytest.mark.parametrize(
    "own",
    [
        {"let": {"radix": 1.5}},
        {"sweep": {"radix": [1.5]}},
        {"points": {"radix": [1.5]}},
        {"let": {"node.radix": 1.5, "radix": "node.radix"}},
    ],
)
def test_a_studys_own_radix_sets_nothing(own):
    table = costmodel.sweep({**RING, "machine": cluster("2x2"), "metrics": {"twice": "2 * radix"}, **own})
    assert table.feasible[0] and table.twice[0] == 3


def test_a_column_named_radix_is_no_misspelling():
    table = costmodel.sweep({**RING, "machine": cluster("2x2", name="n"), "points": {"radix": [2, 3]}})
    assert table.feasible.all()


def test_a_swept_radix_of_another_topology_is_a_variable_if_the_study_uses_it():
    study = {**RING, "machine": cluster("2x2"), "sweep": {"gpu.radix": [8, 16]}}
    with pytest.warns(UserWarning, match="do not suit the setting"):
        assert costmodel.sweep({**study, "metrics": {"twice": "2 * gpu.radix"}}).twice.tolist() == [16, 32]
