"""What the layers of one forward pass share: its positions, its mask and its packed batch."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np
from torch import Tensor

from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.ops.attention import Attention
from _pinrun.kernels.ops.device_batch import DeviceBatch
from _pinrun.kernels.ops.rotary import Rotary
from jevstyle._network.backend import SequenceGroup
from jevstyle._network.config import ModelConfig
from jevstyle._network.kv_cache import KVCache
from jevstyle._network.rope import mrope_positions

_T = TypeVar("_T")


class ForwardContext:
    """Activations have a row for each token of `batch`.

    Attributes:
        rope: Rotates float32 [rows, heads, head_dim] in place, each row by its position.
    """

    def __init__(
        self,
        engine: Engine,
        config: ModelConfig,
        groups: Sequence[SequenceGroup[Tensor]],
        *,
        causal: bool,
    ) -> None:
        self.batch = batch = DeviceBatch(engine, groups)
        self._causal = causal
        self._attention = Attention(batch, causal=causal)
        self._cached_groups = [number for number, each in enumerate(groups) if each.cache_prefix]
        self._shared: dict[object, Any] = {}
        positions = batch.positions[:, None]
        if any(group.prefix.image_spans or group.past_rope_delta for group in groups):
            positions = np.concatenate(list(map(mrope_positions, groups)))
            positions = positions[:, config.vision.mrope_axes]
        inv_freq = batch.table(np.array(config.attention.inv_freq, np.float32))
        self.rope = Rotary(engine, batch.on_device(positions) * inv_freq)

    def for_last_layer(self) -> Self:
        """Nothing attends to the last layer's outputs, so it gives only the wanted rows."""
        last = copy.copy(self)
        last._attention = Attention(self.batch, causal=self._causal, only_wanted=True)
        return last

    def output_rows(self, x: Tensor) -> Tensor:
        """The rows that this layer gives: all, or in the last layer the wanted ones."""
        return self._attention.output_rows(x)

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, cache: KVCache[Tensor]
    ) -> Tensor:
        """Scaled attention to the cache and the batch: [output rows, heads * head_dim]."""
        # Rounded as the cache will hold them, so that a cached prefix answers as a fresh one does.
        own = [x.to(self.batch.engine.dtype) for x in (keys, values)]
        new = (self.batch.prefixes_of(x, self._cached_groups) for x in own)
        cache.new, past = list(zip(*new, strict=True)), cache.past
        keys, values = (self.batch.with_past(own[i], [each[i] for each in past]) for i in (0, 1))
        scale = queries.shape[2] ** -0.5
        return self._attention(self.output_rows(queries), keys, values, scale).flatten(1)

    def store_states(self, cache: KVCache[Tensor], conv_state: Tensor, state: Tensor) -> None:
        """Cache a recurrent layer's states, which have a row for each group."""
        new = (self.batch.rows_of(x, self._cached_groups) for x in (conv_state, state))
        cache.new = list(zip(*new, strict=True))

    def shared(self, make: Callable[[DeviceBatch, int], _T], size: int) -> _T:
        """`make(batch, size)`, made once for all layers."""
        if (make, size) not in self._shared:
            self._shared[make, size] = make(self.batch, size)
        made: _T = self._shared[make, size]
        return made
