"""The same questions for every row of a table, with the answers beside the user's own columns."""

import os
import sys
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TypeVar, cast, overload

from tqdm import tqdm

from _pinrun.checks import StrPath, require_bool, warn
from _pinrun.rows.frames import as_frame, with_columns
from _pinrun.rows.records import Frame, Table, known_length, read_table
from _pinrun.rows.schema import Columns, Record
from _pinrun.rows.sources import Watch
from _pinrun.rows.tables import Quoting
from jevstyle._api.model import DecisionModel
from jevstyle._pure.questions.questionnaire import Questions
from jevstyle._tasks.annotator import Annotator, check_shortcut, draw_sample
from jevstyle._tasks.answers import Answerer, Cells
from jevstyle._tasks.rows import require_model
from jevstyle._tasks.shortcut import Shortcut

_FrameT = TypeVar("_FrameT", bound=Frame)


@overload
def annotate(
    model: DecisionModel,
    table: _FrameT,
    questions: Questions,
    *,
    columns: Columns | None = None,
    probabilities: bool = False,
    sample: int | None = None,
    max_disagreement: float | None = None,
    seed: int = 0,
    progress: bool = False,
) -> _FrameT: ...
@overload
def annotate(
    model: DecisionModel,
    table: StrPath | Iterable[Mapping[str, object]],
    questions: Questions,
    *,
    columns: Columns | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    quoting: Quoting = "auto",
    probabilities: bool = False,
    sample: int | None = None,
    max_disagreement: float | None = None,
    seed: int = 0,
    progress: bool = False,
) -> list[dict[str, object]]: ...
def annotate(
    model: DecisionModel,
    table: Table,
    questions: Questions,
    *,
    columns: Columns | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    quoting: Quoting = "auto",
    probabilities: bool = False,
    sample: int | None = None,
    max_disagreement: float | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Frame | list[dict[str, object]]:
    """Ask the same questions of every row, and return the table with the answers beside it.

    Each question adds the columns `NAME_answer`, `NAME_probability` and, under a certified
    calibration, `NAME_abstained`. The last column is `error`: a bad row has its message there and
    no answers, and the other rows go on. Rows with equal states are asked once.

    Args:
        model: A model from `load`.
        table: A pandas, Polars or Arrow table, which comes back as a new one of its kind; or a
            file's path or dicts, which come back as a list of dicts.
        questions: A mapping from names to questions, or the class that `ask` takes.
        columns: Under `"state"`, the column that the model reads, or a list of several; by default
            the one called `state`. Under `"error"`, another name for that new column.
        sheet: Which sheet of a workbook, if several could be meant.
        encoding: That of a text file which is not UTF-8 and has no byte-order mark.
        quoting: Whether the quote marks of a text file enclose cells (`"csv"`) or are text
            (`"none"`). By default its rows show which.
        probabilities: Add `NAME_p_OPTION` for every option, and a score's `NAME_expected`.
        sample: Answer and return only this many rows, drawn at random, in the order drawn.
        max_disagreement: Take the shortcut: ask the model about some rows, and let a classifier
            that learns from it answer the others. With 95% confidence, at most this share of each
            question's answers differ from the model's. Adds `NAME_source`, and needs the
            `shortcut` extra.
        seed: Decides which rows are drawn, for either.
        progress: Show a progress bar on standard error, and what the shortcut saved.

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
    annotator = Annotator(
        questions, columns, probabilities=probabilities, max_disagreement=max_disagreement
    )
    if max_disagreement is not None:
        check_shortcut(table, sample, seed)
    answerer = Answerer(model, annotator)
    hidden = not require_bool("progress", progress)
    if (frame := as_frame(table)) is not None:
        annotator.refuse_taken(frame.columns, answerer.types)
        table = frame.to_native()  # a lazy frame is computed once
    read = partial(
        read_table, table, annotator.schema, sheet=sheet, encoding=encoding, quoting=quoting
    )
    records: Iterable[Record] = annotator.with_state(read(), "the table")
    if sample is not None:
        records = draw_sample(records, sample, seed)
        frame = None if frame is None else frame[[record.index for record in records], :]
    answered: Iterable[tuple[Record, Cells]]
    if max_disagreement is None:
        total = known_length(table if sample is None else records)
        answered = tqdm(answerer.stream(records), total=total, unit=" rows", disable=hidden)
    else:
        watch = Watch([table] if isinstance(table, str | os.PathLike) else [])
        if frame is None and not isinstance(table, str | os.PathLike | list):
            records = list(records)  # it may not give them a second time
        shortcut = Shortcut(answerer, annotator)
        summary = shortcut.run(records, seed=seed, hide_progress=hidden)
        watch.check()
        answered = shortcut.stream(records if isinstance(records, list) else read())
        if progress:
            tqdm.write(summary, file=sys.stderr)
    rows: list[dict[str, object]] = [
        {**(record.cells if frame is None else {}), **cells} for record, cells in answered
    ]
    if errors := [error for row in rows if (error := row[annotator.error_column])]:
        warn(
            f"{len(errors):,} of {len(rows):,} rows failed; see the column "
            f"{annotator.error_column!r}. The first: {errors[0]}"
        )
    if max_disagreement is None:
        answerer.warn_of_drift()
    return rows if frame is None else cast(Frame, with_columns(frame, rows, answerer.types))
