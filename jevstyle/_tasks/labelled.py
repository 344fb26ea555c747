"""Reading labelled rows, for `evaluate`, `calibrate` and `fit`.

They come as a table beside named questions, or as requests whose questions hold their labels.
All are read before any is scored: some faults show only in a whole column, and none should wait.
"""

import os
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, repeat
from typing import Unpack

import attrs

from _pinrun.checks import misspelling, short_repr, warn
from _pinrun.errors import InputError
from _pinrun.rows.cells import is_missing, number_in, parse_cell
from _pinrun.rows.records import Table, TableOptions, read_table
from _pinrun.rows.schema import Columns, Record, Schema, how_to_map, require_columns
from _pinrun.rows.sources import is_regular
from _pinrun.strict_json import Json, require_json
from jevstyle._files.predictions import is_saved_run
from jevstyle._pure.budget import state_text
from jevstyle._pure.calibration.sampling import text_digest
from jevstyle._pure.questions.questionnaire import as_questionnaire
from jevstyle._pure.questions.tags import Tags
from jevstyle._pure.questions.types import Question
from jevstyle._tasks.rows import row_id
from jevstyle._tasks.spellings import Spellings
from jevstyle._tasks.systemone import parse_query

UNLABELLED = "the row has no label"

_MAX_NOTES = 10
# Programs write these for a missing value, and people for a row that fits no option.
_AMBIGUOUS = ("none", "n/a", "na", "null")


class NothingScoredError(InputError):
    """The rows cannot be read, or none has a usable label."""


@attrs.frozen
class Label:
    """The right answer to a named question: one of `options`, or a text that is none of them.

    Attributes:
        text: Equal for copies of a state.
        group: Equal for rows that are not independent. Without a column for it, each row's own.
    """

    name: str
    question: Question
    options: tuple[str, ...]
    right: str
    text: str
    group: int


@attrs.frozen
class Row:
    """A row's usable labels, if it has any, and a message for each thing left out."""

    id: Json
    where: str
    state: Json
    labels: tuple[Label, ...]
    errors: tuple[str, ...]


@attrs.frozen
class Labelled:
    """`unread` counts the labels that were written, and are left out."""

    rows: list[Row]
    unread: int


def read_labelled(
    labels: Table, questions: object, columns: Columns | None, **options: Unpack[TableOptions]
) -> Labelled:
    if isinstance(labels, str | os.PathLike) and is_regular(labels) and is_saved_run(labels):
        raise InputError(
            f"{labels} holds predictions, not rows; `Evaluation.load` opens it, and so do the "
            "commands `evaluate` and `calibrate` when no model is named"
        )
    reader = _Requests(columns) if questions is None else _Table(questions, columns)
    # A table is read as `annotate` reads it, and its first column may well be called "#".
    records = read_table(labels, reader.schema, comments=questions is None, **options)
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
    return Labelled(rows, reader.unread)


class _Reader(ABC):
    """What the two layouts share: reading labels, and remembering the odd ones by question."""

    schema: Schema
    unlabelled: str

    def __init__(self, *, is_grouped: bool) -> None:
        self._is_grouped = is_grouped
        self._spellings: dict[object, Spellings] = {}
        self._written: defaultdict[tuple[str, Spellings], set[object]] = defaultdict(set)
        self._outside: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._marks: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._meant: dict[str, str | None] = {}
        self._groups: dict[object, int] = {}
        self.unread = 0

    @abstractmethod
    def parts(self, record: Record) -> tuple[Json, list[tuple[str, Question, object]]]:
        """The state, and each question's name, itself and its label, or why that has none."""

    def advice(self, cause: str) -> str:
        """What to add to a message that stops the reading."""
        return ""

    def row(self, record: Record) -> Row:
        if record.error:
            return Row(row_id(record), record.where, "", (), (str(record.error),))
        labels: list[Label] = []
        state: Json = ""
        errors = []
        try:
            state, asked = self.parts(record)
            text, group = text_digest(state_text(state)), self._group(record)
        except InputError as error:
            asked, errors = [], [str(error)]
        for name, question, written in asked:
            try:
                spellings = self._spellings_of(question)
                if (right := self._right(name, spellings, written)) is not None:
                    labels.append(
                        Label(name, spellings.question, spellings.options, right, text, group)
                    )
            except InputError as error:
                self.unread += 1
                errors.append(f"question {short_repr(name)}: {error}")
        if not (labels or errors):
            errors.append(self.unlabelled)
        located = tuple(f"{record.where}: {error}" for error in errors)
        return Row(row_id(record), record.where, state, tuple(labels), located)

    def _group(self, record: Record) -> int:
        """A row whose cell is empty is a group of its own."""
        cell = record.fields.get("group") if self._is_grouped else None
        key = record.index if is_missing(cell) else str(number_in(cell) or cell).strip().casefold()
        return self._groups.setdefault(key, len(self._groups))

    def _spellings_of(self, question: Question) -> Spellings:
        key = question, tuple(map(repr, question.values))
        if (spellings := self._spellings.get(key)) is None:
            spellings = self._spellings[key] = Spellings(question)
        return spellings

    def _right(self, name: str, spellings: Spellings, written: object) -> str | None:
        if isinstance(written, InputError):
            raise written
        if isinstance(written, str | int | float):
            self._written[name, spellings].add(written)
        right = spellings.read(written)
        if right is None:
            if written is not None and str(written).strip():
                self._marks[name][str(written)] += 1
                self.unread += 1
            return None
        if right not in spellings.options:
            self._outside[name][right] += 1
            if right not in self._meant:
                self._meant[right] = misspelling(right, spellings.options)
        return right

    def check_codings(self) -> None:
        """Rows may word one question in many ways, and their labels are still one column."""
        alike = defaultdict[object, set[object]](set)
        for (name, spellings), written in self._written.items():
            alike[name, spellings.options] |= written
        for name, spellings in self._written:
            spellings.check_coding(name, alike.pop((name, spellings.options), ()))
        for name, marks in self._marks.items():
            if words := Counter(
                {x: n for x, n in marks.items() if x.strip().lower() in _AMBIGUOUS}
            ):
                raise InputError(
                    f"question {short_repr(name)}: the label {_commonest(words)} could mean that a "
                    "row has no label, or that it fits no option. For the first, leave the cell "
                    "empty. For the second, write another word, such as other, which counts as "
                    "wrong; or add an option for such rows"
                )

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
    unlabelled = UNLABELLED

    def __init__(self, questions: object, columns: Columns | None) -> None:
        self._form = as_questionnaire(questions)
        names = self._form.fields
        if taken := {"state", "id"}.intersection(names):
            raise InputError(f"a question cannot be called {taken.pop()!r}, which is a field")
        # `annotate` has a field `error`, and one mapping should serve both.
        mapped = require_columns(columns, ["state", "error", "id", "group", *names])
        super().__init__(is_grouped="group" in mapped and "group" not in names)
        fields = ["id", *names, *["group"] * self._is_grouped]
        own = {field: headers for field, headers in mapped.items() if field in ("state", *fields)}
        self.schema = Schema(
            ["state"], fields, columns=own, text=["state"], exact=fields, carry=True, canonical=True
        )
        self._absent = dict.fromkeys(names)
        self._tags: dict[str, list[tuple[bool, ...] | None]] = defaultdict(list)
        self._blank = 0

    def row(self, record: Record) -> Row:
        row = super().row(record)
        self._blank += row.errors == (f"{record.where}: {UNLABELLED}",)
        return row

    def parts(self, record: Record) -> tuple[Json, list[tuple[str, Question, object]]]:
        self._absent = {name: None for name in self._absent if name not in record.fields}
        if isinstance(state := record.fields["state"], str) and not state.strip():
            raise InputError("the state is blank")
        return state, [
            (name, question, label)
            for field, parts in self._form.parts.items()
            for (name, question), label in zip(
                parts.items(), self._labels(field, record), strict=False
            )
        ]

    def _labels(self, name: str, record: Record) -> Iterable[object]:
        """One cell holds the labels of all of a field's tags."""
        field, cell = self._form.fields[name], record.fields.get(name)
        if not isinstance(field, Tags):
            return [cell]
        try:
            self._tags[name].append(held := field.read(cell))
        except InputError as error:
            return [error]
        return held or repeat(cell)

    def check_codings(self) -> None:
        super().check_codings()
        for name, field in self._form.fields.items():
            if isinstance(field, Tags):
                field.check_column(name, self._tags[name])

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        for name in self._absent if self._groups else ():
            yield f"no row has a label for the question {short_repr(name)}; {how_to_map(name)}"
        if self._blank:
            yield f"{self._blank:,} row(s) have no label, and are left out"


class _Requests(_Reader):
    unlabelled = "no question has a 'label'"

    def __init__(self, columns: Columns | None) -> None:
        mapped = columns if isinstance(columns, Mapping) else {}
        super().__init__(is_grouped="group" in mapped)
        for field in mapped:
            if field not in ("state", "questions", "id", "group", "model", "assets"):
                raise InputError(
                    f"columns: {short_repr(field)} is no field{self.advice('questions')}"
                )
        self.schema = Schema(
            ["state", "questions"],
            ["id", "model", "assets", *["group"] * self._is_grouped],
            columns=columns,
            text=["state"],
            exact=["id", "group"],
        )

    def advice(self, cause: str) -> str:
        advice = ". For a table with a column of labels, give --questions FILE, or questions="
        return advice if "questions" in cause else ""

    def parts(self, record: Record) -> tuple[Json, list[tuple[str, Question, object]]]:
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
