"""Choosing, by cross-validation, how much one question's labels can teach."""

import math
from collections.abc import Collection, Iterable

import attrs
import numpy as np

from _pinrun.stats.metrics import Floats, Integers
from jevstyle._pure.calibration.fitted import FORMS, Correction, Form
from jevstyle._pure.calibration.protection import label_counts, protected_options
from jevstyle._pure.calibration.regression import PENALTIES, Basis, Linear, fit_bias, fit_heads
from jevstyle._pure.calibration.sampling import Flags, Sample
from jevstyle._pure.calibration.temperature import (
    fit_temperature,
    label_smoothing,
    log_softmax,
    targets,
)

_FOLDS = 5
# With fewer groups than this, a standard error is itself too noisy to trust.
_FEWEST_GROUPS = 20
_STANDARD_ERRORS = 2.0
# The models that are fitted, simplest first, with a head for each penalty.
_FORM_OF = FORMS[:-1] + FORMS[-1:] * len(PENALTIES)
_NOTHING, _TEMPERATURE, _BIAS, _FIRST_HEAD = range(4)
# How far the labels' frequencies are taken out of the logits ("logit adjustment").
_ADJUSTMENTS = (0.0, 0.5, 1.0, 1.5)


@attrs.frozen(eq=False)
class _Candidate:
    """One of the fitted models, and what keeps it from giving up an option."""

    model: int
    adjustment: Floats
    protected: Flags

    def logits(self, by_model: Floats) -> Floats:
        is_protected = self.protected[by_model[_NOTHING].argmax(axis=1), None]
        adjusted = by_model[self.model] + self.adjustment
        return np.asarray(np.where(is_protected, by_model[_TEMPERATURE], adjusted))


class Selection:
    """The richest form that clearly beats every simpler one on rows that it was not fitted on.

    The sample has no copies. The options in `bounded` have a `max_miss`, which guards them.
    """

    def __init__(self, sample: Sample, seed: int, bounded: Collection[int] = ()) -> None:
        assert sample.hidden is not None
        self._sample, self._options = sample, sample.scores.shape[1]
        self._is_bounded = np.isin(np.arange(self._options), list(bounded))
        names, group_of = np.unique(sample.groups, return_inverse=True)
        self._fold_of = np.random.default_rng(seed).permutation(len(names))[group_of] % _FOLDS
        self._basis = Basis.of(sample.hidden)
        self._logits: dict[frozenset[int], Floats] = {}
        self._chosen = self._choose() if len(names) >= _FEWEST_GROUPS else self._plain(_NOTHING)

    @property
    def form(self) -> Form:
        return _FORM_OF[self._chosen.model]

    def correction(self) -> Correction:
        """The chosen form, fitted on all rows."""
        chosen, no_bias = self._chosen, np.zeros(self._options)
        if chosen.model == _NOTHING:
            return Correction(self._sample.temperature, 1.0, no_bias)
        models = self._fit()
        temperature = 1 / models[_TEMPERATURE].scale
        if chosen.model == _TEMPERATURE:
            return Correction(temperature, 1.0, no_bias)
        linear = models[chosen.model]
        linear = attrs.evolve(linear, bias=linear.bias + chosen.adjustment)
        protected = tuple(np.flatnonzero(chosen.protected).tolist())
        return attrs.evolve(self._basis.correction(linear, temperature), protected=protected)

    def out_of_fold_logits(self) -> Floats:
        """The chosen form's logits for each row, when it was fitted on other rows."""
        if self._chosen.model == _NOTHING:
            return self._sample.scores / self._sample.temperature
        return self._chosen.logits(self._out_of_fold())

    def held_out_answers(self) -> Integers:
        """Each row's answer, had both the choosing and the fitting been done without its fold."""
        answers: Integers = self._sample.scores.argmax(axis=1)
        for fold in range(_FOLDS) if self._chosen.model >= _BIAS else ():
            rows = self._fold_of == fold
            answers[rows] = self._choose(fold).logits(self._without({fold})[:, rows]).argmax(axis=1)
        return answers

    def _fit(self, *left_out: int) -> list[Linear]:
        rows = ~np.isin(self._fold_of, left_out)
        scores, labels = self._sample.scores[rows], self._sample.labels[rows]
        no_bias, no_weights = np.zeros(self._options), np.empty((0, self._options))
        return [
            Linear(1 / self._sample.temperature, no_bias, no_weights),
            Linear(1 / fit_temperature(scores, labels), no_bias, no_weights),
            fit_bias(scores, labels),
            *fit_heads(scores, self._basis.components[rows], labels),
        ]

    def _without(self, folds: Iterable[int]) -> Floats:
        """Every model's logits for every row, when it is fitted without these folds."""
        key = frozenset(folds)
        if key not in self._logits:
            inputs = self._sample.scores, self._basis.components
            self._logits[key] = np.array([linear.logits(*inputs) for linear in self._fit(*key)])
        return self._logits[key]

    def _out_of_fold(self, *left_out: int) -> Floats:
        logits = np.zeros((len(_FORM_OF), *self._sample.scores.shape))
        for fold in set(range(_FOLDS)).difference(left_out):
            rows = self._fold_of == fold
            logits[:, rows] = self._without({fold, *left_out})[:, rows]
        return logits

    def _plain(self, model: int) -> _Candidate:
        return _Candidate(model, np.zeros(self._options), np.zeros(self._options, np.bool_))

    def _variants(self, model: int, logits: Floats, labels: Integers) -> Iterable[_Candidate]:
        """The model as it is, or else with rare options raised until they need no protection."""
        counts, own = label_counts(labels, self._options), logits[_NOTHING].argmax(axis=1)
        for strength in _ADJUSTMENTS:
            adjustment = -strength * np.log(np.maximum(counts, 1) / len(labels))
            new = (logits[model] + adjustment).argmax(axis=1)
            protected = protected_options(own, new, labels, self._is_bounded)
            yield _Candidate(model, adjustment, protected)
            if not counts[protected].any():
                return

    def _choose(self, *left_out: int) -> _Candidate:
        rows = ~np.isin(self._fold_of, left_out)
        logits, labels = self._out_of_fold(*left_out)[:, rows], self._sample.labels[rows]
        _, group_of = np.unique(self._sample.groups[rows], return_inverse=True)
        wanted = targets(labels, self._options, label_smoothing(len(labels)))

        def losses(candidate: _Candidate) -> Floats:
            """The Brier score by group. Under log loss a few wrong labels would drown any gain."""
            errors = np.exp(log_softmax(candidate.logits(logits))) - wanted
            return np.asarray(np.bincount(group_of, np.square(errors).sum(axis=1)))

        def right(candidate: _Candidate) -> int:
            return int(np.sum(candidate.logits(logits).argmax(axis=1) == labels))

        def best(models: Iterable[int]) -> _Candidate:
            variants = (each for model in models for each in self._variants(model, logits, labels))
            return min(variants, key=lambda each: losses(each).sum())

        heads = range(_FIRST_HEAD, len(_FORM_OF))
        simpler = [self._plain(_NOTHING), self._plain(_TEMPERATURE), best([_BIAS]), best(heads)]
        while len(simpler) > 1:
            richest = simpler.pop()
            gains = (losses(other) - losses(richest) for other in simpler)
            if right(richest) >= right(simpler[0]) and all(map(_clearly_positive, gains)):
                return richest
        return simpler[0]


def _clearly_positive(values: Floats) -> bool:
    error = values.std(ddof=1) / math.sqrt(len(values))
    return bool(values.mean() > _STANDARD_ERRORS * error + 1e-4)  # the optimiser's own slack
