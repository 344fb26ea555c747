"""The Jev-Style protocol: the state first, then each option and an arrow.

An option's score is the logit of " yes" less that of " no", read at its arrow.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

from _pinrun.checks import require_choice, require_int, require_list, short_repr
from _pinrun.errors import FormatError, InputError
from _pinrun.tokenizer import Tokenizer
from jevstyle._pure.budget import require_option_count
from jevstyle._pure.images.markers import MultimodalState
from jevstyle._pure.images.pixels import ImageSpan
from jevstyle._pure.prompts import (
    Activations,
    Block,
    Blocks,
    Prompt,
    Rendering,
    Tokens,
    chunked,
    length,
)
from jevstyle._pure.protocols.base import DecisionProtocol, ModelFiles, RenderOptions, State
from jevstyle._pure.protocols.jev_style_config import READOUT, SLOT_TEXTS, ReadoutConfig
from jevstyle._pure.protocols.jev_style_layout import (
    BLOCK_SIZE,
    BlockRenderer,
    CausalRenderer,
    Head,
    Pieces,
)
from jevstyle._pure.questions.types import QUESTION_TYPES, Question

_PIECE_KEYS = ("prefix", "head", "opts", "names", "qtype")


class JevStyle(DecisionProtocol):
    name = "jev-style"
    reads_images = True

    def __init__(self, files: ModelFiles) -> None:
        self.config = config = ReadoutConfig.read(files)
        self.causal, self.max_len = config.causal, config.max_len
        self.max_options = config.max_options
        name = files.name_of("tokenizer.json")
        self.tokenizer = Tokenizer(files.read("tokenizer.json"), name, control_tokens=False)
        for key, text in SLOT_TEXTS.items():
            if (ids := self.tokenizer.encode(text)) != [config.slot_ids[key]]:
                raise FormatError(
                    f"{name} gives {ids} for {text!r}, but slot_tokens.{key}.id of {READOUT} is "
                    f"{config.slot_ids[key]}; use the release's own files"
                )
        renderer = CausalRenderer if config.causal else BlockRenderer
        self.renderer = renderer(self.tokenizer, config.max_len)

    @staticmethod
    def recognises(files: ModelFiles) -> bool:
        return files.has(READOUT)

    def render(
        self, state: State, questions: Iterable[Question], options: RenderOptions
    ) -> Iterator[Rendering]:
        if state.images is None:
            prefix = chunked(self.renderer.framed(state.text), size=BLOCK_SIZE)
        else:
            prefix = self._with_images(state.images)
        for question in questions:
            yield self._render(prefix, self.renderer.pieces(question), options)

    def render_pieces(
        self, items: Sequence[object], vocab_size: int, options: RenderOptions
    ) -> Iterator[Rendering]:
        """Questions that the caller of `score_pieces` has tokenized, with every id checked."""
        state, questions = read_pieces(items, vocab_size)
        prefix = chunked(state, size=BLOCK_SIZE)
        return (self._render(prefix, pieces, options) for pieces in questions)

    def temperature(self, question: Question, category: str | None) -> float:
        return self.config.temperatures.choose(question.qtype, len(question.names), category)

    def check_category(self, category: str) -> None:
        self.config.temperatures.check_category(category)

    def check_size(self, question: Question) -> None:
        """Left to the renderer, since the 0.8B may split a question longer than `max_len`."""

    @property
    def identity(self) -> str:
        """Stored calibrations and pickles hold digests of these two words."""
        return "causal" if self.causal else "blocks"

    def _render(self, prefix: Blocks, pieces: Pieces, options: RenderOptions) -> Rendering:
        require_option_count(len(pieces.options), self.max_options)
        head_max = self.config.head_max
        if options.head_max is not None:
            head_max = min(head_max, options.head_max)
        layout = self.renderer.layout(pieces, head_max=head_max, split=options.split_options)
        prompts = tuple(Prompt(prefix, _suffix(head)) for head in layout.heads)
        return Rendering(
            prompts=prompts,
            lm_head_ids=(self.config.slot_ids["yes"], self.config.slot_ids["no"]),
            read=_yes_minus_no,
            state_tokens=length(prefix),
            blocks=None if self.causal else len(prefix) + len(prompts[0].suffix),
            catalogue_overflow=layout.catalogue_overflow,
            option_chunks=len(prompts),
        )

    def _with_images(self, state: MultimodalState) -> Blocks:
        tokens, spans, ids = list(self.renderer.before_state), [], state.ids
        for part in state.parts():
            if isinstance(part, str):
                tokens += self.renderer.encode(part)
            else:
                spans.append(ImageSpan(part, len(tokens) + 1))
                tokens += [ids.start, *[ids.image_pad] * part.tokens, ids.end]
        return chunked([*tokens, *self.renderer.after_state], size=BLOCK_SIZE, image_spans=spans)


def _suffix(head: Head) -> Blocks:
    starts = accumulate(map(len, head.blocks), initial=0)
    return tuple(
        Block(tokens, tuple(s - start for s in head.slots if 0 <= s - start < len(tokens)))
        for tokens, start in zip(head.blocks, starts, strict=False)
    )


def _yes_minus_no(activations: Activations) -> list[float]:
    return [yes - no for yes, no in activations.logits.tolist()]


def read_pieces(items: Sequence[object], vocab_size: int) -> tuple[Tokens, list[Pieces]]:
    """The state that the items share, and their questions."""

    def ids(name: str, value: object) -> Tokens:
        subject = f"an id in {name}"
        return tuple(
            require_int(subject, i, maximum=vocab_size - 1) for i in require_list(name, value)
        )

    prefix: Tokens = ()
    questions: list[Pieces] = []
    for index, item in enumerate(items):
        where = f"pieces[{index}]"
        if not isinstance(item, Mapping) or not item.keys() >= set(_PIECE_KEYS):
            raise InputError(
                f"{where} must be a mapping with {', '.join(_PIECE_KEYS)}, not {short_repr(item)}"
            )
        own_prefix = ids(f"{where}.prefix", item["prefix"])
        if questions and own_prefix != prefix:
            raise InputError(f"{where} has another prefix than pieces[0]; make one call per state")
        prefix = own_prefix
        options = tuple(
            ids(f"{where}.opts", o) for o in require_list(f"{where}.opts", item["opts"])
        )
        if not 0 < len(options) == len(require_list(f"{where}.names", item["names"])):
            raise InputError(f"{where} needs at least one option, and one name for each")
        qtype = require_choice(f"{where}.qtype", item["qtype"], QUESTION_TYPES)
        questions.append(Pieces(qtype, ids(f"{where}.head", item["head"]), options))
    return prefix, questions
