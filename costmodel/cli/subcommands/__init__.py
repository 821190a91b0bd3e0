"""A module per command, each with a `run` function.

A module may also have a `Command`, the typer class that reads its arguments.
Every module here is imported for `--help`, so each imports the library inside `run`.
"""
