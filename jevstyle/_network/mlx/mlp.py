"""SwiGLU."""

import mlx.core as mx

from jevstyle._network.mlx.weights import Weights


def silu(x: mx.array) -> mx.array:
    return x * mx.sigmoid(x)


class MLP:
    def __init__(self, weights: Weights) -> None:
        self.gate_proj, self.up_proj = weights.linear("gate_proj"), weights.linear("up_proj")
        self.down_proj = weights.linear("down_proj")

    def __call__(self, x: mx.array) -> mx.array:
        return self.down_proj(silu(self.gate_proj(x)) * self.up_proj(x))
