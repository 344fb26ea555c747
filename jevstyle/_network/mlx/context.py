"""What the layers of one forward pass share: its positions, its mask and its packed batch."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike

from _pinrun.batch import Indices, PackedBatch, PaddedBatch, attention_mask
from jevstyle._network.backend import SequenceGroup
from jevstyle._network.config import ModelConfig
from jevstyle._network.kv_cache import KVCache

QUERY_TILE = 512  # this bounds the masks, and the scores where MLX has no fused attention
_MAX_LAZY_TILES = 4  # MLX holds the masks of all the tiles that it evaluates together

_T = TypeVar("_T")


def indices(values: ArrayLike) -> mx.array:
    return mx.array(np.ascontiguousarray(values, np.int32))


class Attention:
    """MLX's fused attention on a padded batch, whose queries are these rows of the packed one."""

    def __init__(self, batch: PackedBatch, rows: Indices, *, causal: bool) -> None:
        padded = PaddedBatch(batch, rows, causal=causal)
        self._query_rows, self._keys = indices(padded.query_rows), indices(padded.keys)
        self._key_rows = indices(padded.keys[:, :, 0])
        self._unpad = indices(padded.places @ [padded.queries.shape[1], 1])
        self._tiles = list(padded.tiles(QUERY_TILE))

    def __call__(self, queries: mx.array, keys: mx.array, values: mx.array) -> mx.array:
        queries = queries[self._query_rows].swapaxes(1, 2)
        keys, values = (x[self._key_rows].swapaxes(1, 2) for x in (keys, values))
        outputs = []
        for tile in self._tiles:
            output = mx.fast.scaled_dot_product_attention(
                queries[:, :, tile.columns],
                keys[:, :, : tile.keys],
                values[:, :, : tile.keys],
                scale=queries.shape[3] ** -0.5,
                mask=None if tile.unmasked else attention_mask(self._query_rows, self._keys, tile),
            )
            if len(self._tiles) > _MAX_LAZY_TILES:
                mx.eval(output)
            outputs.append(output)
        return mx.concatenate(outputs, 2).swapaxes(1, 2).flatten(0, 1)[self._unpad]


class ForwardContext:
    """Activations have a row for each token of `batch`.

    Attributes:
        cached_groups: The indices of the groups that have `cache_prefix`.
    """

    def __init__(
        self, config: ModelConfig, groups: Sequence[SequenceGroup[mx.array]], *, causal: bool
    ) -> None:
        self.batch = batch = PackedBatch(groups)
        self.cached_groups = [number for number, each in enumerate(groups) if each.cache_prefix]
        prefixes = [span.rows for span in batch.spans if span.is_prefix]
        self._cached_rows = [indices(prefixes[number]) for number in self.cached_groups]
        self._causal = causal
        self._wanted: mx.array | None = None
        self._attention: Attention | None = Attention(batch, np.arange(batch.tokens), causal=causal)
        self._positions = indices(batch.positions)
        self._periods = mx.array([1 / frequency for frequency in config.attention.inv_freq])
        self._shared: dict[object, Any] = {}

    def for_last_layer(self) -> Self:
        """Nothing attends to the last layer's outputs, so it gives only the wanted rows."""
        last, wanted = copy.copy(self), self.batch.wanted
        last._wanted = indices(wanted)
        last._attention = (
            Attention(self.batch, wanted, causal=self._causal) if wanted.size else None
        )
        return last

    def output_rows(self, x: mx.array) -> mx.array:
        """The rows that this layer gives: all, or in the last layer the wanted ones."""
        return x if self._wanted is None else x[self._wanted]

    def rope(self, x: mx.array) -> mx.array:
        """Rotate [rows, heads, head_dim], which to MLX is a batch of one-token sequences."""
        return mx.fast.rope(
            x[:, :, None],
            2 * len(self._periods),
            traditional=False,
            base=None,
            scale=1.0,
            offset=self._positions,
            freqs=self._periods,
        ).squeeze(2)

    def attend(
        self, queries: mx.array, keys: mx.array, values: mx.array, cache: KVCache[mx.array]
    ) -> mx.array:
        """Scaled attention to the cache and the batch: [output rows, heads * head_dim]."""
        queries, keys = queries.astype(values.dtype), keys.astype(values.dtype)
        # Gathered, because a slice would keep the whole batch alive.
        cache.new = [(keys[rows], values[rows]) for rows in self._cached_rows]
        if self._attention is None:
            return queries.flatten(1)[:0]
        keys, values = map(mx.concatenate, map(list, zip((keys, values), *cache.past, strict=True)))
        return self._attention(queries, keys, values).flatten(1)

    def shared(self, make: Callable[[PackedBatch, int], _T], size: int) -> _T:
        """`make(batch, size)`, made once for all layers."""
        if (make, size) not in self._shared:
            self._shared[make, size] = make(self.batch, size)
        made: _T = self._shared[make, size]
        return made
