"""A decoder-only model, as layers made of a few kinds of block.

`block` declares what a block knows, and `attention`, `recurrent` and `mlp` have the kinds. `model` stacks
them. A model is written `inline`, or read from a Hugging Face `config` by its entry in `families`.
"""

from costmodel.studies.architecture.model import Architecture

__all__ = ["Architecture"]
