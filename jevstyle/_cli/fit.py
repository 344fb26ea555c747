"""`jevstyle fit`."""

import argparse
import sys

from _pinrun.rows.output import is_standard_output, write_document
from jevstyle._cli.labels import add_label_arguments, check_calibration_arguments, rows_and_model
from jevstyle._cli.options import add_model_arguments
from jevstyle._tasks.fit import fit_labelled
from jevstyle._tasks.intervals import Intervals


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_label_arguments(parser, confidence_of="the promise and the intervals", saved=False)
    add = parser.add_argument
    budget = "the share of each question's accepted answers that may be wrong (default: accept all)"
    add("--max-error", type=float, metavar="SHARE", help=budget)
    add("--out", required=True, metavar="FILE", help="the calibration file, for --calibration")
    add_model_arguments(parser, calibrates=True)


def run(arguments: argparse.Namespace) -> int:
    check_calibration_arguments(arguments)
    intervals = Intervals(arguments.confidence, arguments.seed)
    with rows_and_model(arguments) as (labelled, model):
        found = fit_labelled(model, labelled, arguments.max_error, intervals, sys.stderr.isatty())
    write_document(found.to_dict(), arguments.out)
    if not is_standard_output(arguments.out):
        print(found)
    return 0
