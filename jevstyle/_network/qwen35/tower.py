"""The vision tower, in torch: from an image's pixels to the input embeddings of its tokens."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.batch import Block, SequenceGroup
from _pinrun.kernels.device.choice import with_checked_attention
from _pinrun.kernels.ops.attention import Attention
from _pinrun.kernels.ops.device_batch import DeviceBatch
from _pinrun.kernels.ops.linear import linear, normed
from _pinrun.kernels.ops.norm import Norm
from _pinrun.kernels.ops.rotary import Rotary
from jevstyle._network.qwen35.vision import VisionConfig
from jevstyle._network.torch.weights import Weights
from jevstyle._pure.images.pixels import ResizedImage
from jevstyle._pure.images.tokens import MERGE, PATCH


def _layer_norm(weights: Weights, name: str) -> Norm:
    scale, bias = weights.stored(f"{name}.weight"), weights.stored(f"{name}.bias")
    return Norm(weights.engine, scale, bias, 1e-6)


class VisionBlock:
    """Attention in which every patch sees every other, and an MLP. Norms are fused into matmuls."""

    def __init__(self, num_heads: int, weights: Weights) -> None:
        self.num_heads = num_heads
        self.norm1_qkv = normed(_layer_norm(weights, "norm1"), weights.linear("attn.qkv"))
        self.proj = weights.linear("attn.proj")
        fc1 = weights.linear("mlp.linear_fc1", activation="gelu_tanh")
        self.norm2_fc1 = normed(_layer_norm(weights, "norm2"), fc1)
        self.fc2 = weights.linear("mlp.linear_fc2")

    def __call__(self, x: Tensor, rope: Rotary, attention: Attention) -> Tensor:
        qkv = self.norm1_qkv(x).float().view(len(x), 3 * self.num_heads, -1)
        rope(qkv[:, : 2 * self.num_heads])
        queries, keys, values = qkv.chunk(3, 1)
        h = self.proj(attention(queries, keys, values, qkv.shape[2] ** -0.5).flatten(1), plus=x)
        return self.fc2(self.norm2_fc1(h), plus=h)


class VisionTower:
    def __init__(self, config: VisionConfig, weights: Weights) -> None:
        heads, head_dim = config.num_heads, config.hidden_size // config.num_heads
        self.engine = with_checked_attention(
            weights.engine, heads=heads, kv_heads=heads, head_dim=head_dim
        )
        # An image's frames are equal, so one matmul with the sum of their weights does for all.
        kernel = weights.stored("patch_embed.proj.weight").float().sum(2).flatten(1)
        bias = weights.stored("patch_embed.proj.bias")
        self.patch_embed = linear(self.engine.exact(), kernel, bias)
        side = config.grid_side
        self.pos_embed = weights.floats("pos_embed.weight").T.view(1, -1, side, side)
        count = head_dim // 4
        self.inv_freq = (config.rope_theta ** (-np.arange(count) / count)).astype(np.float32)
        self.blocks = [
            VisionBlock(heads, weights.under(f"blocks.{index}")) for index in range(config.depth)
        ]
        self.merger_norm = _layer_norm(weights, "merger.norm")
        self.merger_fc1 = weights.linear("merger.linear_fc1", activation="gelu")
        self.merger_fc2 = weights.linear("merger.linear_fc2")

    def __call__(self, image: ResizedImage) -> Tensor:
        """[image tokens, the text model's width], row by row."""
        down, across = image.grid
        rows, columns, count = MERGE * down, MERGE * across, MERGE * MERGE * image.tokens
        batch = DeviceBatch(self.engine, [SequenceGroup(Block(range(count)))])
        # Each patch's row and column, in an order that keeps the patches of a token together.
        by_token = np.indices((rows, columns)).reshape(2, down, MERGE, across, MERGE)
        positions = batch.on_device(by_token.transpose(1, 3, 2, 4, 0).reshape(count, 2))
        row, column = positions.unbind(1)

        pixels = batch.table(image.pixels.copy()).view(rows, PATCH, columns, PATCH, 3)
        patches = pixels.permute(0, 2, 4, 1, 3)[row, column].flatten(1).to(torch.float32)
        grid = F.interpolate(self.pos_embed, (rows, columns), mode="bilinear", align_corners=True)
        x = self.patch_embed(patches / 127.5 - 1, plus=grid[0].permute(1, 2, 0)[row, column])

        rope = Rotary(self.engine, (positions[:, :, None] * batch.table(self.inv_freq)).flatten(1))
        attention = Attention(batch, causal=False)
        for block in self.blocks:
            x = block(x, rope, attention)
        merged = self.merger_norm(x)[:count].reshape(image.tokens, -1)
        return self.merger_fc2(self.merger_fc1(merged)).float()
