"""What an editor says about a key. Those of a study's structure are in `studies.settings`."""

from costmodel.studies.settings import STRUCTURAL
from costmodel.studies.work import ROUTING

_FORMAT = "the version of the file format"

MACHINE = {
    "format": _FORMAT,
    "extends": "a preset or a machine file, of which this one states only its changes",
    "figures": "where the machine's numbers come from, for people to read",
    "calibration": "what costmodel calibrate fitted the machine to",
    "levels": "the networks, innermost first",
    "memories": "each rank's memories, by name",
    "host": "the link to the host",
    "library": "the collective library, such as NCCL, whose choices auto follows",
    "compute": "how near a model's kernels come to the data sheet",
    "protocols": "the library's protocols, by name, as changes to latencies and bandwidths",
    "auto": "all that algorithm: auto may try, on a machine without a library",
    "home": "the memory where inputs and results live",
    "slots": "the messages that a channel may hold unread; unlimited by default",
    "reduce_bandwidth": "the bytes that a rank adds in a second; reductions are free by default",
    "launch_latency": "paid once for each collective",
    "step_latency": "paid once for each message",
    "send_overhead": "how long each message holds the lane that sends it",
    "compute_rate": "the operations that a rank does in a second; arithmetic is free by default",
    "reduce_energy": "the energy of adding",
    "compute_energy": "the energy of one operation",
    "idle_power": "what each rank draws for the whole time",
}
LEVEL = {
    "name": "it starts the names of the level's settings, as in node.bandwidth",
    "topology": "how the members are linked",
    "shape": "the members along each axis, such as 8 or 4x4",
    "bandwidth": "of one link, in each direction",
    "latency": "for each link that a message crosses",
    "rails": "the copies of this network; by default each inner rank has one",
    "links": "single links that have a bandwidth or a latency of their own, or have failed",
    "failed": "the members that have failed",
    "in_network": "true if the network can reduce and multicast, or a list of the types that it reduces",
    "oversubscription": "of the uplinks, such as 2 or 2:1; a list of two for a fat tree of three tiers",
    "spine": "whether a fat tree's rails share their spine switches",
    "radix": "the ports of each switch of a fat tree",
    "routing": "whether a fat tree sprays its messages, the default, or hashes each flow onto one path",
    "queue_pairs": "with routing: ecmp, the flows that a message is cut into",
    "seed": "with routing: ecmp, the seed of the hash",
    "energy": "for the bytes that cross one link",
}
MEMORY = {
    "bandwidth": "for loads and stores",
    "latency": "for each access",
    "slot_bandwidth": "for writing and reading receive slots; the bandwidth by default",
    "capacity": "of one copy; unlimited by default",
    "reserved": "the part of the capacity that cannot be used",
    "per": "the level with one copy in each member; the innermost by default",
    "shared": "whether the accesses to one copy share its bandwidth",
}
STUDY = {
    **STRUCTURAL,
    **ROUTING,
    "format": _FORMAT,
    "size": "the larger of one rank's input and output, as in nccl-tests; 64 KB is 64,000 bytes",
    "n_elem": "the size in elements, in place of size",
    "sweep": "the axes of the grid: a list or a range for each setting or variable",
    "points": "a table of points: a CSV file, or a list of values for each column",
    "samples": "draw this many points from the ranges, in place of their grid",
    "let": "variables of your own, as numbers or expressions",
    "metrics": "further columns, as expressions of the settings and results",
    "constraints": "conditions, such as time_s <= 10 ms; a point that fails one is infeasible",
    "columns": "the table's columns: a list of names, or an expression for each title",
    "plot": "what the picture shows",
    "objectives": "what a search minimizes or maximizes, such as time_s or max busbw_GBps",
    "uncertain": "how far each setting may be off, such as {node.latency: 30%}",
    "tensors": "the tensors of a program, by name",
    "program": "steps to run in place of one collective",
    "serving": "a deployment that serves a model, in place of one collective",
    "training": "a training step to run in place of one collective",
}
