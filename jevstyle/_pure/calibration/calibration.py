"""What labels taught about one model, the file that holds it, and how a decision applies it."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, partial
from typing import Self, TypeAlias

import attrs
from numpy.typing import ArrayLike

from _pinrun.checks import (
    StrPath,
    require_bool,
    require_float,
    require_path,
    require_text,
    short_repr,
    warn,
)
from _pinrun.errors import FormatError, InputError, InputTypeError
from _pinrun.files.artifacts import read_document
from _pinrun.files.atomic import atomic_write
from _pinrun.strict_json import Fields, Json, dump_json
from jevstyle._pure.calibration.fitted import FittedQuestion, as_stored, corrected, wording
from jevstyle._pure.questions.types import Question

Readings: TypeAlias = tuple[tuple[float, ...], ...]

_FORMAT = "jevstyle-calibration"
_MAX_BYTES = 1 << 30  # a head of 255 options on the 2B takes 22 MB
_SHARED = ("temperature", "threshold", "coverage")
_VERSION_1 = (
    *("model_identity", "order_free", "temperature", "threshold"),
    *("max_error", "confidence", "coverage"),
)
_EACH_HAS_ITS_OWN = (
    "after `fit`, each question has its own temperature, threshold and coverage in `fitted`; "
    "neither those nor `questions` can be set for all"
)


def _questions(questions: Iterable[Question]) -> tuple[Question, ...]:
    return tuple(map(as_stored, questions))


@attrs.frozen(kw_only=True)
class Calibration:
    """What `calibrate` or `fit` found. A model that is given it abstains where it is unsure.

    `calibrate` finds one temperature and one threshold for all questions. After `fit`, each
    question has its own in `fitted`, which the figures here only sum up. Printed, it is a report.

    Attributes:
        model_identity: The `identity` of the model that it was made for; others refuse it.
        order_free: Whether that model was order-free. The other setting refuses it too.
        temperature: Takes the place of every temperature of the release. After `fit`, 1.
        threshold: The lowest top probability that is accepted, on any question.
        max_error: The share of accepted answers that may be wrong; 1 if `fit` was given none.
        confidence: How sure it is that the share stays within `max_error`.
        coverage: The share of the held-out answers that were accepted.
        questions: The questions that `calibrate` saw. A model warns once if it is asked another.
        fitted: What `fit` learned, by the question's name. On any other question a model abstains.

    Examples:
        >>> from jevstyle import Calibration
        >>> calibration = Calibration(
        ...     model_identity="an example", order_free=False, temperature=1.2,
        ...     threshold=0.9, max_error=0.05, confidence=0.95, coverage=0.8,
        ... )
        >>> calibration.save("calibration.json")
        >>> Calibration.load("calibration.json") == calibration
        True
    """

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
        shared = self.temperature, self.threshold, self.coverage
        if self.questions or shared != _summary(self.fitted.values()):
            raise InputError(_EACH_HAS_ITS_OWN)

    @classmethod
    def _of_fit(
        cls,
        fitted: Mapping[str, FittedQuestion],
        *,
        model_identity: str,
        order_free: bool,
        max_error: float | None,
        confidence: float,
    ) -> Self:
        temperature, threshold, coverage = _summary(fitted.values())
        return cls(
            model_identity=model_identity,
            order_free=order_free,
            temperature=temperature,
            threshold=threshold,
            max_error=1.0 if max_error is None else max_error,
            confidence=confidence,
            coverage=coverage,
            fitted=fitted,
        )

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a file that `save`, `jevstyle calibrate` or `jevstyle fit` wrote."""
        file = require_path("the calibration file", path)
        fields = Fields.parse(read_document(file, _MAX_BYTES), str(file))
        fields.choice("format", _FORMAT)
        first = fields.choice("version", 1, 2) == 1
        fields.only(["format", "version", *(_VERSION_1 if first else attrs.fields_dict(cls))])
        questions = [] if first else fields.children("questions")
        fitted = Fields({}, str(file)) if first else fields.child("fitted")
        identity, order_free = fields.text("model_identity"), fields.flag("order_free")
        try:
            if not fitted.raw:
                return cls(
                    model_identity=identity,
                    order_free=order_free,
                    temperature=fields.number("temperature"),
                    threshold=fields.number("threshold"),
                    max_error=fields.number("max_error"),
                    confidence=fields.number("confidence"),
                    coverage=fields.number("coverage"),
                    questions=[as_stored(question.raw) for question in questions],
                )
            if questions or any(map(fields.has, _SHARED)):
                raise InputError(_EACH_HAS_ITS_OWN)
            return cls._of_fit(
                {name: FittedQuestion._read(fitted.child(name)) for name in fitted.raw},
                model_identity=identity,
                order_free=order_free,
                max_error=fields.number("max_error") if fields.has("max_error") else None,
                confidence=fields.number("confidence"),
            )
        except InputError as error:
            raise FormatError(f"{file}: {error}") from None

    def save(self, path: StrPath) -> None:
        """Write the file, whole or not at all."""
        with atomic_write(require_path("the calibration file", path)) as handle:
            handle.write(f"{dump_json(self.to_dict(), indent=2)}\n".encode())

    def to_dict(self) -> dict[str, Json]:
        """The content of the file: version 1 if it knows no question, else version 2."""
        first: dict[str, Json] = {"format": _FORMAT, "version": 1}
        first |= {key: getattr(self, key) for key in _VERSION_1}
        if not (self.questions or self.fitted):
            return first
        if self.fitted:  # the file holds what is applied, and no summary
            first |= dict.fromkeys(_SHARED if self.max_error < 1 else (*_SHARED, "max_error"))
        return {
            **first,
            "version": 2,
            "questions": [question.to_dict() for question in self.questions],
            "fitted": {name: fitted.to_dict() for name, fitted in self.fitted.items()},
        }

    @property
    def certified(self) -> bool:
        """Whether it holds a budget. After `fit` without one, no answer is marked as accepted."""
        return self.max_error < 1

    def __str__(self) -> str:
        if not self.fitted:
            return repr(self)
        lines = [f"accuracy on held-out rows, with {self.confidence * 100:g}% intervals"]
        for name, fitted in self.fitted.items():
            kept = "nothing" if fitted.form == "nothing" else f"a {fitted.form}"
            lines += ["", f"{name}: learned {kept} from {fitted.labels:,} labels"]
            lines += [f"  {key:<10}{getattr(fitted, key)}" for key in ("before", "after", "gain")]
            if fitted.threshold is None:
                lines += ["  no threshold could be certified, so it always abstains"]
            elif self.max_error < 1:
                lines += [
                    f"  accepts {fitted.coverage:.0%} of the answers, of which at most "
                    f"{self.max_error * 100:g}% are wrong (threshold {fitted.threshold:.3f})"
                ]
        return "\n".join(lines)

    @cached_property
    def _seen(self) -> frozenset[object]:
        return frozenset(wording(question, any_order=True) for question in self.questions)

    @cached_property
    def _by_wording(self) -> dict[object, FittedQuestion]:
        entries = self.fitted.values()
        return {wording(each.question, any_order=self.order_free): each for each in entries}

    def _fitted_for(self, question: Question) -> FittedQuestion | None:
        return self._by_wording.get(wording(question, any_order=self.order_free))


CalibrationData: TypeAlias = Calibration


def as_calibration(value: Calibration | StrPath | None) -> Calibration | None:
    return value if value is None or isinstance(value, Calibration) else Calibration.load(value)


def _summary(fitted: Collection[FittedQuestion]) -> tuple[float, float, float]:
    """The temperature, threshold and coverage that stand for all of a fit's questions."""
    threshold = min((each.threshold for each in fitted if each.threshold is not None), default=1.0)
    accepted = math.fsum(each.coverage * each.labels for each in fitted)
    return 1.0, threshold, accepted / sum(each.labels for each in fitted)


def _require_fitted(name: str, value: object) -> dict[str, FittedQuestion]:
    if isinstance(value, Mapping) and all(isinstance(v, FittedQuestion) for v in value.values()):
        return dict(value)
    raise InputTypeError(f"{name} must map names to what `fit` learned, not {short_repr(value)}")


@attrs.frozen
class Calibrated:
    """What a calibration makes of one question's scores.

    Attributes:
        reason: Why the answer must abstain, however sure it is; else `None`.
        warning: What a model should say, the first time only.
    """

    readings: Readings
    temperature: float
    threshold: float
    reason: str | None = None
    warning: str | None = None


def needs_hidden(calibration: Calibration, question: Question) -> bool:
    """Whether `apply_calibration` needs the hidden states at this question's options."""
    fitted = calibration._fitted_for(question)
    return fitted is not None and fitted.form == "head"


def apply_calibration(
    calibration: Calibration,
    question: Question,
    readings: Readings,
    *,
    temperature: float,
    hidden: ArrayLike | None = None,
) -> Calibrated:
    """`temperature` is the release's, and `hidden` a row for each option, averaged over readings.

    Both `readings` and `hidden` have the options in the question's order.
    """
    if not calibration.fitted:
        warning = None
        if calibration.questions and wording(question, any_order=True) not in calibration._seen:
            # It does not quote the question, since a server's log holds no text of a client's.
            known = [each.instructions for each in calibration.questions]
            warning = (
                "the calibration was not made on this question with these options, so its promise "
                f"does not cover it; calibrate on it too. It was made on {short_repr(known)}"
            )
        return Calibrated(readings, calibration.temperature, calibration.threshold, None, warning)
    fitted, reason = calibration._fitted_for(question), why_it_abstains(calibration, question)
    if fitted is None:
        return Calibrated(readings, temperature, 1.0, reason)
    scores = tuple(map(tuple, corrected(fitted, question, readings, hidden).tolist()))
    threshold = 1.0 if fitted.threshold is None else fitted.threshold
    return Calibrated(scores, fitted.temperature, threshold, reason)


def may_abstain(calibration: Calibration | None, question: Question) -> bool:
    """Whether decisions on this question have the key `abstained`."""
    return bool(calibration and (calibration.certified or why_it_abstains(calibration, question)))


def journal_form(calibration: Calibration) -> dict[str, Json]:
    """What stands for a calibration in the digest of an unfinished run."""
    return calibration.to_dict()


def warn_if_it_abstains(calibration: Calibration | None, name: str, question: Question) -> None:
    """For tables and reports, which have no place for a decision's `abstain_reason`."""
    if calibration and (reason := why_it_abstains(calibration, question)):
        warn(f"question {short_repr(name)} abstains on every row: {reason}")


def why_it_abstains(calibration: Calibration, question: Question) -> str | None:
    """Why every answer to this question abstains, however sure it is, if it does."""
    if not calibration.fitted:
        return None
    if known := calibration._fitted_for(question):
        uncertified = "no threshold could be certified for this question; fit it on more labels"
        return uncertified if known.threshold is None else None
    for name, fitted in calibration.fitted.items():
        if wording(fitted.question, any_order=True) == wording(question, any_order=True):
            return f"the calibration was fitted on {name!r} with its options in another order"
    for name, fitted in calibration.fitted.items():
        if fitted.question.instructions == question.instructions:
            return f"the calibration was fitted on {name!r} with other options or descriptions"
    return f"the calibration was fitted on other questions: {short_repr(list(calibration.fitted))}"


def check_fit(calibration: Calibration, *, identity: str, order_free: bool) -> None:
    """Refuse a calibration whose promise was made about other probabilities than this model's."""
    if calibration.model_identity != identity:
        command = "fit" if calibration.fitted else "calibrate"
        raise InputError(
            f"the calibration was made for other weights ({calibration.model_identity}, "
            f"not {identity}); run `jevstyle {command}` with this model"
        )
    if calibration.order_free != order_free:
        raise InputError(
            f"the calibration was made with order_free={calibration.order_free}; use it with "
            f"that setting, or calibrate again with order_free={order_free}"
        )
