"""The stack of layers, from token ids to hidden states."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.device.fair_lock import device_lock
from _pinrun.kernels.ops.attention import Attention
from _pinrun.kernels.ops.embedding import Embedding
from _pinrun.kernels.ops.linear import gated_linear
from jevstyle._network.backend import (
    Backend,
    CacheBlock,
    Footprint,
    LayerCache,
    Outputs,
    SequenceGroup,
)
from jevstyle._network.torch.attention import GatedAttention
from jevstyle._network.torch.context import ForwardContext
from jevstyle._network.torch.delta import DeltaNet
from jevstyle._network.torch.tower import Tower
from jevstyle._network.torch.weights import Weights, open_tower, open_weights
from jevstyle._pure.config import Architecture, AttentionShape, DeltaShape
from jevstyle._pure.vision import Vision


class Layer:
    """A mixer and an MLP, each added to the residual stream, which stays in float32."""

    def __init__(self, shape: AttentionShape | DeltaShape, weights: Weights) -> None:
        self._mixer_norm = weights.norm("input_layernorm")
        self._mixer = (
            GatedAttention(shape, weights.under("self_attn"))
            if isinstance(shape, AttentionShape)
            else DeltaNet(shape, weights.under("linear_attn"))
        )
        self._mlp_norm = weights.norm("post_attention_layernorm")
        self._up = gated_linear(
            weights.engine, *(weights.stored(f"mlp.{part}_proj.weight") for part in ("gate", "up"))
        )
        self._down = weights.linear("mlp.down_proj")

    def __call__(
        self,
        x: Tensor,
        pasts: Sequence[Sequence[LayerCache[Tensor]]],
        context: ForwardContext,
        attention: Attention,
    ) -> tuple[Tensor, list[LayerCache[Tensor]]]:
        x, kept = self._mixer(self._mixer_norm(x), attention.narrowed(x), pasts, context, attention)
        return self._down(self._up(self._mlp_norm(x)), plus=x), kept


class TorchBackend(Backend[Tensor]):
    """Runs the PyTorch layout on any device.

    Args:
        causal: Whether attention hides the later tokens of a token's own block.
    """

    def __init__(
        self,
        architecture: Architecture,
        weight_files: Sequence[Path],
        *,
        causal: bool,
        engine: Engine,
    ) -> None:
        super().__init__(str(engine.device), Footprint.of(architecture, engine.dtype.itemsize))
        self._architecture = architecture
        self._causal = causal
        self._engine = engine
        self._tower: Tower | None = None
        self._loading = device_lock(self.device)
        self._is_closed = False
        with engine.running(), open_weights(architecture, weight_files, engine) as weights:
            self._embedding = Embedding(engine.exact(), weights.stored("embed_tokens.weight"))
            self._layers = [
                Layer(shape, weights.under(f"layers.{index}"))
                for index, shape in enumerate(architecture.layers)
            ]
            self._norm = weights.norm("norm")

    def load_tower(
        self, vision: Vision, weight_files: Callable[[], AbstractContextManager[list[Path]]]
    ) -> None:
        """Once, before the first image. It needs no turn, so text is answered meanwhile."""
        with self._loading:
            if self._tower or self._is_closed:
                return
            with (
                weight_files() as files,
                self._engine.running(),
                open_tower(vision, files, self._engine) as weights,
            ):
                tower = Tower(vision, weights)
            self._tower = None if self._is_closed else tower

    def close(self) -> None:
        with self._engine.running():
            self._is_closed, self._tower = True, None
            del self._layers, self._embedding

    def lm_head_rows(self, ids: Sequence[int]) -> NDArray[np.float32]:
        with self._engine.running():
            rows = self._embedding(torch.tensor(ids, dtype=torch.int64, device=self._engine.device))
            return rows.cpu().numpy()

    def run(self, groups: Sequence[SequenceGroup[Tensor]]) -> Outputs[Tensor]:
        tokens = [token for each in groups for block in each.blocks for token in block.tokens]
        with self._engine.running():
            axes = self._tower.vision.axes if self._tower else ()
            context = ForwardContext(
                self._engine, self._architecture, groups, causal=self._causal, axes=axes
            )
            x, kept = self._embedding(context.packing.on_device(tokens)), []
            unread = _embed_images(self._tower, groups, x) if self._tower else {}
            for index, layer in enumerate(self._layers):
                pasts = [[memory.layers[index] for memory in each.past] for each in groups]
                attention = (
                    context.last_attention if layer is self._layers[-1] else context.attention
                )
                x, memories = layer(x, pasts, context, attention)
                kept.append(memories)
            hidden = self._norm(x).cpu().numpy()[: len(context.packing.wanted)]
        layers = dict(zip(context.remembered, zip(*kept, strict=True), strict=True))
        remembered = tuple(
            CacheBlock(
                len(each.prefix.tokens), layers[number], each.prefix.rope_delta, unread.get(number)
            )
            if each.cache_prefix
            else None
            for number, each in enumerate(groups)
        )
        return Outputs(hidden, remembered)


def _embed_images(
    tower: Tower, groups: Sequence[SequenceGroup[Tensor]], x: Tensor
) -> dict[int, Tensor]:
    """Write the images into the embeddings `x`. Gives what is left over, by reading."""
    look, unread, row = cache(tower.__call__), {}, 0
    for number, reading in enumerate(groups):
        for span in reading.prefix.image_spans:
            squares = reading.past[-1].unread if span.start < 0 else look(span.image)
            assert squares is not None
            tokens, _ = span.overlap(len(reading.prefix.tokens))
            count = tokens.stop - tokens.start
            x[row:][tokens] = squares[:count]
            if count < len(squares):
                unread[number] = squares[count:].clone()
        row += sum(len(block.tokens) for block in reading.blocks)
    return unread
