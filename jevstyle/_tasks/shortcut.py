"""A table's answers from fewer questions: the model's for some rows, a learner's for the rest."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from _pinrun.rows.batches import batches
from _pinrun.rows.schema import Record
from _pinrun.stats.metrics import Integers
from _pinrun.strict_json import Json, dump_json, require_json
from jevstyle._pure.audit import CONFIDENCE, FAILED, Labels
from jevstyle._pure.budget import state_text
from jevstyle._tasks.active_learning import ActiveLearning
from jevstyle._tasks.annotator import Annotator
from jevstyle._tasks.answers import Answerer, Cells, TemporaryDatabase, state_key
from jevstyle._tasks.rows import BATCH_ROWS


class Shortcut:
    """`run` it on a table's records, then `stream` them again.

    Attributes:
        rows: The number of records in the table.
        errors: The bad ones in the latest stream, counted by the error's class.
    """

    def __init__(self, answerer: Answerer, annotator: Annotator) -> None:
        self._answerer, self._annotator = answerer, annotator
        self._columns = list(annotator.answer_columns.values())
        self._states = _States()
        self.rows = 0
        self.errors: Counter[str] = Counter()
        self._restored: set[int] = set()
        self._is_asked = np.zeros(0, bool)
        self._labels: Labels = np.zeros((0, 0), np.int16)

    def run(
        self,
        records: Iterable[Record],
        *,
        seed: int,
        hide_progress: bool | None,
        resumed: Iterable[Mapping[str, Json]] = (),
        keep: Callable[[Cells], object] = lambda _: None,
    ) -> str:
        """Ask the model as much as the promise takes, and return a line on what that saved.

        `keep` gets each new answer. Given those as `resumed`, a run with the same seed goes the
        same way without asking them again.
        """
        from jevstyle._tasks.text_classifier import TextClassifier  # needs the extra

        for record in tqdm(records, "reading", unit=" rows", leave=False, disable=hide_progress):
            self.rows += 1
            self._annotator.refuse_taken(record.cells, self._answerer.types)
            if isinstance(key := state_key(record), bytes) and self._answerer.fits(record):
                self._states.add(key, record.fields["state"])
        for row in resumed:
            if (state := self._states.find(bytes.fromhex(str(row["key"])))) is not None:
                self._restored.add(state)
                self._answerer.remember(self._states.record(state), cast(Cells, row["cells"]))

        weights, share = self._states.weights(), self._annotator.max_disagreement
        assert share is not None
        texts = tqdm(self._states.texts(), "indexing", len(weights), False, disable=hide_progress)
        classifier = TextClassifier(texts)
        with tqdm(None, "asking, at most", len(weights), False, disable=hide_progress) as bar:

            def ask(states: Integers) -> Labels:
                labels = []
                for batch in batches(states.tolist(), BATCH_ROWS):
                    labels += self._ask(batch, keep)
                    bar.update(len(batch))
                if not len(loop.asked) and not self._restored:
                    self._answerer.warn_of_drift()  # later rows are no fair sample
                return np.array(labels, np.int16)

            sizes = [columns.sizes for columns in self._columns]
            loop = ActiveLearning(weights, sizes, ask, max_disagreement=share, seed=seed)
            loop.run(classifier.scores)
        self._labels, self._is_asked = loop.labels, np.isin(np.arange(len(weights)), loop.asked)
        return _summary(weights, self._is_asked, share)

    def stream(self, records: Iterable[Record]) -> Iterator[tuple[Record, Cells]]:
        """Each record with its new cells. The model's answers are in the answerer's cache."""
        self.errors.clear()
        for batch in batches(records, BATCH_ROWS):
            guesses = list(map(self._guess, batch))
            others = [record for record, cells in zip(batch, guesses, strict=True) if not cells]
            answers = iter(self._answerer.answer(others))
            for record, guess in zip(batch, guesses, strict=True):
                cells = guess or next(answers)
                if error := cells[self._annotator.error_column]:
                    self.errors[str(error).partition(":")[0]] += 1
                yield record, cells

    def _ask(self, states: Sequence[int], keep: Callable[[Cells], object]) -> list[list[int]]:
        records = list(map(self._states.record, states))
        labels = []
        for record, cells in zip(records, self._answerer.answer(records), strict=True):
            if record.index not in self._restored and isinstance(key := state_key(record), bytes):
                keep({"key": key.hex(), "cells": cells})
            if cells[self._annotator.error_column]:
                labels.append([FAILED for each in self._columns for _ in each.sizes])
            else:
                labels.append([label for each in self._columns for label in each.positions(cells)])
        return labels

    def _guess(self, record: Record) -> Cells | None:
        state = self._states.find(key) if isinstance(key := state_key(record), bytes) else None
        if state is None or self._is_asked[state]:
            return None
        cells: Cells = dict.fromkeys(self._answerer.types)
        labels = iter(self._labels[state].tolist())
        for columns in self._columns:
            cells |= columns.guessed([next(labels) for _ in columns.sizes])
        return cells


def _summary(weights: Integers, is_asked: NDArray[np.bool_], max_disagreement: float) -> str:
    rows, asked, guessed = weights.sum(), is_asked.sum(), weights[~is_asked].sum()
    if not guessed:
        return f"the shortcut could spare too few of these {rows:,} rows; the model answered all"
    return (
        f"the model was asked {asked:,} times for {rows:,} rows, {rows / asked:.1f} times fewer, "
        f"and the shortcut answered {guessed:,}. With {CONFIDENCE:.0%} confidence, at most "
        f"{max_disagreement * 100:g}% of each question's answers differ from the model's"
    )


class _States:
    """A table's distinct states, numbered from 0 as they come, and how many rows have each."""

    def __init__(self) -> None:
        self._run = TemporaryDatabase("states (key BLOB UNIQUE, state TEXT, weight INTEGER)").run

    def add(self, key: bytes, state: Json) -> None:
        self._run(
            "INSERT INTO states VALUES (?, ?, 1) "
            "ON CONFLICT (key) DO UPDATE SET weight = weight + 1",
            key,
            dump_json(require_json("the state", state)),
        )

    def find(self, key: bytes) -> int | None:
        found = self._run("SELECT rowid - 1 FROM states WHERE key = ?", key).fetchone()
        return found[0] if found else None

    def record(self, number: int) -> Record:
        (state,) = self._run("SELECT state FROM states WHERE rowid = ?", number + 1).fetchone()
        return Record(number, "the table", {"state": json.loads(state)})

    def texts(self) -> Iterator[str]:
        states = self._run("SELECT state FROM states ORDER BY rowid")
        return (state_text(json.loads(state)) for (state,) in states)

    def weights(self) -> Integers:
        weights = self._run("SELECT weight FROM states ORDER BY rowid")
        return np.fromiter((weight for (weight,) in weights), np.int64)
