"""The shape of a Qwen3.5 text model, and the tensors that such a model has."""

import math
from typing import Self, TypeAlias

import attrs

from _pinrun.strict_json import Fields

Shapes: TypeAlias = dict[str, tuple[int, ...]]

_MAX_LAYERS = 1024
_FULL, _LINEAR = "full_attention", "linear_attention"

# Options of the architecture that we compute one way only. Leaving one out means the same.
_FIXED = {
    "attention_bias": False,
    "attn_output_gate": True,
    "hidden_act": "silu",
    "tie_word_embeddings": True,
}


@attrs.frozen
class Quantization:
    """MLX's affine scheme: each group of a row's weights shares a scale and a bias."""

    bits: int
    group_size: int


@attrs.frozen
class AttentionShape:
    """A full-attention layer. The first `rotary_size` numbers of each head turn with position."""

    query_heads: int
    key_heads: int
    head_size: int
    rotary_size: int
    rotary_base: float

    def tensor_shapes(self, hidden: int) -> Shapes:
        queries, keys = self.query_heads * self.head_size, self.key_heads * self.head_size
        return {
            "self_attn.q_proj.weight": (2 * queries, hidden),  # per head: the query, then its gate
            "self_attn.k_proj.weight": (keys, hidden),
            "self_attn.v_proj.weight": (keys, hidden),
            "self_attn.o_proj.weight": (hidden, queries),
            "self_attn.q_norm.weight": (self.head_size,),
            "self_attn.k_norm.weight": (self.head_size,),
        }


@attrs.frozen
class DeltaShape:
    """A Gated-DeltaNet layer. Each key head serves a run of neighbouring value heads."""

    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    convolution_width: int

    @property
    def channels(self) -> int:
        """The width of a token's queries, keys and values, side by side."""
        return 2 * self.key_heads * self.key_size + self.value_heads * self.value_size

    def tensor_shapes(self, hidden: int) -> Shapes:
        values = self.value_heads * self.value_size
        return {
            "linear_attn.in_proj_qkv.weight": (self.channels, hidden),
            "linear_attn.in_proj_z.weight": (values, hidden),
            "linear_attn.in_proj_a.weight": (self.value_heads, hidden),
            "linear_attn.in_proj_b.weight": (self.value_heads, hidden),
            "linear_attn.conv1d.weight": (self.channels, 1, self.convolution_width),
            "linear_attn.A_log": (self.value_heads,),
            "linear_attn.dt_bias": (self.value_heads,),
            "linear_attn.norm.weight": (self.value_size,),
            "linear_attn.out_proj.weight": (hidden, values),
        }


@attrs.frozen
class Architecture:
    """What `config.json` says about the text model."""

    vocab_size: int
    hidden_size: int
    mlp_size: int
    norm_epsilon: float
    layers: tuple[AttentionShape | DeltaShape, ...]
    quantization: Quantization | None

    @classmethod
    def from_config(cls, fields: Fields) -> Self:
        """Read a flat config or one with a `text_config`. What we cannot run is a `FormatError`."""
        fields.choice("model_type", "qwen3_5", "qwen3_5_text")
        text = fields.child("text_config") if fields.has("text_config") else fields
        for level in (fields, text):
            for key, value in _FIXED.items():
                if level.has(key):
                    level.choice(key, value)
        attention, delta = _attention(text), _delta(text)
        return cls(
            vocab_size=text.integer("vocab_size", minimum=1),
            hidden_size=text.integer("hidden_size", minimum=1),
            mlp_size=text.integer("intermediate_size", minimum=1),
            norm_epsilon=text.number("rms_norm_eps", above=0),
            layers=tuple(attention if kind == _FULL else delta for kind in _layer_types(text)),
            quantization=_quantization(fields),
        )

    def tensor_shapes(self) -> Shapes:
        """Every tensor, named without the layout's prefix and shaped as PyTorch stores it."""
        hidden = self.hidden_size
        shapes: Shapes = {"embed_tokens.weight": (self.vocab_size, hidden)}
        for index, mixer in enumerate(self.layers):
            layer: Shapes = {
                "input_layernorm.weight": (hidden,),
                **mixer.tensor_shapes(hidden),
                "post_attention_layernorm.weight": (hidden,),
                "mlp.gate_proj.weight": (self.mlp_size, hidden),
                "mlp.up_proj.weight": (self.mlp_size, hidden),
                "mlp.down_proj.weight": (hidden, self.mlp_size),
            }
            shapes |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
        return shapes | {"norm.weight": (hidden,)}

    def shifted_norms(self) -> list[str]:
        """The weights `w` that scale by `1 + w`: those of every norm but the DeltaNet's own."""
        return [
            name
            for name in self.tensor_shapes()
            if name.endswith("norm.weight") and ".linear_attn." not in name
        ]

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.tensor_shapes().values()))


def _layer_types(text: Fields) -> list[str]:
    count = text.integer("num_hidden_layers", minimum=1)
    if count > _MAX_LAYERS:
        text.refuse("num_hidden_layers", f"at most {_MAX_LAYERS}")
    if text.has("layer_types") and not text.has("full_attention_interval"):
        listed = text.array("layer_types")
        if len(listed) != count or any(kind not in (_FULL, _LINEAR) for kind in listed):
            text.refuse("layer_types", f'{count} entries, each "{_FULL}" or "{_LINEAR}"')
        return list(map(str, listed))
    interval = text.integer("full_attention_interval", minimum=1)
    regular = [_LINEAR if (index + 1) % interval else _FULL for index in range(count)]
    # transformers follows the list and mlx-lm the interval, so neither can be preferred.
    if text.has("layer_types") and text.array("layer_types") != regular:
        text.refuse("layer_types", f"{count} layers with a full_attention_interval of {interval}")
    return regular


def _multiple(text: Fields, key: str, of: str) -> tuple[int, int]:
    many, few = text.integer(key, minimum=1), text.integer(of, minimum=1)
    return text.refuse(key, f"a multiple of {of} ({few})") if many % few else (many, few)


def _attention(text: Fields) -> AttentionShape:
    query_heads, key_heads = _multiple(text, "num_attention_heads", of="num_key_value_heads")
    head_size = text.integer("head_dim", minimum=1)
    if text.has("rope_scaling"):
        text.refuse("rope_scaling", "null")
    rope = text.child("rope_parameters")
    for key in ("rope_type", "type"):  # PyTorch's spelling and MLX's
        if rope.has(key):
            rope.choice(key, "default")
    holder = rope if rope.has("partial_rotary_factor") else text
    share = holder.number("partial_rotary_factor", above=0)
    if share > 1 or (rotary_size := int(head_size * share)) % 2 or not rotary_size:
        holder.refuse("partial_rotary_factor", f"an even share of head_dim ({head_size})")
    base = rope.number("rope_theta", above=0)
    return AttentionShape(query_heads, key_heads, head_size, rotary_size, base)


def _delta(text: Fields) -> DeltaShape:
    value_heads, key_heads = _multiple(text, "linear_num_value_heads", of="linear_num_key_heads")
    return DeltaShape(
        key_heads=key_heads,
        value_heads=value_heads,
        key_size=text.integer("linear_key_head_dim", minimum=1),
        value_size=text.integer("linear_value_head_dim", minimum=1),
        convolution_width=text.integer("linear_conv_kernel_dim", minimum=2),
    )


def _quantization(fields: Fields) -> Quantization | None:
    key = "quantization" if fields.has("quantization") else "quantization_config"
    if not fields.has(key):
        return None
    scheme = fields.child(key)
    scheme.only(("bits", "group_size", "mode"))  # any other key is an exception for one module
    if scheme.has("mode"):
        scheme.choice("mode", "affine")
    return Quantization(scheme.choice("bits", 8), scheme.choice("group_size", 32, 64, 128))
