"""The `dnaexport` command."""

from collections.abc import Sequence

from _pinrun.command import run_command
from dnaexport._cli.arguments import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    return run_command("dnaexport", lambda: arguments.run(arguments))
