"""A model's answers to the rows of one table, as their new cells. Equal rows are asked once."""

import hashlib
import json
import sqlite3
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeAlias

from _pinrun.checks import short_repr, warn
from _pinrun.errors import FileAccessError, InputError, PinrunError
from _pinrun.rows.batches import batches
from _pinrun.rows.results import error_text
from _pinrun.rows.schema import Record
from _pinrun.strict_json import Json
from jevstyle._api.model import DecisionModel, engine_of
from jevstyle._pure.budget import state_text
from jevstyle._pure.calibration.calibration import may_abstain, warn_if_it_abstains
from jevstyle._pure.calibration.monitoring import drift_notice
from jevstyle._pure.decision import Decision
from jevstyle._tasks.annotator import Annotator, state_of
from jevstyle._tasks.rows import BATCH_ROWS, answer_each

Cells: TypeAlias = dict[str, Json]
# A row's new cells, and whether each question or tag was accepted.
_Answer: TypeAlias = tuple[Cells, dict[str, bool]]


class Answerer:
    """Making one refuses a question that this model would refuse in every row.

    Attributes:
        types: The new columns, in order.
    """

    def __init__(self, model: DecisionModel, annotator: Annotator) -> None:
        self._model, self._annotator, self._form = model, annotator, annotator.form
        self._room = model.max_len  # the tokens that every question leaves for a state
        for name, question in self._form.questions.items():
            try:
                tokens = engine_of(model).prepare("", [question]).tokens
            except InputError as error:
                raise type(error)(f"question {short_repr(name)}: {error}") from None
            self._room = min(self._room, model.max_len - tokens)
            warn_if_it_abstains(model.calibration, name, question)
        abstaining = [
            name
            for name, parts in self._form.parts.items()
            if any(may_abstain(model.calibration, question) for question in parts.values())
        ]
        self.types = annotator.types(abstaining)
        self._cache = _AnswerCache()
        self._tally: Counter[tuple[str, bool]] = Counter()

    def answer(self, records: Sequence[Record]) -> list[Cells]:
        """The new cells of each record. A bad one has its error there, and no answers."""
        keys = list(map(state_key, records))
        known = self._cache.find(key for key in keys if isinstance(key, bytes))
        new = {
            key: record.fields["state"]
            for key, record in zip(keys, records, strict=True)
            if isinstance(key, bytes) and key not in known
        }
        engine = engine_of(self._model)
        prepare = partial(engine.prepare, questions=self._form.questions.values())
        outcomes = answer_each(list(new.values()), prepare, engine.answer) if new else []
        for key, outcome in zip(new, outcomes, strict=True):
            known[key] = answer = self._answer_of(outcome)
            self._cache.put(key, answer)
        answers = [known[key] if isinstance(key, bytes) else self._answer_of(key) for key in keys]
        self._tally.update(each for _, accepted in answers for each in accepted.items())
        return [dict(cells) for cells, _ in answers]

    def stream(self, records: Iterable[Record]) -> Iterator[tuple[Record, Cells]]:
        """Each record with its new cells, a batch at a time."""
        for batch in batches(records, BATCH_ROWS):
            names = dict.fromkeys(name for record in batch for name in record.cells)
            self._annotator.refuse_taken(names, self.types)
            yield from zip(batch, self.answer(batch), strict=True)

    def fits(self, record: Record) -> bool:
        """Whether a good record is within the model's budget. No token is shorter than a byte."""
        state = record.fields["state"]
        try:
            if len(state_text(state).encode()) > self._room:
                engine_of(self._model).prepare(state, self._form.questions.values())
        except InputError:
            return False
        return True

    def remember(self, record: Record, row: Mapping[str, Json]) -> None:
        """Take in a row of an interrupted run. It does not show which tag abstained."""
        if row[self._annotator.error_column] or not isinstance(key := state_key(record), bytes):
            return
        accepted = {
            name: not row[columns.abstained]
            for name, columns in self._annotator.answer_columns.items()
            if name in self._form.questions and columns.abstained in self.types
        }
        self._cache.put(key, ({name: row.get(name) for name in self.types}, accepted))
        self._tally.update(accepted.items())

    def warn_of_drift(self) -> None:
        """After the last row: where clearly fewer rows were accepted than were certified."""
        for name, question in self._form.questions.items():
            accepted = self._tally[name, True]
            answered = accepted + self._tally[name, False]
            if notice := drift_notice(self._model.calibration, name, question, accepted, answered):
                warn(notice)

    def _answer_of(self, outcome: Sequence[Decision] | PinrunError) -> _Answer:
        cells: Cells = {}
        decided: dict[str, Decision] = {}
        if isinstance(outcome, PinrunError):
            cells[self._annotator.error_column] = error_text(outcome)
        else:
            decided = dict(zip(self._form.questions, outcome, strict=True))
            for name, columns in self._annotator.answer_columns.items():
                cells |= columns.cells([decided[part] for part in self._form.parts[name]])
        accepted = {name: not decision.abstained for name, decision in decided.items()}
        return {name: cells.get(name) for name in self.types}, accepted


def state_key(record: Record) -> bytes | InputError:
    """A digest of what the model would read."""
    if isinstance(state := state_of(record), InputError):
        return state
    try:
        return hashlib.sha256(state_text(state).encode(errors="surrogatepass")).digest()
    except InputError as error:
        return error.with_traceback(None)


class TemporaryDatabase:
    """One table of SQLite's: 2 MB in memory, and the rest in a file that has no name."""

    def __init__(self, table: str) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self.run(f"CREATE TABLE {table}")

    def run(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise FileAccessError(f"cannot write to the temporary folder: {error}") from None


class _AnswerCache:
    def __init__(self) -> None:
        self._run = TemporaryDatabase("answers (key BLOB PRIMARY KEY, answer TEXT)").run

    def find(self, keys: Iterable[bytes]) -> dict[bytes, _Answer]:
        query = "SELECT answer FROM answers WHERE key = ?"
        return {key: json.loads(text) for key in keys for (text,) in self._run(query, key)}

    def put(self, key: bytes, answer: _Answer) -> None:
        self._run("INSERT OR IGNORE INTO answers VALUES (?, ?)", key, json.dumps(answer))
