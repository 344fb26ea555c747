"""The prompt of Mapika's decider models, plain or in a chat template as their config says."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from _pinrun.strict_json import Fields, Json
from jevstyle._pure.prompts import Activations, Tokens
from jevstyle._pure.protocols.base import ModelFiles
from jevstyle._pure.protocols.chat_template import read_frame
from jevstyle._pure.protocols.labels import (
    QWEN2_SPLIT,
    QWEN35_SPLIT,
    LabelProtocol,
    letter_labels,
    parsed_if_json,
    qwen_tokenizer,
    text_or_json,
    with_defaults,
)
from jevstyle._pure.questions.types import (
    QUESTION_TYPES,
    Choice,
    Noul,
    Question,
    QuestionType,
    Score,
)

_CONFIG = "decider_config.json"
_DEFAULTS: dict[str, Json] = {
    "temperature": 1.0,
    "temperature_by_type": {},
    "isolated_levels": False,
    "neutralize_none": True,
}
_INDEXED_LENGTH = 8  # from this length on, an array's members are numbered
_MOST_TOKENIZED_WHOLE = 10  # with more options, each label is tokenized by itself


class Decider(LabelProtocol):
    name = "decider"
    attention = "causal"
    max_len = 32_768

    def __init__(self, files: ModelFiles) -> None:
        config = with_defaults(files.fields(_CONFIG), _DEFAULTS)
        self.tokenizer = qwen_tokenizer(files, _split(files))
        self.labels = letter_labels(self.tokenizer, self.max_options)
        self._frame = read_frame(files, self.tokenizer) if _layout(config) == "chat" else None
        self._isolates_levels = config.flag("isolated_levels")
        self._neutralizes_none = config.flag("neutralize_none")
        self._temperatures = _temperatures(config)

    @staticmethod
    def recognises(files: ModelFiles) -> bool:
        return files.has(_CONFIG)

    def encode_state(self, state: Json) -> Tokens:
        opening = self._frame.opening("") if self._frame else ()
        return (*opening, *self.tokenizer.encode(f"Context:\n{text_or_json(_indexed(state))}"))

    def encode_question(self, question: Question) -> Sequence[Tokens]:
        text = text_or_json(parsed_if_json(question.instructions))
        if not (levels := self._isolated_levels(question)):
            return [self._encode(text, _options(question))]
        texts = (
            f"{text}\nProposed answer: {each}\nDoes the proposed answer fit?" for each in levels
        )
        return [self._encode(each, ["no", "yes"]) for each in texts]

    def _isolated_levels(self, question: Question) -> list[str]:
        """The levels that each get a yes-or-no prompt of their own, less any leading number."""
        levels = question.levels if self._isolates_levels and isinstance(question, Score) else ()
        return [re.sub(r"^\s*-?\d+\s*:\s*", "", level) for level in levels]

    def _encode(self, text: str, options: Sequence[str]) -> Tokens:
        """The pieces are tokenized apart exactly where they were in training."""
        options = list(map(_neutral, options)) if self._neutralizes_none else options
        lines = [
            ("\n(", label, f") {each}") for label, each in zip(self.labels, options, strict=False)
        ]
        heading, listed = f"\n\nQuestion: {text}\nOptions:", [*chain.from_iterable(lines)]
        is_short = len(options) <= _MOST_TOKENIZED_WHOLE
        if self._frame:
            asked = self._apart(heading, *(["".join(listed)] if is_short else listed))
            return (*asked, *self._frame.closing(""), *self._apart("Answer: ("))
        pieces = [heading, *listed, "\nAnswer: ("]
        return self._apart("".join(pieces)) if is_short else self._apart(*pieces)

    def _apart(self, *pieces: str) -> Tokens:
        return tuple(chain.from_iterable(map(self.tokenizer.encode, pieces)))

    def lm_head_ids(self, question: Question) -> Tokens:
        return super().lm_head_ids(question)[: 2 if self._isolated_levels(question) else None]

    def read(self, question: Question, found: Activations) -> Sequence[float]:
        if not self._isolated_levels(question):
            return super().read(question, found)
        # Each level's log-probability of fitting, which the softmax then normalizes.
        no, yes = found.logits.T / self._temperature(question, options=2)
        scores: list[float] = (yes - np.logaddexp(no, yes)).tolist()
        return scores

    def temperature(self, question: Question, category: str | None) -> float:
        if self._isolated_levels(question):
            return 1.0  # `read` has applied it
        return self._temperature(question, options=len(question.names))

    def _temperature(self, question: Question, *, options: int) -> float:
        least, a, b = self._temperatures[question.qtype]
        return max(least, a + b * math.log(max(options, 2)))


def _layout(config: Fields) -> str:
    allowed = ["chat"] if config.raw.get("chat_template") is True else ["plain", "chat"]
    return config.choice("layout", *allowed) if config.has("layout") else allowed[0]


def _temperatures(config: Fields) -> dict[QuestionType, tuple[float, float, float]]:
    """For each type `least`, `a` and `b`: with n options, it is max(least, a + b ln n)."""
    if config.has("temperature_by_options"):
        fit = with_defaults(config.child("temperature_by_options"), {"min": 0.05})
        curve = fit.number("min", above=0), fit.number("a"), fit.number("b")
        return dict.fromkeys(QUESTION_TYPES, curve)
    shared, by_type = config.number("temperature", above=0), config.child("temperature_by_type")
    by_type.only(QUESTION_TYPES)
    return {
        kind: (0, by_type.number(kind, above=0) if by_type.has(kind) else shared, 0)
        for kind in QUESTION_TYPES
    }


def _split(files: ModelFiles) -> str:
    """As `AutoTokenizer` has it, which heeds a named Qwen2Tokenizer only in a text-only model."""
    config = "tokenizer_config.json"
    named = files.fields(config).raw.get("tokenizer_class") if files.has(config) else None
    is_text_only = files.fields("config.json").text("model_type") != "qwen3_5"
    return QWEN2_SPLIT if is_text_only and str(named).startswith("Qwen2") else QWEN35_SPLIT


def _indexed(value: Json) -> Json:
    """Long arrays' members carry their positions, which the model would otherwise have to count."""
    if isinstance(value, Mapping):
        return {key: _indexed(member) for key, member in value.items()}
    if isinstance(value, str) or not isinstance(value, Sequence):
        return value
    members = list(map(_indexed, value))
    if len(members) < _INDEXED_LENGTH:
        return members
    return [
        {"_index": index, **(member if isinstance(member, Mapping) else {"value": member})}
        for index, member in enumerate(members)
    ]


def _options(question: Question) -> Sequence[str]:
    match question:
        case Noul(true=true, false=false):
            return f"no: {false}" if false else "no", f"yes: {true}" if true else "yes"
        case Choice():
            return question.texts
        case Score():
            return [f"{index}: {level}" for index, level in enumerate(question.levels)]


def _neutral(option: str) -> str:
    """Early releases learned to pick these words whenever they were offered."""
    folded = option.strip().lower()
    is_none = folded.startswith("none of the above") or folded in ("none", "n/a", "none of these")
    return "not listed here" if is_none else option
