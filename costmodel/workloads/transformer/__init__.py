"""A transformer's work as a program.

`layer` describes one layer for any batch of tokens. `training` arranges layers into a step for a `layout`,
with a schedule from `pipelines`. `memory` counts what a rank holds, and `design` puts the step on a machine.
"""
