"""The config of Qwen3.5's text model, flat or within that of the multimodal one."""

from functools import cached_property

import attrs

from _pinrun.strict_json import Fields
from jevstyle._files.tensor_index import Shapes
from jevstyle._network.backend import Footprint
from jevstyle._network.config import (
    AttentionConfig,
    ModelConfig,
    read_head_dim,
    read_heads,
    read_layer_count,
    read_quantization,
    require_defaults,
)
from jevstyle._network.qwen35.vision import VisionConfig
from jevstyle._network.rope import read_inv_freq

FULL, LINEAR = "full_attention", "linear_attention"


@attrs.frozen
class DeltaConfig:
    """A Gated DeltaNet. Each key head serves a run of neighbouring value heads."""

    num_key_heads: int
    num_value_heads: int
    key_head_dim: int
    value_head_dim: int
    conv_kernel_dim: int

    @property
    def conv_dim(self) -> int:
        """The width of a token's queries, keys and values, side by side."""
        keys = self.num_key_heads * self.key_head_dim
        return 2 * keys + self.num_value_heads * self.value_head_dim


@attrs.frozen(kw_only=True)
class Qwen35Config(ModelConfig):
    UNUSED = frozenset({"mtp", "visual", "vision_tower"})  # MTP only drafts tokens

    layer_types: tuple[str, ...]
    delta: DeltaConfig
    _fields: Fields = attrs.field(eq=False, repr=False)

    def mixer_shapes(self, index: int) -> Shapes:
        hidden, attention, delta = self.hidden_size, self.attention, self.delta
        if self.layer_types[index] == FULL:
            queries = attention.num_heads * attention.head_dim
            keys = attention.num_kv_heads * attention.head_dim
            return {
                "self_attn.q_proj.weight": (2 * queries, hidden),  # by head: query, then gate
                "self_attn.k_proj.weight": (keys, hidden),
                "self_attn.v_proj.weight": (keys, hidden),
                "self_attn.o_proj.weight": (hidden, queries),
                "self_attn.q_norm.weight": (attention.head_dim,),
                "self_attn.k_norm.weight": (attention.head_dim,),
            }
        values = delta.num_value_heads * delta.value_head_dim
        return {
            "linear_attn.in_proj_qkv.weight": (delta.conv_dim, hidden),
            "linear_attn.in_proj_z.weight": (values, hidden),
            "linear_attn.in_proj_a.weight": (delta.num_value_heads, hidden),
            "linear_attn.in_proj_b.weight": (delta.num_value_heads, hidden),
            "linear_attn.conv1d.weight": (delta.conv_dim, 1, delta.conv_kernel_dim),
            "linear_attn.A_log": (delta.num_value_heads,),
            "linear_attn.dt_bias": (delta.num_value_heads,),
            "linear_attn.norm.weight": (delta.value_head_dim,),
            "linear_attn.out_proj.weight": (hidden, values),
        }

    def footprint(self, itemsize: int) -> Footprint:
        """A DeltaNet's states are float32, whatever the keys and values are."""
        conv = (self.delta.conv_kernel_dim - 1) * self.delta.conv_dim
        recurrent = self.delta.num_value_heads * self.delta.key_head_dim * self.delta.value_head_dim
        return Footprint(
            fixed=self.layer_types.count(LINEAR) * 4 * (conv + recurrent),
            per_token=self.layer_types.count(FULL) * self.attention.cache_bytes(itemsize),
        )

    def zero_centered_norms(self) -> list[str]:
        """Every norm but the DeltaNet's own."""
        norms = (name for name in self.tensor_shapes() if name.endswith("norm.weight"))
        return [name for name in norms if ".linear_attn." not in name]

    @cached_property
    def vision(self) -> VisionConfig:
        return VisionConfig.read(self._fields, self)


def read(fields: Fields) -> Qwen35Config:
    text = fields.child("text_config") if fields.has("text_config") else fields
    for level in (fields, text):
        require_defaults(level, attention_bias=False, attn_output_gate=True, hidden_act="silu")
    tying = fields if fields.has("tie_word_embeddings") else text
    layer_types, context = _layer_types(text), "max_position_embeddings"
    return Qwen35Config(
        model_type="qwen3_5",
        vocab_size=text.integer("vocab_size", minimum=1),
        hidden_size=text.integer("hidden_size", minimum=1),
        intermediate_size=text.integer("intermediate_size", minimum=1),
        num_hidden_layers=len(layer_types),
        rms_norm_eps=text.number("rms_norm_eps", above=0),
        context_length=text.integer(context, minimum=1) if text.has(context) else 32_768,
        tie_word_embeddings=not tying.has("tie_word_embeddings")
        or tying.flag("tie_word_embeddings"),
        attention=_attention(text),
        quantization=read_quantization(fields),
        layer_types=tuple(layer_types),
        delta=_delta(text),
        fields=fields,
    )


def _layer_types(text: Fields) -> list[str]:
    count = read_layer_count(text)
    if text.has("layer_types") and not text.has("full_attention_interval"):
        listed = text.array("layer_types")
        if len(listed) != count or any(kind not in (FULL, LINEAR) for kind in listed):
            text.refuse("layer_types", f'{count} entries, each "{FULL}" or "{LINEAR}"')
        return list(map(str, listed))
    interval = text.integer("full_attention_interval", minimum=1)
    regular = [LINEAR if (index + 1) % interval else FULL for index in range(count)]
    # transformers follows the list and mlx-lm the interval, so neither can be preferred.
    if text.has("layer_types") and text.array("layer_types") != regular:
        text.refuse("layer_types", f"{count} layers with a full_attention_interval of {interval}")
    return regular


def _attention(text: Fields) -> AttentionConfig:
    heads, kv_heads = read_heads(text, "num_attention_heads", "num_key_value_heads")
    head_dim = read_head_dim(text, 256)
    inv_freq = read_inv_freq(text, head_dim, default_share=0.25)
    return AttentionConfig(heads, kv_heads, head_dim, inv_freq)


def _delta(text: Fields) -> DeltaConfig:
    value_heads, key_heads = read_heads(text, "linear_num_value_heads", "linear_num_key_heads")
    return DeltaConfig(
        num_key_heads=key_heads,
        num_value_heads=value_heads,
        key_head_dim=text.integer("linear_key_head_dim", minimum=1),
        value_head_dim=text.integer("linear_value_head_dim", minimum=1),
        conv_kernel_dim=text.integer("linear_conv_kernel_dim", minimum=2),
    )
