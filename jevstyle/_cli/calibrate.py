"""`jevstyle calibrate`."""

import argparse

from _pinrun.errors import InputError
from _pinrun.rows.output import is_standard_output, write_document
from jevstyle._cli.labels import add_label_arguments, check_calibration_arguments, run_of
from jevstyle._cli.options import add_model_arguments
from jevstyle._tasks.calibrate import calibration_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_label_arguments(parser, confidence_of="the promise")
    add = parser.add_argument
    budget = "the share of accepted answers that may be wrong, such as 0.01"
    add("--max-error", type=float, required=True, metavar="SHARE", help=budget)
    add("--out", required=True, metavar="FILE", help="the calibration file; it is printed as well")
    add_model_arguments(parser, calibrates=True)
    # Released flags, known only so that a refusal can say why.
    add("--calibration", help=argparse.SUPPRESS)
    add("--temperature", type=float, help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> int:
    check_calibration_arguments(arguments)
    if arguments.temperature is not None or arguments.calibration is not None:
        raise InputError(
            "calibrate finds its own temperature; drop --temperature and --calibration"
        )
    promise = arguments.max_error, arguments.confidence, arguments.seed
    calibration = calibration_of(run_of(arguments), *promise)
    if not is_standard_output(arguments.out):
        calibration.save(arguments.out)
    write_document(calibration.to_dict(), None)
    return 0
