"""What a classifier is given: a pair of texts, or one."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import attrs
import numpy as np

from _pinrun.checks import (
    is_missing,
    plain,
    require_int,
    require_iterable,
    require_text,
    short_repr,
)
from _pinrun.errors import InputError, InputTypeError
from _pinrun.strict_json import Json

MAX_CHARACTERS = 1_000_000


def require_sentence(name: str, value: object) -> str:
    """A text that is not empty. Biopython's sequences and records give their letters."""
    if hasattr(value, "reverse_complement"):
        try:
            value = str(getattr(value, "seq", value) or "")
        except ValueError as error:
            raise InputError(f"{name} has no letters: {error}") from None
    text = require_text(name, value)
    if not text:
        raise InputError(f"{name} is empty")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{name} has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
    return text


def _whole(value: object) -> object:
    """pandas makes floats of a column of integers that has a gap, and NaN of the gap."""
    if is_missing(value := plain(value)):
        return None
    # Beyond 2**53 a float has lost digits.
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if isinstance(value, float) and is_whole else value


def as_id(value: str | int | None) -> str | int | None:
    name = _whole(value)
    if name is None or isinstance(name, str):
        return name and require_text("an id", name)
    if isinstance(name, bool) or not isinstance(name, int):
        raise InputTypeError(f"an id must be a string or an integer, not {short_repr(value)}")
    return name


def _label(value: int | None) -> int | None:
    label = _whole(value)
    if isinstance(label, bool):
        return int(label)
    return None if label is None else require_int("label", label, maximum=1)


@attrs.frozen
class Pair:
    """Two texts to classify, with what a table or a FASTA file says about them.

    A plain tuple of two strings is accepted wherever a `Pair` is.

    Attributes:
        sentence1: The first text, or protein.
        sentence2: The second.
        id: The pair's name.
        id1: The name of the first text.
        id2: The name of the second.
        label: The right answer, 0 or 1.
        hit: From `fasta_pairs(hits=)`, the other columns of the search's table, such as `evalue`.

    Examples:
        >>> from bio2nl_runtime import Pair
        >>> Pair("MKTAYIAK", "MKTAYLAK", label=1).to_dict()
        {'sentence1': 'MKTAYIAK', 'sentence2': 'MKTAYLAK', 'label': 1}
    """

    sentence1: str
    sentence2: str
    id: str | int | None = attrs.field(default=None, kw_only=True, converter=as_id)
    id1: str | int | None = attrs.field(default=None, kw_only=True, converter=as_id)
    id2: str | int | None = attrs.field(default=None, kw_only=True, converter=as_id)
    label: int | None = attrs.field(default=None, kw_only=True, converter=_label)
    hit: Mapping[str, Json] | None = attrs.field(default=None, kw_only=True, repr=False, hash=False)

    def __attrs_post_init__(self) -> None:
        for name in ("sentence1", "sentence2"):
            object.__setattr__(self, name, require_sentence(name, getattr(self, name)))
        if not isinstance(self.hit, Mapping | None):
            raise InputTypeError(f"hit must map columns to cells, not {short_repr(self.hit)}")

    def to_dict(self) -> dict[str, Json]:
        """The fields that are set, then the columns of `hit`: a row that `read_pairs` reads."""
        row = attrs.asdict(
            self, filter=lambda field, value: value is not None and field.name != "hit"
        )
        return row | {name: cell for name, cell in (self.hit or {}).items() if name not in row}


@attrs.frozen
class Text:
    """One text to classify, for a model that was trained on single texts.

    A plain string is accepted wherever a `Text` is.

    Attributes:
        sentence: The text.
        id: Its name.
        label: The right answer, 0 or 1.

    Examples:
        >>> from bio2nl_runtime import Text
        >>> Text("The dogs runs.", label=0).to_dict()
        {'sentence': 'The dogs runs.', 'label': 0}
    """

    sentence: str
    id: str | int | None = attrs.field(default=None, kw_only=True, converter=as_id)
    label: int | None = attrs.field(default=None, kw_only=True, converter=_label)

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "sentence", require_sentence("sentence", self.sentence))

    def to_dict(self) -> dict[str, Json]:
        """The fields that are set: a row that `read_texts` reads back."""
        return attrs.asdict(self, filter=lambda _, value: value is not None)


PairLike: TypeAlias = Pair | tuple[str, str] | Text | str
Example: TypeAlias = Pair | Text


def texts_of(example: Example) -> dict[str, str]:
    """Its one or two texts, by the names of their fields."""
    if isinstance(example, Text):
        return {"sentence": example.sentence}
    return {"sentence1": example.sentence1, "sentence2": example.sentence2}


def each(name: str, values: object) -> Iterator[tuple[str, object]]:
    """Each member with its name for messages."""
    return ((f"{name}[{i}]", value) for i, value in enumerate(require_iterable(name, values)))


def as_example(name: str, value: object, *, allow_text: bool) -> Example:
    if isinstance(value, Pair | Text):
        return value
    if allow_text and (isinstance(value, str) or hasattr(value, "reverse_complement")):
        return Text(require_sentence(name, value))
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not (isinstance(value, tuple | list) and len(value) == 2):
        advice = "; read_pairs takes dicts" if isinstance(value, dict) else ""
        raise InputTypeError(
            f"{name} must be a Pair or a tuple of two strings, not {short_repr(value)}{advice}"
        )
    return Pair(require_sentence(f"{name}[0]", value[0]), require_sentence(f"{name}[1]", value[1]))
