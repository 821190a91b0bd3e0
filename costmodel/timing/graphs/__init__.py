"""The time of a pipeline or a task graph, from the times of its operations.

`model` prices each operation on its own, which gives its `measures`. A timer then puts those together:

- `pipelines` adds up each stage's blocks in `stages`, and has `walk` follow the table of passes.
- `tasks` runs a task graph in the solver, with each collective as one flow over the links in its `footprint`.
"""
