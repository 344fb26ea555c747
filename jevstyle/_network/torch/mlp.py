"""SwiGLU: `down_proj(silu(gate_proj(x)) * up_proj(x))`."""

from torch import Tensor

from jevstyle._network.torch.weights import Weights


class MLP:
    def __init__(self, weights: Weights) -> None:
        self.gate_up_proj = weights.gated_linear("gate_proj", "up_proj")
        self.down_proj = weights.linear("down_proj")

    def __call__(self, x: Tensor, *, plus: Tensor) -> Tensor:
        return self.down_proj(self.gate_up_proj(x), plus=plus)
