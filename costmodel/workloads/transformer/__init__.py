"""A transformer's work as a program.

`layer` describes one layer for any batch of tokens. For a `layout`, `layer_passes` writes a layer's passes
as `blocks`, and `training` arranges those into a step, with a schedule from `pipelines`. `placement` says
which ranks of the machine run it, and `memory` counts what they hold. `sizing` finds a machine that is large
enough, and `design` puts the step on it.
"""
