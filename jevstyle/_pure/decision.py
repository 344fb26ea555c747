"""The readout: from scores to probabilities and an answer."""

import math
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from functools import cached_property
from typing import Generic, cast

import attrs

from _pinrun.checks import require_float
from _pinrun.errors import InputError, InputTypeError
from _pinrun.strict_json import Json
from jevstyle._pure.errors import NonFiniteScoreError
from jevstyle._pure.questions.types import Noul, Question, Score, Value_co


class _NotAScoreError(InputError, AttributeError):
    """As an `AttributeError`, it does not stop `hasattr` or a tool that lists attributes."""


def require_finite(scores: Sequence[float]) -> Sequence[float]:
    if not all(map(math.isfinite, scores)):
        raise NonFiniteScoreError("the model gave a score that is not finite; try float32")
    return scores


def softmax(scores: Sequence[float], temperature: float) -> tuple[float, ...]:
    """In float64, and with an exact sum, so that the order of the scores cannot matter."""
    scaled = [score / temperature for score in require_finite(scores)]
    if not all(map(math.isfinite, scaled)):
        raise NonFiniteScoreError(f"the scores overflow at temperature {temperature}; raise it")
    top = max(scaled)
    weights = [math.exp(value - top) for value in scaled]
    total = math.fsum(weights)
    return tuple(weight / total for weight in weights)


@attrs.frozen(kw_only=True, repr=False, unsafe_hash=True)
class Decision(Mapping[str, Json], Generic[Value_co]):
    """A model's answer to one question. It is also a read-only mapping of `to_dict()`.

    Attributes:
        names: The options, in the order in which they were given.
        readings: The options' scores: one row, or in order-free mode one for each rotation.
        temperature: What the scores are divided by before the softmax.
        model: The release's name.
        backend: `"torch"` or `"mlx"`.
        state_tokens: The tokens of the state, with its frame.
        head_tokens: The tokens of the question and its options.
        blocks: The number of attention blocks; `None` on the 0.8B, which has none.
        catalogue_overflow: Whether the options needed the long form; `None` on the 0.8B.
        option_chunks: The number of parts into which the 0.8B split the options.
        order_free: Whether the order in which the options were given was kept from the model.
        threshold: The top probability under which a calibrated model abstains; `None` where no
            budget was certified.
        abstain_reason: Why a calibrated model abstains however sure it is, if it does.
        question: What was asked.
        image_tokens: Those of `state_tokens` that are image tokens; `None` without images.

    Examples:
        >>> import jevstyle
        >>> model = jevstyle.load("demo")
        >>> decision = model.decide("I was charged twice.", "Which team?", ["billing", "shipping"])
        >>> decision.answer, decision["answer"], list(decision.probabilities)
        ('billing', 'billing', ['billing', 'shipping'])
    """

    names: tuple[str, ...]
    readings: tuple[tuple[float, ...], ...]
    temperature: float
    model: str
    backend: str
    state_tokens: int
    head_tokens: int
    blocks: int | None = None
    catalogue_overflow: bool | None = None
    option_chunks: int = 1
    order_free: bool = False
    threshold: float | None = None
    abstain_reason: str | None = None
    question: Question | None = attrs.field(default=None, eq=False)
    image_tokens: int | None = None

    def __attrs_post_init__(self) -> None:
        require_float("temperature", self.temperature, above=0)
        if not self.names or {len(row) for row in self.readings} != {len(self.names)}:
            raise InputError("a decision needs one score for each of its options in each reading")
        for row in self.readings:
            softmax(row, self.temperature)

    @cached_property
    def _scores(self) -> tuple[float, ...]:
        columns = zip(*self.readings, strict=True)
        return tuple(math.fsum(column) / len(column) for column in columns)

    @cached_property
    def _probabilities(self) -> tuple[float, ...]:
        return softmax(self._scores, self.temperature)

    @property
    def scores(self) -> dict[str, float]:
        """Each option's yes-minus-no score, averaged over the readings."""
        return dict(zip(self.names, self._scores, strict=True))

    @property
    def probabilities(self) -> dict[str, float]:
        """Each option's probability: the softmax of `scores` divided by `temperature`."""
        return dict(zip(self.names, self._probabilities, strict=True))

    @property
    def answer(self) -> str:
        """The most probable option. Of equals, the first: as given, or by name if order-free."""
        return self._best(self._probabilities)

    @property
    def value(self) -> Value_co:
        """The answer in your own type: a `bool`, or the option or the level as you gave it."""
        return cast(Value_co, self._values[self.names.index(self.answer)])

    @property
    def expected(self) -> float:
        """A score's mean level, weighted by probability.

        Levels that are numbers, as in an `IntEnum`, count as those numbers; others as 0, 1, 2...
        """
        if not isinstance(self.question, Score) and (self.question or not self._has_level_names):
            raise _NotAScoreError("only a Score has an expected level; use `probabilities`")
        levels: Sequence[float] = [v for v in self._values if isinstance(v, int | float)]
        if len(levels) < len(self.names):
            levels = range(len(self.names))
        return math.fsum(v * p for v, p in zip(levels, self._probabilities, strict=True))

    @property
    def top_probability(self) -> float:
        """The probability of `answer`."""
        return max(self._probabilities)

    @property
    def abstained(self) -> bool:
        """Whether a calibration holds the answer back. Only a `threshold` certifies the rest."""
        if self.abstain_reason is not None:
            return True
        return self.threshold is not None and not self.top_probability >= self.threshold

    @property
    def entropy_concentration(self) -> float:
        """From 0, all options alike, to 1, all weight on one. It is not a probability."""
        if len(self.names) == 1:
            return 1.0
        entropy = -math.fsum(p * math.log(max(p, 1e-12)) for p in self._probabilities)
        return min(max(1 - entropy / math.log(len(self.names)), 0.0), 1.0)

    @property
    def input_tokens(self) -> int:
        """The tokens of the whole input. Each chunk of split options counts the state again."""
        return self.state_tokens * self.option_chunks + self.head_tokens

    @property
    def order_flips(self) -> float:
        """The share of the readings that, alone, would have given another answer."""
        answers = [self._best(softmax(row, self.temperature)) for row in self.readings]
        return 1 - answers.count(self.answer) / len(answers)

    @property
    def order_spread(self) -> float:
        """The largest gap between two readings in the probability of any one option."""
        columns = zip(*(softmax(row, self.temperature) for row in self.readings), strict=True)
        gaps: list[float] = [max(column) - min(column) for column in columns]
        return max(gaps)

    def to_dict(self) -> dict[str, Json]:
        """The original runtime's result, and a few more keys if order-free or calibrated."""
        return {key: self[key] for key in self}

    @property
    def _has_level_names(self) -> bool:
        return self.names == tuple(map(str, range(len(self.names))))

    @property
    def _values(self) -> Sequence[object]:
        """A decision that was stored without its question shows its type by its names."""
        if self.question is not None:
            return self.question.values
        if self.names == Noul.names:
            return Noul.values
        return range(len(self.names)) if self._has_level_names else self.names

    def _best(self, probabilities: Sequence[float]) -> str:
        top = max(probabilities)
        equals = [name for name, p in zip(self.names, probabilities, strict=True) if p == top]
        return min(equals) if self.order_free else equals[0]

    def __iter__(self) -> Iterator[str]:
        yield from ("answer", "probabilities", "scores", "temperature")
        yield from ("top_probability", "entropy_concentration", "input_tokens")
        if self.blocks is None:
            yield "head_tokens"
        else:
            yield from ("state_tokens", "head_tokens", "blocks", "catalogue_overflow")
        if self.image_tokens is not None:
            yield "image_tokens"
        if self.option_chunks > 1:
            yield "option_chunks"
        yield from ("model", "backend")
        if self.order_free:
            yield from ("order_flips", "order_spread")
        if self.threshold is not None or self.abstain_reason is not None:
            yield "abstained"
        if self.abstain_reason is not None:
            yield "abstain_reason"

    def __getitem__(self, key: str) -> Json:
        if key not in iter(self):
            raise KeyError(key)
        value: Json = getattr(self, key)
        return value

    def __bool__(self) -> bool:
        raise InputTypeError(
            "a Decision is neither true nor false; test its `.value`, or compare it with `is None`"
        )

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Decision):
            compared = (field.name for field in attrs.fields(Decision) if field.eq)
            return all(getattr(self, name) == getattr(other, name) for name in compared)
        # `decision != "dangerous"` would always be true.
        if isinstance(other, str | int | Enum) and other in (*self.names, *self._values):
            raise InputTypeError(f"a Decision is never {other!r}; compare its `.value`")
        return NotImplemented

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        abstained = ", abstained=True" if self.abstained else ""
        return f"Decision(answer={self.answer!r}, probabilities={self.probabilities}{abstained})"
