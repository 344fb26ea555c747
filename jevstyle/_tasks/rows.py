"""Records in, rows out: one result or error row for each record, in order."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

import attrs

from _pinrun.checks import require_float, require_int, require_text
from _pinrun.errors import InputError
from _pinrun.rows.records import Record
from _pinrun.rows.results import error_row
from _pinrun.strict_json import Json, parse_json
from jevstyle._api.model import DecisionModel, refuse_images
from jevstyle._pure.budget import state_text
from jevstyle._pure.decision import Decision
from jevstyle._pure.errors import NonFiniteScoreError, QuestionError
from jevstyle._pure.questions import Question, as_question

REQUIRED = ("question",)
OPTIONAL = (
    *("id", "state", "options", "qtype"),
    *("category", "temperature", "head_max", "max_len", "images"),
)

_Outcome: TypeAlias = Decision | InputError | NonFiniteScoreError


@attrs.frozen
class _Call:
    """What rows must have in common to be scored together."""

    state: str
    category: str | None
    temperature: float | None
    head_max: int | None
    max_len: int | None


def decide_records(model: DecisionModel, records: Sequence[Record]) -> Iterator[dict[str, Json]]:
    """Answer a batch. Records that share a state, next to each other or not, share its reading.

    Each row is yielded as soon as it and those before it are known.
    """
    outcomes: dict[int, _Outcome] = {}
    calls: dict[int, _Call] = {}
    groups: defaultdict[_Call, dict[int, Question]] = defaultdict(dict)
    for position, record in enumerate(records):
        try:
            calls[position], question = _read(record)
            groups[calls[position]][position] = question
        except InputError as error:
            outcomes[position] = error
    for position, record in enumerate(records):
        if position not in outcomes:
            group = groups[calls[position]]
            answers = _decide(model, calls[position], list(group.values()))
            outcomes.update(zip(group, answers, strict=True))
        row_id, outcome = record.fields.get("id", record.index), outcomes[position]
        if isinstance(outcome, Decision):
            yield {"id": row_id, **outcome.to_dict()}
        else:
            yield error_row(row_id, outcome)


def _decide(model: DecisionModel, call: _Call, questions: Sequence[Question]) -> list[_Outcome]:
    """One fault fails a whole call, so a failed group is halved until each fault stands alone."""
    try:
        return [*model.score_many(questions=questions, **attrs.asdict(call))]
    except (InputError, NonFiniteScoreError) as error:
        if len(questions) == 1:
            return [error]
    half = len(questions) // 2
    return _decide(model, call, questions[:half]) + _decide(model, call, questions[half:])


def question_from_text(text: str, name: str) -> Json:
    """A flag or a cell holds either the question's text or its wire form."""
    return parse_json(text, name) if re.match(r"""\s*\{\s*["']""", text) else text


def _read(record: Record) -> tuple[_Call, Question]:
    fields = record.fields
    if record.error:
        lacks_question = fields and "question" not in fields
        raise QuestionError(str(record.error)) if lacks_question else record.error
    refuse_images(fields.get("images"))
    question, options = fields["question"], fields.get("options")
    if record.tabular and isinstance(question, str):
        question = question_from_text(question, "the question")
    if record.tabular and isinstance(options, str):
        options = parse_json(options, 'the cell of options, such as ["a", "b"],')
    category, temperature = fields.get("category"), _number(fields.get("temperature"))
    head_max, max_len = _number(fields.get("head_max")), _number(fields.get("max_len"))
    call = _Call(
        state_text(fields.get("state", "")),
        None if category is None else require_text("category", category),
        None if temperature is None else require_float("temperature", temperature, above=0),
        None if head_max is None else require_int("head_max", head_max),
        None if max_len is None else require_int("max_len", max_len),
    )
    return call, as_question(question, options, fields.get("qtype"))


def _number(value: Json) -> Json:
    """A table has only text, the original reads `"2"` as 2, and a data frame writes 2 as `2.0`."""
    if isinstance(value, str):
        with suppress(InputError):
            value = number if isinstance(number := parse_json(value), int | float) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value
