"""From a schedule to the few paths that can be the longest. No number of a point is known here.

1. `compact` writes out the steps of one rank of each orbit of the machine's symmetry.
2. `messages` pairs sends with receives, and `flows` finds the links and memories that they use.
3. `sharing` counts the bytes on those, and `costs` gives each step's cost in `features`.
4. `graph` follows the timing rules, which makes `nodes`. It jumps over long `loops`.
5. `paths` keeps the paths that can be the longest. `corners` and `sampling` step in where they are too many.

`compiled` runs these in order, and asks `timing.contention` for a correction where links are shared.
"""
