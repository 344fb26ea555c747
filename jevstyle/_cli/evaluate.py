"""`jevstyle evaluate`."""

import argparse

import attrs

from _pinrun.checks import StrPath
from _pinrun.command import BAD_USAGE, tell
from _pinrun.errors import InputError
from _pinrun.rows.output import is_standard_output, write_report
from _pinrun.stats.plots import check_plot
from _pinrun.strict_json import Json
from jevstyle._cli.labels import add_label_arguments, check_label_arguments, has_model, run_of
from jevstyle._cli.options import add_model_arguments
from jevstyle._pure.calibration import Calibration
from jevstyle._pure.predictions import Run
from jevstyle._tasks.compare import Comparison, compare
from jevstyle._tasks.evaluate import Evaluation
from jevstyle._tasks.intervals import Intervals
from jevstyle._tasks.labelled import NothingScoredError


@attrs.frozen
class _Compared:
    """The report of an evaluation, followed by its comparison with another run."""

    evaluation: Evaluation
    comparison: Comparison
    other: str

    def __str__(self) -> str:
        return f"{self.evaluation}\n\ncompared with {self.other}\n\n{self.comparison}"

    def to_dict(self) -> Json:
        return self.evaluation.to_dict() | {"comparison": self.comparison.to_dict()}

    def plot(self, path: StrPath, /) -> None:
        self.evaluation.plot(path)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_label_arguments(parser, confidence_of="the intervals")
    add = parser.add_argument
    add("--flips", action="store_true", help="also ask each choice with its options reversed")
    add("--out", metavar="FILE", help="write the figures as JSON; - puts them in the table's place")
    add("--plot", metavar="FILE", help="draw reliability, risk and confusion: .png, .svg or .pdf")
    add("--predictions", metavar="FILE", help="save each answer as JSON, for use without the model")
    add("--compare", metavar="FILE", help="the saved predictions of another run on the same rows")
    add_model_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    try:
        _evaluate(arguments)
    except NothingScoredError as error:
        tell(f"jevstyle: error: {error}")
        return BAD_USAGE
    return 0


def _evaluate(arguments: argparse.Namespace) -> None:
    if arguments.plot is not None:
        check_plot(arguments.plot)
    if arguments.predictions is not None and is_standard_output(arguments.predictions):
        raise InputError("--predictions needs a file, since the report goes to standard output")
    check_label_arguments(arguments)
    other = None if arguments.compare is None else Run.load(arguments.compare)
    found = run_of(arguments)
    if arguments.calibration is not None and not has_model(arguments):
        found = found.calibrated(Calibration.load(arguments.calibration))
    if arguments.predictions is not None:
        found.save(arguments.predictions)
    intervals = Intervals(arguments.confidence, arguments.seed)
    report: Evaluation | _Compared
    report = evaluation = Evaluation._of(found, intervals)
    try:
        if other is not None:
            comparison = compare(found.predictions, other.predictions, intervals)
            report = _Compared(evaluation, comparison, arguments.compare)
    finally:  # runs that cannot be compared do not cost the evaluation
        write_report(report, arguments.out, arguments.plot)
