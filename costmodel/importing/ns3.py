"""The topology file of ASTRA-sim's ns-3 backend, as levels.

Its first line counts the nodes, the switches and the links. The next lists the switches. Then each link has a
line: its two nodes, its rate, its delay and its error rate. SimAI's first line also has the GPUs of a server,
its NVSwitches and the kind of GPU. Every node that is no switch is a rank, in the order of their numbers.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from costmodel.importing.draft import read
from costmodel.inputs.fields import read_whole
from costmodel.inputs.text import excerpt
from costmodel.inputs.units import BANDWIDTH, NUMBER, TIME, read_quantity
from costmodel.machines.numbers import A_FACTOR, A_TIME
from schedules.errors import InputError, located
from schedules.limits import MAX_RANKS
from schedules.network.spreading import parts_of

_LINK = re.compile(r"(?im)^[ \t]*\d+[ \t]+\d+[ \t]+[\d.]+[kmgt]?i?b(?:ps|/s)[ \t]")


class _Link(NamedTuple):
    a: int
    b: int
    bandwidth: float
    latency: float

    @property
    def speed(self) -> tuple[float, float]:
        return self.bandwidth, self.latency


class Ns3Network(NamedTuple):
    levels: list[dict[str, Any]]
    notes: list[str]


def is_ns3(text: str) -> bool:
    return bool(_LINK.search(text))


def read_ns3(text: str, name: str) -> Ns3Network:
    """Raises `InputError` for a damaged file, and for a network that no levels here describe."""
    notes: list[str] = []
    n_ranks, links = _parse(text, name, notes)
    with located(name):
        if all(link.b < n_ranks for link in links):
            levels = [_direct_level(n_ranks, links)]
        else:
            levels = _switched_levels(n_ranks, links, notes)
    return Ns3Network([{"name": f"dim{k}"} | level for k, level in enumerate(levels)], notes)


def _parse(text: str, name: str, notes: list[str]) -> tuple[int, list[_Link]]:
    """The count of ranks, and the links. Nodes are numbered anew, ranks first, and `a` is the lower end."""
    # ns-3 reads only as many links as it is told, so a line of words is a remark.
    rows = [
        (k, line.split()) for k, line in enumerate(text.splitlines(), 1) if re.match(r"\s*\d+(\s|$)", line)
    ]
    line, counts = rows.pop(0)
    with located(f"{name}:{line}"):
        if len(counts) not in (3, 6):
            raise InputError("the first line must count the nodes, the switches and the links, as in 9 1 8.")
        n_nodes, *others = (read_whole(count, "a count", 0, 4 * MAX_RANKS) for count in counts[:5])
        n_switches, n_links = sum(others[-3:-1]), others[-1]
    switches: set[int] = set()
    while rows and len(switches) < n_switches and all(map(str.isdigit, rows[0][1])):
        line, cells = rows.pop(0)
        with located(f"{name}:{line}"):
            switches |= {read_whole(cell, "a switch", 0, n_nodes - 1) for cell in cells}
    if (len(switches), len(rows)) != (n_switches, n_links):
        raise InputError(
            f"{name}: its first line counts {n_switches:,} switches and {n_links:,} links, but it lists "
            f"{len(switches):,} and {len(rows):,}."
        )
    number = {node: k for k, node in enumerate(sorted(range(n_nodes), key=switches.__contains__))}
    links, is_lossy = [], False
    for line, cells in rows:
        with located(f"{name}:{line}"):
            if len(cells) != 5:
                raise InputError(
                    f'the link is "{excerpt(" ".join(cells))}". Write it as 0 8 200Gbps 0.001ms 0.'
                )
            a, b = sorted(number[read_whole(cell, "a node", 0, n_nodes - 1)] for cell in cells[:2])
            if a == b:
                raise InputError("the link joins a node to itself.")
            link = _Link(
                a,
                b,
                read_quantity(cells[2], BANDWIDTH, "the rate"),
                read_quantity(cells[3], TIME, "the delay"),
            )
            A_FACTOR.check(link.bandwidth, "the rate")
            A_TIME.check(link.latency, "the delay")
            is_lossy |= read_quantity(cells[4], NUMBER, "the error rate") > 0
        links.append(link)
    if is_lossy:
        notes.append("the links' error rates are not modelled.")
    if alone := set(range(n_nodes - n_switches)).difference(*((link.a, link.b) for link in links)):
        raise InputError(f"{name}: rank {min(alone)} has no link.")
    return n_nodes - n_switches, _merged(links)


def _merged(links: list[_Link]) -> list[_Link]:
    """Links between the same two nodes count as one, with the sum of their rates."""
    by_ends: dict[tuple[int, int], _Link] = {}
    for link in links:
        known = by_ends.get((link.a, link.b))
        by_ends[link.a, link.b] = link._replace(bandwidth=link.bandwidth + known.bandwidth) if known else link
    return list(by_ends.values())


def _direct_level(n_ranks: int, links: list[_Link]) -> dict[str, Any]:
    is_full = len(links) == n_ranks * (n_ranks - 1) // 2
    entries = {f"from: {link.a}, to: {link.b}": link for link in links}
    return _level("full" if is_full else "graph", [n_ranks], entries, lists_all=not is_full)


def _switched_levels(n_ranks: int, links: list[_Link], notes: list[str]) -> list[dict[str, Any]]:
    """A fabric, and below it perhaps a switch in each server."""
    if any(link.b < n_ranks for link in links):
        raise _unknown("some ranks are linked to each other, and some to switches")
    links = _with_twins_merged(n_ranks, links)
    edge, core = [link for link in links if link.a < n_ranks], [link for link in links if link.a >= n_ranks]
    if len(edge) == n_ranks:
        return [_fabric(n_ranks, 1, edge, core, notes)]

    servers = _server_switches(edge, core)
    inner = [link for link in edge if link.b in servers]
    outer = [link for link in edge if link.b not in servers]
    if any(sorted(link.a for link in side) != list(range(n_ranks)) for side in (inner, outer)):
        raise _unknown("a rank must have one link to a switch, or one in its server and one to the fabric")
    size = _one_of(Counter(link.b for link in inner).values(), "the servers differ in size")
    _one_of((link.speed for link in inner), "the links in the servers differ")
    return [_level("switch", [size], {"": inner[0]}), _fabric(n_ranks, size, outer, core, notes)]


def _server_switches(edge: list[_Link], core: list[_Link]) -> set[int]:
    """The fastest of the switches that have a run of ranks, and no link to another switch."""
    downlinks, in_core = defaultdict(list), {end for link in core for end in (link.a, link.b)}
    for link in sorted(edge):
        downlinks[link.b].append(link)
    rates = {
        switch: max(link.bandwidth for link in down)
        for switch, down in downlinks.items()
        if switch not in in_core and down[-1].a - down[0].a + 1 == len(down)
    }
    fastest = max(rates.values(), default=0)
    return {switch for switch, rate in rates.items() if rate == fastest}


def _with_twins_merged(n_ranks: int, links: list[_Link]) -> list[_Link]:
    """Switches with the same links to the same ranks, such as a rack's two, count as one."""
    downlinks = defaultdict(list)
    for link in sorted(links):
        if link.a < n_ranks:
            downlinks[link.b].append((link.a, link.speed))
    first_with: dict[tuple[object, ...], int] = {}
    twin = {switch: first_with.setdefault(tuple(down), switch) for switch, down in downlinks.items()}
    moved = []
    for link in links:
        a, b = sorted(twin.get(end, end) for end in (link.a, link.b))
        if a != b:
            moved.append(link._replace(a=a, b=b))
    return _merged(moved)


def _fabric(
    n_ranks: int, n_rails: int, edge: list[_Link], core: list[_Link], notes: list[str]
) -> dict[str, Any]:
    """A switch or a fat tree, whose members are runs of `n_rails` ranks. Each rank has one link of `edge`."""
    n_members, leaf_of = n_ranks // n_rails, np.array([link.b for link in sorted(edge)])
    entries = {
        f"from: {link.a // n_rails}, to: switch"
        + (f", rail: {link.a % n_rails}" if n_rails > 1 else ""): link
        for link in edge
    }
    leaves = set(leaf_of.tolist())
    if len(leaves) == 1:
        return _level("switch", [n_members], entries)
    if len(set(zip(leaf_of.tolist(), np.arange(n_ranks) % n_rails, strict=True))) > len(leaves):
        notes.append(
            "a leaf switch serves several ranks of a server. Here each of them has a rail of its own, with "
            "an equal part of the leaf's uplinks, so messages between rails cross the spine."
        )
    shape = [_run_length(leaf_of.reshape(n_members, n_rails), "the leaf switches")]
    if shape[0] == n_members and not core:
        return _level("switch", [n_members], entries)

    if len(core) == 1 and {core[0].a, core[0].b} == leaves:
        notes.append(
            "the two switches are joined through a spine, so messages between them pay one more delay."
        )
        core = [core[0]._replace(a=leaf, b=max(leaves) + 1) for leaf in leaves]
    uplinks = [link for link in core if link.a in leaves or link.b in leaves]
    spines = {end for link in uplinks for end in (link.a, link.b)} - leaves
    top = [link for link in core if link.a not in leaves and link.b not in leaves]
    if any({link.a, link.b} <= leaves for link in uplinks) or any(len({t.a, t.b} & spines) != 1 for t in top):
        raise _unknown("its switches are not in two or three tiers")
    reach = _parts(leaf_of, core).reshape(n_members, n_rails)
    if (reach != reach[0]).any():
        raise _unknown("its switches do not join all the ranks")
    level = _level("fat_tree", [], entries)
    usual = Counter(link.bandwidth for link in edge).most_common(1)[0][0]
    offered = [usual * n_ranks, _total_rate(uplinks, leaves)]
    pod_of = _parts(leaf_of, uplinks).reshape(n_members, n_rails)
    if (pod_of != pod_of[0]).any():
        shape.append(_run_length(pod_of, "the pods") // shape[0])
        offered.append(sum(link.bandwidth for link in top))
    ratios = [
        read(f"{max(1, min(offered[: k + 1]) / offered[k + 1]):.6g}", "the rates into a tier, over those out")
        for k in range(len(shape))
    ]
    shape.append(n_members // int(np.prod(shape)))
    level["shape"] = read("x".join(map(str, shape)), "the ranks under each tier of switches")
    level["oversubscription"] = ratios if len(ratios) > 1 else ratios[0]
    if n_rails > 1 and not reach.any():
        level["spine"] = read("shared", "the rails meet at the spine")
    if {link.latency for link in core} - {link.latency for link in edge}:
        notes.append("links between switches take the delay of the ranks' links, not their own.")
    return level


def _level(
    topology: str, shape: list[int], links: dict[str, _Link], lists_all: bool = False
) -> dict[str, Any]:
    """`links` are by their ends, as an entry of a level's `links` has them. The commonest sets the level."""
    bandwidth, latency = usual = Counter(link.speed for link in links.values()).most_common(1)[0][0]
    level: dict[str, Any] = {
        "topology": read(topology, "where the links lead"),
        "shape": read("x".join(map(str, shape)), "the nodes that are no switches"),
        "bandwidth": read(_rate(bandwidth), "the rate of most links"),
        "latency": read(_delay(latency), "the delay of most links"),
    }
    entries = [
        read(f"{{{ends}, bandwidth: {_rate(link.bandwidth)}, latency: {_delay(link.latency)}}}", "a link")
        for ends, link in links.items()
        if lists_all or link.speed != usual
    ]
    return level | {"links": entries} if entries else level


def _parts(nodes: np.ndarray, links: list[_Link]) -> np.ndarray:
    """For each of some nodes, the number of the part that the links join it to."""
    a, b = np.array([(link.a, link.b) for link in links], int).reshape(-1, 2).T
    part = parts_of(int(max(nodes.max(), b.max(initial=0))) + 1, a, b)
    return np.unique(part[nodes], return_inverse=True)[1]


def _run_length(switch_of: np.ndarray, what: str) -> int:
    """How many members are under each switch, given the switch of each member on each rail."""
    lengths = []
    for on_rail in switch_of.T:
        starts = np.flatnonzero(np.diff(on_rail, prepend=-1, append=-1))
        if len(starts) - 1 != len(set(on_rail.tolist())):
            raise _unknown(f"{what} do not serve consecutive ranks")
        lengths += np.diff(starts).tolist()
    return _one_of(lengths, f"{what} differ in their ranks")


def _total_rate(uplinks: list[_Link], leaves: set[int]) -> float:
    rates = dict.fromkeys(leaves, 0.0)
    for link in uplinks:
        rates[link.a if link.a in leaves else link.b] += link.bandwidth
    return len(rates) * _one_of(rates.values(), "the leaf switches differ in their uplinks")


def _one_of(values: Iterable[Any], difference: str) -> Any:
    first, *others = set(values)
    if others:
        raise _unknown(difference)
    return first


def _unknown(reason: str) -> InputError:
    return InputError(f"no levels here describe this network: {reason}. Write the nearest machine by hand.")


def _rate(bandwidth: float) -> str:
    return f"{bandwidth * 8e-9:.12g} Gb/s"


def _delay(latency: float) -> str:
    return f"{latency * 1e9:.12g} ns"
