"""Rows that each bring their own question: one result or error row for each, in order."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from _pinrun.checks import fold, require_float, require_int, require_text, short_repr
from _pinrun.errors import InputError, InputTypeError, PinrunError
from _pinrun.rows.cells import is_missing, number_in, parse_cell
from _pinrun.rows.results import error_row
from _pinrun.rows.saving import storable
from _pinrun.rows.schema import Columns, Record, Schema, how_to_map
from _pinrun.strict_json import Json
from jevstyle._api.engine import Outcome
from jevstyle._api.model import DecisionModel, engine_of
from jevstyle._pure.errors import QuestionError
from jevstyle._pure.job import Job
from jevstyle._pure.questions.forms import as_question

_Row = TypeVar("_Row")

# Enough to fill a pass with short states, and few enough that a killed run loses little.
BATCH_ROWS = 64
_BATCH_PIXEL_BYTES = 256 << 20

_OPTIONAL = (
    *("id", "state", "options", "qtype"),
    *("category", "temperature", "head_max", "max_len", "images"),
)
# What other tools call two of them. Without its options, a choice would be asked as a noul.
_OTHER_NAMES = {
    "options": ("choices", "criteria", "candidates", "classes", "labels", "levels", "answers"),
    "images": ("img", "imagepath", "imagepaths", "imagefile", "imageurl"),
}


def row_schema(columns: Columns | None = None) -> Schema:
    return Schema(
        ["question"], _OPTIONAL, columns=columns, text=["state", "question"], exact=["id"]
    )


def require_model(model: object) -> None:
    if not isinstance(model, DecisionModel):
        raise InputTypeError(f"model must be one that `load` returns, not {short_repr(model)}")


def answer_each(
    rows: Sequence[_Row],
    prepare: Callable[[_Row], Job],
    answer: Callable[[Sequence[Job]], Iterable[Outcome]],
) -> list[Outcome]:
    """Each row's decisions or its own error. The good ones share passes, and equal states."""
    outcomes: list[Outcome] = []
    prepared: list[Job | InputError] = []

    def answered() -> list[Outcome]:
        answers = iter(answer([job for job in prepared if isinstance(job, Job)]))
        return [job if isinstance(job, InputError) else next(answers) for job in prepared]

    pixel_bytes = 0
    for row in rows:
        if pixel_bytes > _BATCH_PIXEL_BYTES:
            outcomes += answered()
            prepared, pixel_bytes = [], 0
        try:
            prepared.append(job := prepare(row))
            pixel_bytes += sum(span.image.pixels.nbytes for span in job.image_spans)
        except InputError as error:
            # Its frames would hold this whole batch until the next garbage collection.
            error.__traceback__ = error.__context__ = error.__cause__ = None
            prepared.append(error)
    return outcomes + answered()


def decide_records(model: DecisionModel, records: Sequence[Record]) -> Iterator[dict[str, Json]]:
    outcomes = answer_each(records, partial(_prepare, model), engine_of(model).answer)
    for record, outcome in zip(records, outcomes, strict=True):
        if isinstance(outcome, PinrunError):
            yield error_row(row_id(record), outcome)
        else:
            yield {"id": row_id(record), **outcome[0].to_dict()}


def row_id(record: Record) -> Json:
    return storable(record.fields.get("id", record.index))


def question_from_text(text: str, name: str) -> Json:
    """A flag or a cell holds either the question's text or the whole question as an object."""
    return parse_cell(text, name) if re.match(r"""\s*\{\s*["']""", text) else text


def _prepare(model: DecisionModel, record: Record) -> Job:
    fields = record.fields
    if record.error:
        lacks_question = fields and "question" not in fields
        raise QuestionError(str(record.error)) if lacks_question else record.error
    question, options = fields["question"], fields.get("options")
    if record.tabular and isinstance(question, str):
        question = question_from_text(question, "the question")
    if record.tabular and isinstance(options, str):
        options = parse_cell(options, 'the cell of options, such as ["a", "b"],')
    if isinstance(question, str) and fields.get("qtype") != "noul":
        _refuse_misnamed(record, "options")
    _refuse_misnamed(record, "images")
    category = fields.get("category")
    temperature, head_max, max_len = (
        _number(fields.get(name)) for name in ("temperature", "head_max", "max_len")
    )
    return engine_of(model).prepare(
        _state(record),
        [as_question(question, options, fields.get("qtype"))],
        images=row_images(record),
        category=None if category is None else require_text("category", category),
        temperature=None if temperature is None else require_float("temperature", temperature),
        head_max=None if head_max is None else require_int("head_max", head_max),
        max_len=None if max_len is None else require_int("max_len", max_len),
    )


def _refuse_misnamed(record: Record, field: str) -> None:
    for name in () if field in record.fields else record.unused:
        if fold(name) in _OTHER_NAMES[field] and not is_missing(record.cells[name]):
            raise InputError(
                f"{record.where}: the row has no {field!r}, and {short_repr(name)} is not used; "
                f"rename it, or {how_to_map(field)}"
            )


def _state(record: Record) -> Json:
    """A question may stand alone, but not beside a text that was probably meant as its state."""
    if "state" in record.fields:
        return record.fields["state"]
    if "state" in record.blank:
        raise InputError(
            f"{record.where}: the row's 'state' is missing. If the question needs none, "
            'give "" in JSON, or no such column in a table'
        )
    for name in record.unused:
        value = record.cells[name]
        is_content = isinstance(value, str | list | dict) and value and not is_missing(value)
        if is_content and number_in(value) is None:
            raise InputError(
                f"{record.where}: the row has no 'state', and {short_repr(name)} is not used; "
                f"{how_to_map('state')}. If the question needs none, give an empty state"
            )
    return ""


def row_images(record: Record) -> Json:
    """A list; or, as a column of paths has it, one image alone."""
    images = record.fields.get("images")
    if not isinstance(images, str):
        return images
    is_list = re.match(r"""\s*\[\s*["'\]]""", images)
    return parse_cell(images, "the cell of images") if is_list else [images]


def _number(value: Json) -> Json:
    """A table has only text, the original reads `"2"` as 2, and a data frame writes 2 as `2.0`."""
    return value if (number := number_in(value)) is None else number
