"""The stack of layers, from token ids to scores."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from _pinrun.kernels.allocator import reuse_freed_memory
from jevstyle._network.backend import (
    Backend,
    Block,
    BlockMemory,
    Footprint,
    LayerMemory,
    Outputs,
    Reading,
)
from jevstyle._network.torch.attention import Attention
from jevstyle._network.torch.delta import DeltaNet
from jevstyle._network.torch.rows import block_memories, layer_plans, wanted_rows
from jevstyle._network.torch.weights import Weights, open_weights
from jevstyle._pure.config import Architecture, AttentionShape, DeltaShape

# Tokens to a call. Its wide results then stay small enough for the allocator to reuse them, where
# those of a whole block would be fresh pages from the system in every layer.
MLP_TILE = 512


class Layer:
    """A mixer and an MLP, each added to the residual stream, which stays in float32."""

    def __init__(
        self, shape: AttentionShape | DeltaShape, weights: Weights, *, causal: bool
    ) -> None:
        self._dtype = weights.dtype
        self._mixer_norm = weights.norm("input_layernorm")
        self._mixer = (
            Attention(shape, weights.under("self_attn"), causal=causal)
            if isinstance(shape, AttentionShape)
            else DeltaNet(shape, weights.under("linear_attn"))
        )
        self._mlp_norm = weights.norm("post_attention_layernorm")
        self._gate = weights.linear("mlp.gate_proj")
        self._up = weights.linear("mlp.up_proj")
        self._down = weights.linear("mlp.down_proj")

    def __call__(
        self,
        hidden: Tensor,
        past: Sequence[LayerMemory[Tensor]],
        branches: Sequence[Block],
        *,
        remember: bool,
    ) -> tuple[Tensor, list[LayerMemory[Tensor]]]:
        """The stream at the wanted tokens. `hidden` holds every token, and is overwritten."""
        x = self._mixer_norm(hidden).to(self._dtype)
        mixed, kept = self._mixer(x, past, branches, remember=remember)
        if len(mixed) < len(hidden):
            hidden = hidden[wanted_rows(branches)]
        hidden += mixed
        for start in range(0, len(hidden), MLP_TILE):
            rows = hidden[start : start + MLP_TILE]
            x = self._mlp_norm(rows).to(self._dtype)
            rows += self._down(self._up.times(x, self._gate(x, "silu")))
        return hidden, kept


class TorchBackend(Backend[Tensor]):
    """Runs the PyTorch layout on any device.

    Args:
        yes: The token whose logit raises a score.
        no: The token whose logit lowers it.
        causal: Whether attention hides the later tokens of a token's own block.
        dtype: That of the matrices, their inputs and outputs, and the kept keys and values.
    """

    def __init__(
        self,
        architecture: Architecture,
        weight_files: Sequence[Path],
        *,
        yes: int,
        no: int,
        causal: bool,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        super().__init__(str(device), Footprint.of(architecture, dtype.itemsize))
        with open_weights(architecture, weight_files, device, dtype) as weights:
            self._embedding = weights.stored("embed_tokens.weight")
            self._layers = [
                Layer(shape, weights.under(f"layers.{index}"), causal=causal)
                for index, shape in enumerate(architecture.layers)
            ]
            self._norm = weights.norm("norm")
        self._verdict = (self._embedding[yes].float() - self._embedding[no].float()).cpu().numpy()
        reuse_freed_memory()

    def close(self) -> None:
        self._layers = []
        self._embedding = self._embedding.new_empty(0)

    def run(self, readings: Sequence[Reading[Tensor]]) -> Outputs[Tensor]:
        finals, memories = [], []
        for reading in readings:
            past, kept = reading.past, []
            if reading.trunk.tokens:
                final, kept = self._run(past, [reading.trunk], remember=True)
                finals.append(final)
            if reading.branches:
                finals.append(self._run([*past, *kept], reading.branches, remember=False)[0])
            memories.append(kept[0] if reading.remember else None)
        hidden = np.concatenate(finals)
        return Outputs((hidden * self._verdict).sum(1), hidden, tuple(memories))

    def _run(
        self, past: Sequence[BlockMemory[Tensor]], branches: Sequence[Block], *, remember: bool
    ) -> tuple[NDArray[np.float32], list[BlockMemory[Tensor]]]:
        device = self._embedding.device
        with torch.inference_mode(), torch.autocast(device.type, enabled=False):
            tokens = [token for branch in branches for token in branch.tokens]
            hidden = self._embedding[torch.tensor(tokens, device=device)].float()
            kept = []
            for index, plan in enumerate(layer_plans(branches, len(self._layers))):
                earlier = [memory.layers[index] for memory in past]
                hidden, memories = self._layers[index](hidden, earlier, plan, remember=remember)
                kept.append(memories)
            final = self._norm(hidden).cpu().numpy()
        return final, block_memories(branches, kept)
