"""The entry point: finds the commands, and turns errors into one line and an exit status."""

from __future__ import annotations

import importlib
import os
import pkgutil
import sys
import warnings

import typer

from costmodel.cli import commands
from schedules.errors import InputError

BAD_INPUT = 2
INTERRUPTED = 130


def build_app() -> typer.Typer:
    """The application, with a command for each module of `costmodel.cli.commands`."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def costmodel() -> None:
        """Price collective communication on machines that may not exist yet."""

    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(importlib.import_module(f"{commands.__name__}.{module.name}").run)
    return app


def main() -> None:
    """Run the command line. Bad input exits with 2 and a failed check with 1."""
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        build_app()(prog_name="costmodel")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(INTERRUPTED)
