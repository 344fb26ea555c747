"""`jevstyle evaluate`."""

import argparse
import sys

from _pinrun.command import BAD_USAGE, tell
from _pinrun.rows.output import write_document
from _pinrun.stats.plots import check_plot
from jevstyle._cli.labels import add_label_arguments, check_label_arguments
from jevstyle._cli.options import add_model_arguments, open_model
from jevstyle._tasks.evaluate import evaluate
from jevstyle._tasks.labelled import NothingScoredError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_label_arguments(parser, confidence_of="the intervals")
    add = parser.add_argument
    add("--flips", action="store_true", help="also ask each choice with its options reversed")
    add("--out", metavar="FILE", help="write the figures as JSON; - puts them in the table's place")
    add("--plot", metavar="FILE", help="draw reliability and risk: .png, .svg or .pdf")
    add_model_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    check_label_arguments(arguments)
    if arguments.plot is not None:
        check_plot(arguments.plot)
    with open_model(arguments) as model:
        try:
            found = evaluate(
                model,
                arguments.labels,
                flips=arguments.flips,
                confidence=arguments.confidence,
                seed=arguments.seed,
                progress=sys.stderr.isatty(),
            )
        except NothingScoredError as error:
            tell(f"jevstyle: error: {error}")
            return BAD_USAGE
    if arguments.out != "-":
        print(found)
    if arguments.out is not None:
        write_document(found.to_dict(), arguments.out)
    if arguments.plot is not None:
        found.plot(arguments.plot)
    return 0
