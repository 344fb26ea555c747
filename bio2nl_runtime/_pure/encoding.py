"""From texts to the token ids that a model reads."""

import inspect
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

import attrs

from _pinrun.checks import brief, require_bool
from _pinrun.errors import InputError
from _pinrun.tokenizer import Tokenizer
from bio2nl_runtime._pure.pairs import Pair, PairLayout, PairPrediction, as_pair, each

Ids: TypeAlias = tuple[int, ...]

_PASTED_FASTA = re.compile(
    r">[^\r\n]*[\r\n]+[A-Za-z]{8}"  # a header above residues
    r"|(?:[A-Z]{10,}\s+)+[A-Z*]+\s*\Z"  # wrapped lines, or blocks of ten
    r"|[A-Z]{10,}[*\s]+\Z"  # a stop mark or a line end after them
    r"|[ac-ik-np-tv-y]{30,}\s*\Z"  # residues in lower case
)


@attrs.frozen
class EncodedPair:
    """A pair as the model reads it.

    Each of `orders` is one input, in two parts: up to the separator, which other pairs may
    share, and the rest. There are two inputs where both orders are averaged.
    """

    orders: tuple[tuple[Ids, Ids], ...]
    counts: tuple[int, int]
    truncated: tuple[bool, bool]
    looks_like_fasta: bool

    def prediction(self, log_probabilities: Iterable[float]) -> PairPrediction:
        length = sum(map(len, self.orders[0]))
        return PairPrediction(self.counts, self.truncated, length, tuple(log_probabilities))


class Encoder:
    """A tokenizer with a model's rules for text.

    No text may contain a `reserved` id. With `lossless`, its ids must spell it exactly.
    """

    def __init__(
        self, tokenizer: Tokenizer, layout: PairLayout, *, reserved: Iterable[int], lossless: bool
    ) -> None:
        self.layout = layout
        self._tokenizer = tokenizer
        self._tokenize = lru_cache(maxsize=8)(tokenizer.encode)  # a query comes again and again
        self._reserved = frozenset(reserved)
        self._lossless = lossless
        self.separator: Ids = self._marker("separator", layout.separator)
        self.end: Ids = self._marker("end", layout.end)

    def _marker(self, name: str, token: str | None) -> Ids:
        if token is None:
            return ()
        if (found := self._tokenizer.token_id(token)) is None:
            raise InputError(f"the {name} {brief(token)} is not a token of {self._tokenizer.name}")
        return (found,)

    def require_room(self, positions: int) -> None:
        caps = self.layout.first_cap + self.layout.second_cap
        if (longest := caps + len(self.separator + self.end)) > positions:
            raise InputError(
                f"the layout allows pairs of {longest:,} tokens, but the model has "
                f"{positions:,} positions; lower its caps"
            )

    def text(self, name: str, text: str) -> Ids:
        ids = tuple(self._tokenize(text))
        if reserved := self._reserved.intersection(ids):
            vocabulary = self._tokenizer.vocabulary
            token = next(token for token in vocabulary if vocabulary[token] == min(reserved))
            if token not in text:
                raise InputError(f"{name} has a character that the tokenizer reads as {token}")
            raise InputError(f"{name} contains the reserved token {token}; remove it")
        if not ids or (self._lossless and self._tokenizer.to_bytes(ids) != text.encode()):
            raise InputError(f"{name} does not survive the tokenizer unchanged: {brief(text)}")
        return ids

    def pair(self, pair: Pair, *, both_orders: bool) -> EncodedPair:
        first, second = (
            self.text("sentence1", pair.sentence1),
            self.text("sentence2", pair.sentence2),
        )
        caps = self.layout.first_cap, self.layout.second_cap
        orders = [(first, second), (second, first)] if both_orders else [(first, second)]
        kept = (min(caps), min(caps)) if both_orders else caps
        return EncodedPair(
            orders=tuple(
                (a[: caps[0]] + self.separator, b[: caps[1]] + self.end) for a, b in orders
            ),
            counts=(len(first), len(second)),
            truncated=(len(first) > kept[0], len(second) > kept[1]),
            looks_like_fasta=any(map(_PASTED_FASTA.match, (pair.sentence1, pair.sentence2))),
        )

    def pairs(self, pairs: object, *, both_orders: bool) -> Iterator[EncodedPair]:
        """Encode a caller's pairs one by one, and warn after the last."""
        require_bool("both_orders", both_orders)
        tally = Tally()
        for name, value in each("pairs", pairs):
            pair = as_pair(name, value)
            try:
                encoded = self.pair(pair, both_orders=both_orders)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
            yield tally.count(encoded)
        tally.warn()


class Tally:
    """Counts what the user should know about a run's pairs, to say it once."""

    def __init__(self) -> None:
        self._counts = Counter[str]()

    def count(self, pair: EncodedPair) -> EncodedPair:
        self._counts.update(pairs=1, cut=any(pair.truncated), fasta=pair.looks_like_fasta)
        return pair

    def warn(self) -> None:
        total, cut, fasta = (self._counts[key] for key in ("pairs", "cut", "fasta"))
        if cut:
            warn(f"{cut:,} of {total:,} pairs were truncated: a text had more tokens than its cap")
        if fasta:
            warn(
                f"{fasta:,} of {total:,} pairs look like pasted FASTA. Headers, line breaks and "
                "lower case are scored as text; read the file with fasta_pairs or --fasta instead"
            )


def warn(message: str) -> None:
    """Warn at the line of the user's code that called into this package."""
    package, frame, level = str(Path(__file__).parents[1]), inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
