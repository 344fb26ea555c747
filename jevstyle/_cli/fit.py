"""`jevstyle fit`."""

import argparse
import sys

from _pinrun.rows.output import is_standard_output, write_document
from jevstyle._cli.labels import (
    add_budget_arguments,
    add_label_arguments,
    budget_request,
    rows_and_model,
)
from jevstyle._cli.options import add_model_arguments
from jevstyle._tasks.fit import fit_labelled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_label_arguments(parser, confidence_of="the budget and the intervals", saved=False)
    add_budget_arguments(parser)
    add_model_arguments(parser, calibrates=True)


def run(arguments: argparse.Namespace) -> int:
    request = budget_request(arguments)
    with rows_and_model(arguments) as (labelled, model):
        found = fit_labelled(model, labelled, request, sys.stderr.isatty())
    write_document(found.to_dict(), arguments.out)
    if not is_standard_output(arguments.out):
        print(found)
    return 0
