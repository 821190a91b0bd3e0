"""Arithmetic over many points: a tape of instructions, its derivatives, and the kernels that run it."""
