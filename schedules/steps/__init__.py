"""The schedule format: a table of steps.

An algorithm writes to a `builder.Builder`, which keeps each call as a `batch.Batch` in a `table.StepTable`.
`placing.Placement` puts groups' tables on a machine's ranks. Both are `compact.CompactSchedule`s, and expand
to a `schedule.Schedule`, which has a row for each step.
"""
