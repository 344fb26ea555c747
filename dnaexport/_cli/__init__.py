"""The `dnaexport` and `dnaexport-serve` commands."""

import os
import shlex
import sys
from collections.abc import Sequence

from _pinrun.command import run_command
from dnaexport._cli.arguments import SERVE_FLAGS, build_parser, build_serve_parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    return run_command("dnaexport", lambda: arguments.run(arguments))


def serve(argv: Sequence[str] | None = None) -> int:
    """`dnaexport serve` as one executable, for a program that starts the C runtime by its path.

    Such a program passes no flags, so they can also come from the environment.
    """
    parser = build_serve_parser()
    try:
        presets = shlex.split(os.environ.get(SERVE_FLAGS, ""))
    except ValueError as error:
        parser.error(f"{SERVE_FLAGS} is not a list of flags: {error}")
    arguments = parser.parse_args([*presets, *(sys.argv[1:] if argv is None else argv)])
    return run_command(parser.prog, lambda: arguments.run(arguments))
