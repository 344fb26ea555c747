"""The same questions for every row of a table, with the answers beside the user's own columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import tee
from typing import TypeVar, cast, overload

from tqdm import tqdm

from _pinrun.checks import StrPath, fold, require_bool, short_repr, warn
from _pinrun.errors import InputError, PinrunError
from _pinrun.rows.batches import batches
from _pinrun.rows.frames import as_frame, with_columns
from _pinrun.rows.records import Frame, Table, known_length, read_table
from _pinrun.rows.results import error_text
from _pinrun.rows.schema import Columns, Record, Schema, require_columns
from _pinrun.rows.tables import Quoting
from _pinrun.strict_json import Json
from jevstyle._api.model import DecisionModel, engine_of
from jevstyle._pure.calibration.calibration import warn_if_it_abstains
from jevstyle._pure.decision import Decision
from jevstyle._pure.job import Job
from jevstyle._pure.questions.forms import named_questions
from jevstyle._pure.questions.types import Noul, Question, Score, level_labels
from jevstyle._tasks.rows import BATCH_ROWS, answer_each, require_model

_FrameT = TypeVar("_FrameT", bound=Frame)


class Annotator:
    """Named questions, where a table has their state, and the columns that their answers fill."""

    def __init__(self, questions: object, columns: Columns | None) -> None:
        self.questions = named_questions(questions)
        # The columns of ids and labels are allowed, so that `evaluate` can take the same mapping.
        mapped = require_columns(columns, ["state", "error", "id", *self.questions])
        self.error_column, *others = mapped.get("error", ["error"])
        if others or self.error_column in self._answer_types(calibrated=True):
            raise InputError("columns: 'error' takes one name, for a new column of its own")
        state = {"state": mapped["state"]} if "state" in mapped else None
        self.schema = Schema(["state"], columns=state, text=["state"], carry=True)

    def types(self, *, calibrated: bool) -> dict[str, type]:
        """The new columns, in order."""
        return self._answer_types(calibrated=calibrated) | {self.error_column: str}

    def refuse_taken(self, header: Iterable[object], *, calibrated: bool) -> None:
        new = self.types(calibrated=calibrated)
        for name in header:
            if name == self.error_column:
                raise InputError(
                    f"the table already has a column {name!r}; name another for the errors, "
                    "with --column error=NAME or columns={'error': NAME}"
                )
            if name in new:
                raise InputError(
                    f"the table already has a column {name!r}; drop it, or rename the question"
                )

    def require_state(self, records: Iterable[Record], where: str) -> None:
        """Read until the state's columns have been seen: JSON and dicts have no header."""
        wanted = set(map(fold, self.schema.wanted()))
        names: dict[str, None] = {}
        error = None
        for record in records:
            own = [name for name in record.cells if isinstance(name, str)]
            names |= dict.fromkeys(own)
            wanted -= set(map(fold, own))
            if record.tabular or not wanted:
                return
            error = error or record.error
        if names:
            self.schema.read_header(list(names), where)
        if error:
            raise error

    def with_state(self, records: Iterable[Record], where: str) -> Iterator[Record]:
        """`require_state`, for records that can be read only once."""
        ahead, kept = tee(records)
        self.require_state(ahead, where)
        return kept

    def check(self, model: DecisionModel) -> None:
        """Refuse at once a question that this model would refuse in every row."""
        for name, question in self.questions.items():
            try:
                engine_of(model).prepare("", [question])
            except InputError as error:
                raise type(error)(f"question {short_repr(name)}: {error}") from None
            warn_if_it_abstains(model.calibration, name, question)

    def answer(self, model: DecisionModel, records: Sequence[Record]) -> Iterator[dict[str, Json]]:
        """The new cells of each record."""
        calibrated = model.calibration is not None
        blank: dict[str, Json] = dict.fromkeys(self.types(calibrated=calibrated))

        def prepare(record: Record) -> Job:
            if record.error:
                raise record.error
            state = record.fields["state"]
            if isinstance(state, str) and not state.strip():
                raise InputError(f"{record.where}: the state is blank")
            return engine_of(model).prepare(state, self.questions.values())

        for outcome in answer_each(records, prepare, engine_of(model).answer):
            if isinstance(outcome, PinrunError):
                yield blank | {self.error_column: error_text(outcome)}
                continue
            cells = dict(blank)
            for (name, question), decision in zip(self.questions.items(), outcome, strict=True):
                cells[f"{name}_answer"] = _shown(question, decision)
                cells[f"{name}_probability"] = decision.top_probability
                if calibrated:
                    cells[f"{name}_abstained"] = decision.abstained
            yield cells

    def stream(
        self, model: DecisionModel, records: Iterable[Record]
    ) -> Iterator[tuple[Record, dict[str, Json]]]:
        """Each record with its new cells, a batch at a time."""
        self.check(model)
        for batch in batches(records, BATCH_ROWS):
            names = dict.fromkeys(name for record in batch for name in record.cells)
            self.refuse_taken(names, calibrated=model.calibration is not None)
            yield from zip(batch, self.answer(model, batch), strict=True)

    def _answer_types(self, *, calibrated: bool) -> dict[str, type]:
        types: dict[str, type] = {}
        for name, question in self.questions.items():
            types[f"{name}_answer"] = bool if isinstance(question, Noul) else str
            types[f"{name}_probability"] = float
            if calibrated:
                types[f"{name}_abstained"] = bool
        return types


def _shown(question: Question, decision: Decision[object]) -> str | bool:
    if isinstance(question, Noul):
        return decision.answer == "true"
    if isinstance(question, Score):
        return level_labels(question)[int(decision.answer)]
    return decision.answer


@overload
def annotate(
    model: DecisionModel,
    table: _FrameT,
    questions: Mapping[str, object],
    *,
    columns: Columns | None = None,
    progress: bool = False,
) -> _FrameT: ...
@overload
def annotate(
    model: DecisionModel,
    table: StrPath | Iterable[Mapping[str, object]],
    questions: Mapping[str, object],
    *,
    columns: Columns | None = None,
    quoting: Quoting = "auto",
    progress: bool = False,
) -> list[dict[str, object]]: ...
def annotate(
    model: DecisionModel,
    table: Table,
    questions: Mapping[str, object],
    *,
    columns: Columns | None = None,
    quoting: Quoting = "auto",
    progress: bool = False,
) -> Frame | list[dict[str, object]]:
    """Ask the same questions of every row, and return the table with the answers beside it.

    Each question adds the columns `NAME_answer`, `NAME_probability` and, if the model has a
    calibration, `NAME_abstained`. The last column is `error`: a bad row has its message there and
    no answers, and the other rows go on.

    Args:
        model: A model from `load`.
        table: A pandas, Polars or Arrow table, which comes back as a new one of its kind; or a
            file's path or dicts, which come back as a list of dicts.
        questions: A name for each question, and the question in any of its forms.
        columns: Under `"state"`, the column that the model reads, or a list of several; by default
            the one called `state`. Under `"error"`, another name for that new column.
        quoting: Whether the quote marks of a text file enclose cells (`"csv"`) or are text
            (`"none"`). By default its rows show which.
        progress: Show a progress bar on standard error.

    Examples:
        >>> import jevstyle
        >>> tickets = [{"body": "I was charged twice."}, {"body": "My parcel is late."}]
        >>> questions = {"team": jevstyle.Choice("Which team?", ["billing", "shipping"])}
        >>> model = jevstyle.load("demo")
        >>> rows = jevstyle.annotate(model, tickets, questions, columns={"state": "body"})
        >>> [(row["body"], row["team_answer"]) for row in rows]
        [('I was charged twice.', 'billing'), ('My parcel is late.', 'shipping')]
    """
    require_model(model)
    annotator = Annotator(questions, columns)
    calibrated = model.calibration is not None
    if (frame := as_frame(table)) is not None:
        annotator.refuse_taken(frame.columns, calibrated=calibrated)
        table = frame.to_native()  # a lazy frame is computed once
    records = read_table(table, annotator.schema, quoting=quoting)
    answered = annotator.stream(model, annotator.with_state(records, "the table"))
    hidden = not require_bool("progress", progress)
    rows: list[dict[str, object]] = [
        {**(record.cells if frame is None else {}), **cells}
        for record, cells in tqdm(answered, total=known_length(table), unit=" rows", disable=hidden)
    ]
    if errors := [error for row in rows if (error := row[annotator.error_column])]:
        warn(
            f"{len(errors):,} of {len(rows):,} rows failed; see the column "
            f"{annotator.error_column!r}. The first: {errors[0]}"
        )
    if frame is None:
        return rows
    return cast(Frame, with_columns(frame, rows, annotator.types(calibrated=calibrated)))
