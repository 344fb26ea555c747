"""What `evaluate`, `calibrate` and `fit` share: their flags, and checks before the long run."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from _pinrun.checks import StrPath, require_float, require_int, require_path
from _pinrun.errors import FormatError, InputError, file_access
from _pinrun.rows.flags import add_table_arguments, table_options
from _pinrun.rows.output import check_output
from jevstyle._api.model import DecisionModel
from jevstyle._cli.options import add_model_arguments, open_model
from jevstyle._cli.runs import files_of
from jevstyle._files.predictions import load_run
from jevstyle._files.questions import read_questions
from jevstyle._pure.predictions import Run
from jevstyle._tasks.budgets import BudgetRequest
from jevstyle._tasks.labelled import Labelled, NothingScoredError, read_labelled
from jevstyle._tasks.predict import predict

_FILES_READ = ("labels", "questions", "calibration", "compare")
_FILES_WRITTEN = ("out", "plot", "predictions")


def add_label_arguments(
    parser: argparse.ArgumentParser, *, confidence_of: str, saved: bool = True
) -> None:
    add = parser.add_argument
    instead = "; with no model, saved predictions" if saved else ""
    add("labels", metavar="LABELS", help=f"the labelled rows, or - for standard input{instead}")
    add("--questions", metavar="FILE", help="JSON: the named questions of a table of labels")
    add("--confidence", type=float, default=0.95, metavar="P", help=f"of {confidence_of} (0.95)")
    add("--seed", type=int, default=0, metavar="N", help="seeds the random draws (0)")
    add_table_arguments(parser, example="state=subject,body, team=queue or group=customer")


def add_budget_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    budget = "the share of a question's accepted answers that may be wrong, such as 0.05"
    add("--max-error", type=float, metavar="SHARE", help=budget)
    add(
        "--max-miss",
        type=_miss,
        action="append",
        default=[],
        metavar="NAME=OPTION:SHARE",
        help="the share of an option's rows that may be accepted as another; repeat it for others",
    )
    add("--out", required=True, metavar="FILE", help="the calibration file, for --calibration")


def _miss(text: str) -> tuple[str, str, float]:
    name, _, rest = text.partition("=")
    option, _, share = rest.rpartition(":")
    with suppress(ValueError):
        if name and option:
            return name, option, float(share)
    raise argparse.ArgumentTypeError(f"must be like risk=dangerous:0.01, not {text!r}")


def check_label_arguments(arguments: argparse.Namespace) -> None:
    require_float("--confidence", arguments.confidence, above=0, below=1)
    require_int("--seed", arguments.seed)
    labels = require_path("LABELS", arguments.labels)
    if arguments.labels != "-":
        with file_access("read", labels):
            labels.stat()
    _check_outputs(arguments, [vars(arguments).get(name) for name in _FILES_READ])


def budget_request(arguments: argparse.Namespace, *, pooled: bool = False) -> BudgetRequest:
    check_label_arguments(arguments)
    if arguments.max_error is not None:
        require_float("--max-error", arguments.max_error, above=0, below=1)
    misses: dict[str, dict[str, float]] = {}
    for name, option, share in arguments.max_miss:
        if misses.setdefault(name, {}).setdefault(option, share) != share:
            raise InputError(f"--max-miss gives {name}={option} two shares; keep one")
    return BudgetRequest.checked(
        arguments.max_error,
        misses,
        arguments.confidence,
        arguments.seed,
        pooled=pooled,
        required=False,
    )


def _check_outputs(arguments: argparse.Namespace, inputs: Sequence[StrPath | None]) -> None:
    written = [file for name in _FILES_WRITTEN if (file := vars(arguments).get(name)) is not None]
    files = [file for file in written if file != "-"]
    check_output(None, inputs)
    for index, file in enumerate(files):
        check_output(file, [*inputs, *files[:index]])


@contextmanager
def rows_and_model(arguments: argparse.Namespace) -> Iterator[tuple[Labelled, DecisionModel]]:
    """The rows come first, so that a wrong table does not wait for the model to load."""
    try:
        questions = None if arguments.questions is None else read_questions(arguments.questions)
        labelled = read_labelled(
            arguments.labels, questions, arguments.columns, **table_options(arguments)
        )
    except InputError as error:
        raise NothingScoredError(str(error)) from None
    with open_model(arguments) as model:
        _check_outputs(arguments, files_of(model))
        yield labelled, model


def has_model(arguments: argparse.Namespace) -> bool:
    return bool(arguments.model or arguments.model_dir)


def run_of(arguments: argparse.Namespace) -> Run:
    """The model's predictions on the rows or, if no model is named, the saved ones."""
    if has_model(arguments):
        flips = vars(arguments).get("flips", False)
        with rows_and_model(arguments) as (labelled, model):
            return predict(model, labelled, flips=flips, progress=sys.stderr.isatty())
    wanted = "name a model with --model or --model-dir"
    if arguments.labels == "-":
        raise InputError(wanted)
    if flag := next(_flags_of_a_model_run(arguments), None):
        raise InputError(f"{wanted}; {flag} does not apply to saved predictions")
    try:
        return load_run(arguments.labels)
    except FormatError as error:
        raise FormatError(f"{wanted}, or give a file that --predictions wrote ({error})") from None


def _flags_of_a_model_run(arguments: argparse.Namespace) -> Iterator[str]:
    """Those that were given, of the flags that say how to read rows and put them to a model."""
    parser = argparse.ArgumentParser()
    add_table_arguments(parser, example="")
    add_model_arguments(parser)
    defaults = {"questions": None, "flips": False, **vars(parser.parse_args([]))}
    del defaults["calibration"]
    for name, default in defaults.items():
        if (value := vars(arguments).get(name, default)) != default:
            flag = "column" if name == "columns" else name.replace("_", "-")
            yield f"--no-{flag}" if value is False else f"--{flag}"
