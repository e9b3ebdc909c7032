"""The command line: arguments, progress, messages and exit codes."""

import sys
from collections.abc import Sequence
from typing import Any

import typer

from bigcluster.cli.commands import app
from bigcluster.cli.messages import one_line_warnings, respell, tell
from bigcluster.cli.signals import stop_on_signals
from bigcluster.errors import InputError

MISTAKE = 2


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    group: Any = typer.main.get_command(app)
    flags = {option.name: option.opts[0] for command in group.commands.values() for option in command.params}

    def spell(message: str) -> str:
        return respell(message, flags, arguments)

    with stop_on_signals() as received, one_line_warnings(spell):
        try:
            return group.main(arguments or ["--help"], "bigcluster", standalone_mode=False) or 0
        except BaseException as error:
            # An interrupted import or compiler may turn the interrupt into an error of its own.
            if received:
                tell(f"Stopped by {received[0].name}.")
                return 128 + received[0]
            if isinstance(error, typer.TyperException):
                tell(f"error: {error.format_message()}")
            elif isinstance(error, InputError):
                tell(f"error: {spell(str(error))}")
            else:
                raise
            return MISTAKE
