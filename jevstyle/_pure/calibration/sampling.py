"""Which labelled rows are learned from, which are tested on, and which are copies of others."""

import hashlib
import math
import re
import unicodedata
from collections.abc import Hashable, Iterable
from typing import Self, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from _pinrun.stats.metrics import Floats, Integers

Flags: TypeAlias = NDArray[np.bool_]

NO_OPTION = -1

# A text that fills this many rows, and this share of all, is a form letter and worth learning.
_FREQUENT_ROWS, _FREQUENT_SHARE = 20, 0.05
# White space as JSON writes it, and all but letters, digits and a number's sign or point.
_NO_WORD = re.compile(r"\\[nrt]|(?![-.]\d)[\W_]")


def text_digest(text: str) -> str:
    """Equal for copies of a text that differ in spacing, case, punctuation or Unicode form."""

    def meaningful(found: re.Match[str]) -> str:
        return found[0] if unicodedata.category(found[0][0])[0] in "SM" else ""  # emoji, vowels

    words = _NO_WORD.sub(meaningful, unicodedata.normalize("NFKC", text).casefold())
    return hashlib.sha256(words.encode()).hexdigest()


def numbered(keys: Iterable[Hashable]) -> Integers:
    """A number for each key, from 0, in the order in which they first occur."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


@attrs.frozen(eq=False)
class Sample:
    """A model's output for the labelled rows of one question.

    Attributes:
        scores: By row and option.
        hidden: By row, hidden state and the model's width; `None` to learn only a temperature.
        labels: The position of each row's right option, or `NO_OPTION`.
        texts: A number for each row's text. Copies have the same.
        groups: A number for each row. Rows that are not independent have the same.
        temperature: The one that the model uses by itself.
    """

    scores: Floats
    hidden: NDArray[np.float32] | None
    labels: Integers
    texts: Integers
    groups: Integers
    temperature: float

    def take(self, rows: Integers) -> "Sample":
        hidden = None if self.hidden is None else self.hidden[rows]
        rest = self.labels[rows], self.texts[rows], self.groups[rows], self.temperature
        return Sample(self.scores[rows], hidden, *rest)


@attrs.frozen(eq=False)
class Split:
    """Whole groups go to one side. Of the rows with one text, one at random is its *original*.

    Nothing tells a text that really repeats from one that was pasted, so thresholds are tested
    on both `held_out`, where each text has its real frequency, and `distinct`, where it has one.

    Attributes:
        groups: Each row's group.
        original: For each row, the row that is the original of its text.
        is_held_out: For each row, whether its group is tested on.
    """

    groups: Integers
    original: Integers
    is_held_out: Flags

    @classmethod
    def of(cls, texts: Integers, groups: Integers, fitting_share: float, seed: int) -> Self:
        generator = np.random.default_rng(seed)
        names, groups = np.unique(groups, return_inverse=True)
        places = generator.permutation(len(names))
        is_held_out = places[groups] >= math.ceil(len(names) * fitting_share)
        _, texts, copies = np.unique(texts, return_inverse=True, return_counts=True)
        is_frequent = copies[texts] >= max(_FREQUENT_ROWS, _FREQUENT_SHARE * len(texts))
        order = np.argsort(generator.random(len(texts)) + (is_frequent & is_held_out))
        first = order[np.unique(texts[order], return_index=True)[1]]
        return cls(groups, first[texts], is_held_out)

    @property
    def is_original(self) -> Flags:
        return np.asarray(self.original == np.arange(len(self.original)))

    @property
    def fitting(self) -> Integers:
        """The rows to learn from."""
        return np.flatnonzero(self.is_original & ~self.is_held_out)

    @property
    def held_out(self) -> Integers:
        return np.flatnonzero(self.is_held_out)

    @property
    def distinct(self) -> Integers:
        """One row for each text that was not learned from."""
        return np.flatnonzero(self.is_original & self.is_held_out)
