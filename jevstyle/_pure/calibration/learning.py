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

    Attributes:
        measured: The rows that can show its accuracy, as it did not learn from their texts.
        answers: Its answers to them.
    """

    form: Form
    correction: Correction
    miss_weights: Floats
    outcome: Certificate | InputError
    split: Split
    measured: Integers
    answers: Integers


def learn(sample: Sample, bound: RiskBound, seed: int) -> Learned:
    split = Split.of(sample.texts, sample.groups, bound.fitting_share if bound.count else 1, seed)
    # With a few groups all held-out, or none, there is nothing to certify and little to learn.
    fitting = sample.take(split.fitting if len(split.fitting) else split.distinct)
    weights = bound.miss_weights(fitting.labels)
    form: Form = "temperature"
    if sample.hidden is None:
        temperature = fit_temperature(fitting.scores, fitting.labels)
        correction = Correction(temperature, 1.0, np.zeros(sample.scores.shape[1]))
        seen = fitting.scores / temperature
    else:
        selection = Selection(fitting, seed, bound.max_miss)
        form, correction = selection.form, selection.correction()
        if not bound.count:
            answers = selection.held_out_answers()[np.searchsorted(split.fitting, split.original)]
            if correction.changes_nothing:
                answers = sample.scores.argmax(axis=1)
            everything, uncertified = np.arange(len(answers)), Certificate(0.0, 1.0, 0)
            return Learned(form, correction, weights, uncertified, split, everything, answers)
        seen = selection.out_of_fold_logits()

    def confidences(logits: Floats) -> Floats:
        probabilities = np.exp(log_softmax(logits))
        top = probabilities.max(axis=1)
        return np.asarray(top / miss_penalty(probabilities, weights) if bound.max_miss else top)

    scores = correction.apply(sample.scores[:, None], sample.hidden)[:, 0]
    outcome: Certificate | InputError
    try:
        found, wrong = confidences(scores / correction.temperature), is_wrong(scores, sample.labels)
        outcome = bound.certify(confidences(seen), found, wrong, sample.labels, split)
    except InputError as error:
        outcome = error
    measured = split.unseen if len(split.unseen) else split.fitting
    return Learned(form, correction, weights, outcome, split, measured, scores[measured].argmax(1))


def describe(
    question: Question, sample: Sample, learned: Learned, bound: RiskBound, seed: int
) -> FittedQuestion:
    """What was learned, as it is stored and reported."""
    correction, split, rows = learned.correction, learned.split, learned.measured
    labels, names, confidence = sample.labels[rows], question.names, bound.confidence
    clusters = split.groups[split.original][rows]  # a copy is resampled with its original
    before, after = sample.scores[rows].argmax(axis=1) == labels, learned.answers == labels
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
