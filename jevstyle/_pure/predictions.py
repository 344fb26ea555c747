"""A model's answers beside their labels."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Self, TypedDict

import attrs

from _pinrun.checks import short_repr
from _pinrun.errors import InputError
from _pinrun.stats.metrics import Integers
from _pinrun.strict_json import Json
from jevstyle._pure.calibration.calibration import (
    CalibrationData,
    apply_calibration,
    changes_scores,
    check_fit,
    needs_hidden,
    warn_if_it_abstains,
)
from jevstyle._pure.calibration.sampling import numbered, text_digest
from jevstyle._pure.decision import softmax
from jevstyle._pure.questions.types import Question

EXCERPT_CHARACTERS = 200


def _digest_of_excerpt(prediction: "Prediction") -> str:
    """For predictions stored without the digest. A short state is all there in its excerpt."""
    is_whole = len(prediction.excerpt) < EXCERPT_CHARACTERS
    return text_digest(prediction.excerpt) if is_whole else prediction._state_digest


@attrs.frozen(kw_only=True)
class Prediction:
    """A model's answer to one question about one labelled row.

    Attributes:
        id: The row's `id`, or else its place from 0.
        excerpt: The first 200 characters of what the model read.
        name: The question's name.
        question: The question.
        options: Its options' names; for a score, the levels' texts.
        label: The right option. A label that names none is kept as it was written.
        answer: The option that the model chose.
        abstained: Whether a calibrated model abstained; `None` without a budget.
        flipped: Whether reversing the options changed the answer; `None` if that was not tried.
    """

    id: Json = attrs.field(hash=False)
    excerpt: str
    _state_digest: str = attrs.field(repr=False)
    name: str
    question: Question = attrs.field(repr=False)
    options: tuple[str, ...] = attrs.field(repr=False)
    label: str
    answer: str
    _scores: tuple[float, ...] = attrs.field(repr=False)
    _temperature: float = attrs.field(repr=False)
    abstained: bool | None
    flipped: bool | None = attrs.field(repr=False)
    _text_digest: str = attrs.field(
        default=attrs.Factory(_digest_of_excerpt, takes_self=True), repr=False
    )
    _group: int | None = attrs.field(default=None, repr=False)  # its row's, or the user's

    @property
    def correct(self) -> bool:
        """Whether the answer is the label."""
        return self.answer == self.label

    @property
    def probabilities(self) -> dict[str, float]:
        """Each option's probability."""
        return dict(zip(self.options, softmax(self._scores, self._temperature), strict=True))

    @cached_property
    def top_probability(self) -> float:
        """The probability of the answer."""
        return max(softmax(self._scores, self._temperature))

    def to_dict(self) -> dict[str, Json]:
        """What a spreadsheet of predictions needs, ready for JSON or a data frame."""
        shown = (
            *("id", "excerpt", "name", "label", "answer"),
            *("correct", "top_probability", "abstained"),
        )
        return {key: getattr(self, key) for key in shown}


def label_position(prediction: Prediction) -> int | None:
    options, label = prediction.options, prediction.label
    return options.index(label) if label in options else None


def groups_of(predictions: Iterable[Prediction]) -> Integers:
    """Those stored without a group are grouped by row."""
    repeats: Counter[object] = Counter()

    def row(each: Prediction) -> object:
        repeats[key := (repr(each.id), each._state_digest, each.name)] += 1
        return key[:2], repeats[key]

    return numbered(row(each) if each._group is None else each._group for each in predictions)


def clusters_of(predictions: Sequence[Prediction]) -> list[str]:
    """What intervals resample: whole groups, with each copy of a text where its first is."""
    texts, states = zip(*((x._text_digest, x._state_digest) for x in predictions), strict=True)
    # A few states that are nearly alike are chance, and would only reshuffle a seed's draws.
    keys = states if len(set(texts)) > 0.95 * len(set(states)) else texts
    of_group: dict[int, str] = {}
    of_key: dict[str, str] = {}
    rows = zip(keys, groups_of(predictions).tolist(), states, strict=True)
    return [of_key.setdefault(key, of_group.setdefault(group, state)) for key, group, state in rows]


class Budget(TypedDict):
    """What was certified for a run's questions. `max_miss` is by their names and `options`."""

    max_error: float | None
    pooled: bool
    max_miss: Mapping[str, Mapping[str, float]]


def budget_of(
    calibration: CalibrationData | None, predictions: Iterable[Prediction]
) -> Budget | None:
    if calibration is None or not calibration.certified:
        return None
    max_miss = {}
    for (name, question), options in {(x.name, x.question): x.options for x in predictions}.items():
        if (fitted := calibration._fitted_for(question)) and fitted.max_miss:
            shown = dict(zip(question.names, options, strict=True))
            max_miss[name] = {shown[option]: rate for option, rate in fitted.max_miss.items()}
    max_error = calibration.max_error if calibration.max_error < 1 else None
    return Budget(max_error=max_error, pooled=not calibration.fitted, max_miss=max_miss)


@attrs.frozen(kw_only=True)
class Run:
    """All that one pass over labelled rows gave.

    Attributes:
        fitted: Whether `fit`'s calibration changed the scores, which are then not the model's own.
        errors: A message for each row or label that was left out.
        unread_labels: How many labels were written and could not be read.
    """

    model: str
    model_identity: str
    order_free: bool
    fitted: bool
    predictions: tuple[Prediction, ...]
    errors: tuple[str, ...]
    budget: Budget | None = None
    unread_labels: int = 0

    def calibrated(self, calibration: CalibrationData) -> Self:
        """The run that the model would have made with this calibration."""
        check_fit(calibration, identity=self.model_identity, order_free=self.order_free)
        require_own_scores(fitted=self.fitted)
        for name, question in {each.name: each.question for each in self.predictions}.items():
            warn_if_it_abstains(calibration, name, question)
        changed = tuple(_calibrated(each, calibration) for each in self.predictions)
        return attrs.evolve(
            self,
            predictions=changed,
            fitted=changes_scores(calibration),
            budget=budget_of(calibration, changed),
        )


def require_own_scores(*, fitted: bool) -> None:
    if fitted:
        raise InputError(
            "this needs the model's own scores, and a calibration from `fit` changes them; "
            "run the model without that calibration"
        )


def _calibrated(prediction: Prediction, calibration: CalibrationData) -> Prediction:
    if needs_hidden(calibration, prediction.question):
        raise InputError(
            f"the calibration has a head for {short_repr(prediction.name)}, "
            "which reads hidden states that predictions do not keep; evaluate it with the model"
        )
    found = apply_calibration(
        calibration, prediction.question, (prediction._scores,), temperature=prediction._temperature
    )
    (scores,) = found.readings
    top, abstained = max(softmax(scores, found.temperature)), None
    if found.threshold is not None:
        abstained = found.reason is not None or top < found.threshold
    same = scores == prediction._scores
    return attrs.evolve(
        prediction,
        scores=scores,
        temperature=found.temperature,
        answer=prediction.answer if same else prediction.options[scores.index(max(scores))],
        abstained=abstained,
        flipped=prediction.flipped if same else None,
    )
