"""What labels taught about one model, and how a decision applies it."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, partial
from typing import Self, TypeAlias

import attrs
import numpy as np
from numpy.typing import ArrayLike

from _pinrun.checks import require_bool, require_float, require_text, short_repr, warn
from _pinrun.errors import InputError, InputTypeError
from _pinrun.strict_json import Json
from jevstyle._pure.calibration.fitted import (
    VERSION_3,
    FittedQuestion,
    as_stored,
    corrected,
    wording,
)
from jevstyle._pure.calibration.report import describe
from jevstyle._pure.calibration.temperature import log_softmax
from jevstyle._pure.calibration.thresholds import miss_penalty
from jevstyle._pure.questions.types import Question

Readings: TypeAlias = tuple[tuple[float, ...], ...]

FORMAT = "jevstyle-calibration"
SUMMARY = ("temperature", "threshold", "coverage")
EACH_HAS_ITS_OWN = (
    "each question has its own temperature, threshold and coverage in `fitted`; "
    "neither those nor `questions` can be set for all"
)


def _questions(questions: Iterable[Question]) -> tuple[Question, ...]:
    return tuple(map(as_stored, questions))


@attrs.frozen(kw_only=True)
class CalibrationData:
    """A `Calibration`, without the methods that read and write its file."""

    model_identity: str
    order_free: bool
    temperature: float
    threshold: float
    max_error: float
    confidence: float
    coverage: float
    questions: tuple[Question, ...] = attrs.field(default=(), converter=_questions)
    fitted: Mapping[str, FittedQuestion] = attrs.field(factory=dict, hash=False)

    def __attrs_post_init__(self) -> None:
        def convert(name: str, check: Callable[[str, object], object]) -> None:
            object.__setattr__(self, name, check(name, getattr(self, name)))

        convert("model_identity", require_text)
        convert("order_free", require_bool)
        convert("fitted", _require_fitted)
        convert("confidence", partial(require_float, above=0, below=1))
        if not self.fitted:
            convert("max_error", partial(require_float, above=0, below=1))
            convert("temperature", partial(require_float, above=0))
            convert("threshold", partial(require_float, above=0, maximum=1))
            convert("coverage", partial(require_float, minimum=0, maximum=1))
            return
        convert("max_error", partial(require_float, above=0, maximum=1))
        entries, given = self.fitted.values(), (self.temperature, self.threshold, self.coverage)
        is_consistent = self.questions in ((), tuple(each.question for each in entries))
        if not is_consistent or given != _summary(entries, listed=bool(self.questions)):
            raise InputError(EACH_HAS_ITS_OWN)

    @classmethod
    def _of_fit(
        cls,
        fitted: Mapping[str, FittedQuestion],
        *,
        model_identity: str,
        order_free: bool,
        max_error: float | None,
        confidence: float,
        listed: bool = False,
    ) -> Self:
        """`calibrate` has its questions `listed`, and `fit` has not."""
        temperature, threshold, coverage = _summary(fitted.values(), listed=listed)
        return cls(
            model_identity=model_identity,
            order_free=order_free,
            temperature=temperature,
            threshold=threshold,
            max_error=1.0 if max_error is None else max_error,
            confidence=confidence,
            coverage=coverage,
            questions=[each.question for each in fitted.values() if listed],
            fitted=fitted,
        )

    @property
    def certified(self) -> bool:
        """Whether it holds a budget. After `fit` without one, no answer is marked as accepted."""
        return self.max_error < 1 or any(each.max_miss for each in self.fitted.values())

    def to_dict(self) -> dict[str, Json]:
        """The content of its file."""
        fitted = {name: each.to_dict() for name, each in self.fitted.items()}
        is_newest = any(key in entry for entry in fitted.values() for key in VERSION_3)
        return {
            "format": FORMAT,
            "version": 3 if is_newest else 2,
            **attrs.asdict(self, recurse=False),
            **dict.fromkeys(SUMMARY if fitted and not self.questions else ()),
            "max_error": self.max_error if self.max_error < 1 else None,
            "questions": [question.to_dict() for question in self.questions],
            "fitted": fitted,
        }

    def __str__(self) -> str:
        if self.fitted:
            return "\n".join(describe(self.fitted, self.max_error, self.confidence))
        return (
            f"all questions together: accepts {self.coverage:.0%} of the answers, of which at most "
            f"{self.max_error * 100:g}% are wrong (threshold {self.threshold:.3f})"
        )

    @cached_property
    def _listed(self) -> frozenset[object]:
        return frozenset(wording(question, any_order=True) for question in self.questions)

    @cached_property
    def _by_wording(self) -> dict[object, FittedQuestion]:
        entries = self.fitted.values()
        return {wording(each.question, any_order=self.order_free): each for each in entries}

    def _fitted_for(self, question: Question) -> FittedQuestion | None:
        return self._by_wording.get(wording(question, any_order=self.order_free))


def _summary(fitted: Collection[FittedQuestion], *, listed: bool) -> tuple[float, float, float]:
    """The temperature, threshold and coverage that stand for all the questions."""
    temperature = max(fitted, key=lambda each: each.labels).temperature if listed else 1.0
    threshold = min((each.threshold for each in fitted if each.threshold is not None), default=1.0)
    accepted = math.fsum(each.coverage * each.labels for each in fitted)
    return temperature, threshold, accepted / sum(each.labels for each in fitted)


def _require_fitted(name: str, value: object) -> dict[str, FittedQuestion]:
    if isinstance(value, Mapping) and all(isinstance(v, FittedQuestion) for v in value.values()):
        return dict(value)
    raise InputTypeError(f"{name} must map names to what `fit` learned, not {short_repr(value)}")


@attrs.frozen
class Calibrated:
    """What a calibration makes of one question's scores.

    Attributes:
        threshold: The lowest top probability that is accepted; `None` if nothing was certified.
        reason: Why the answer must abstain, however sure it is; else `None`.
    """

    readings: Readings
    temperature: float
    threshold: float | None
    reason: str | None = None


def needs_hidden(calibration: CalibrationData, question: Question) -> bool:
    """Whether `apply_calibration` needs the hidden states of this question."""
    fitted = calibration._fitted_for(question)
    return fitted is not None and fitted.form == "head"


def changes_scores(calibration: CalibrationData | None) -> bool:
    entries = calibration.fitted.values() if calibration else ()
    return any(each.form in ("bias", "head") for each in entries)


def apply_calibration(
    calibration: CalibrationData,
    question: Question,
    readings: Readings,
    *,
    temperature: float,
    hidden: ArrayLike | None = None,
) -> Calibrated:
    """`temperature` is the model's own. `hidden` is averaged over the readings.

    It has one row, or one for each option. It and `readings` are in the question's order.
    """
    fitted, reason = calibration._fitted_for(question), why_it_abstains(calibration, question)
    if fitted is None:
        if reason is not None:
            return Calibrated(readings, temperature, 1.0, reason)
        return Calibrated(readings, calibration.temperature, calibration.threshold)
    scores = corrected(fitted, question, readings, hidden)
    threshold = 1.0 if fitted.threshold is None else fitted.threshold
    if fitted.max_miss:
        probabilities = np.exp(log_softmax(scores.mean(axis=0) / fitted.temperature))
        weights = np.array([fitted._miss_weights.get(name, 0.0) for name in question.names])
        threshold = min(threshold * float(miss_penalty(probabilities, weights)), 1.0)
    return Calibrated(
        tuple(map(tuple, scores.tolist())),
        fitted.temperature,
        threshold if may_abstain(calibration, question) else None,
        reason,
    )


def may_abstain(calibration: CalibrationData | None, question: Question) -> bool:
    """Whether decisions on this question have the key `abstained`."""
    if calibration is None:
        return False
    fitted = calibration._fitted_for(question)
    return calibration.max_error < 1 or not fitted or fitted.threshold != 0


def warn_if_it_abstains(calibration: CalibrationData | None, name: str, question: Question) -> None:
    """For tables and reports, which have no place for a decision's `abstain_reason`."""
    if calibration and (reason := why_it_abstains(calibration, question)):
        warn(f"question {short_repr(name)} abstains on every row: {reason}")


def why_it_abstains(calibration: CalibrationData, question: Question) -> str | None:
    """Why every answer to this question abstains, however sure it is, if it does."""
    if not calibration.fitted:  # one threshold: for the questions listed, or else for any
        if not calibration.questions or wording(question, any_order=True) in calibration._listed:
            return None
        listed = [each.instructions for each in calibration.questions]
        return f"the calibration was made on other questions or options: {short_repr(listed)}"
    if known := calibration._fitted_for(question):
        uncertified = "no threshold could be certified for this question; label more rows"
        return uncertified if known.threshold is None else None
    for name, fitted in calibration.fitted.items():
        if wording(fitted.question, any_order=True) == wording(question, any_order=True):
            return f"the calibration was fitted on {name!r} with its options in another order"
    for name, fitted in calibration.fitted.items():
        if fitted.question.instructions == question.instructions:
            return f"the calibration was fitted on {name!r} with other options or descriptions"
    return f"the calibration was fitted on other questions: {short_repr(list(calibration.fitted))}"


def check_fit(calibration: CalibrationData, *, identity: str, order_free: bool) -> None:
    """Refuse a calibration that was made for other probabilities than this model's."""
    if calibration.model_identity != identity:
        command = "fit" if calibration.fitted and not calibration.questions else "calibrate"
        raise InputError(
            f"the calibration was made for other weights ({calibration.model_identity}, "
            f"not {identity}); run `jevstyle {command}` with this model"
        )
    if calibration.order_free != order_free:
        raise InputError(
            f"the calibration was made with order_free={calibration.order_free}; use it with "
            f"that setting, or calibrate again with order_free={order_free}"
        )


def journal_form(calibration: CalibrationData) -> dict[str, Json]:
    """What stands for a calibration in the digest of an unfinished run, of any release."""
    fields = calibration.to_dict()
    if calibration.questions or calibration.fitted:
        return fields
    return {key: fields[key] for key in fields if key not in ("questions", "fitted")} | {
        "version": 1
    }
