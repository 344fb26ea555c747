"""H2O-Lightning's prompt. `serve_config.json` has its labels, wording and temperatures."""

import math
from collections.abc import Sequence

from _pinrun.strict_json import Fields, Json
from jevstyle._pure.prompts import Activations, Tokens
from jevstyle._pure.protocols.base import ModelFiles
from jevstyle._pure.protocols.labels import (
    QWEN2_SPLIT,
    LabelProtocol,
    chatml,
    parsed_if_json,
    qwen_tokenizer,
    text_or_json,
    with_defaults,
)
from jevstyle._pure.questions.types import QUESTION_TYPES, Choice, Noul, Question, Score

_CONFIG = "serve_config.json"
_PROMPT_DEFAULTS: dict[str, Json] = {
    "chat_template": True,
    "enable_thinking": False,
    "layout": "plain",
    "state_compact": True,
    "prefill": "Answer:",
}
_TWO_WAY, _ONE_WAY = ("bidirectional", "two-way"), ("causal", "one-way")


class H2O(LabelProtocol):
    name = "h2o"
    max_len = 40_960

    def __init__(self, files: ModelFiles) -> None:
        config = with_defaults(files.fields(_CONFIG), {"temperature": 1.0, "noul_floor": 0})
        # The model was trained with Qwen2's regex, though its tokenizer.json has Qwen3.5's.
        self.tokenizer = qwen_tokenizer(files, QWEN2_SPLIT)
        self.labels = self._read_labels(config)
        self.max_options = len(self.labels)

        prompt = with_defaults(config.child("prompt"), _PROMPT_DEFAULTS)
        for key in ("chat_template", "enable_thinking", "layout"):
            prompt.choice(key, _PROMPT_DEFAULTS[key])
        system = prompt.text("system").strip() if prompt.raw.get("system") else None
        self._frame = chatml(self.tokenizer, system)
        self._closing = self._frame.closing(prompt.text("prefill"))
        self._is_compact = prompt.flag("state_compact")

        self.attention = "causal"
        if config.has("two_way"):  # from v1.4, with temperatures and a floor of its own
            two_way = with_defaults(config.child("two_way"), {**config.raw, "default": "two-way"})
            if two_way.choice("default", *_TWO_WAY, *_ONE_WAY) in _TWO_WAY:
                self.attention, config = "bidirectional", two_way
        self._temperatures, self._least_margin = _temperatures(config), _least_margin(config)

    @staticmethod
    def recognises(files: ModelFiles) -> bool:
        return files.has(_CONFIG) and files.fields(_CONFIG).has("labels")

    def _read_labels(self, config: Fields) -> dict[str, int]:
        count = config.integer("max_options", minimum=2) if config.has("max_options") else None
        listed = config.array("labels")[:count]
        ids = {str(label): self.tokenizer.encode(f" {label}") for label in listed}
        if not 2 <= len(listed) == len(ids) or any(len(each) != 1 for each in ids.values()):
            config.refuse("labels", "two or more, all different, and each one token after a space")
        return {label: token for label, (token,) in ids.items()}

    def encode_state(self, state: Json) -> Tokens:
        record = text_or_json(state, compact=True) if self._is_compact else _indented(state)
        return self._frame.opening(f"record: {record}\nquestion:")

    def encode_question(self, question: Question) -> Sequence[Tokens]:
        options = zip(self.labels, _options(question).items(), strict=False)
        lines = [
            f" {_indented(parsed_if_json(question.instructions)).lstrip()}",
            "options:",
            *(f"{label}) {name}: {description}" for label, (name, description) in options),
        ]
        return [(*self.tokenizer.encode("\n".join(lines).rstrip()), *self._closing)]

    def read(self, question: Question, found: Activations) -> Sequence[float]:
        scores = super().read(question, found)
        if not isinstance(question, Noul):
            return scores
        true, false = scores
        least = self._least_margin * self._temperatures["noul"]
        if abs(true - false) < least:
            true = false + (least if true >= false else -least)
        return false, true

    def temperature(self, question: Question, category: str | None) -> float:
        return self._temperatures[question.qtype]


def _temperatures(config: Fields) -> dict[str, float]:
    if isinstance(config.raw.get("temperature"), dict):
        return {kind: config.child("temperature").number(kind, above=0) for kind in QUESTION_TYPES}
    return dict.fromkeys(QUESTION_TYPES, config.number("temperature", above=0))


def _least_margin(config: Fields) -> float:
    """In log-odds. Before v1.4 the release reports no noul as less sure than its `noul_floor`."""
    if not (floor := config.number("noul_floor")):
        return 0
    if not 0.5 < floor < 1:
        config.refuse("noul_floor", "0, or between 0.5 and 1")
    return math.log(floor / (1 - floor))


def _indented(value: Json) -> str:
    return text_or_json(value, indent=1, ensure_ascii=True)


def _options(question: Question) -> dict[str, str]:
    match question:
        case Noul(true=true, false=false):
            return {"true": true or "the statement holds", "false": false or "it does not"}
        case Choice():
            return {name: description or name for name, description in question.options.items()}
        case Score():
            return dict(zip(question.names, question.levels, strict=True))
