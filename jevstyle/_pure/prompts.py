"""What passes between a protocol and the network: blocks of tokens in, hidden states out."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from _pinrun import batch
from jevstyle._pure.images.pixels import ImageSpan

Tokens: TypeAlias = tuple[int, ...]
Hidden: TypeAlias = NDArray[np.float32]

# Under causal attention any cut gives the same result; this one bounds a pass's memory.
PREFILL_CHUNK = 2048


@attrs.frozen(cache_hash=True)
class Block(batch.Block):
    """Tokens that are read in one pass. Unless the model is causal, they all see one another."""

    image_spans: tuple[ImageSpan, ...] = ()

    @property
    def rope_delta(self) -> int:
        """How far the images that end in this block shift later positions (M-RoPE)."""
        ended = (span for span in self.image_spans if span.stop <= len(self.tokens))
        return sum(span.image.rope_delta for span in ended)


Blocks: TypeAlias = tuple[Block, ...]


def chunked(
    tokens: Sequence[int],
    wanted: Sequence[int] = (),
    *,
    size: int = PREFILL_CHUNK,
    image_spans: Sequence[ImageSpan] = (),
) -> Blocks:
    """Tokens cut every `size`, even inside an image. A position of -1 is the last."""

    def block(start: int) -> Block:
        own = tuple(tokens[start : start + size])
        positions = (position % len(tokens) - start for position in wanted)
        spans = (ImageSpan(span.image, span.start - start) for span in image_spans)
        return Block(
            own,
            tuple(position for position in positions if 0 <= position < len(own)),
            tuple(span for span in spans if span.stop > 0 and span.start < len(own)),
        )

    return tuple(map(block, range(0, len(tokens), size)))


def length(blocks: Iterable[Block]) -> int:
    return sum(len(block.tokens) for block in blocks)


@attrs.frozen(cache_hash=True)
class Prompt:
    """One input of the model.

    Attributes:
        prefix: What other prompts start with too. It is read once, and kept in the prefix cache.
            It may be empty, and has no wanted position.
        suffix: The rest, with the positions whose hidden states are wanted.
    """

    prefix: Blocks
    suffix: Blocks

    def __len__(self) -> int:
        return length(self.prefix) + length(self.suffix)


@attrs.frozen(eq=False)
class Activations:
    """What the network gives for a `Rendering`.

    Attributes:
        hidden: The final hidden states at the prompts' wanted positions, in order.
        lm_head: The rows of the output head that it asked for.
        probes: The hidden states of its probes.
    """

    hidden: Hidden
    lm_head: Hidden
    probes: Hidden

    @property
    def logits(self) -> NDArray[np.float64]:
        """[wanted positions, `lm_head_ids`]."""
        return dot_rows(self.hidden, self.lm_head)


def dot_rows(left: NDArray[np.floating], right: NDArray[np.floating]) -> NDArray[np.float64]:
    """`left @ right.T` without BLAS, whose idle threads would spin against the kernels'."""
    product: NDArray[np.float64] = np.einsum("iw,jw->ij", left, right, dtype=np.float64)
    return product


@attrs.frozen(kw_only=True, eq=False)
class Rendering:
    """One question about one state, as the model reads it, and how to read the model's answer.

    Attributes:
        prompts: Together they have one wanted position, or one for each option.
        lm_head_ids: The tokens whose rows of the output head the readout needs.
        read: The readout: the options' scores, in the order of the question's `names`.
        state_tokens: How many of each prompt's tokens are the state's.
        probes: Prompts with fixed texts in the state's place, which show the model's bias. They
            are run once, and their hidden states are cached.
        blocks: Jev-Style's count, only passed on to the `Decision`, as are the last two.
    """

    prompts: tuple[Prompt, ...]
    lm_head_ids: Tokens
    read: Callable[[Activations], Iterable[float]]
    state_tokens: int
    probes: tuple[Prompt, ...] = ()
    blocks: int | None = None
    catalogue_overflow: bool | None = None
    option_chunks: int = 1

    @property
    def question_tokens(self) -> int:
        """All the prompts' tokens but the state's."""
        return sum(len(prompt) - self.state_tokens for prompt in self.prompts)
