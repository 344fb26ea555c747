"""`jevstyle annotate`."""

import argparse
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

from _pinrun.command import BAD_USAGE, tell
from _pinrun.errors import InputError
from _pinrun.rows.flags import add_table_arguments
from _pinrun.rows.output import check_output
from _pinrun.rows.records import read_table
from _pinrun.rows.results import open_results
from _pinrun.rows.saving import TableFile, storable
from _pinrun.rows.schema import Record
from _pinrun.rows.sources import is_pipe
from _pinrun.rows.text_files import source_name
from jevstyle._cli import runs
from jevstyle._cli.options import add_model_arguments, open_model
from jevstyle._pure.questions.forms import read_questions
from jevstyle._tasks.annotate import Annotator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "table", metavar="TABLE", help="CSV, TSV, JSON, JSON Lines or Parquet; - for standard input"
    )
    add("--questions", metavar="FILE", required=True, help="JSON: a name for each question")
    add(
        "--out",
        metavar="FILE",
        help=".csv, .tsv, .jsonl, .json or .parquet (default: print JSON Lines); runs resume",
    )
    add_table_arguments(parser, example="state=subject,body")
    add_model_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    try:
        return _annotate(arguments)
    except InputError as error:
        tell(f"jevstyle: error: {error}")
        return BAD_USAGE


def _annotate(arguments: argparse.Namespace) -> int:
    source, out = arguments.table, arguments.out
    annotator = Annotator(read_questions(arguments.questions), arguments.columns)
    calibrated = arguments.calibration is not None
    inputs = [arguments.questions, arguments.calibration]
    check_output(out, [source, *inputs])
    file = TableFile(out, source)
    read = partial(read_table, source, annotator.schema, quoting=arguments.quoting)
    # A wrong table fails now, and not after the model has loaded.
    if is_pipe(source):
        records = annotator.with_state(read(), source_name(source))
    else:
        _check_start(annotator, read(), source_name(source), calibrated=calibrated)
        records = read()
    asked = [[name, repr(q), repr(q.values)] for name, q in annotator.questions.items()]
    with (
        open_model(arguments) as model,
        open_results(
            out,
            job={**runs.job_of(model, arguments), "questions": asked} if out else None,
            settings=runs.settings_of(model) if out else None,
            sources=[source],
            inputs=[*inputs, *runs.files_of(model)],
            save=partial(file.save, new=annotator.types(calibrated=calibrated)),
            error_column=annotator.error_column,
        ) as results,
        runs.progress_bar(results, source, out, read) as bar,
    ):
        for record, cells in annotator.stream(model, islice(records, results.done, None)):
            own = record.cells.items() if file.needs_cells else ()
            results.write({str(storable(name)): storable(value) for name, value in own} | cells)
            bar.update()
        if not results.done:
            raise InputError(f"{source_name(source)} has no rows")
    return runs.status_of(results)


def _check_start(
    annotator: Annotator, records: Iterator[Record], name: str, *, calibrated: bool
) -> None:
    if (first := next(records, None)) is None:
        raise InputError(f"{name} has no rows")
    annotator.refuse_taken(first.cells, calibrated=calibrated)
    annotator.require_state(chain([first], records), name)
