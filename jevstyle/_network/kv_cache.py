"""The KV cache as a layer sees it during one forward pass."""

from collections.abc import Mapping, Sequence
from typing import Generic

from jevstyle._network.backend import ArrayT, CacheBlock, LayerCache, SequenceGroup


class KVCache(Generic[ArrayT]):
    """One layer's part of the groups' pasts.

    Attributes:
        new: Set by the layer: its part of the new block of each group that has `cache_prefix`.
    """

    def __init__(self, groups: Sequence[SequenceGroup[ArrayT]], layer: int) -> None:
        self._groups = groups
        self._layer = layer
        self.new: list[LayerCache[ArrayT]] = []

    @property
    def past(self) -> list[LayerCache[ArrayT]]:
        """Of each distinct block, in the order of `PackedBatch.past`: all that attention reads."""
        blocks = dict.fromkeys(block for group in self._groups for block in group.past)
        return [block.layers[self._layer] for block in blocks]

    def latest(self, initial: LayerCache[ArrayT]) -> list[LayerCache[ArrayT]]:
        """Of each group's last block: all that a recurrence reads."""
        return [
            group.past[-1].layers[self._layer] if group.past else initial for group in self._groups
        ]


def new_blocks(
    groups: Sequence[SequenceGroup[ArrayT]],
    caches: Sequence[KVCache[ArrayT]],
    image_rests: Mapping[int, ArrayT],
) -> tuple[CacheBlock[ArrayT] | None, ...]:
    """`Outputs.cached`, once every layer has run."""
    layers = zip(*(cache.new for cache in caches), strict=True)
    return tuple(
        CacheBlock(
            len(each.prefix.tokens), next(layers), each.prefix.rope_delta, image_rests.get(i)
        )
        if each.cache_prefix
        else None
        for i, each in enumerate(groups)
    )
