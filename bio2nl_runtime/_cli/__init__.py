"""The command line: `verify`, `predict`, `evaluate` and `list`."""

from collections.abc import Sequence
from functools import partial

from _pinrun.command import run_command
from bio2nl_runtime._cli.arguments import PROGRAM, parse_arguments
from bio2nl_runtime._cli.commands import COMMANDS


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    return run_command(PROGRAM, partial(COMMANDS[arguments.command], arguments))
