"""Reading labelled rows, for `evaluate`, `calibrate` and `fit`.

They come as a table beside named questions, or as requests whose questions hold their labels.
All are read before any is scored: some faults show only in a whole column, and none should wait.
"""

import os
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice

import attrs

from _pinrun.checks import misspelling, short_repr, warn
from _pinrun.errors import InputError
from _pinrun.rows.cells import is_missing, parse_cell
from _pinrun.rows.records import Table, read_table
from _pinrun.rows.schema import Columns, Record, Schema, how_to_map, require_columns
from _pinrun.rows.sources import is_regular
from _pinrun.rows.tables import Quoting
from _pinrun.strict_json import Json, require_json
from jevstyle._pure.budget import state_text
from jevstyle._pure.predictions import is_saved_run
from jevstyle._pure.questions.forms import named_questions
from jevstyle._pure.questions.types import Question
from jevstyle._tasks.rows import row_id
from jevstyle._tasks.spellings import Spellings
from jevstyle._tasks.systemone import parse_query

_MAX_NOTES = 10


class NothingScoredError(InputError):
    """The rows cannot be read, or none has a usable label."""


@attrs.frozen
class Label:
    """The right answer to a named question: one of `options`, or a text that is none of them."""

    name: str
    question: Question
    options: tuple[str, ...]
    right: str


@attrs.frozen
class Row:
    """A row's usable labels, if it has any, and a message for each thing left out."""

    id: Json
    where: str
    state: str
    labels: tuple[Label, ...]
    errors: tuple[str, ...]


@attrs.frozen
class Labelled:
    rows: list[Row]
    are_requests: bool


def read_labelled(
    labels: Table, questions: object, columns: Columns | None, quoting: Quoting
) -> Labelled:
    if isinstance(labels, str | os.PathLike) and is_regular(labels) and is_saved_run(labels):
        raise InputError(
            f"{labels} holds predictions, not rows; `Evaluation.load` opens it, and so do the "
            "commands `evaluate` and `calibrate` when no model is named"
        )
    reader = _Requests(columns) if questions is None else _Table(questions, columns)
    # A table is read as `annotate` reads it, and its first column may well be called "#".
    records = read_table(labels, reader.schema, quoting=quoting, comments=questions is None)
    try:
        rows = [reader.row(record) for record in records]
        reader.check_codings()
    except InputError as error:
        raise NothingScoredError(f"{error}{reader.advice(str(error))}") from None
    if not any(label.right in label.options for row in rows for label in row.labels):
        errors = (error for row in rows for error in row.errors)
        cause = next(reader.notes(), None) or next(errors, "no rows")
        raise NothingScoredError(f"nothing was scored: {cause}{reader.advice(cause)}")
    for note in islice(reader.notes(), _MAX_NOTES):
        warn(note)
    return Labelled(rows, are_requests=questions is None)


class _Reader(ABC):
    """What the two layouts share: reading labels, and remembering the odd ones by question."""

    schema: Schema
    unlabelled: str

    def __init__(self) -> None:
        self._spellings: dict[object, Spellings] = {}
        self._written: defaultdict[tuple[str, Spellings], set[object]] = defaultdict(set)
        self._outside: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._marks: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._meant: dict[str, str | None] = {}

    @abstractmethod
    def parts(self, record: Record) -> tuple[str, list[tuple[str, Question, object]]]:
        """The state, and each question's name, itself and its label."""

    def advice(self, cause: str) -> str:
        """What to add to a message that stops the reading."""
        return ""

    def row(self, record: Record) -> Row:
        if record.error:
            return Row(row_id(record), record.where, "", (), (str(record.error),))
        labels: list[Label] = []
        state, errors = "", []
        try:
            state, asked = self.parts(record)
        except InputError as error:
            asked, errors = [], [str(error)]
        for name, question, written in asked:
            try:
                labels += filter(None, [self._label(name, question, written)])
            except InputError as error:
                errors.append(f"question {short_repr(name)}: {error}")
        if not (labels or errors):
            errors.append(self.unlabelled)
        located = tuple(f"{record.where}: {error}" for error in errors)
        return Row(row_id(record), record.where, state, tuple(labels), located)

    def _label(self, name: str, question: Question, written: object) -> Label | None:
        key = question, tuple(map(repr, question.values))
        if (spellings := self._spellings.get(key)) is None:
            spellings = self._spellings[key] = Spellings(question)
        if isinstance(written, str | int | float):
            self._written[name, spellings].add(written)
        right = spellings.read(written)
        if right is None:
            if written is not None and str(written).strip():
                self._marks[name][str(written)] += 1
            return None
        if right not in spellings.options:
            self._outside[name][right] += 1
            if right not in self._meant:
                self._meant[right] = misspelling(right, spellings.options)
        return Label(name, spellings.question, spellings.options, right)

    def check_codings(self) -> None:
        """Rows may word one question in many ways, and their labels are still one column."""
        alike = defaultdict[object, set[object]](set)
        for (name, spellings), written in self._written.items():
            alike[name, spellings.options] |= written
        for name, spellings in self._written:
            spellings.check_coding(name, alike.pop((name, spellings.options), ()))

    def notes(self) -> Iterator[str]:
        for name, counts in self._outside.items():
            slips = (
                f"; is {short_repr(x)} meant as {y!r}?" for x in counts if (y := self._meant[x])
            )
            yield (
                f"question {short_repr(name)}: {counts.total():,} label(s) are "
                "not among its options, "
                f"and count as wrong: {_commonest(counts)}{next(slips, '')}"
            )
        for name, counts in self._marks.items():
            yield (
                f"question {short_repr(name)}: {counts.total():,} label(s) are "
                "read as missing, and "
                f"left out: {_commonest(counts)}"
            )


def _commonest(counts: Counter[str]) -> str:
    listed = ", ".join(f"{short_repr(text)} ({count:,})" for text, count in counts.most_common(5))
    return listed + (", ..." if len(counts) > 5 else "")


class _Table(_Reader):
    unlabelled = "the row has no label"

    def __init__(self, questions: object, columns: Columns | None) -> None:
        super().__init__()
        self._questions = named_questions(questions)
        if taken := {"state", "id"}.intersection(self._questions):
            raise InputError(f"a question cannot be called {taken.pop()!r}, which is a field")
        fields = ["id", *self._questions]
        # `annotate` has a field `error`, and one mapping should serve both.
        mapped = require_columns(columns, ["state", "error", *fields])
        own = {field: headers for field, headers in mapped.items() if field in ("state", *fields)}
        self.schema = Schema(
            ["state"], fields, columns=own, text=["state"], exact=fields, carry=True
        )
        self._absent: dict[str, Question] | None = None

    def parts(self, record: Record) -> tuple[str, list[tuple[str, Question, object]]]:
        absent = self._questions if self._absent is None else self._absent
        self._absent = {name: each for name, each in absent.items() if name not in record.fields}
        if not (state := state_text(record.fields["state"])).strip():
            raise InputError("the state is blank")
        return state, [(name, q, record.fields.get(name)) for name, q in self._questions.items()]

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        for name in self._absent or ():
            yield f"no row has a label for the question {short_repr(name)}; {how_to_map(name)}"


class _Requests(_Reader):
    unlabelled = "no question has a 'label'"

    def __init__(self, columns: Columns | None) -> None:
        super().__init__()
        for field in columns if isinstance(columns, Mapping) else ():
            if field not in ("state", "questions", "id", "model", "assets"):
                raise InputError(
                    f"columns: {short_repr(field)} is no field{self.advice('questions')}"
                )
        self.schema = Schema(
            ["state", "questions"],
            ["id", "model", "assets"],
            columns=columns,
            text=["state"],
            exact=["id"],
        )

    def advice(self, cause: str) -> str:
        advice = ". For a table with a column of labels, give --questions FILE, or questions="
        return advice if "questions" in cause else ""

    def parts(self, record: Record) -> tuple[str, list[tuple[str, Question, object]]]:
        questions: object = record.fields["questions"]
        if record.tabular and isinstance(questions, str):
            questions = parse_cell(questions, "'questions'")
        labels: dict[str, object] = {}
        if isinstance(questions, Mapping) and questions:
            # A data frame gives each row every question, and nulls for those that it lacks.
            present = {name: _fields(q) for name, q in questions.items() if not is_missing(q)}
            labels = {name: q.pop("label", None) for name, q in present.items() if type(q) is dict}
            if not (questions := present):
                return "", []
        query = parse_query({**record.fields, "questions": require_json("questions", questions)})
        return query.state, [(each.id, each.question, labels.get(each.id)) for each in query.asked]


def _fields(question: object) -> object:
    if isinstance(question, Mapping):
        return dict(question)
    return question.to_dict() if isinstance(question, Question) else question
