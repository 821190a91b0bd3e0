"""Reading `NCCL_DEBUG=INFO` output, from text to a workload that can be priced.

| step | modules |
|---|---|
| Text to blocks of whole lines | `columns`, `interleaving` |
| Lines to members of communicators, with their calls | `scanner`, `messages`, `setups`, `tally`, `history` |
| Members to communicators, and the calls on which they disagree | `matching`, `mismatches` |
| Communicators to a study | `calls`, `placement`, `workload` |

`job.read_logs` runs the first three. `formats` has the patterns of NCCL's lines, and `records` the results.
"""
