"""The form without a subcommand: one question from flags, or a file of them."""

import argparse
from functools import partial
from itertools import islice
from pathlib import Path

from _pinrun.command import BAD_USAGE, FAILED, tell
from _pinrun.errors import InputError
from _pinrun.rows.batches import batches
from _pinrun.rows.flags import add_table_arguments, table_options
from _pinrun.rows.output import check_output, is_standard_output
from _pinrun.rows.records import read_table
from _pinrun.rows.results import open_results
from _pinrun.rows.sources import is_pipe
from _pinrun.strict_json import dump_json, parse_json
from jevstyle._api.model import DecisionModel
from jevstyle._cli import runs
from jevstyle._cli.options import add_model_arguments, open_model
from jevstyle._pure.errors import NonFiniteScoreError
from jevstyle._pure.questions.forms import as_question
from jevstyle._pure.questions.types import QUESTION_TYPES
from jevstyle._tasks.rows import BATCH_ROWS, decide_records, question_from_text, row_id, row_schema

_CSV_COLUMNS = ("id", "answer", "top_probability", "probabilities")
_ONE_QUESTION = ("state", "state_json", "question", "options", "qtype", "image")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("one question")
    add, one_of = group.add_argument, group.add_mutually_exclusive_group().add_argument
    one_of("--state", metavar="TEXT", help="the state, as text (default: empty)")
    one_of("--state-json", metavar="JSON", help="the state, as any JSON value")
    add("--question", metavar="TEXT", help="its text, or the whole question as JSON")
    add("--options", metavar="JSON", help='such as ["a", "b"] or {"a": "description", "b": null}')
    add("--qtype", choices=QUESTION_TYPES, help="default: choice with options, else noul")
    add("--image", action="append", metavar="FILE", help="2B v4: an image in the state; may repeat")
    add = parser.add_argument_group("a file of questions").add_argument
    add("--jsonl", metavar="FILE", help="JSON Lines, JSON, CSV or Parquet; - for standard input")
    add("--out", metavar="FILE", help="write here, a table if named *.csv or *.tsv; resumes")
    add_table_arguments(parser, example="state=body")
    add_model_arguments(parser, images=True)


def run(arguments: argparse.Namespace) -> int:
    if arguments.question is None and arguments.jsonl is None:
        tell("jevstyle: error: give --question or --jsonl; see jevstyle --help")
        return FAILED
    try:
        return _one_question(arguments) if arguments.jsonl is None else _file(arguments)
    except (InputError, NonFiniteScoreError) as error:
        tell(f"jevstyle: error: {error}")
        return BAD_USAGE if isinstance(error, InputError) else runs.NON_FINITE


def _one_question(arguments: argparse.Namespace) -> int:
    if arguments.out is not None:
        raise InputError("--out goes with --jsonl; one answer is written to standard output")
    if arguments.columns or table_options(arguments):
        raise InputError("--column, --quoting, --encoding and --sheet go with --jsonl")
    state = arguments.state or ""
    if arguments.state_json is not None:
        state = parse_json(arguments.state_json, "--state-json")
    question = as_question(
        question_from_text(arguments.question, "--question"),
        None if arguments.options is None else parse_json(arguments.options, "--options"),
        arguments.qtype,
    )
    with open_model(arguments) as model:
        decision = model.decide(state, question, images=arguments.image)
        print(dump_json(decision.to_dict(), indent=2))
    return 0


def _file(arguments: argparse.Namespace) -> int:
    for name in _ONE_QUESTION:
        if getattr(arguments, name) is not None:
            flag = "--" + name.replace("_", "-")
            raise InputError(f"{flag} is for one question; with --jsonl each row has its own")
    source, out = arguments.jsonl, arguments.out
    check_output(out, [source, arguments.calibration])
    read = partial(read_table, source, row_schema(arguments.columns), **table_options(arguments))
    if not is_pipe(source):  # an unreadable file fails now, and not after the model has loaded
        next(read(), None)
    # The writer of a pipe may be waiting for each answer before it sends the next row.
    is_dialogue = is_pipe(source) and (is_standard_output(out) or is_pipe(out))
    with (
        open_model(arguments) as model,
        open_results(
            out,
            job=runs.job_of(model, arguments) if out else None,
            settings=runs.settings_of(model) if out else None,
            sources=[source],
            inputs=[arguments.calibration, *runs.files_of(model)],
            columns=_columns(model, out),
            digests=(runs.image_digests(record, out) for record in read()),
        ) as results,
        runs.progress_bar(results, source, out, read) as bar,
    ):
        records = read()
        if results.last is not None:
            # An earlier release may have cut the file into other rows.
            skipped = next(islice(records, results.done - 1, None), None)
            if skipped is None or row_id(skipped) != results.last["id"]:
                raise InputError(f"the rows in {out}.partial are not those of {source}; delete it")
        for batch in batches(records, 1 if is_dialogue else BATCH_ROWS):
            digests = [runs.image_digests(record, out) for record in batch]
            for row, own in zip(decide_records(model, batch), digests, strict=True):
                results.write(row, own)
            bar.update(len(batch))
    return runs.status_of(results)


def _columns(model: DecisionModel, out: str | None) -> list[str] | None:
    if out is None or Path(out).suffix.lower() not in (".csv", ".tsv"):
        return None
    order_free = ["order_flips", "order_spread"] if model.order_free else []
    calibrated = ["abstained"] if model.calibration else []
    return [*_CSV_COLUMNS, *order_free, *calibrated, "error"]
