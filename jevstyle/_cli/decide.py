"""The form without a subcommand: one question from flags, or a file of them."""

import argparse
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from tqdm import tqdm

from _pinrun.command import BAD_USAGE, FAILED, tell
from _pinrun.errors import InputError, PinrunError
from _pinrun.rows.records import Record, read_records
from _pinrun.rows.results import open_results
from _pinrun.strict_json import Json, dump_json, parse_json
from jevstyle._api.constructors import refuse_switched_on
from jevstyle._api.model import DecisionModel, refuse_images
from jevstyle._cli.options import add_model_arguments, open_model
from jevstyle._pure.errors import NonFiniteScoreError
from jevstyle._pure.questions import QUESTION_TYPES, as_question
from jevstyle._tasks.rows import OPTIONAL, REQUIRED, decide_records, question_from_text

NON_FINITE = 3

_BATCH_ROWS = 32
_CSV_COLUMNS = ("id", "answer", "top_probability", "probabilities")
_ONE_QUESTION = ("state", "state_json", "question", "options", "qtype")
# The flags that decide a row, besides the model's identity, dtype and calibration.
_ROW_OPTIONS = ("temperature", "category", "max_len", "head_max", "no_split_options", "order_free")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("one question")
    add, one_of = group.add_argument, group.add_mutually_exclusive_group().add_argument
    one_of("--state", metavar="TEXT", help="the state, as text (default: empty)")
    one_of("--state-json", metavar="JSON", help="the state, as any JSON value")
    add("--question", metavar="TEXT", help='its text, or JSON with "t", "ins" and "crit"')
    add("--options", metavar="JSON", help='such as ["a", "b"] or {"a": "description", "b": null}')
    add("--qtype", choices=QUESTION_TYPES, help="default: choice with options, else noul")
    add = parser.add_argument_group("a file of questions").add_argument
    add("--jsonl", metavar="FILE", help="JSON Lines, a JSON array or CSV; - for standard input")
    add("--out", metavar="FILE", help="write here, as CSV if named *.csv; a killed run resumes")
    add_model_arguments(parser)
    # Flags of the original PyTorch runtimes, known only so that a refusal can say why.
    add, switch = parser.add_argument, ["auto", "on", "off"]
    add("--cuda-graphs", nargs="?", const="on", choices=switch, help=argparse.SUPPRESS)
    add("--fast", choices=switch, help=argparse.SUPPRESS)
    add("--image", action="append", help=argparse.SUPPRESS)
    add("--max-pixels", help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> int:
    if arguments.question is None and arguments.jsonl is None:
        tell("jevstyle: error: give --question or --jsonl; see jevstyle --help")
        return FAILED
    try:
        refuse_images(arguments.image)
        refuse_switched_on(
            {
                "cuda_graphs": arguments.cuda_graphs == "on",
                "fast": arguments.fast == "on",
                "max_pixels": arguments.max_pixels,
            }
        )
        return _one_question(arguments) if arguments.jsonl is None else _file(arguments)
    except (InputError, NonFiniteScoreError) as error:
        tell(f"jevstyle: error: {error}")
        return BAD_USAGE if isinstance(error, InputError) else NON_FINITE


def _one_question(arguments: argparse.Namespace) -> int:
    if arguments.out is not None:
        raise InputError("--out goes with --jsonl; one answer is written to standard output")
    state = arguments.state or ""
    if arguments.state_json is not None:
        state = parse_json(arguments.state_json, "--state-json")
    question = as_question(
        question_from_text(arguments.question, "--question"),
        None if arguments.options is None else parse_json(arguments.options, "--options"),
        arguments.qtype,
    )
    with open_model(arguments) as model:
        print(dump_json(model.decide(state, question).to_dict(), indent=2))
    return 0


def _file(arguments: argparse.Namespace) -> int:
    for name in _ONE_QUESTION:
        if getattr(arguments, name) is not None:
            flag = "--" + name.replace("_", "-")
            raise InputError(f"{flag} is for one question; with --jsonl each row has its own")
    source, out = arguments.jsonl, arguments.out
    records = read_records(source, required=REQUIRED, optional=OPTIONAL)
    # The writer of a pipe may be waiting for each answer before it sends the next row.
    is_pipe = source == "-" or (Path(source).exists() and not Path(source).is_file())
    if not is_pipe:  # an unreadable file fails now, and not after the model has loaded
        records = chain(list(islice(records, 1)), records)
    with open_model(arguments) as model:
        job = _job(model, arguments) if out else None
        with (
            open_results(out, job=job, sources=[source], columns=_columns(model, out)) as results,
            tqdm(initial=results.done, unit=" rows", disable=None if out else True) as progress,
        ):
            pending = islice(records, results.done, None)
            for batch in _batches(pending, 1 if is_pipe else _BATCH_ROWS):
                for row in decide_records(model, batch):
                    results.write(row)
                    progress.update()
    return NON_FINITE if results.errors[NonFiniteScoreError.__name__] else 0


def _batches(records: Iterator[Record], size: int) -> Iterator[list[Record]]:
    """If the file turns out to be damaged, the rows before the damage are still answered."""
    batch: list[Record] = []
    try:
        for record in records:
            batch.append(record)
            if len(batch) == size:
                yield batch
                batch = []
    except PinrunError:
        yield batch
        raise
    yield batch


def _job(model: DecisionModel, arguments: argparse.Namespace) -> Json:
    return {
        "model": [model.identity, model.name, model.backend, model.dtype],
        "calibration": model.calibration.to_dict() if model.calibration else None,
        "options": {name: getattr(arguments, name) for name in _ROW_OPTIONS},
    }


def _columns(model: DecisionModel, out: str | None) -> list[str] | None:
    if out is None or Path(out).suffix.lower() != ".csv":
        return None
    order_free = ["order_flips", "order_spread"] if model.order_free else []
    calibrated = ["abstained"] if model.calibration else []
    return [*_CSV_COLUMNS, *order_free, *calibrated, "error"]
