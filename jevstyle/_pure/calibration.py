"""What labels taught about one model, the file that holds it, and how a decision applies it."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Self, TypeAlias

import attrs
from numpy.typing import ArrayLike

from _pinrun.checks import StrPath, brief, require_bool, require_float, require_path, require_text
from _pinrun.errors import FormatError, InputError, InputTypeError
from _pinrun.files.artifacts import read_document
from _pinrun.files.atomic import atomic_write
from _pinrun.strict_json import Fields, Json, dump_json
from jevstyle._pure.fitted import FittedQuestion, corrected, plain, wording
from jevstyle._pure.questions import Question

Readings: TypeAlias = tuple[tuple[float, ...], ...]

_FORMAT = "jevstyle-calibration"
_MAX_BYTES = 1 << 30  # a head of 255 options on the 2B takes 22 MB
_SHARED = ("temperature", "threshold", "max_error", "coverage")
_VERSION_1 = (
    *("model_identity", "order_free", "temperature", "threshold"),
    *("max_error", "confidence", "coverage"),
)


def _questions(questions: Iterable[Question]) -> tuple[Question, ...]:
    return tuple(map(plain, questions))


@attrs.frozen(kw_only=True)
class Calibration:
    """What `calibrate` or `fit` found. A model that is given it abstains where it is unsure.

    `calibrate` finds one temperature and one threshold for all questions. `fit` leaves those
    `None`, and has an entry in `fitted` for each question instead. Printed, it is a report.

    Attributes:
        model_identity: The `identity` of the model that it was made for; others refuse it.
        order_free: Whether that model was order-free. The other setting refuses it too.
        temperature: Takes the place of every temperature of the release.
        threshold: The lowest top probability that is accepted.
        max_error: The share of accepted answers that may be wrong; `None` if `fit` was given none.
        confidence: How sure it is that the share stays within `max_error`.
        coverage: The share of the held-out answers that the threshold accepted.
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
    temperature: float | None
    threshold: float | None
    max_error: float | None
    confidence: float
    coverage: float | None
    questions: tuple[Question, ...] = attrs.field(default=(), converter=_questions)
    fitted: Mapping[str, FittedQuestion] = attrs.field(factory=dict, hash=False)

    def __attrs_post_init__(self) -> None:
        def convert(name: str, check: Callable[[str, object], object]) -> None:
            object.__setattr__(self, name, check(name, getattr(self, name)))

        convert("model_identity", require_text)
        convert("order_free", require_bool)
        convert("fitted", _require_fitted)
        convert("confidence", partial(require_float, above=0, below=1))
        if self.max_error is not None or not self.fitted:
            convert("max_error", partial(require_float, above=0, below=1))
        if not self.fitted:
            convert("temperature", partial(require_float, above=0))
            convert("threshold", partial(require_float, above=0, maximum=1))
            convert("coverage", partial(require_float, minimum=0, maximum=1))
        elif self.questions or {self.temperature, self.threshold, self.coverage} != {None}:
            raise InputError(
                "fitted questions have their own temperature, threshold and coverage; "
                "the calibration's must be None, and its questions empty"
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
        shared = {name: fields.number(name) if fields.has(name) else None for name in _SHARED}
        try:
            return cls(
                model_identity=fields.text("model_identity"),
                order_free=fields.flag("order_free"),
                temperature=shared["temperature"],
                threshold=shared["threshold"],
                max_error=shared["max_error"],
                confidence=fields.number("confidence"),
                coverage=shared["coverage"],
                questions=[plain(question.raw) for question in questions],
                fitted={name: FittedQuestion._read(fitted.child(name)) for name in fitted.raw},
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
        return {
            **first,
            "version": 2,
            "questions": [question.to_dict() for question in self.questions],
            "fitted": {name: fitted.to_dict() for name, fitted in self.fitted.items()},
        }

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
            elif self.max_error is not None:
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


def _require_fitted(name: str, value: object) -> dict[str, FittedQuestion]:
    if isinstance(value, Mapping) and all(isinstance(v, FittedQuestion) for v in value.values()):
        return dict(value)
    raise InputTypeError(f"{name} must map names to what `fit` learned, not {brief(value)}")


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
    return fitted is not None and bool(fitted.weights)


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
    if calibration.temperature is not None and calibration.threshold is not None:
        warning = None
        if calibration.questions and wording(question, any_order=True) not in calibration._seen:
            warning = (
                f"the calibration was not made on the question {brief(question.instructions)} "
                "with these options, so its promise does not cover it; calibrate on it too"
            )
        return Calibrated(readings, calibration.temperature, calibration.threshold, None, warning)
    fitted = calibration._fitted_for(question)
    if fitted is None:
        return Calibrated(readings, temperature, 1.0, _why_unknown(calibration, question))
    scores = tuple(map(tuple, corrected(fitted, question, readings, hidden).tolist()))
    if fitted.threshold is None:
        reason = "no threshold could be certified for this question; fit it on more labels"
        return Calibrated(scores, fitted.temperature, 1.0, reason)
    return Calibrated(scores, fitted.temperature, fitted.threshold)


def _why_unknown(calibration: Calibration, question: Question) -> str:
    for name, fitted in calibration.fitted.items():
        if wording(fitted.question, any_order=True) == wording(question, any_order=True):
            return f"the calibration was fitted on {name!r} with its options in another order"
    for name, fitted in calibration.fitted.items():
        if fitted.question.instructions == question.instructions:
            return f"the calibration was fitted on {name!r} with other options or descriptions"
    return f"the calibration was fitted on other questions: {brief(list(calibration.fitted))}"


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
