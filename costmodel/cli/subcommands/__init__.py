"""A module per command, each with a `run` function.

Every module here is imported for `--help`, so each imports the library inside `run`.
"""
