"""What was learned about one question, and how it changes that question's scores."""

import base64
from collections.abc import Mapping
from functools import cached_property
from typing import Literal, Self, TypeAlias

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from _pinrun.checks import require_choice, require_float, require_text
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
_BY_OPTION = ("recall_before", "recall_after", "max_miss", "miss_weights")
VERSION_3 = (*_BY_OPTION, "majority", "protected", "trials")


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


def head_inputs(hidden: ArrayLike) -> Floats:
    """A row's hidden states, end to end. Those of many options are first averaged in runs."""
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
    protected: tuple[int, ...] = ()

    @property
    def changes_nothing(self) -> bool:
        """Whether the scores stay the model's own."""
        return self.scale == 1 and self.weights is None and not self.bias.any()

    def apply(self, scores: Floats, hidden: ArrayLike | None) -> Floats:
        """New scores, by reading and option, from hidden states by state and width.

        Both may have an axis of rows in front.
        """
        new = self.scale * scores + self.bias
        if self.weights is not None:
            inputs = head_inputs(np.asarray(hidden))
            if inputs.shape[-1] != self.weights.shape[1]:
                raise FormatError(
                    "the calibration's head is not of this model's size; fit it again"
                )
            new += (inputs @ self.weights.T)[..., None, :]
        if not self.protected:
            return new
        own_answer = scores.mean(axis=-2, keepdims=True).argmax(axis=-1, keepdims=True)
        return np.where(np.isin(own_answer, self.protected), scores, new)


@attrs.frozen(kw_only=True)
class FittedQuestion:
    """What `fit` or `calibrate` learned about one question.

    Attributes:
        question: The question.
        form: What was kept: `"nothing"`, `"temperature"`, `"bias"` or `"head"`.
        labels: How many labels there were.
        before: The model's own accuracy, on the rows of `after`.
        after: The accuracy with what was learned, on rows that it was not learned from.
        gain: `after` minus `before`, with a paired interval.
        threshold: The lowest top probability that is accepted: 0 if no budget was asked for,
            and `None` if it could not be certified, so that every answer abstains.
        coverage: The share of the held-out answers that were accepted.
        temperature: What the new scores are divided by before the softmax.
        majority: The accuracy of always giving the commonest label, on the rows of `after`.
        recall_before: For each option, the share of its rows that the model itself got right.
        recall_after: The same, with what was learned.
        protected: The options that have no labels, or whose recall the form would have given up.
            Where the model itself answers one of them, its scores stand.
        max_miss: For some options, the share of their rows that may be accepted as another.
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
    majority: float | None = None
    recall_before: Mapping[str, float] = attrs.field(factory=dict, hash=False, repr=False)
    recall_after: Mapping[str, float] = attrs.field(factory=dict, hash=False, repr=False)
    protected: tuple[str, ...] = ()
    max_miss: Mapping[str, float] = attrs.field(factory=dict, hash=False)
    _miss_weights: Mapping[str, float] = attrs.field(factory=dict, hash=False, repr=False)
    # The independent rows on which `coverage` was measured; 0 where a file does not say.
    _trials: int = attrs.field(default=0, repr=False)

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
        named = {*self.protected, *self.max_miss, *self.recall_before, *self.recall_after}
        if (
            not named <= set(self.question.names)
            or self.max_miss.keys() != self._miss_weights.keys()
        ):
            raise InputError("protected, max_miss and the recalls must name the question's options")
        for option, rate in self.max_miss.items():
            require_float("max_miss", rate, above=0, below=1)
            require_float("a miss weight", self._miss_weights[option], minimum=0)

    def to_dict(self) -> dict[str, Json]:
        """Its entry in the calibration's file."""
        fields = {key.lstrip("_"): value for key, value in attrs.asdict(self).items()}
        fields |= {"question": self.question.to_dict(), "protected": list(self.protected)}
        fields |= {"bias": list(self._bias), "weights": base64.b64encode(self._weights).decode()}
        kept = {key: value for key, value in fields.items() if value or key not in VERSION_3}
        return kept | {"options": list(self.question.names)}

    @cached_property
    def _correction(self) -> Correction:
        names = self.question.names
        weights = np.frombuffer(self._weights, WEIGHT).reshape(len(names), -1)
        return Correction(
            self.temperature,
            self._scale,
            np.array(self._bias, np.float64),
            weights if self._weights else None,
            tuple(map(names.index, self.protected)),
        )

    @classmethod
    def _read(cls, fields: Fields) -> Self:
        fields.only(["options", *(field.alias for field in attrs.fields(cls))])
        try:
            weights = base64.b64decode(fields.text("weights"), validate=True)
        except ValueError:
            fields.refuse("weights", "base64 text")
        before, after, gain = (_estimate(fields.child(name)) for name in _ESTIMATES)
        protected = fields.array("protected") if fields.has("protected") else ()
        recall_before, recall_after, max_miss, miss_weights = (
            _numbers(fields.child(key)) if fields.has(key) else {} for key in _BY_OPTION
        )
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
            majority=fields.number("majority") if fields.has("majority") else None,
            recall_before=recall_before,
            recall_after=recall_after,
            protected=tuple(require_text("a protected option", name) for name in protected),
            max_miss=max_miss,
            miss_weights=miss_weights,
            trials=fields.integer("trials") if fields.has("trials") else 0,
        )


def _numbers(fields: Fields) -> dict[str, float]:
    return {key: fields.number(key) for key in fields.raw}


def _estimate(fields: Fields) -> Estimate:
    return Estimate(fields.number("value"), fields.number("low"), fields.number("high"))


def in_order(hidden: NDArray[np.float32], order: list[int]) -> NDArray[np.float32]:
    """A protocol has a hidden state for each option, or one for the whole question."""
    return hidden if len(hidden) == 1 else hidden[order]


def corrected(
    fitted: FittedQuestion, question: Question, readings: ArrayLike, hidden: ArrayLike | None
) -> Floats:
    """The new scores, by reading and option. `question` may list the options in another order."""
    order = positions_in(question, fitted.question)
    if fitted.form == "head":
        hidden = in_order(np.asarray(hidden), order)
    return fitted._correction.apply(np.asarray(readings)[:, order], hidden)[:, np.argsort(order)]


def positions_in(question: Question, other: Question) -> list[int]:
    """Where `question` has each of the options of `other`."""
    place = {name: index for index, name in enumerate(question.names)}
    return [place[name] for name in other.names]
