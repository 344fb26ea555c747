"""Choosing, by cross-validation, how much one question's labels can teach."""

import math
from collections.abc import Iterable

import attrs
import numpy as np
from numpy.typing import NDArray

from _pinrun.stats.metrics import Floats, Integers
from jevstyle._pure.calibration.fitted import FORMS, Correction, Form
from jevstyle._pure.calibration.regression import (
    NO_OPTION,
    PENALTIES,
    Basis,
    Linear,
    fit_bias,
    fit_heads,
    log_softmax,
    targets,
)
from jevstyle._pure.calibration.thresholds import Scored, fit_temperature

_FOLDS = 5
# With fewer states than this, a standard error is itself too noisy to trust.
_FEWEST_STATES = 20
_STANDARD_ERRORS = 2.0
# The candidates, simplest first, with a head for each penalty.
_FORM_OF = FORMS[:-1] + FORMS[-1:] * len(PENALTIES)
_NOTHING, _TEMPERATURE, _BIAS, _FIRST_HEAD = range(4)


@attrs.frozen(eq=False)
class Sample:
    """A model's reading of the labelled rows of one question.

    Attributes:
        scores: By row and option.
        hidden: By row, option and the model's width.
        labels: The position of each row's right option, or `NO_OPTION`.
        states: A number for each row's state. Rows of one state are not independent.
        temperature: The one that the model uses by itself.
    """

    scores: Floats
    hidden: NDArray[np.float32]
    labels: Integers
    states: Integers
    temperature: float

    def take(self, rows: list[int]) -> "Sample":
        arrays = self.scores[rows], self.hidden[rows], self.labels[rows], self.states[rows]
        return Sample(*arrays, self.temperature)


def as_scored(scores: Floats, labels: Integers) -> list[Scored]:
    rows = zip(scores.tolist(), labels.tolist(), strict=True)
    return [Scored(tuple(row), None if label == NO_OPTION else label) for row, label in rows]


class Selection:
    """The richest form that clearly beats every simpler one on rows that it was not fitted on."""

    def __init__(self, sample: Sample, seed: int) -> None:
        self._sample = sample
        names, state_of = np.unique(sample.states, return_inverse=True)
        self._fold_of = np.random.default_rng(seed).permutation(len(names))[state_of] % _FOLDS
        self._basis = Basis.of(sample.hidden)
        self._logits: dict[frozenset[int], Floats] = {}
        self._chosen = self._choose() if len(names) >= _FEWEST_STATES else _NOTHING

    @property
    def form(self) -> Form:
        return _FORM_OF[self._chosen]

    @property
    def changes_answers(self) -> bool:
        return self._chosen >= _BIAS

    def correction(self) -> Correction:
        """The chosen form, fitted on all rows."""
        no_bias = np.zeros(self._sample.scores.shape[1])
        if self._chosen == _NOTHING:
            return Correction(self._sample.temperature, 1.0, no_bias)
        linear = self._candidates()[self._chosen]
        if self._chosen == _TEMPERATURE:
            return Correction(1 / linear.scale, 1.0, no_bias)
        return self._basis.correction(linear)

    def top_probabilities(self) -> Floats:
        """How sure the chosen form is of each row, when it was fitted on other rows."""
        if self._chosen == _NOTHING:
            logits = self._sample.scores / self._sample.temperature
        else:
            logits = self._out_of_fold()[self._chosen]
        return np.asarray(np.exp(log_softmax(logits).max(axis=1)))

    def held_out_answers(self) -> Integers:
        """Each row's answer, had both the choosing and the fitting been done without its fold."""
        answers: Integers = self._sample.scores.argmax(axis=1)
        for fold in range(_FOLDS) if self.changes_answers else ():
            rows = self._fold_of == fold
            answers[rows] = self._without({fold})[self._choose(fold), rows].argmax(axis=1)
        return answers

    def _candidates(self, *left_out: int) -> list[Linear]:
        rows = ~np.isin(self._fold_of, left_out)
        scores, labels = self._sample.scores[rows], self._sample.labels[rows]
        fitted = fit_temperature(as_scored(scores, labels))
        no_bias, no_weights = np.zeros(scores.shape[1]), np.empty((0, scores.shape[1]))
        return [
            Linear(1 / self._sample.temperature, no_bias, no_weights),
            Linear(1 / fitted, no_bias, no_weights),
            fit_bias(scores, labels),
            *fit_heads(scores, self._basis.components[rows], labels),
        ]

    def _without(self, folds: Iterable[int]) -> Floats:
        """Every candidate's logits for every row, when it is fitted without these folds."""
        key = frozenset(folds)
        if key not in self._logits:
            inputs = self._sample.scores, self._basis.components
            self._logits[key] = np.array(
                [linear.logits(*inputs) for linear in self._candidates(*key)]
            )
        return self._logits[key]

    def _out_of_fold(self, *left_out: int) -> Floats:
        logits = np.zeros((len(_FORM_OF), *self._sample.scores.shape))
        for fold in set(range(_FOLDS)).difference(left_out):
            rows = self._fold_of == fold
            logits[:, rows] = self._without({fold, *left_out})[:, rows]
        return logits

    def _choose(self, *left_out: int) -> int:
        rows = ~np.isin(self._fold_of, left_out)
        logits, labels = self._out_of_fold(*left_out)[:, rows], self._sample.labels[rows]
        _, state_of = np.unique(self._sample.states[rows], return_inverse=True)
        # The Brier score. Log loss has no bound, so a few wrong labels would drown any gain.
        by_row = np.square(np.exp(log_softmax(logits)) - targets(labels, logits.shape[2])).sum(2)
        losses = np.array([np.bincount(state_of, loss) for loss in by_row])
        right = (logits.argmax(axis=2) == labels).sum(axis=1)
        best_head = _FIRST_HEAD + int(losses[_FIRST_HEAD:].sum(axis=1).argmin())
        for candidate in (best_head, _BIAS, _TEMPERATURE):
            simpler = range(min(candidate, _FIRST_HEAD))
            if right[candidate] >= right[_NOTHING] and all(
                _clearly_positive(losses[other] - losses[candidate]) for other in simpler
            ):
                return candidate
        return _NOTHING


def _clearly_positive(values: Floats) -> bool:
    error = values.std(ddof=1) / math.sqrt(len(values))
    return bool(values.mean() > _STANDARD_ERRORS * error + 1e-4)  # the optimiser's own slack
