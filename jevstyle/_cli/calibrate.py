"""`jevstyle calibrate`."""

import argparse
import sys

from _pinrun.checks import require_float
from _pinrun.errors import InputError
from _pinrun.strict_json import dump_json
from jevstyle._cli.labels import add_label_arguments, check_label_arguments
from jevstyle._cli.options import add_model_arguments, open_model
from jevstyle._tasks.calibrate import calibrate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_label_arguments(parser, confidence_of="the promise")
    add = parser.add_argument
    budget = "the share of accepted answers that may be wrong, such as 0.01"
    add("--max-error", type=float, required=True, metavar="SHARE", help=budget)
    add("--out", required=True, metavar="FILE", help="the calibration file; it is printed as well")
    add_model_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    check_label_arguments(arguments)
    require_float("--max-error", arguments.max_error, above=0, below=1)
    if arguments.temperature is not None or arguments.calibration is not None:
        raise InputError("calibrate fits its own temperature; drop --temperature and --calibration")
    with open_model(arguments) as model:
        calibration = calibrate(
            model,
            arguments.labels,
            max_error=arguments.max_error,
            confidence=arguments.confidence,
            seed=arguments.seed,
            progress=sys.stderr.isatty(),
        )
    if arguments.out != "-":
        calibration.save(arguments.out)
    print(dump_json(calibration.to_dict(), indent=2))
    return 0
