"""The mathematics of `fit` for one question: learn, measure on other rows, and certify there."""

from collections import defaultdict

import numpy as np

from _pinrun.errors import InputError
from _pinrun.stats.metrics import Estimate, share, share_difference
from jevstyle._pure.calibration.fitted import FittedQuestion
from jevstyle._pure.calibration.selection import Sample, Selection, as_scored
from jevstyle._pure.calibration.thresholds import RiskBound
from jevstyle._pure.questions.types import Question

# Unlike a temperature, a head needs as many rows as the test does.
FITTING_SHARE = 0.5


def learn(
    question: Question, sample: Sample, *, max_error: float | None, confidence: float, seed: int
) -> tuple[FittedQuestion, InputError | None]:
    """What was learned, and why it has no threshold if it has none."""
    threshold: float | None = 0.0
    coverage, refusal = 1.0, None
    if max_error is None:
        selection = Selection(sample, seed)
        correction, tested, answers = selection.correction(), sample, selection.held_out_answers()
    else:
        promise = RiskBound(max_error, confidence, FITTING_SHARE)
        by_state = defaultdict(list)
        for row, state in enumerate(sample.states.tolist()):
            by_state[state].append(row)
        fitting, held_out = promise.split(list(by_state.values()), seed)
        selection = Selection(sample.take(fitting), seed)
        # A single state leaves none to hold out. It teaches nothing, so it can be measured itself.
        correction, tested = selection.correction(), sample.take(held_out or fitting)
        scores = np.array(list(map(correction.apply, tested.scores, tested.hidden)))
        answers = scores.argmax(axis=1)
        try:
            seen, trials = selection.top_probabilities(), as_scored(scores, tested.labels)
            found = promise.certify(seen, trials, correction.temperature, len(by_state))
            threshold, coverage = found.threshold, found.coverage
        except InputError as error:
            threshold, coverage, refusal = None, 0.0, error
    before, after = tested.scores.argmax(axis=1) == tested.labels, answers == tested.labels
    gain = Estimate(0.0, 0.0, 0.0)
    if selection.changes_answers:
        gain = share_difference(after, before, tested.states, confidence=confidence, seed=seed)
    fitted = FittedQuestion(
        question=question,
        form=selection.form,
        labels=len(sample.labels),
        before=share(before, tested.states, confidence=confidence, seed=seed),
        after=share(after, tested.states, confidence=confidence, seed=seed),
        gain=gain,
        threshold=threshold,
        coverage=coverage,
        temperature=correction.temperature,
        scale=correction.scale,
        bias=tuple(correction.bias.tolist()),
        weights=b"" if correction.weights is None else correction.weights.tobytes(),
    )
    return fitted, refusal
