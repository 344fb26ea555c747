"""What `evaluate` and `calibrate` share: their flags, and checks that come before the long run."""

import argparse

from _pinrun.checks import require_float, require_int, require_path
from _pinrun.errors import file_access
from _pinrun.rows.output import check_output


def add_label_arguments(parser: argparse.ArgumentParser, *, confidence_of: str) -> None:
    add = parser.add_argument
    add("labels", metavar="LABELS", help="labelled requests as JSON Lines; - for standard input")
    add("--confidence", type=float, default=0.95, metavar="P", help=f"of {confidence_of} (0.95)")
    add("--seed", type=int, default=0, metavar="N", help="seeds the random draws (0)")


def check_label_arguments(arguments: argparse.Namespace) -> None:
    require_float("--confidence", arguments.confidence, above=0, below=1)
    require_int("--seed", arguments.seed)
    labels = require_path("LABELS", arguments.labels)
    if arguments.labels != "-":
        with file_access("read", labels):
            labels.stat()
    check_output(arguments.out, [labels])
