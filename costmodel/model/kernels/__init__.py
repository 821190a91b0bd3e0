"""Running arithmetic over many points: a tape of instructions, the kernels that play it, and threads."""
