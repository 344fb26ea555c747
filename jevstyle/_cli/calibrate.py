"""`jevstyle calibrate`."""

import argparse
import sys

from _pinrun.command import BAD_USAGE, tell
from _pinrun.rows.output import is_standard_output, write_document
from jevstyle._cli.labels import (
    add_budget_arguments,
    add_label_arguments,
    budget_request,
    has_model,
    rows_and_model,
    run_of,
)
from jevstyle._cli.options import add_model_arguments
from jevstyle._tasks.calibrate import calibrate_labelled
from jevstyle._tasks.certify import calibration_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_label_arguments(parser, confidence_of="the budget")
    add_budget_arguments(parser)
    pooled = "one budget over all questions together, which then applies to any question"
    parser.add_argument("--pooled", action="store_true", help=pooled)
    add_model_arguments(parser, calibrates=True)


def run(arguments: argparse.Namespace) -> int:
    request = budget_request(arguments, pooled=arguments.pooled)
    if not request.is_bounded:
        tell("jevstyle calibrate: error: give a budget: --max-error, --max-miss or both")
        return BAD_USAGE
    if has_model(arguments):
        with rows_and_model(arguments) as (labelled, model):
            found = calibrate_labelled(model, labelled, request, sys.stderr.isatty())
    else:
        found = calibration_of(run_of(arguments), request)
    if not is_standard_output(arguments.out):
        found.save(arguments.out)
    write_document(found.to_dict(), None)
    tell(str(found))
    return 0
