"""The command line: arguments, progress, messages and exit codes."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import typer

from bigcluster.cli.commands import app
from bigcluster.cli.messages import one_line_warnings, respell, tell, without_secrets
from bigcluster.cli.signals import stop_on_signals
from bigcluster.errors import InputError

MISTAKE, SIGNALLED = 2, 128


def main() -> NoReturn:
    # The libraries make many lasting objects, which the collector would scan at start-up and again at exit.
    gc.set_threshold(50_000)
    code = run_command(sys.argv[1:])
    if code > SIGNALLED:
        # All is cleaned up, but Python would wait for ever for a thread pool interrupted while it grew.
        os._exit(code)
    gc.freeze()
    sys.exit(code)


def run_command(arguments: Sequence[str]) -> int:
    """Run one command and return its exit code."""
    group: Any = typer.main.get_command(app)
    flags = {option.name: option.opts[0] for command in group.commands.values() for option in command.params}

    def spell(message: str) -> str:
        return respell(message, flags, arguments)

    with stop_on_signals() as received, one_line_warnings(spell):
        try:
            code = group.main(arguments or ["--help"], "bigcluster", standalone_mode=False) or 0
        except typer.TyperException as error:
            tell(f"error: {without_secrets(error.format_message())}")
            return MISTAKE
        except InputError as error:
            tell(f"error: {spell(str(error))}")
            return MISTAKE
        except BaseException:
            # An interrupted import or compiler may turn the interrupt into an error of its own.
            if not received:
                raise
            code = 1
        if code and received:
            tell(f"Stopped by {received[0].name}.")
            return SIGNALLED + received[0]
        return code
