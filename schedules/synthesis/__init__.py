"""`synthesized`: schedules that are searched for on the links at hand.

`channels` and `link_sharing` choose the pairs of ranks that talk, and their bandwidths. `trees` (with
`packing` and `greedy`) finds the messages of the tree collectives, and `routing` those of an all-to-all.
`messages` turns either into a schedule.
"""

from schedules.synthesis.algorithm import SYNTHESIZED

__all__ = ["SYNTHESIZED"]
