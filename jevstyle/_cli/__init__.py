"""The `jevstyle` command. With no subcommand it is the original runtime's command line."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from _pinrun.checks import suggestion
from _pinrun.command import Parser, run_command

# Each is a module here with `add_arguments(parser)` and `run(arguments) -> int`.
_SUBCOMMANDS = {
    "annotate": "ask the same questions of every row of a table",
    "serve": "answer /v1/systemone requests over HTTP",
    "evaluate": "measure accuracy and calibration on labelled rows",
    "calibrate": "fit a temperature, and a threshold that keeps errors within a budget",
    "fit": "learn from labelled rows, to answer their questions better",
    "mcp": "offer the model to an agent as MCP tools, on standard input and output",
    "download": "fetch and verify a release, so that it can be used offline",
    "selftest": "compare a release's answers with those that its author published",
}


def _parser(subcommand: str | None) -> argparse.ArgumentParser:
    if subcommand:
        summary = _SUBCOMMANDS[subcommand]
        return Parser(
            f"jevstyle {subcommand}",
            description=f"{summary[0].upper()}{summary[1:]}.",
        )
    lines = (f"  {name:<11}{summary}" for name, summary in _SUBCOMMANDS.items())
    return Parser(
        "jevstyle",
        usage="%(prog)s (--model NAME | --model-dir DIR) (--question TEXT | --jsonl FILE) [options]"
        "\n       %(prog)s SUBCOMMAND [options]",
        description="Answer one typed question about a state, or a file of them, in JSON.",
        epilog="\n".join(["subcommands, each with its own --help:", *lines]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    subcommand = words.pop(0) if words and words[0] in _SUBCOMMANDS else None

    def work() -> int:
        command = importlib.import_module(f"{__name__}.{subcommand or 'decide'}")
        parser = _parser(subcommand)
        command.add_arguments(parser)
        if not subcommand and words and not words[0].startswith("-"):
            parser.error(f"{words[0]!r} is no subcommand; {suggestion(words[0], _SUBCOMMANDS)}")
        status: int = command.run(parser.parse_args(words))
        return status

    return run_command("jevstyle", work)
