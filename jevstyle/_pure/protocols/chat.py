"""The chat protocol, for any instruct model: the question first, then the state."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

import attrs

from _pinrun.tokenizer import TextTokenizer
from jevstyle._pure.prompts import Activations, Blocks, Prompt, Rendering, Tokens, chunked, dot_rows
from jevstyle._pure.protocols.base import DecisionProtocol, ModelFiles, RenderOptions, State
from jevstyle._pure.protocols.chat_template import read_frame
from jevstyle._pure.questions.types import Noul, Question


@attrs.frozen
class _Asked:
    prefix: Blocks
    closing: Tokens
    rows: Tokens
    probes: tuple[Prompt, ...]

    def read(self, found: Activations) -> list[float]:
        centre = found.probes.mean(axis=0)
        hidden, prototypes = found.hidden - centre, found.probes - centre
        scores: list[float] = dot_rows(hidden, found.lm_head + 0 * prototypes)[0].tolist()
        return scores


class Chat(DecisionProtocol):
    name = "chat"
    causal = True
    max_len = 32_768

    def __init__(self, files: ModelFiles) -> None:
        self.tokenizer = TextTokenizer(
            files.read("tokenizer.json"), files.name_of("tokenizer.json")
        )
        self._frame = read_frame(files, self.tokenizer)
        self._asked = lru_cache(256)(self._ask)

    def render(
        self, state: State, questions: Iterable[Question], options: RenderOptions
    ) -> Iterator[Rendering]:
        tokens = tuple(self.tokenizer.encode(state.text))
        for asked in map(self._asked, questions):
            yield Rendering(
                prompts=(Prompt(asked.prefix, chunked(tokens + asked.closing, [-1])),),
                rows=asked.rows,
                read=asked.read,
                state_tokens=len(tokens),
                probes=asked.probes,
            )

    def _ask(self, question: Question) -> _Asked:
        encode = self.tokenizer.encode
        words = ["no", "yes"] if isinstance(question, Noul) else question.names
        listed = ", ".join(words)
        prefix = chunked(self._frame.opening(f"{question.instructions}\nOptions: {listed}\n\n"))
        closing = self._frame.closing("Answer:")
        probes = tuple(Prompt(prefix, chunked((*encode(w), *closing), [-1])) for w in words)
        return _Asked(prefix, closing, tuple(encode(" " + w)[0] for w in words), probes)
