"""The settings of a GPT-2 that change its output, and the tensors that follow from them."""

from typing import Literal, Self, TypeAlias

import attrs

from _pinrun.strict_json import Fields

MAX_LAYERS = 1024

Activation: TypeAlias = Literal["gelu_tanh", "gelu", "relu", "silu"]

_ACTIVATIONS: dict[str, Activation] = {
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu": "gelu",
    "relu": "relu",
    "silu": "silu",
}

# What transformers assumes where a config is silent.
_DEFAULTS = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "add_cross_attention": False,
    "layer_norm_epsilon": 1e-5,
    "scale_attn_by_inverse_layer_idx": False,
    "scale_attn_weights": True,
}


@attrs.frozen
class Gpt2Config:
    layers: int
    width: int
    heads: int
    inner: int
    vocabulary: int
    positions: int
    epsilon: float
    activation: Activation
    scale_by_head_width: bool
    scale_by_layer: bool

    @classmethod
    def read(cls, config: Fields) -> Self:
        fields = Fields({**_DEFAULTS, **config.raw}, config.where)
        fields.choice("model_type", "gpt2")
        fields.choice("add_cross_attention", False)
        if fields.raw.get("pruned_heads"):
            fields.refuse("pruned_heads", "empty")
        width, heads = fields.integer("n_embd", minimum=1), fields.integer("n_head", minimum=1)
        if width % heads:
            fields.refuse("n_head", f"a divisor of n_embd, {width}")
        if (layers := fields.integer("n_layer", minimum=1)) > MAX_LAYERS:
            fields.refuse("n_layer", f"at most {MAX_LAYERS}")
        return cls(
            layers=layers,
            width=width,
            heads=heads,
            inner=fields.integer("n_inner", minimum=1) if fields.has("n_inner") else 4 * width,
            vocabulary=fields.integer("vocab_size", minimum=1),
            positions=fields.integer("n_positions", minimum=1),
            epsilon=fields.number("layer_norm_epsilon", above=0),
            activation=_ACTIVATIONS[fields.choice("activation_function", *_ACTIVATIONS)],
            scale_by_head_width=fields.flag("scale_attn_weights"),
            scale_by_layer=fields.flag("scale_attn_by_inverse_layer_idx"),
        )

    def attention_scale(self, layer: int) -> float:
        scale: float = (self.width // self.heads) ** -0.5 if self.scale_by_head_width else 1.0
        return scale / (layer + 1) if self.scale_by_layer else scale

    def shapes(self, prefix: str = "") -> dict[str, tuple[int, ...]]:
        """The backbone's tensors. Projections are stored as [in, out]."""
        width = self.width
        block = {
            "ln_1": (width,),
            "attn.c_attn": (width, 3 * width),
            "attn.c_proj": (width, width),
            "ln_2": (width,),
            "mlp.c_fc": (width, self.inner),
            "mlp.c_proj": (self.inner, width),
        }
        modules = {f"h.{i}.{name}": block[name] for i in range(self.layers) for name in block}
        shapes: dict[str, tuple[int, ...]] = {
            f"{prefix}wte.weight": (self.vocabulary, width),
            f"{prefix}wpe.weight": (self.positions, width),
        }
        for name, shape in (modules | {"ln_f": (width,)}).items():
            shapes[f"{prefix}{name}.weight"] = shape
            shapes[f"{prefix}{name}.bias"] = shape[-1:]
        return shapes
