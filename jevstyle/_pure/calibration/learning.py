"""What `calibrate` and `fit` do for one question: learn, measure on other rows, certify there."""

from collections.abc import Sequence

import attrs
import numpy as np

from _pinrun.errors import InputError
from _pinrun.stats.metrics import Estimate, Floats, Integers, share, share_difference
from jevstyle._pure.calibration.fitted import Correction, FittedQuestion, Form
from jevstyle._pure.calibration.protection import label_counts
from jevstyle._pure.calibration.sampling import Sample, Split
from jevstyle._pure.calibration.selection import Selection
from jevstyle._pure.calibration.temperature import fit_temperature, log_softmax
from jevstyle._pure.calibration.thresholds import Certificate, RiskBound, is_wrong, miss_penalty
from jevstyle._pure.decision import softmax
from jevstyle._pure.questions.types import Question

# The shares of the rows that are learned from. A head needs as many as the test does.
TEMPERATURE_SHARE, HEAD_SHARE = 0.25, 0.5


@attrs.frozen(eq=False)
class Learned:
    """A correction, and its certificate or the reason why it has none.

    `answers` has one for every row, from a fit that did not learn from that row's text.
    """

    form: Form
    correction: Correction
    miss_weights: Floats
    outcome: Certificate | InputError
    split: Split
    answers: Integers


def learn(sample: Sample, bound: RiskBound, seed: int) -> Learned:
    split = Split.of(sample.texts, sample.groups, bound.fitting_share if bound.count else 1, seed)
    # All of a few texts can fall on the held-out side. So few cannot be certified either way.
    rows = split.fitting if len(split.fitting) else split.distinct
    fitting, weights = sample.take(rows), bound.miss_weights(sample.labels[rows])
    form: Form = "temperature"
    if sample.hidden is None:
        temperature = fit_temperature(fitting.scores, fitting.labels)
        correction = Correction(temperature, 1.0, np.zeros(sample.scores.shape[1]))
        seen = fitting.scores / temperature
    else:
        selection = Selection(fitting, seed, bound.max_miss)
        form, correction = selection.form, selection.correction()
        seen = selection.out_of_fold_logits()
    scores = correction.apply(sample.scores[:, None], sample.hidden)[:, 0]
    answers = scores.argmax(axis=1)
    if not correction.changes_nothing:
        is_learned = np.isin(split.original, rows)
        unbiased = seen.argmax(axis=1) if bound.count else selection.held_out_answers()
        answers[is_learned] = unbiased[np.searchsorted(rows, split.original[is_learned])]

    def confidences(logits: Floats) -> Floats:
        probabilities = np.exp(log_softmax(logits))
        top = probabilities.max(axis=1)
        return np.asarray(top / miss_penalty(probabilities, weights) if bound.max_miss else top)

    outcome: Certificate | InputError = Certificate(0.0, 1.0, 0)
    if bound.count:
        found, wrong = confidences(scores / correction.temperature), is_wrong(scores, sample.labels)
        try:
            outcome = bound.certify(confidences(seen), found, wrong, sample.labels, split)
        except InputError as error:
            outcome = error
    return Learned(form, correction, weights, outcome, split, answers)


def describe(
    question: Question, sample: Sample, learned: Learned, bound: RiskBound, seed: int
) -> FittedQuestion:
    """What was learned, as it is stored and reported."""
    correction, split = learned.correction, learned.split
    rows = split.held_out if len(split.held_out) else np.arange(len(sample.labels))
    labels, names, confidence = sample.labels[rows], question.names, bound.confidence
    clusters = split.groups[split.original][rows]  # a copy is resampled with its original
    before, after = sample.scores[rows].argmax(axis=1) == labels, learned.answers[rows] == labels
    counts = label_counts(labels, len(names))
    hits = (label_counts(labels[right], len(names)).tolist() for right in (before, after))
    recall_before, recall_after = (
        {name: hit / int(n) for name, hit, n in zip(names, each, counts, strict=True) if n}
        for each in hits
    )
    accuracy = new_accuracy = share(before, clusters, confidence=confidence, seed=seed)
    gain = Estimate(0.0, 0.0, 0.0)
    if not correction.changes_nothing:
        new_accuracy = share(after, clusters, confidence=confidence, seed=seed)
        gain = share_difference(after, before, clusters, confidence=confidence, seed=seed)
    certificate = learned.outcome if isinstance(learned.outcome, Certificate) else None
    return FittedQuestion(
        question=question,
        form=learned.form,
        labels=len(sample.labels),
        before=accuracy,
        after=new_accuracy,
        gain=gain,
        threshold=certificate.threshold if certificate else None,
        coverage=certificate.coverage if certificate else 0.0,
        temperature=correction.temperature,
        scale=correction.scale,
        bias=tuple(correction.bias.tolist()),
        weights=b"" if correction.weights is None else correction.weights.tobytes(),
        majority=int(counts.max()) / len(labels),
        recall_before=recall_before,
        recall_after=recall_after,
        protected=tuple(names[option] for option in correction.protected),
        max_miss={names[option]: rate for option, rate in bound.max_miss.items()},
        miss_weights={names[each]: float(learned.miss_weights[each]) for each in bound.max_miss},
        trials=certificate.trials if certificate else 0,
    )


def learn_pooled(
    scores: Sequence[Sequence[float]], labels: Integers, split: Split, bound: RiskBound
) -> tuple[float, Certificate]:
    """One temperature and one threshold for answers to any questions."""
    bound.require_enough(labels, split)
    fitting = split.fitting
    temperature = fit_temperature([scores[row] for row in fitting], labels[fitting])
    top = np.array([max(softmax(row, temperature)) for row in scores])
    wrong = np.concatenate([is_wrong(np.array([x]), labels[[i]]) for i, x in enumerate(scores)])
    return temperature, bound.certify(top[fitting], top, wrong, labels, split)
