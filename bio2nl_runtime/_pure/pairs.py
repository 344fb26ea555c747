"""A pair of texts, how it is laid out for a model, and what the model says about it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from numbers import Integral
from typing import TypeAlias

import attrs

from _pinrun.checks import brief, require_float, require_int, require_text
from _pinrun.errors import InputError, InputTypeError
from _pinrun.strict_json import Json

MAX_CHARACTERS = 1_000_000


def require_sentence(name: str, value: object) -> str:
    text = require_text(name, value)
    if not text:
        raise InputError(f"{name} is empty")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{name} has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
    return text


def _id(value: str | int | None) -> str | int | None:
    if value is None or isinstance(value, str):
        return value and require_text("an id", value)
    if isinstance(value, bool) or not isinstance(value, int | Integral):
        raise InputTypeError(f"an id must be a string or an integer, not {brief(value)}")
    return int(value)


def _label(value: int | None) -> int | None:
    return None if value is None else require_int("label", value, maximum=1)


@attrs.frozen
class Pair:
    """Two texts to classify, with what a table or a FASTA file says about them.

    A plain tuple of two strings is accepted wherever a `Pair` is.

    Attributes:
        sentence1: The first text, or protein. It is tokenized as it is.
        sentence2: The second.
        id: The pair's name.
        id1: The name of the first text.
        id2: The name of the second.
        label: The right answer, 0 or 1.

    Examples:
        >>> from bio2nl_runtime import Pair
        >>> Pair("MKTAYIAK", "MKTAYLAK", label=1).to_dict()
        {'sentence1': 'MKTAYIAK', 'sentence2': 'MKTAYLAK', 'label': 1}
    """

    sentence1: str
    sentence2: str
    id: str | int | None = attrs.field(default=None, kw_only=True, converter=_id)
    id1: str | int | None = attrs.field(default=None, kw_only=True, converter=_id)
    id2: str | int | None = attrs.field(default=None, kw_only=True, converter=_id)
    label: int | None = attrs.field(default=None, kw_only=True, converter=_label)

    def __attrs_post_init__(self) -> None:
        require_sentence("sentence1", self.sentence1)
        require_sentence("sentence2", self.sentence2)

    def to_dict(self) -> dict[str, Json]:
        """The fields that are set: a row that `read_pairs` reads back."""
        return attrs.asdict(self, filter=lambda _, value: value is not None)


PairLike: TypeAlias = Pair | tuple[str, str]


def each(name: str, values: object) -> Iterator[tuple[str, object]]:
    """Each member with its name for messages. A string is not taken for its characters."""
    if isinstance(values, str | bytes | Mapping | AbstractSet) or not isinstance(values, Iterable):
        raise InputTypeError(f"{name} must be a list or another iterable, not {brief(values)}")
    return ((f"{name}[{index}]", value) for index, value in enumerate(values))


def as_pair(name: str, value: object) -> Pair:
    if isinstance(value, Pair):
        return value
    if not (isinstance(value, tuple | list) and len(value) == 2):
        raise InputTypeError(f"{name} must be a Pair or a tuple of two strings, not {brief(value)}")
    return Pair(require_sentence(f"{name}[0]", value[0]), require_sentence(f"{name}[1]", value[1]))


@attrs.frozen(kw_only=True)
class PairLayout:
    """How a classifier was trained to read a pair: first text, separator, second text, end.

    The classifier's head reads the last of these tokens. A model's folder does not record its
    layout, and a wrong one gives wrong answers without an error, so no field has a default.

    Attributes:
        separator: The token between the texts, as spelt in the vocabulary, or `None`.
        end: The token after the second text, or `None`.
        first_cap: The most tokens to keep of the first text.
        second_cap: The most tokens to keep of the second.

    Examples:
        >>> from bio2nl_runtime import PairLayout
        >>> PairLayout(separator="[SEP]", end=None, first_cap=255, second_cap=256).to_dict()
        {'separator': '[SEP]', 'end': None, 'first_cap': 255, 'second_cap': 256}
    """

    separator: str | None
    end: str | None
    first_cap: int
    second_cap: int

    def __attrs_post_init__(self) -> None:
        for name, token in {"separator": self.separator, "end": self.end}.items():
            if token is not None:
                require_sentence(name, token)
        require_int("first_cap", self.first_cap, minimum=1)
        require_int("second_cap", self.second_cap, minimum=1)

    def to_dict(self) -> dict[str, Json]:
        """The fields, ready for JSON."""
        return attrs.asdict(self)


@attrs.frozen
class PairPrediction:
    """A classifier's answer for one pair. Its probabilities are not calibrated.

    Attributes:
        original_content_tokens: How many tokens each text had before any cut.
        truncated_endpoints: Whether each text was cut.
        encoded_length: How many tokens the model read.
        log_probabilities: The natural logarithm of each label's probability.
    """

    original_content_tokens: tuple[int, int]
    truncated_endpoints: tuple[bool, bool]
    encoded_length: int
    log_probabilities: tuple[float, ...]

    def __attrs_post_init__(self) -> None:
        require_int("the number of labels", len(self.log_probabilities), minimum=2)
        for value in self.log_probabilities:
            require_float("a log-probability", value, maximum=0)

    @property
    def probability_label_1(self) -> float:
        """For the published classifiers, label 1 means similar sequences."""
        return math.exp(self.log_probabilities[1])

    @property
    def margin(self) -> float:
        """The log-odds of label 1 against label 0."""
        return self.log_probabilities[1] - self.log_probabilities[0]

    @property
    def predicted_label(self) -> int:
        """The likeliest label; in a tie, the lowest."""
        return self.log_probabilities.index(max(self.log_probabilities))

    def to_dict(self) -> dict[str, Json]:
        """The row that the authors' program writes."""
        return {
            "original_content_tokens": list(self.original_content_tokens),
            "truncated_endpoints": list(self.truncated_endpoints),
            "encoded_length": self.encoded_length,
            "log_probabilities": list(self.log_probabilities),
            "probability_label_1": self.probability_label_1,
            "logit_margin_label_1_minus_0": self.margin,
            "predicted_label": self.predicted_label,
        }
