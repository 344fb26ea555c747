"""What protocols share that list options under labels, and read the next token's logits."""

import json
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from itertools import islice, product
from string import ascii_uppercase
from typing import Literal

from _pinrun.errors import FormatError
from _pinrun.strict_json import Fields, Json
from _pinrun.tokenizer import TextTokenizer
from jevstyle._pure.budget import require_short
from jevstyle._pure.prompts import Activations, Block, Blocks, Prompt, Rendering, Tokens, chunked
from jevstyle._pure.protocols.base import DecisionProtocol, ModelFiles, RenderOptions, State
from jevstyle._pure.protocols.chat_template import ChatFrame
from jevstyle._pure.questions.types import Question

# transformers takes the pre-tokenizer's regex from the tokenizer's class, whatever tokenizer.json
# says. Only Qwen3.5's keeps combining marks with their letters, as in Hindi and Thai.
_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[LETTER]+|\p{N}"
    r"| ?[^\sLETTER\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2_SPLIT = _SPLIT.replace("LETTER", r"\p{L}")
QWEN35_SPLIT = _SPLIT.replace("LETTER", r"\p{L}\p{M}")


class LabelProtocol(DecisionProtocol):
    """A prompt is the state and then one question, and is read at its last token.

    Attributes:
        attention: What a token sees in the full-attention layers. If `blockwise`, the state sees
            all of itself, and a question the state and all of itself. If `bidirectional`, the state
            sees the question too, and so is read again for each.
        labels: Each label's token, in the order in which options get them.
    """

    tokenizer: TextTokenizer
    attention: Literal["causal", "blockwise", "bidirectional"]
    labels: dict[str, int]

    @property
    def causal(self) -> bool:  # type: ignore[override]
        return self.attention == "causal"

    @abstractmethod
    def encode_state(self, state: Json) -> Tokens:
        """A prompt's start. It ends where no token can span the cut."""

    @abstractmethod
    def encode_question(self, question: Question) -> Sequence[Tokens]:
        """The rest of each of the question's prompts. Most questions have one."""

    def lm_head_ids(self, question: Question) -> Tokens:
        return tuple(islice(self.labels.values(), len(question.names)))

    def read(self, question: Question, found: Activations) -> Sequence[float]:
        scores: list[float] = found.logits[0].tolist()
        return scores

    def render(
        self, state: State, questions: Iterable[Question], options: RenderOptions
    ) -> Iterator[Rendering]:
        start = self.encode_state(state.value)
        is_shared = self.attention != "bidirectional"
        prefix, unshared = (self._blocks(start), ()) if is_shared else ((), start)
        for question in questions:
            suffixes = (unshared + rest for rest in self.encode_question(question))
            yield Rendering(
                prompts=tuple(Prompt(prefix, self._blocks(s, len(s) - 1)) for s in suffixes),
                lm_head_ids=self.lm_head_ids(question),
                read=partial(self.read, question),
                state_tokens=len(start),
            )

    def _blocks(self, tokens: Tokens, *wanted: int) -> Blocks:
        return chunked(tokens, wanted) if self.causal else (Block(tokens, wanted),)


def with_defaults(fields: Fields, defaults: Mapping[str, Json]) -> Fields:
    """A publisher's config, with what its own program assumes for absent or null fields."""
    filled = copy(fields)
    filled.raw = {**defaults, **{key: fields.raw[key] for key in filter(fields.has, fields.raw)}}
    return filled


def qwen_tokenizer(files: ModelFiles, split: str) -> TextTokenizer:
    return TextTokenizer(files.read("tokenizer.json"), files.name_of("tokenizer.json"), split=split)


def chatml(tokenizer: TextTokenizer, system: str | None) -> ChatFrame:
    """Qwen's chat template, with thinking off."""
    split = tokenizer.split_template
    before = split("<|im_start|>user\n")
    if system is not None:
        before = split(f"<|im_start|>system\n{system}<|im_end|>\n") + before
    after = split("<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n")
    return ChatFrame(tokenizer, tuple(before), tuple(after))


def letter_labels(tokenizer: TextTokenizer, count: int) -> dict[str, int]:
    """A to Z, and then those of AA, AB and so on that are one token."""
    pairs = map("".join, product(ascii_uppercase, repeat=2))
    encoded = ((label, tokenizer.encode(label)) for label in [*ascii_uppercase, *pairs])
    labels = dict(islice(((label, ids[0]) for label, ids in encoded if len(ids) == 1), count))
    if len(labels) < count:
        raise FormatError(f"{tokenizer.name} has {len(labels)} one-token labels, not {count}")
    return labels


def text_or_json(
    value: Json,
    *,
    indent: int | None = None,
    compact: bool = False,
    ensure_ascii: bool = False,
) -> str:
    """A string as it is, and anything else as JSON in a protocol's own spelling."""
    if isinstance(value, str):
        return value
    separators = (",", ":") if compact else None
    text = json.dumps(value, indent=indent, separators=separators, ensure_ascii=ensure_ascii)
    require_short("the JSON of the state or the question", text)  # which indenting can swell
    return text


def parsed_if_json(text: str) -> Json:
    """A question holds JSON instructions as text. Each protocol spells that JSON its own way."""
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value: Json = json.loads(text)
            if text in (text_or_json(value), text_or_json(value, compact=True)):
                return value
    return text
