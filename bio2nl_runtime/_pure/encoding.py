"""From texts to the token ids that a model reads."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from typing import TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from _pinrun.checks import short_repr, warn
from _pinrun.errors import InputError
from _pinrun.tokenizer import Tokenizer
from bio2nl_runtime._pure.pairs import Example, texts_of
from bio2nl_runtime._pure.predictions import PairPrediction, log_probabilities
from bio2nl_runtime._pure.sequences import cleaned, is_name, is_nucleotides, is_sequence
from bio2nl_runtime._pure.token_layout import TokenLayout, kept_lengths

Ids: TypeAlias = tuple[int, ...]

_VERBATIM = "If the model was trained on such text, load it with verbatim=True or --verbatim"


@attrs.frozen
class EncodedPair:
    """A pair, or a single text, as the model reads it.

    Each of `orders` is one input: a prefix that other pairs may share, which may be empty, and a
    suffix, which is not. There are two inputs where both orders are averaged. `rewritten` says
    that residues were cleaned for a model that may have been trained on them as they were.
    """

    orders: tuple[tuple[Ids, Ids], ...]
    counts: tuple[int, int]
    truncated: tuple[bool, bool]
    rewritten: bool = False

    def prediction(self, logits: NDArray[np.float32], *, multi_label: bool) -> PairPrediction:
        return PairPrediction(
            self.counts,
            self.truncated,
            sum(map(len, self.orders[0])),
            log_probabilities(logits, multi_label=multi_label),
            multi_label=multi_label,
        )


class Encoder:
    """A tokenizer with a model's rules for text.

    No text may come to a `reserved` id, unless the layout is like transformers' and the text
    spells that token out. A model `of_catalog` knows no nucleotides, and a text's ids must spell
    the text exactly. With `verbatim`, no text is taken for a sequence.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        layout: TokenLayout,
        *,
        reserved: Iterable[int],
        of_catalog: bool = False,
        verbatim: bool = False,
        padding: int | None = None,
    ) -> None:
        self.layout = layout
        self._tokenizer = tokenizer
        # A query comes again and again.
        self.read: Callable[..., tuple[str, Ids]] = lru_cache(maxsize=8)(self._read)
        self._reserved = frozenset(reserved)
        self._of_catalog = of_catalog
        self._verbatim = verbatim
        self._skipped = padding if layout.like_transformers and not layout.pool_at_end else None
        self.start: Ids = self.token_ids("start", layout.start)
        self.separator: Ids = self.token_ids("separator", layout.separator)
        self.end: Ids = self.token_ids("end", layout.end)
        self._single = [self.token_ids("token", token) for token in layout.single or ()]

    def token_ids(self, name: str, spelling: str | None) -> Ids:
        """The id of one token, or those of several special tokens in a row."""
        if spelling is None:
            return ()
        if (found := self._tokenizer.token_id(spelling)) is not None:
            return (found,)
        special = sorted(self._spellings.values(), key=len, reverse=True)
        tokens = re.findall("|".join(map(re.escape, special)), spelling)
        if "".join(tokens) != spelling:
            raise InputError(
                f"the {name} {short_repr(spelling)} is not a token of {self._tokenizer.name}"
            )
        return tuple(self._tokenizer.vocabulary[token] for token in tokens)

    @cached_property
    def _spellings(self) -> dict[int, str]:
        vocabulary = self._tokenizer.vocabulary
        return {index: token for token, index in vocabulary.items() if index in self._reserved}

    def require_room(self, positions: int) -> None:
        layout, special = self.layout, len(self.start + self.separator + self.end)
        around_one = sum(map(len, self._single))
        longest = max(layout.first_cap + layout.second_cap + special, layout.first_cap + around_one)
        if layout.max_length is not None:
            if layout.max_length < (least := max(special + 2, around_one + 1)):
                raise InputError(f"max_length must be at least {least}, to leave room for text")
            longest = min(longest, layout.max_length)
        if longest > positions:
            limit = "max_length" if layout.max_length else "its caps"
            raise InputError(
                f"the layout allows pairs of {longest:,} tokens, but the model has "
                f"{positions:,} positions; lower {limit}"
            )

    def _read(self, name: str, written: str) -> tuple[str, Ids]:
        """The text as the model reads it, and its tokens."""
        try:
            text = written if self._verbatim else cleaned(written)
        except InputError as error:
            raise InputError(f"{name}: {error}{self._advice}") from None
        if self._of_catalog and is_nucleotides(text):
            raise InputError(f"{name} is DNA or RNA, and this model reads proteins; translate it")
        ids = tuple(self._tokenizer.encode(text))
        for token in (self._spellings[i] for i in sorted(self._reserved.intersection(ids))):
            if token not in text:
                raise InputError(f"{name} has a character that the tokenizer reads as {token}")
            if not self.layout.like_transformers:
                raise InputError(f"{name} contains the reserved token {token}; remove it")
        if not ids or (self._of_catalog and self._tokenizer.to_bytes(ids) != text.encode()):
            raise InputError(f"{name} does not survive the tokenizer unchanged: {short_repr(text)}")
        return text, ids

    @property
    def _advice(self) -> str:
        return "" if self._of_catalog else f". {_VERBATIM}"

    def was_rewritten(self, written: str, text: str) -> bool:
        """Whether to say so: a catalog's models are known to need it."""
        return text != written and not self._of_catalog

    def example(self, example: Example, *, both_orders: bool) -> EncodedPair:
        written = texts_of(example)
        texts, ids = zip(*(self.read(*item) for item in written.items()), strict=True)
        if len(texts) == 1 and both_orders:
            raise InputError("both_orders is for pairs, and this is a single text")
        for name, text, other in zip(written, texts, reversed(texts), strict=True):
            if not self._verbatim and is_name(text) and is_sequence(other):
                raise InputError(
                    f"{name} is {short_repr(text)}, beside a sequence: it is a name or a mutation, "
                    f"or not in bare capitals. Give the whole sequence{self._advice}"
                )
        first, second = [*ids, ()][:2]
        order, cut = self._lay_out(first, second)
        orders = [order]
        if both_orders:
            order, cut_in_reverse = self._lay_out(second, first)
            orders.append(order)
            cut = cut[0] or cut_in_reverse[1], cut[1] or cut_in_reverse[0]
        rewritten = any(map(self.was_rewritten, written.values(), texts))
        return EncodedPair(tuple(orders), (len(first), len(second)), cut, rewritten)

    def _lay_out(self, first: Ids, second: Ids) -> tuple[tuple[Ids, Ids], tuple[bool, bool]]:
        """The input in its two parts, and which texts were cut for it."""
        if second:
            start, separator, end = self.start, self.separator, self.end
        elif self._single:
            (start, end), separator = self._single, ()
        else:
            raise InputError("this model's layout is for pairs, and this is a single text")
        kept = kept_lengths(self.layout, len(first), len(second), len(start + separator + end))
        prefix = start + self._cut(first, kept[0]) + separator
        ids = prefix + self._cut(second, kept[1]) + end
        # The head reads the last token that is not padding, and nothing after that can reach it.
        length = next((n for n in range(len(ids), 1, -1) if ids[n - 1] != self._skipped), 1)
        split = len(prefix) if second and len(prefix) < length else 0
        return (ids[:split], ids[split:length]), (kept[0] < len(first), kept[1] < len(second))

    def _cut(self, ids: Ids, kept: int) -> Ids:
        return ids[:kept] if self.layout.truncation_side == "right" else ids[len(ids) - kept :]

    def examples(
        self, named: Iterable[tuple[str, Example]], warnings: "InputWarnings", *, both_orders: bool
    ) -> Iterator[EncodedPair]:
        for name, example in named:
            try:
                encoded = self.example(example, both_orders=both_orders)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
            yield warnings.count_pair(encoded)


class InputWarnings:
    """Counts what the user should know about a call's inputs, to say it once."""

    def __init__(self) -> None:
        self._total = self._truncated = self._rewritten = 0
        self._noun = "texts"

    def count(self, *, truncated: bool, rewritten: bool) -> None:
        self._total += 1
        self._truncated += truncated
        self._rewritten += rewritten

    def count_pair(self, pair: EncodedPair) -> EncodedPair:
        self.count(truncated=any(pair.truncated), rewritten=pair.rewritten)
        if pair.counts[1]:
            self._noun = "pairs"
        return pair

    def warn(self, how: str = ": a text had more tokens than its cap") -> None:
        of_all = f"of {self._total:,} {self._noun}"
        if self._truncated:
            warn(f"{self._truncated:,} {of_all} were truncated{how}")
        if self._rewritten:
            warn(f"{self._rewritten:,} {of_all} were read as bare capital residues. {_VERBATIM}")
