"""`jevstyle download`: fetch and verify a model without loading it, or list the releases."""

import argparse

from jevstyle._api.load import download
from jevstyle._cli.options import add_file_arguments
from jevstyle._files.pins import RELEASES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        metavar="NAME",
        help=f"org/name, {', '.join(RELEASES)}, or a folder to verify; without one, list releases",
    )
    add_file_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.model is None:
        _list_releases()
    else:
        print(download(**vars(arguments)))
    return 0


def _list_releases() -> None:
    print(f"{'name':<9}{'backend':<9}{'commit':<10}repository")
    for name, builds in RELEASES.items():
        for backend, build in builds.items():
            print(
                f"{name:<9}{backend:<9}{build.repository.revision[:8]:<10}{build.repository.name}"
            )
