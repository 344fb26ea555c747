"""The command line: `verify`, `predict`, `evaluate`, `list` and `download`."""

from collections.abc import Sequence
from functools import partial

from _pinrun.command import run_command
from bio2nl_runtime._cli.arguments import PROGRAM, parse_arguments
from bio2nl_runtime._cli.evaluate import evaluate_models
from bio2nl_runtime._cli.predict import predict
from bio2nl_runtime._cli.releases import download_models, list_models, verify

_COMMANDS = {
    "verify": verify,
    "predict": predict,
    "evaluate": evaluate_models,
    "list": list_models,
    "download": download_models,
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    return run_command(PROGRAM, partial(_COMMANDS[arguments.command], arguments))
