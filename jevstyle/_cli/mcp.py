"""`jevstyle mcp`."""

import argparse

from _pinrun.errors import needs_extra
from jevstyle._cli.options import add_model_arguments, open_model

with needs_extra("mcp"):
    from jevstyle._server.service import MAX_REQUEST_TOKENS, Service
    from jevstyle._server.tools import create_server


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    with open_model(arguments) as model:
        create_server(Service(model, MAX_REQUEST_TOKENS)).run("stdio")
    return 0
