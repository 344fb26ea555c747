"""OneJev's prompt (`qev-labels-v2`), as Base Labs' joey-1 and elephant-1 read it."""

from collections.abc import Sequence

from _pinrun.errors import FormatError
from _pinrun.strict_json import Json
from jevstyle._pure.prompts import Activations, Tokens
from jevstyle._pure.protocols.base import ModelFiles
from jevstyle._pure.protocols.labels import (
    QWEN35_SPLIT,
    LabelProtocol,
    chatml,
    letter_labels,
    parsed_if_json,
    qwen_tokenizer,
    text_or_json,
)
from jevstyle._pure.questions.types import Choice, Noul, Question, Score

_SYSTEM = (
    "Apply the question to the state. Choose exactly one of the listed options. "
    "Respond with only its uppercase letter, with no explanation or reasoning."
)
_OVERRIDES = "modeling_overrides"


class OneJev(LabelProtocol):
    name = "onejev"
    repositories = ("baselabs/joey-1", "baselabs/elephant-1")
    attention = "blockwise"
    max_len = 16_384

    def __init__(self, files: ModelFiles) -> None:
        if (config := files.fields("config.json")).has(_OVERRIDES):
            overrides = config.child(_OVERRIDES)
            overrides.choice("readout", "slot_lm")
            overrides.child("attention").choice("full_attention", "block_bidirectional")
            overrides.child("attention").choice("linear_attention", "causal")
        for unread in ("readout_head.pt", "calibration.json"):
            if files.has(unread):
                raise FormatError(
                    f"{files.name_of(unread)} would change OneJev's answers, and pinrun cannot "
                    "apply it; if it is a file of your own, move it out of the model's folder"
                )
        self.tokenizer = qwen_tokenizer(files, QWEN35_SPLIT)
        self.labels = letter_labels(self.tokenizer, self.max_options)
        self._frame = chatml(self.tokenizer, _SYSTEM)

    @staticmethod
    def recognises(files: ModelFiles) -> bool:
        return files.fields("config.json").has(_OVERRIDES)

    def encode_state(self, state: Json) -> Tokens:
        return self._frame.opening(f"<state>\n{text_or_json(state, indent=2)}\n</state>\n\n")

    def encode_question(self, question: Question) -> Sequence[Tokens]:
        options = dict(zip(self.labels, _options(question), strict=False))
        lines = [
            f"{'Rate the state' if isinstance(question, Score) else 'Question'}: "
            + _entry(question.instructions),
            "\nOptions:",
            *(f"{label}. {option}" for label, option in options.items()),
            f"\nAnswer with one {'label' if len(options) > 26 else 'letter'}: "
            + f"{', '.join(options)}.",
        ]
        return [(*self.tokenizer.encode("\n".join(lines)), *self._frame.closing(""))]

    def read(self, question: Question, found: Activations) -> Sequence[float]:
        scores = super().read(question, found)
        return scores[::-1] if isinstance(question, Noul) else scores  # yes is listed first


def _options(question: Question) -> list[str]:
    described: dict[str, str | None]
    match question:
        case Noul(true=true, false=false):
            described = {
                "yes": true or "the statement is true / the answer is yes",
                "no": false or "the statement is false / the answer is no",
            }
        case Choice():
            described = question.options
        case Score():
            described = {f"level {index}": level for index, level in enumerate(question.levels)}
    entries = {name: _entry(description or "") for name, description in described.items()}
    return [f"{name}: {entry}" if entry else name for name, entry in entries.items()]


def _entry(text: str) -> str:
    return text_or_json(parsed_if_json(text), indent=2).strip()
