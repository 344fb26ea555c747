"""What `fit` learned about one question, and how it changes that question's scores."""

import base64
from typing import Literal, Self, TypeAlias

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from _pinrun.checks import require_choice, require_float
from _pinrun.errors import FormatError, InputError
from _pinrun.stats.metrics import Estimate, Floats
from _pinrun.strict_json import Fields, Json
from jevstyle._pure.questions.forms import as_question
from jevstyle._pure.questions.types import Choice, Question

Form: TypeAlias = Literal["nothing", "temperature", "bias", "head"]

FORMS: tuple[Form, ...] = ("nothing", "temperature", "bias", "head")
WEIGHT = np.dtype("<f4")

# Part of the file format. Without it a head would grow with the square of the options.
_MAX_RUNS = 8
_ESTIMATES = ("before", "after", "gain")


def as_stored(question: object) -> Question:
    """The question as a file holds it, with no tie to the caller's own types."""
    return as_question(as_question(question).to_dict())


def read_question(fields: Fields) -> Question:
    """A file's `question`. The list `options` has a choice's order, which tools lose in objects."""
    question, listed = as_stored(fields.child("question").raw), fields.array("options")
    names = [name for name in listed if isinstance(name, str)]
    known = set(question.names if isinstance(question, Choice) else names)
    if not len(listed) == len(known.intersection(names)) == len(question.names):
        fields.refuse("options", "a list of the question's options, each once")
    if isinstance(question, Choice):
        described = question.options
        return Choice(question.instructions, {name: described[name] for name in names})
    return question


def wording(question: Question, *, any_order: bool) -> tuple[object, ...]:
    """Equal for two questions that the model reads alike, whatever form they were written in."""
    options = tuple(zip(question.names, question.texts, strict=True))
    return question.qtype, question.instructions, frozenset(options) if any_order else options


@attrs.frozen(kw_only=True)
class FittedQuestion:
    """What `fit` learned about one question.

    Attributes:
        question: The question.
        form: What was kept: `"nothing"`, `"temperature"`, `"bias"` or `"head"`.
        labels: How many labels there were.
        before: The model's own accuracy, on the rows of `after`.
        after: The accuracy with what was learned, on rows that it was not learned from.
        gain: `after` minus `before`, with a paired interval.
        threshold: The lowest top probability that is accepted: 0 if no `max_error` was asked for,
            and `None` if it could not be certified, so that every answer abstains.
        coverage: The share of the held-out answers that were accepted.
        temperature: What the new scores are divided by before the softmax.
    """

    question: Question = attrs.field(converter=as_stored)
    form: Form
    labels: int
    before: Estimate
    after: Estimate
    gain: Estimate
    threshold: float | None
    coverage: float
    temperature: float
    # A `Correction`, as values that can be compared, hashed and stored.
    _scale: float = attrs.field(repr=False)
    _bias: tuple[float, ...] = attrs.field(repr=False)
    _weights: bytes = attrs.field(repr=False)

    def __attrs_post_init__(self) -> None:
        require_choice("form", self.form, FORMS)
        require_float("temperature", self.temperature, above=0)
        require_float("coverage", self.coverage, minimum=0, maximum=1)
        if self.threshold is not None:
            require_float("threshold", self.threshold, minimum=0, maximum=1)
        options = len(self.question.names)
        if len(self._bias) != options:
            raise InputError(f"bias must have {options} numbers, one for each option")
        if bool(self._weights) != (self.form == "head"):
            raise InputError("a head must have weights, and no other form may")
        whole_rows = len(self._weights) % (options * WEIGHT.itemsize) == 0
        if not (whole_rows and np.isfinite(np.frombuffer(self._weights, WEIGHT)).all()):
            raise InputError("weights must be a row of finite numbers for each option")

    def to_dict(self) -> dict[str, Json]:
        """Its entry in the calibration's file."""
        return {
            **attrs.asdict(self, filter=lambda field, _: not field.name.startswith("_")),
            "question": self.question.to_dict(),
            "scale": self._scale,
            "bias": list(self._bias),
            "weights": base64.b64encode(self._weights).decode(),
            "options": list(self.question.names),
        }

    @classmethod
    def _read(cls, fields: Fields) -> Self:
        fields.only(["options", *(field.alias for field in attrs.fields(cls))])
        try:
            weights = base64.b64decode(fields.text("weights"), validate=True)
        except ValueError:
            fields.refuse("weights", "base64 text")
        before, after, gain = (_estimate(fields.child(name)) for name in _ESTIMATES)
        return cls(
            question=read_question(fields),
            form=fields.choice("form", *FORMS),
            labels=fields.integer("labels", minimum=1),
            before=before,
            after=after,
            gain=gain,
            threshold=fields.number("threshold") if fields.has("threshold") else None,
            coverage=fields.number("coverage"),
            temperature=fields.number("temperature"),
            scale=fields.number("scale"),
            bias=tuple(require_float("a bias", value) for value in fields.array("bias")),
            weights=weights,
        )


def _estimate(fields: Fields) -> Estimate:
    return Estimate(fields.number("value"), fields.number("low"), fields.number("high"))


def in_order(hidden: NDArray[np.float32], order: list[int]) -> NDArray[np.float32]:
    """A protocol has a hidden state for each option, or one for the whole question."""
    return hidden if len(hidden) == 1 else hidden[order]


def head_inputs(hidden: ArrayLike) -> Floats:
    """The options' hidden states, end to end. Many options are first averaged in runs."""
    states = np.asarray(hidden)
    runs = np.array_split(states, min(states.shape[-2], _MAX_RUNS), axis=-2)
    return np.concatenate([run.mean(axis=-2, dtype=np.float64) for run in runs], axis=-1)


@attrs.frozen(eq=False)
class Correction:
    """What is learned, as arrays. Testing it and applying it share this arithmetic."""

    temperature: float
    scale: float
    bias: Floats
    weights: NDArray[np.float32] | None = None

    def apply(self, scores: Floats, hidden: ArrayLike | None) -> Floats:
        """New scores, from some rows of scores and the hidden states of one row."""
        if self.weights is None:
            return self.scale * scores + self.bias
        inputs = head_inputs(np.asarray(hidden))
        if len(inputs) != self.weights.shape[1]:
            raise FormatError("the calibration's head is not of this model's size; fit it again")
        return self.scale * scores + self.bias + self.weights @ inputs


def corrected(
    fitted: FittedQuestion, question: Question, readings: ArrayLike, hidden: ArrayLike | None
) -> Floats:
    """The new scores, by reading and option. `question` may list the options in another order."""
    place = {name: index for index, name in enumerate(question.names)}
    order = [place[name] for name in fitted.question.names]
    weights = None
    if fitted._weights:
        weights = np.frombuffer(fitted._weights, WEIGHT).reshape(len(order), -1)
        hidden = in_order(np.asarray(hidden), order)
    correction = Correction(
        fitted.temperature, fitted._scale, np.array(fitted._bias, float), weights
    )
    return correction.apply(np.asarray(readings)[:, order], hidden)[:, np.argsort(order)]
