"""`jevstyle annotate`."""

import argparse
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain, starmap
from pathlib import Path
from typing import TYPE_CHECKING

from _pinrun.command import BAD_USAGE, positive_int, tell
from _pinrun.errors import InputError
from _pinrun.files.atomic import is_stream
from _pinrun.rows.flags import add_table_arguments, table_options
from _pinrun.rows.output import check_output, is_standard_output
from _pinrun.rows.records import read_table
from _pinrun.rows.results import Results, Row, open_results
from _pinrun.rows.saving import TableFile, storable
from _pinrun.rows.schema import Record
from _pinrun.rows.sources import Watch, is_pipe
from _pinrun.rows.text_files import source_name
from _pinrun.rows.workbooks import is_workbook
from _pinrun.strict_json import Json
from jevstyle._api.model import DecisionModel
from jevstyle._cli import runs
from jevstyle._cli.options import add_model_arguments, open_model
from jevstyle._files.questions import read_questions
from jevstyle._pure.errors import NonFiniteScoreError
from jevstyle._pure.questions.tags import Tags
from jevstyle._tasks.annotator import Annotator, check_shortcut, draw_sample
from jevstyle._tasks.answers import Answerer, Cells
from jevstyle._tasks.shortcut import Shortcut

if TYPE_CHECKING:
    from _pinrun.rows.workbook_writer import WorkbookFile

_WORKBOOKS = (".xlsx", ".xlsm")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "table",
        metavar="TABLE",
        help="Excel, CSV, TSV, JSON (Lines), Parquet; - for standard input",
    )
    add("--questions", metavar="FILE", required=True, help="JSON: a name for each question")
    add(
        "--out",
        metavar="FILE",
        help=".xlsx, .csv, .tsv, .jsonl, .json or .parquet (default: print); runs resume",
    )
    add("--probabilities", action="store_true", help="add a column for every option")
    add("--sample", type=positive_int, metavar="N", help="only N rows, at random, for labelling")
    add(
        "--max-disagreement",
        type=float,
        metavar="SHARE",
        help="ask about fewer rows; at most this share of answers may differ, such as 0.02",
    )
    add("--seed", type=int, default=0, metavar="N", help="seeds the random draws (0)")
    add_table_arguments(parser, example="state=subject,body")
    add_model_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    try:
        with ExitStack() as stack:
            return _annotate(arguments, stack)
    except InputError as error:
        tell(f"jevstyle: error: {error}")
        return BAD_USAGE


def _annotate(arguments: argparse.Namespace, stack: ExitStack) -> int:
    source, out = arguments.table, arguments.out
    questions = read_questions(arguments.questions)
    annotator = Annotator(
        questions,
        arguments.columns,
        probabilities=arguments.probabilities,
        max_disagreement=arguments.max_disagreement,
    )
    if annotator.max_disagreement is not None:
        check_shortcut(source, arguments.sample, arguments.seed)
    inputs = [arguments.questions, arguments.calibration]
    check_output(out, [source, *inputs])
    is_for_excel = Path(out or "").suffix.lower() in _WORKBOOKS
    table = None if is_for_excel else TableFile(out, source)
    if table and arguments.sample is not None:
        table.needs_cells = True

    # A wrong table fails now, and not after the model has loaded.
    watch = Watch([source])
    first, read = _open_table(arguments, annotator, again=is_for_excel)
    book = _open_workbook(arguments, annotator, read, stack) if is_for_excel else None

    model = stack.enter_context(open_model(arguments))
    answerer = Answerer(model, annotator)
    if book:
        marks = [columns.abstained for columns in annotator.answer_columns.values()]
        save = partial(book.save, new=answerer.types, highlight=[*marks, annotator.error_column])
    elif table:
        save = partial(table.save, new=answerer.types, header=first.header)
    needs_cells = table is not None and table.needs_cells
    open_out = partial(
        open_results,
        out,
        job=_job(model, annotator, arguments) if out else None,
        settings=runs.settings_of(model) if out else None,
        sources=[source],
        inputs=[*inputs, *runs.files_of(model)],
    )

    def as_row(record: Record, cells: Cells) -> Row:
        return _own_cells(record) | cells if needs_cells else cells

    def spellings() -> Iterator[Json]:
        yield from map(_spelling, read())

    if annotator.max_disagreement is not None:
        shortcut = Shortcut(answerer, annotator)

        def rows() -> Iterator[Row]:
            return starmap(as_row, shortcut.stream(read()))

        with open_out(save=lambda _, file: save(rows, file), error_column="") as results:
            watch.check()
            _take_shortcut(shortcut, arguments, read(), rows, results)
        if failed := shortcut.errors.total():
            tell(f"{failed:,} of {shortcut.rows:,} rows failed; see {annotator.error_column!r}")
        return runs.NON_FINITE if shortcut.errors[NonFiniteScoreError.__name__] else 0

    with (
        open_out(save=save, error_column=annotator.error_column, digests=spellings()) as results,
        runs.progress_bar(results, source, out, read) as bar,
    ):
        watch.check()
        records = read()
        _skip_resumed(results, records, answerer, out)
        for record, cells in answerer.stream(records):
            results.write(as_row(record, cells), _spelling(record))
            bar.update()
    answerer.warn_of_drift()
    if book and arguments.sample is not None:
        names = ", ".join(map(repr, annotator.label_columns.values()))
        tell(
            f"{out} has the values of {results.done:,} rows, without other sheets, formats or "
            f"formulas. Label them under {names}, then give it to `jevstyle fit` or `evaluate`"
        )
    return runs.status_of(results)


def _open_table(
    arguments: argparse.Namespace, annotator: Annotator, *, again: bool
) -> tuple[Record, Callable[[], Iterator[Record]]]:
    """The first row, and a function that reads those to answer. A pipe is kept if `again`."""
    source, name = arguments.table, source_name(arguments.table)
    read = partial(read_table, source, annotator.schema, **table_options(arguments))
    records = read()
    if (first := next(records, None)) is None:
        raise InputError(f"{name} has no rows")
    annotator.refuse_taken(first.cells, annotator.types())
    rows: Iterable[Record] = chain([first], records)
    if arguments.sample is not None:
        rows = draw_sample(annotator.with_state(rows, name), arguments.sample, arguments.seed)
        if not rows:
            raise InputError(f"no row of {name} has a state")
    elif is_pipe(source):
        rows = annotator.with_state(rows, name)
        rows = list(rows) if again else rows
    else:
        annotator.require_state(rows, name)
        return first, read
    return first, rows.__iter__


def _open_workbook(
    arguments: argparse.Namespace,
    annotator: Annotator,
    read: Callable[[], Iterator[Record]],
    stack: ExitStack,
) -> "WorkbookFile":
    # Not at the top, where every command would wait for openpyxl.
    from _pinrun.rows.workbook_writer import DropDown, new_workbook, same_workbook

    if arguments.sample is None and is_workbook(arguments.table):
        return stack.enter_context(same_workbook(arguments.table, arguments.out, read()))
    labels = {
        annotator.label_columns[name]: DropDown(each.labels, isinstance(each.question, Tags))
        for name, each in annotator.answer_columns.items()
        if arguments.sample is not None
    }
    return stack.enter_context(new_workbook(arguments.out, read, labels))


def _take_shortcut(
    shortcut: Shortcut,
    arguments: argparse.Namespace,
    records: Iterable[Record],
    rows: Callable[[], Iterator[Row]],
    results: Results,
) -> None:
    """No row is final before the audit, so a file's journal holds the model's answers instead."""
    run = partial(shortcut.run, records, seed=arguments.seed, hide_progress=None)
    if is_standard_output(arguments.out) or is_stream(Path(arguments.out)):
        tell(run())
        for row in rows():
            results.write(row)
    else:
        tell(run(resumed=results.resumed, keep=results.write))


def _job(model: DecisionModel, annotator: Annotator, arguments: argparse.Namespace) -> Json:
    asked = [[name, repr(q), repr(q.values)] for name, q in annotator.form.questions.items()]
    job: dict[str, Json] = {**runs.job_of(model, arguments), "questions": asked}
    if arguments.probabilities:
        job["probabilities"] = True
    if arguments.sample is not None:
        job["sample"] = [arguments.sample, arguments.seed]
    if arguments.max_disagreement is not None:
        job["shortcut"] = True  # the model's answers hold for any share and seed
    return job


def _skip_resumed(
    results: Results, records: Iterator[Record], answerer: Answerer, out: str | None
) -> None:
    for row in results.resumed:
        record = next(records, None)
        own = _own_cells(record) if record and not record.error else {}
        # An earlier release may have cut the file into other rows.
        if record is None or any(row.get(name, cell) != cell for name, cell in own.items()):
            raise InputError(f"the rows in {out}.partial are not those of the table; delete it")
        answerer.remember(record, row)


def _spelling(record: Record) -> Json:
    """A mark for a state of several columns that is not its cells as they were written.

    A journal of version 2 has answers about those, and no marks, so it resumes at the first.
    """
    state = record.fields.get("state")
    if not isinstance(state, dict) or record.error:
        return None
    written = set(map(repr, record.cells.values()))
    return None if written.issuperset(map(repr, state.values())) else "canonical"


def _own_cells(record: Record) -> dict[str, Json]:
    return {str(storable(name)): storable(value) for name, value in record.cells.items()}
