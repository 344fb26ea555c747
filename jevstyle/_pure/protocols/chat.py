"""The chat protocol, for any instruct model: the question, then the state, then one readout.

The question comes first, so states share it. The answer is read from one hidden state, after a
few prefilled words, so a state costs the same however many options there are.

A small model favours some answers whatever the state, such as the first option or "yes". That bias
is measured on probes, which are fixed texts in the state's place, and never on users' states.
docs/choosing.md has the measurements behind each choice.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import accumulate, chain

import attrs
import numpy as np
from numpy.typing import NDArray

from _pinrun.tokenizer import TextTokenizer
from jevstyle._pure.prompts import (
    Activations,
    Blocks,
    Hidden,
    Prompt,
    Rendering,
    Tokens,
    chunked,
    dot_rows,
)
from jevstyle._pure.protocols.base import DecisionProtocol, ModelFiles, RenderOptions, State
from jevstyle._pure.protocols.chat_template import read_frame
from jevstyle._pure.questions.types import Choice, Noul, Question, Score

_TASK = "You answer a question about the user's text with one of these options: {}."

# What a cosine of 1 with an option's own probe is worth, in logits.
_SIMILARITY_WEIGHT = 8.0
_NAME_TOKENS = 8

# A small model answers a noul at chance unless the question follows the state. A longer question
# than this would cost more than most states, and is not repeated.
_REPEATED_TOKENS = 32

# A strong model's firm "no" to the neutral texts is an answer, not a bias.
_LARGEST_YES_BIAS = 2.0
_NEUTRAL_TEXTS = (
    "What time does it open?",
    "Thanks, that was great.",
    "I cannot log in to my account.",
    "how do i get there from here",
    "The results were published last week.",
    "Please send me the details.",
    "why is it so expensive",
    "Tell me something interesting.",
)


@attrs.frozen
class _Question:
    """All of a question that does not depend on the state."""

    prefix: Blocks
    closing: Tokens
    probe_states: tuple[Tokens, ...]
    lm_head_ids: Tokens
    read: Callable[[Activations], Iterable[float]]
    probes: tuple[Prompt, ...] = attrs.field(init=False)

    @probes.default
    def _probes(self) -> tuple[Prompt, ...]:
        return tuple(map(self.prompt, self.probe_states))

    def prompt(self, state: Tokens) -> Prompt:
        return Prompt(self.prefix, chunked(state + self.closing, [-1]))


class Chat(DecisionProtocol):
    name = "chat"
    causal = True
    max_len = 32_768

    def __init__(self, files: ModelFiles) -> None:
        path = "tokenizer.json"
        self.tokenizer = TextTokenizer(files.read(path), files.name_of(path))
        self._frame = read_frame(files, self.tokenizer, system=True)
        self._prepared = lru_cache(256)(self._prepare)

    def render(
        self, state: State, questions: Iterable[Question], options: RenderOptions
    ) -> Iterator[Rendering]:
        tokens = self._encode(state.text)
        for question in map(self._prepared, questions):
            yield Rendering(
                prompts=(question.prompt(tokens),),
                lm_head_ids=question.lm_head_ids,
                read=question.read,
                state_tokens=len(tokens),
                probes=question.probes,
            )

    def temperature(self, question: Question, category: str | None) -> float:
        return 1.0 if isinstance(question, Noul) else 2.0

    def _prepare(self, question: Question) -> _Question:
        return self._noul(question) if isinstance(question, Noul) else self._options(question)

    def _options(self, question: Choice | Score) -> _Question:
        if isinstance(question, Choice):
            names, texts, prefill = question.names, question.texts, "Topic:"
        else:
            names, texts, prefill = _level_names(question), question.levels, "Rating:"
        meanings = (text for name, text in zip(names, texts, strict=True) if text != name)
        tokens = [self._name_tokens(name) for name in names]
        return _Question(
            prefix=self._opening(names, meanings, f"{question.instructions}\n\n"),
            closing=self._frame.closing(prefill),
            probe_states=tuple(map(self._encode, texts)),
            lm_head_ids=tuple(chain(*tokens)),
            read=partial(_option_scores, tuple(map(len, tokens))),
        )

    def _noul(self, question: Noul) -> _Question:
        described = {"yes": question.true, "no": question.false}
        meanings = (f"{word}: {text}" for word, text in described.items() if text)
        asked = question.instructions
        if len(self._encode(asked)) <= _REPEATED_TOKENS:
            before, after = 'Text: "', f'"\n\n{asked}'
        else:
            before, after = f'{asked}\n\nText: "', '"'
        return _Question(
            prefix=self._opening(described, meanings, before),
            closing=self._encode(after) + self._frame.closing("Answer:"),
            probe_states=tuple(map(self._encode, _NEUTRAL_TEXTS)),
            lm_head_ids=tuple(self._name_tokens(word)[0] for word in ("Yes", "yes", "No", "no")),
            read=_noul_scores,
        )

    def _opening(self, names: Iterable[str], meanings: Iterable[str], message: str) -> Blocks:
        system = "\n".join([_TASK.format(", ".join(names)), *meanings])
        return chunked(self._frame.with_system(system).opening(message))

    def _name_tokens(self, name: str) -> Tokens:
        """A name as words, after the prefill's colon. Before a digit, the space is a token.

        It is tokenized with the colon, since SentencePiece starts every text with a space.
        """
        colon = len(self._encode(":"))
        tokens, space = (self._encode(f": {text}")[colon:] for text in (name.replace("_", " "), ""))
        return (tuple(token for token in tokens if token not in space) or tokens)[:_NAME_TOKENS]

    def _encode(self, text: str) -> Tokens:
        return tuple(self.tokenizer.encode(text))


def _level_names(question: Score) -> tuple[str, ...]:
    """The `low` of `low: it can wait`. It is cut from the text, which is all that a file keeps."""
    names = tuple(level.partition(": ")[0] for level in question.levels)
    return names if len(set(names)) == len(names) else question.levels


def _option_scores(lengths: Sequence[int], found: Activations) -> list[float]:
    """Each option is also a probe, and their mean hidden state is the bias.

    Less that bias, an option scores by the logits of its name's tokens, and by how like its own
    probe the state is. The second term weighs descriptions, and parts names with the same tokens.
    """
    bias = found.probes.mean(axis=0)
    hidden, probes = found.hidden - bias, found.probes - bias
    starts = list(accumulate(lengths[:-1], initial=0))
    logits = np.add.reduceat(dot_rows(hidden, found.lm_head)[0], starts) / np.sqrt(lengths)
    cosines = dot_rows(hidden, probes)[0] / (_norms(hidden) * _norms(probes))
    scores: list[float] = (logits + _SIMILARITY_WEIGHT * cosines).tolist()
    return scores


def _norms(rows: Hidden) -> NDArray[np.float32]:
    norms: NDArray[np.float32] = np.maximum(np.linalg.norm(rows, axis=1), 1e-6)
    return norms


def _noul_scores(found: Activations) -> list[float]:
    def margin(hidden: Hidden) -> float:
        yes, no = dot_rows(hidden, found.lm_head).reshape(-1, 2, 2).mean(axis=(0, 2))
        return float(yes - no)

    bias = np.clip(margin(found.probes), -_LARGEST_YES_BIAS, _LARGEST_YES_BIAS)
    return [0.0, margin(found.hidden) - bias]
