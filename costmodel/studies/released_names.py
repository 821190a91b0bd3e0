"""The names of the first release. No study may take one for its own, and none is ever added here."""

from __future__ import annotations

from costmodel.machines import Machine

_PLAIN = """
    machine collective algorithm protocol dtype buffer_kind chunks root over concurrent groups ranks nodes
    members split mapping late traffic max_messages size n_elem home slots reduce_bandwidth launch_latency
    step_latency compute_rate n_ranks n_nodes itemsize time_s algbw_gbps busbw_gbps bottleneck contended
    feasible reason chosen chosen_protocol extrapolated
"""
_OF_A_LEVEL = (
    "bandwidth latency oversubscription ramp topology shape rails links in_network size count n_links"
)
_OF_A_MEMORY = "bandwidth latency slot_bandwidth capacity reserved per shared"


def released_names(machine: Machine) -> set[str]:
    """Its settings, counts and results, apart from those under `late.` and `groups.`."""
    levels = [level.name for level in machine.levels]
    of_a_protocol = "efficiency launch_latency step_latency"
    of_a_protocol += "".join(
        f" {level}.{key}" for level in levels for key in ("efficiency", "latency", "ramp")
    )
    families = (
        (levels, _OF_A_LEVEL),
        (machine.memories, _OF_A_MEMORY),
        (["host"] if machine.host else [], "bandwidth latency per"),
        (machine.protocols, of_a_protocol),
    )
    dotted = (f"{owner}.{key}" for owners, keys in families for owner in owners for key in keys.split())
    return {*_PLAIN.split(), *dotted}
