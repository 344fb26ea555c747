"""`jevstyle evaluate`."""

import argparse
from typing import Self

import attrs

from _pinrun.checks import StrPath
from _pinrun.command import BAD_USAGE, tell
from _pinrun.errors import InputError
from _pinrun.rows.output import is_standard_output, write_report
from _pinrun.stats.plots import check_plot
from _pinrun.strict_json import Json
from jevstyle._cli.labels import add_label_arguments, check_label_arguments, has_model, run_of
from jevstyle._cli.options import add_model_arguments
from jevstyle._files.calibration import Calibration
from jevstyle._files.predictions import save_run
from jevstyle._tasks.compare import Comparison
from jevstyle._tasks.evaluate import Evaluation
from jevstyle._tasks.intervals import Intervals
from jevstyle._tasks.labelled import NothingScoredError

BUDGET_BROKEN = 4


@attrs.frozen
class _Compared:
    """The report of an evaluation, followed by its comparison with another run."""

    evaluation: Evaluation
    overall: Comparison
    questions: dict[str, Comparison]

    @classmethod
    def of(cls, evaluation: Evaluation, other: Evaluation, seed: int) -> Self:
        shared = (name for name in evaluation.questions if name in other.questions)
        by_name = {name: evaluation.compare(other, question=name, seed=seed) for name in shared}
        return cls(evaluation, evaluation.compare(other, seed=seed), by_name)

    def __str__(self) -> str:
        blocks = [("all questions", self.overall)] if len(self.questions) != 1 else []
        texts = (f"{title}: {found}" for title, found in [*blocks, *self.questions.items()])
        return "\n\n".join([str(self.evaluation), "compared with the other run", *texts])

    def to_dict(self) -> Json:
        by_name = {name: found.to_dict() for name, found in self.questions.items()}
        comparison: Json = {"overall": self.overall.to_dict(), "questions": by_name}
        return self.evaluation.to_dict() | {"comparison": comparison}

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
        evaluation = _evaluate(arguments)
    except NothingScoredError as error:
        tell(f"jevstyle: error: {error}")
        return BAD_USAGE
    if evaluation.budget_held is False:
        tell("jevstyle: the error budget is broken on these rows")
        return BUDGET_BROKEN
    return 0


def _evaluate(arguments: argparse.Namespace) -> Evaluation:
    if arguments.plot is not None:
        check_plot(arguments.plot)
    if arguments.predictions is not None and is_standard_output(arguments.predictions):
        raise InputError("--predictions needs a file, since the report goes to standard output")
    check_label_arguments(arguments)
    other = None if arguments.compare is None else Evaluation.load(arguments.compare)
    found = run_of(arguments)
    if arguments.calibration is not None and not has_model(arguments):
        found = found.calibrated(Calibration.load(arguments.calibration))
    if arguments.predictions is not None:
        save_run(found, arguments.predictions)
    intervals = Intervals(arguments.confidence, arguments.seed)
    report: Evaluation | _Compared
    report = evaluation = Evaluation._of(found, intervals)
    try:
        if other is not None:
            report = _Compared.of(evaluation, other, arguments.seed)
    finally:  # runs that cannot be compared do not cost the evaluation
        write_report(report, arguments.out, arguments.plot)
    return evaluation
