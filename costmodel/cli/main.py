"""The entry point: finds the commands, and turns errors into one line and an exit status."""

from __future__ import annotations

import gc
import importlib
import io
import os
import pkgutil
import signal
import sys
import warnings
from contextlib import suppress
from typing import Annotated, Any, NoReturn

import typer

from costmodel.cli import subcommands
from costmodel.cli.subcommands.sweep import SweepCommand
from costmodel.cli.terminal import say
from schedules.errors import InputError

BAD_INPUT = 2  # Also for an output that cannot be written, and a job too large for the memory.
INTERRUPTED = 130
_UsageError: Any = typer.BadParameter.__base__  # Typer gives the class no public name.


def build_app() -> typer.Typer:
    """The application, with a command for each module of `costmodel.cli.subcommands`."""
    app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})

    @app.callback()
    def costmodel(
        version: Annotated[
            bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
        ] = False,
    ) -> None:
        """Price collective communication on machines that may not exist yet."""

    for module in pkgutil.iter_modules(subcommands.__path__):
        run = importlib.import_module(f"{subcommands.__name__}.{module.name}").run
        app.command(module.name, cls=SweepCommand if module.name == "sweep" else None)(run)
    return app


def main() -> NoReturn:
    """Run the command line. Bad input exits with 2 and a failed check with 1."""
    gc.set_threshold(200_000)  # Collecting as often as usual slows the import of numba and pandas.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads would only spin, one on each core.
    _prepare_streams()
    warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
    stop = _Stop()
    status, message = 0, ""
    try:
        status = _run(sys.argv[1:] or ["--help"])
        sys.stdout.flush()
    except BaseException as error:
        # A library may turn Ctrl-C into another error, such as a failed import.
        status, message = (stop.status, "interrupted") if stop.status else _outcome(error)
        try:
            sys.stdout.flush()
        except OSError:  # Python would flush again as it exits, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    stop.ignore()
    if message:
        _say(message)
    gc.freeze()  # Otherwise exiting walks every object that numba and pandas made.
    sys.exit(status)


def _run(arguments: list[str]) -> int:
    """Bypasses typer's main loop, so that `_outcome` reports Ctrl-C, closed pipes and bad usage."""
    command = typer.main.get_command(build_app())
    try:
        with command.make_context("costmodel", arguments) as context:
            command.invoke(context)
    except typer.Exit as done:
        return done.exit_code
    return 0


def _outcome(error: BaseException) -> tuple[int, str]:
    """The status and message for an error that users can meet. Any other is a bug, and is raised again."""
    if isinstance(error, InputError):
        return BAD_INPUT, f"error: {error}"
    if isinstance(error, _UsageError):
        command = error.ctx.command_path if error.ctx else "costmodel"
        return BAD_INPUT, f"error: {' '.join(error.format_message().split())} (See {command} --help.)"
    if isinstance(error, BrokenPipeError):
        return 0, ""
    if isinstance(error, KeyboardInterrupt | typer.Abort):
        return INTERRUPTED, "interrupted"
    if isinstance(error, MemoryError):
        return BAD_INPUT, "error: out of memory. Use fewer points or ranks, or keep only the best with --top."
    if isinstance(error, OSError):
        location = error.filename or "the output cannot be written"
        return BAD_INPUT, f"error: {location}: {error.strerror or error}."
    raise error


class _Stop:
    """Makes Ctrl-C and `kill` unwind the stack, so that temporary files go. `status` is 0 until then."""

    def __init__(self) -> None:
        self.status = 0
        self._signals = [s for s in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(s) != signal.SIG_IGN]
        for number in self._signals:
            signal.signal(number, self._raise)
        sys.unraisablehook = self._exit_if_stopped

    def ignore(self) -> None:
        for number in self._signals:
            signal.signal(number, signal.SIG_IGN)

    def _raise(self, number: int, _frame: object) -> None:
        self.status = 128 + number
        raise KeyboardInterrupt

    def _exit_if_stopped(self, unraisable: Any) -> None:
        """In a callback from LLVM, or a finalizer, the exception cannot unwind and would be lost."""
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            _say("interrupted")
            os._exit(self.status or INTERRUPTED)
        if not self.status:
            sys.__unraisablehook__(unraisable)


def _prepare_streams() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # Closed by the caller.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"costmodel {version('collective-costmodel')}")
        raise typer.Exit


def _say(message: str) -> None:
    with suppress(OSError):
        say(*message.split("\n"))
