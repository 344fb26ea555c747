"""The vision tower: from an image's pixels to an input embedding for each of its squares."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.batch import Block, SequenceGroup
from _pinrun.kernels.ops.activations import Activation
from _pinrun.kernels.ops.attention import Attention
from _pinrun.kernels.ops.device_batch import DeviceBatch
from _pinrun.kernels.ops.linear import Linear, linear, normed
from _pinrun.kernels.ops.norm import Norm
from _pinrun.kernels.ops.rotary import Rotary
from jevstyle._network.torch.weights import Weights
from jevstyle._pure.images.pixels import ResizedImage
from jevstyle._pure.vision import MERGE, PATCH, Vision


def _linear(weights: Weights, name: str, activation: Activation = "none") -> Linear:
    weight, bias = weights.stored(f"{name}.weight"), weights.stored(f"{name}.bias")
    return linear(weights.engine, weight, bias, activation)


def _norm(weights: Weights, name: str) -> Norm:
    scale, bias = weights.stored(f"{name}.weight"), weights.stored(f"{name}.bias")
    return Norm(weights.engine, scale, bias, weights.epsilon)


class TowerBlock:
    """Attention in which every patch sees every other, and an MLP."""

    def __init__(self, heads: int, weights: Weights) -> None:
        self._heads = heads
        self._input = normed(_norm(weights, "norm1"), _linear(weights, "attn.qkv"))
        self._output = _linear(weights, "attn.proj")
        self._up = normed(_norm(weights, "norm2"), _linear(weights, "mlp.linear_fc1", "gelu_tanh"))
        self._down = _linear(weights, "mlp.linear_fc2")

    def __call__(self, x: Tensor, rotary: Rotary, attention: Attention) -> Tensor:
        projected = self._input(x).float()
        parts = projected.view(len(x), 3 * self._heads, -1)
        rotary(parts[:, : 2 * self._heads])
        mixed = attention(*parts.chunk(3, 1))
        x = self._output(mixed.flatten(1), plus=x)
        return self._down(self._up(x), plus=x)


class Tower:
    def __init__(self, vision: Vision, weights: Weights) -> None:
        self.vision = vision
        self._engine = weights.engine
        # An image's frames are equal, so one product with the sum of their weights does for all.
        kernel = weights.stored("patch_embed.proj.weight").float().sum(2).flatten(1)
        bias = weights.stored("patch_embed.proj.bias")
        self._embedding = linear(weights.engine.exact(), kernel, bias)
        table = weights.floats("pos_embed.weight")
        self._table = table.T.view(1, -1, vision.table_side, vision.table_side)
        count = vision.width // vision.heads // 4
        self._frequencies = (vision.rotary_base ** (-np.arange(count) / count)).astype(np.float32)
        self._blocks = [
            TowerBlock(vision.heads, weights.under(f"blocks.{index}"))
            for index in range(vision.depth)
        ]
        self._merge_norm = _norm(weights, "merger.norm")
        self._merge = _linear(weights, "merger.linear_fc1", "gelu")
        self._output = _linear(weights, "merger.linear_fc2")

    def __call__(self, image: ResizedImage) -> Tensor:
        """[squares, the text model's width], row by row."""
        down, across = image.grid
        rows, columns, count = MERGE * down, MERGE * across, MERGE * MERGE * image.tokens
        packing = DeviceBatch(self._engine, [SequenceGroup(Block(range(count)))])
        # Each patch's row and column, in an order that keeps the patches of a square together.
        by_square = np.indices((rows, columns)).reshape(2, down, MERGE, across, MERGE)
        places = packing.on_device(by_square.transpose(1, 3, 2, 4, 0).reshape(count, 2))
        row, column = places.unbind(1)

        pixels = packing.table(image.pixels.copy()).view(rows, PATCH, columns, PATCH, 3)
        patches = pixels.permute(0, 2, 4, 1, 3)[row, column].flatten(1).to(torch.float32)
        table = F.interpolate(self._table, (rows, columns), mode="bilinear", align_corners=True)
        x = self._embedding(patches / 127.5 - 1, plus=table[0].permute(1, 2, 0)[row, column])

        angles = (places[:, :, None] * packing.table(self._frequencies)).flatten(1)
        # Whole heads turn, so queries and keys each take half of attention's scale here.
        rotary = Rotary(self._engine, angles, (self.vision.width // self.vision.heads) ** -0.25)
        attention = Attention(packing, causal=False)
        for block in self._blocks:
            x = block(x, rotary, attention)
        squares = self._merge_norm(x)[:count].reshape(image.tokens, -1)
        return self._output(self._merge(squares)).float()
