"""What a backend does: one forward pass, from tokens to hidden states. It knows no question."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, Protocol, TypeAlias, TypeVar

import attrs
import numpy as np
from numpy.typing import NDArray

from _pinrun import batch
from jevstyle._pure.prompts import Block as Block


class Array(Protocol):
    @property
    def nbytes(self) -> int: ...


ArrayT = TypeVar("ArrayT", bound=Array)

# Of attention: a block's keys and values. Of a DeltaNet: its convolution and recurrent states.
LayerCache: TypeAlias = tuple[ArrayT, ArrayT]


@attrs.frozen(eq=False)
class CacheBlock(batch.CacheBlock, Generic[ArrayT]):
    """The KV cache of a block of `length` tokens. Sequences share it, so it never changes.

    Attributes:
        rope_delta: How far the images that end in this block set later positions back (M-RoPE).
        image_rest: If the block ends inside an image, the embeddings of that image's other tokens.
    """

    layers: tuple[LayerCache[ArrayT], ...]
    rope_delta: int = 0
    image_rest: ArrayT | None = None

    @property
    def nbytes(self) -> int:
        rest = 0 if self.image_rest is None else self.image_rest.nbytes
        return rest + sum(array.nbytes for layer in self.layers for array in layer)


@attrs.frozen
class Footprint:
    """The bytes of a `CacheBlock`, known before it is computed."""

    fixed: int
    per_token: int

    def nbytes(self, tokens: int) -> int:
        return self.fixed + self.per_token * tokens


@attrs.frozen
class SequenceGroup(batch.SequenceGroup, Generic[ArrayT]):
    """Sequences that share a prefix. It has at least one token.

    Attributes:
        prefix: The block that follows the past. It may have no tokens.
        suffixes: Blocks that each follow the prefix, and never see one another. None is empty.
        past: The KV cache of every earlier block, in order. Groups may share these blocks.
        cache_prefix: Whether to return the prefix's `CacheBlock`. Never for an empty prefix.
    """

    prefix: Block
    suffixes: tuple[Block, ...] = ()
    past: tuple[CacheBlock[ArrayT], ...] = ()
    cache_prefix: bool = False

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.prefix, *self.suffixes)

    @property
    def past_rope_delta(self) -> int:
        return sum(block.rope_delta for block in self.past)


@attrs.frozen(eq=False)
class Outputs(Generic[ArrayT]):
    """The result of a forward pass.

    Attributes:
        hidden: The final, normed hidden states of the wanted tokens, [wanted, width]: group by
            group, the prefix's first.
        cached: For each group, its prefix's block of the KV cache, if that was asked for.
    """

    hidden: NDArray[np.float32]
    cached: tuple[CacheBlock[ArrayT] | None, ...]


class Backend(ABC, Generic[ArrayT]):
    """A loaded model. Any thread may call it, one at a time.

    Attributes:
        device: Torch's name for where it computes, or `"mlx"`.
        pass_tokens: The most tokens that it is given at once, unless a single block has more.
    """

    pass_tokens = 2048

    def __init__(self, device: str, footprint: Footprint) -> None:
        self.device = device
        self.footprint = footprint

    @abstractmethod
    def run(self, groups: Sequence[SequenceGroup[ArrayT]]) -> Outputs[ArrayT]:
        """One forward pass (a prefill). The groups never see one another."""

    @abstractmethod
    def lm_head_rows(self, ids: Sequence[int]) -> NDArray[np.float32]:
        """These tokens' rows of the output head, [len(ids), width]: `hidden @ rows.T` is logits."""

    def close(self) -> None:
        """Release the weights and whatever else the backend holds."""
