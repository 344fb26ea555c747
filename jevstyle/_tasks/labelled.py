"""Reading labelled rows and putting them to a model, for `evaluate` and `calibrate`."""

import hashlib
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

import attrs
from tqdm import tqdm

from _pinrun.checks import StrPath, brief, require_bool, suggestion
from _pinrun.errors import InputError, InputTypeError
from _pinrun.rows.records import Record, Schema, read_records
from _pinrun.strict_json import dump_json, parse_json, require_json
from jevstyle._api.model import DecisionModel
from jevstyle._pure.decision import Decision
from jevstyle._pure.errors import NonFiniteScoreError
from jevstyle._pure.questions import Choice, Noul, Score
from jevstyle._tasks.systemone import CATEGORY, Asked, Query, parse_query, refusing

Labels: TypeAlias = StrPath | Iterable[Mapping[str, object]]

_REQUIRED = ("state", "questions")
_OPTIONAL = ("id", "model", "assets")
_MAX_WARNINGS = 10
_TRUTH = dict.fromkeys(["false", "no", "n", "f", "0"], 0) | dict.fromkeys(
    ["true", "yes", "y", "t", "1"], 1
)


class NothingScoredError(InputError):
    """No row had a usable label."""


@attrs.frozen
class Marked:
    """A decision beside its label.

    Attributes:
        state: A digest of the state. Answers about one state are not independent, in one row or in
            several.
        label: The position of the right option.
        flipped: Whether reversing the options changed the answer; `None` if that was not tried.
    """

    state: bytes
    question_id: str
    decision: Decision
    label: int
    flipped: bool | None

    @property
    def correct(self) -> bool:
        return self.decision.answer == self.decision.names[self.label]


def label_position(asked: Asked) -> int:
    """Which of the options a label names."""
    label, names = asked.label, asked.question.names
    text = label if isinstance(label, str) else dump_json(label)
    match asked.question:
        case Noul() if isinstance(label, int | float):
            return int(label != 0)
        case Noul():
            text, positions = text.strip().lower(), _TRUTH
        case Choice():
            positions = {name: position for position, name in enumerate(names)}
        case Score(levels=levels):
            # Later entries win: a level called "1" comes before the level at position 1.
            positions = {
                name: position
                for spellings in (names, levels, asked.legend)
                for position, name in enumerate(spellings)
            }
    if text not in positions:
        raise InputError(f"the label {brief(label)} is unknown; {suggestion(text, positions)}")
    return positions[text]


def mark(
    model: DecisionModel, labels: Labels, *, reverse: bool, progress: bool
) -> tuple[list[Marked], list[str]]:
    """Every usable answer, and a message for each row or label that was left out."""
    if not isinstance(model, DecisionModel):
        raise InputTypeError(f"model must be one that `load` returns, not {brief(model)}")
    total = _count(labels) if require_bool("progress", progress) else None
    marked: list[Marked] = []
    errors: list[str] = []
    for record in tqdm(_records(labels), total=total, unit=" rows", disable=not progress):
        for outcome in _mark_record(model, record, reverse):
            if isinstance(outcome, Marked):
                marked.append(outcome)
                continue
            errors.append(outcome)
            if len(errors) <= _MAX_WARNINGS:
                warnings.warn(outcome, stacklevel=3)
    if not marked:
        raise NothingScoredError(f"nothing was scored: {errors[0] if errors else 'no rows'}")
    if len(errors) > _MAX_WARNINGS:
        warnings.warn(f"{len(errors):,} rows or labels were left out in all", stacklevel=3)
    return marked, errors


def _records(labels: Labels) -> Iterator[Record]:
    if isinstance(labels, str | os.PathLike):
        return read_records(labels, required=_REQUIRED, optional=_OPTIONAL, comments=True)
    if isinstance(labels, Mapping | bytes) or not isinstance(labels, Iterable):
        raise InputTypeError(f"labels must be a path or an iterable of rows, not {brief(labels)}")
    schema = Schema(_REQUIRED, _OPTIONAL)
    return (schema.record(row, index, f"row {index}") for index, row in enumerate(labels))


def _count(labels: Labels) -> int | None:
    """The number of rows, where reading them twice is possible."""
    if isinstance(labels, str | os.PathLike):
        again = os.fspath(labels) != "-" and Path(labels).is_file()
        return sum(1 for _ in _records(labels)) if again else None
    return len(labels) if isinstance(labels, list | tuple) else None


def _mark_record(model: DecisionModel, record: Record, reverse: bool) -> Iterator[Marked | str]:
    if record.error:
        yield str(record.error)
        return
    try:
        query = _query(record)
        labelled = []
        for asked in query.asked:
            try:
                with refusing("invalid_question", asked.id):
                    if asked.label is not None:
                        labelled.append((asked, label_position(asked)))
            except InputError as error:
                yield f"{record.where}: {error}"
        if labelled:
            yield from _ask(model, query.state, labelled, reverse)
        elif all(asked.label is None for asked in query.asked):
            yield f"{record.where}: no question has a 'label'"
    except (InputError, NonFiniteScoreError) as error:
        yield f"{record.where}: {error}"


def _query(record: Record) -> Query:
    questions = record.fields["questions"]
    if record.tabular and isinstance(questions, str):
        questions = parse_json(questions, "'questions'")
    return parse_query({**record.fields, "questions": require_json("questions", questions)})


def _ask(
    model: DecisionModel, state: str, labelled: list[tuple[Asked, int]], reverse: bool
) -> Iterator[Marked]:
    # Only a choice has an order that means nothing.
    mirrors = {
        asked.id: Choice(question.instructions, dict(reversed(question.options.items())))
        for asked, _ in labelled
        if reverse and isinstance(question := asked.question, Choice) and len(question.names) > 1
    }
    questions = [*(asked.question for asked, _ in labelled), *mirrors.values()]
    decisions = model.score_many(state, questions, category=model.category or CATEGORY)
    mirrored = dict(zip(mirrors, decisions[len(labelled) :], strict=True))
    digest = hashlib.sha256(state.encode()).digest()
    for (asked, label), decision in zip(labelled, decisions, strict=False):
        flipped = mirrored[asked.id].answer != decision.answer if asked.id in mirrored else None
        yield Marked(digest, asked.id, decision, label, flipped)
