"""GPT-2 for inference on a packed batch. Attributes have the names of the checkpoint's modules.

A layer norm is fused into the matmul after it, as in `ln_2_c_fc`, and a residual sum into the
matmul before it, as `plus`.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from _pinrun.batch import SequenceGroup
from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.ops.attention import Attention
from _pinrun.kernels.ops.device_batch import DeviceBatch
from _pinrun.kernels.ops.embedding import Embedding
from _pinrun.kernels.ops.linear import linear, normed
from _pinrun.kernels.ops.norm import Norm
from bio2nl_runtime._files.gpt2_weights import Gpt2Weights


def _layer_norm(weights: Gpt2Weights, name: str, engine: Engine) -> Norm:
    scale, bias = (weights.backbone[f"{name}.{part}"] for part in ("weight", "bias"))
    return Norm(engine, scale, bias, weights.config.epsilon)


def _conv1d(weights: Gpt2Weights, name: str) -> tuple[Tensor, Tensor]:
    """The weight as [out, in], and the bias. They are taken out, so that none is held twice."""
    return weights.backbone.pop(f"{name}.weight").T, weights.backbone.pop(f"{name}.bias")


class SelfAttention:
    """The last layer needs the keys and values of every token, and queries of the wanted only."""

    def __init__(self, weights: Gpt2Weights, layer: int, engine: Engine) -> None:
        config, width = weights.config, weights.config.width
        self._head_shape = config.heads, width // config.heads
        ln_1 = _layer_norm(weights, f"h.{layer}.ln_1", engine)
        scale = config.attention_scale(layer)  # folded into the queries' weights
        qkv = _conv1d(weights, f"h.{layer}.attn.c_attn")
        weight, bias = (torch.cat([x[:width] * scale, x[width:]]) for x in qkv)
        self.ln_1_q_attn = None
        if layer == config.layers - 1:
            self.ln_1_q_attn = normed(ln_1, linear(engine, weight[:width], bias[:width]))
            weight, bias = weight[width:], bias[width:]
        self.ln_1_c_attn = normed(ln_1, linear(engine, weight, bias))
        self.c_proj = linear(engine, *_conv1d(weights, f"h.{layer}.attn.c_proj"))

    def __call__(self, x: Tensor, attention: Attention, *, plus: Tensor) -> Tensor:
        """`plus` is `x` at the tokens that are queries."""
        if self.ln_1_q_attn is None:
            q, k, v = self._split_heads(self.ln_1_c_attn(x))
        else:
            k, v = self._split_heads(self.ln_1_c_attn(x))
            [q] = self._split_heads(self.ln_1_q_attn(plus))
        return self.c_proj(attention(q, k, v).flatten(1), plus=plus)

    def _split_heads(self, x: Tensor) -> tuple[Tensor, ...]:
        return torch.unflatten(x, 1, (-1, *self._head_shape)).unbind(1)


class Mlp:
    def __init__(self, weights: Gpt2Weights, layer: int, engine: Engine) -> None:
        c_fc = linear(engine, *_conv1d(weights, f"h.{layer}.mlp.c_fc"), weights.config.activation)
        self.ln_2_c_fc = normed(_layer_norm(weights, f"h.{layer}.ln_2", engine), c_fc)
        self.c_proj = linear(engine, *_conv1d(weights, f"h.{layer}.mlp.c_proj"))

    def __call__(self, x: Tensor, *, plus: Tensor) -> Tensor:
        return self.c_proj(self.ln_2_c_fc(x), plus=plus)


class Gpt2Block:
    def __init__(self, weights: Gpt2Weights, layer: int, engine: Engine) -> None:
        self.attn = SelfAttention(weights, layer, engine)
        self.mlp = Mlp(weights, layer, engine)

    def __call__(self, x: Tensor, attention: Attention) -> Tensor:
        x = self.attn(x, attention, plus=attention.output_rows(x))  # x + attn(ln_1(x))
        return self.mlp(x, plus=x)  # x + mlp(ln_2(x))


class Gpt2:
    """The backbone. Calls keep no state, so threads may share one.

    Attributes:
        batch_tokens: On a CPU, enough for full speed. Elsewhere, 256 of the longest pairs.
    """

    def __init__(self, weights: Gpt2Weights, engine: Engine) -> None:
        self._engine = engine
        self.batch_tokens = 256 * 512 if engine.bucketed else 4096
        self.wte = Embedding(engine.exact(), weights.backbone["wte.weight"])
        self.wpe = Embedding(engine.exact(), weights.backbone["wpe.weight"])
        self.h = [Gpt2Block(weights, layer, engine) for layer in range(weights.config.layers)]
        self.ln_f = _layer_norm(weights, "ln_f", engine)

    def __call__(self, groups: Sequence[SequenceGroup]) -> Tensor:
        """The hidden states of the wanted tokens, and then any rows of padding."""
        batch = DeviceBatch(self._engine, groups)
        x = self.wte(batch.on_device(batch.input_ids))
        x += self.wpe(batch.on_device(batch.positions))
        attention = Attention(batch, causal=True)
        for block in self.h[:-1]:
            x = block(x, attention)
        return self.ln_f(self.h[-1](x, Attention(batch, causal=True, only_wanted=True)))
