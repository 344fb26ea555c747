"""The two ways in which Jev-Style lays a question out. Every quoted string is protocol data.

Each piece of text is tokenized on its own, so no token spans two pieces, and a slot is known by
its position and not by its id: an arrow typed by the user is only text.
"""

import bisect
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain

import attrs

from _pinrun.tokenizer import Tokenizer
from jevstyle._pure.budget import refuse_if_hopeless, require_short
from jevstyle._pure.errors import InputBudgetError
from jevstyle._pure.prompts import Tokens
from jevstyle._pure.questions.types import Question, QuestionType

BLOCK_SIZE = 2048

_REMEMBERED_TEXTS = 2048
_REMEMBERED_SIZE = 256


@attrs.frozen
class Head:
    """A question's suffix. The releases call it a head, as in `head_max`; it is no attention head.

    Attributes:
        blocks: The tokens, cut where the protocol cuts them.
        slots: The ascending positions to score, counted from the first token of the first block.
    """

    blocks: tuple[tuple[int, ...], ...]
    slots: tuple[int, ...]


def cut(tokens: Tokens) -> tuple[Tokens, ...]:
    """The blocks that tile a stretch of tokens, counted from its own start."""
    return tuple(tokens[start : start + BLOCK_SIZE] for start in range(0, len(tokens), BLOCK_SIZE))


@attrs.frozen
class Pieces:
    """A tokenized question that is not laid out yet."""

    qtype: QuestionType
    opening: Tokens
    options: tuple[Tokens, ...]


@attrs.frozen
class Layout:
    """A question as it follows a state. The heads' slots, joined, are the options in order.

    Attributes:
        heads: One, unless the options had to be split.
        catalogue_overflow: Whether the long form was needed; `None` in a render that has none.
    """

    heads: tuple[Head, ...]
    catalogue_overflow: bool | None


class Renderer(ABC):
    """What the renders share. `max_len` is the release's budget for a whole input."""

    def __init__(self, tokenizer: Tokenizer, max_len: int) -> None:
        self._tokenizer = tokenizer
        self._max_len = max_len
        self._remembered = lru_cache(_REMEMBERED_TEXTS)(tokenizer.encode)
        self._dash = self.encode("- ")
        self._newline = self.encode("\n")
        self._slot_end = self.encode(" ->") + self._newline
        self.before_state: Tokens = self.encode("State:\n")
        self.after_state: Tokens = self.encode("\n\n")

    def framed(self, text: str) -> Tokens:
        """A state's tokens, however many they are."""
        return self.before_state + self.encode(text) + self.after_state

    def pieces(self, question: Question) -> Pieces:
        texts = [f"Question [{question.qtype}]: {question.instructions}\nOptions:\n"]
        texts += question.texts
        require_short("the question", texts)
        for text in self._read_together(texts):
            refuse_if_hopeless("the question", text, self._tokenizer, self._max_len)
        opening, *options = map(self._encode_recurring, texts)
        return Pieces(question.qtype, opening, tuple(options))

    @abstractmethod
    def layout(self, pieces: Pieces, *, head_max: int = BLOCK_SIZE, split: bool = True) -> Layout:
        """Lay a question out. Only the causal render has a head budget and splits options."""

    @abstractmethod
    def _read_together(self, texts: Sequence[str]) -> Sequence[str]:
        """The stretches of a question's text that must each fit in one input."""

    def encode(self, text: str) -> Tokens:
        return tuple(self._tokenizer.encode(text))

    def _encode_recurring(self, text: str) -> Tokens:
        """Every row of a table has the same questions, so their texts are tokenized once."""
        return tuple(self._remembered(text)) if len(text) <= _REMEMBERED_SIZE else self.encode(text)

    def _judged(self, start: Tokens, lines: Iterable[Tokens]) -> tuple[Tokens, Tokens]:
        """`start`, then each line ended by an arrow and a newline; and where the arrows are."""
        tokens, slots = list(start), []
        for line in lines:
            slots.append(len(tokens) + len(line))
            tokens += line + self._slot_end
        return tuple(tokens), tuple(slots)


class BlockRenderer(Renderer):
    """Render v2, of the 2B releases: a token sees its whole block, so an option appears once."""

    def layout(self, pieces: Pieces, *, head_max: int = BLOCK_SIZE, split: bool = True) -> Layout:
        short, slots = self._judged(pieces.opening, (self._dash + text for text in pieces.options))
        if len(short) <= BLOCK_SIZE:
            return Layout((Head((short,), slots),), catalogue_overflow=False)
        numbers = range(1, len(pieces.options) + 1)
        entries = (
            self.encode(f"Option {number}: ") + text + self._newline
            for number, text in zip(numbers, pieces.options, strict=True)
        )
        catalogue = tuple(chain(pieces.opening, *entries))
        rubric, slots = self._judged(
            self.encode("Judge each numbered option in the complete catalogue above:\n"),
            (self.encode(f"Option {number}") for number in numbers),
        )
        head = Head(cut(catalogue) + cut(rubric), tuple(len(catalogue) + slot for slot in slots))
        return Layout((head,), catalogue_overflow=True)

    def _read_together(self, texts: Sequence[str]) -> Sequence[str]:
        return ["\n".join(texts)]


class CausalRenderer(Renderer):
    """Render v1, of the 0.8B: a token sees only the past, so options are listed, then judged."""

    def layout(self, pieces: Pieces, *, head_max: int = BLOCK_SIZE, split: bool = True) -> Layout:
        judge = self.encode("Judge each option:\n")
        around_option = len(self._dash + self._newline + self._slot_end)
        costs = [2 * len(text) + around_option for text in pieces.options]
        fixed = len(pieces.opening) + len(judge)
        splittable = split and pieces.qtype == "choice"
        needed = fixed + (max(costs) if splittable else sum(costs))
        if needed > head_max:
            raise InputBudgetError(
                f"the question and its {'longest option' if splittable else 'options'} need "
                f"{needed:,} tokens; the limit (head_max) is {head_max:,}. Nothing was truncated: "
                "shorten the question or the options.",
                limit=head_max,
                tokens=needed,
                question_tokens=needed,
            )
        heads = []
        for chunk in balanced_chunks(costs, head_max - fixed):
            texts = pieces.options[chunk]
            listed = (self._dash + text + self._newline for text in texts)
            tokens, slots = self._judged(tuple(chain(pieces.opening, *listed, judge)), texts)
            heads.append(Head((tokens,), slots))
        return Layout(tuple(heads), catalogue_overflow=None)

    def _read_together(self, texts: Sequence[str]) -> Sequence[str]:
        return texts


def balanced_chunks(costs: Sequence[int], room: int) -> list[slice]:
    """The fewest runs that each fit in `room`, filled in order under the lowest possible cap."""

    def fill(cap: int) -> list[slice]:
        chunks, start, used = [], 0, 0
        for index, cost in enumerate(costs):
            if used + cost > cap:
                chunks.append(slice(start, index))
                start, used = index, 0
            used += cost
        return [*chunks, slice(start, len(costs))]

    fewest = len(fill(room))
    caps = range(max(*costs, math.ceil(sum(costs) / fewest)), room + 1)
    return fill(caps[bisect.bisect_left(caps, True, key=lambda cap: len(fill(cap)) <= fewest)])
