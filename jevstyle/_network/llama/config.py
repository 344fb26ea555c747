"""The configs of Llama, Qwen2 and Qwen3, which differ in two details of attention."""

import attrs

from _pinrun.strict_json import Fields
from jevstyle._files.tensor_index import Shapes
from jevstyle._network.backend import Footprint
from jevstyle._network.config import (
    AttentionConfig,
    ModelConfig,
    is_set,
    read_head_dim,
    read_heads,
    read_layer_count,
    read_quantization,
    require_defaults,
)
from jevstyle._network.rope import read_inv_freq, rope_parameters


@attrs.frozen(kw_only=True)
class LlamaConfig(ModelConfig):
    """Qwen2 gives a bias to three of attention's projections; Qwen3 norms queries and keys."""

    UNUSED = frozenset({"rotary_emb"})  # old checkpoints hold RoPE's frequencies

    biased: tuple[str, ...]
    qk_norm: bool

    def mixer_shapes(self, index: int) -> Shapes:
        hidden, head_dim = self.hidden_size, self.attention.head_dim
        queries, keys = self.attention.num_heads * head_dim, self.attention.num_kv_heads * head_dim
        shapes: Shapes = {
            "q_proj.weight": (queries, hidden),
            "k_proj.weight": (keys, hidden),
            "v_proj.weight": (keys, hidden),
            "o_proj.weight": (hidden, queries),
        }
        shapes |= {f"{name}.bias": shapes[f"{name}.weight"][:1] for name in self.biased}
        if self.qk_norm:
            shapes |= {"q_norm.weight": (head_dim,), "k_norm.weight": (head_dim,)}
        return {f"self_attn.{name}": shape for name, shape in shapes.items()}

    def footprint(self, itemsize: int) -> Footprint:
        return Footprint(0, self.num_hidden_layers * self.attention.cache_bytes(itemsize))


def read(fields: Fields) -> LlamaConfig:
    model_type = fields.text("model_type")
    require_defaults(fields, hidden_act="silu", mlp_bias=False, is_causal=True)
    require_defaults(fields, rope_interleaved=False, rope_traditional=False)
    for level in (fields, rope_parameters(fields)):
        if level.has("partial_rotary_factor"):
            level.choice("partial_rotary_factor", 1.0, 1)
    biased: tuple[str, ...] = ("q_proj", "k_proj", "v_proj")
    if model_type != "qwen2":
        biased = (*biased, "o_proj") if is_set(fields, "attention_bias") else ()
    config = LlamaConfig(
        model_type=model_type,
        vocab_size=fields.integer("vocab_size", minimum=1),
        hidden_size=fields.integer("hidden_size", minimum=1),
        intermediate_size=fields.integer("intermediate_size", minimum=1),
        num_hidden_layers=read_layer_count(fields),
        rms_norm_eps=fields.number("rms_norm_eps", above=0),
        context_length=fields.integer("max_position_embeddings", minimum=1),
        tie_word_embeddings=is_set(fields, "tie_word_embeddings"),
        attention=_attention(fields),
        quantization=read_quantization(fields),
        biased=biased,
        qk_norm=model_type == "qwen3",
    )
    _refuse_sliding_window(fields, config)
    return config


def _attention(fields: Fields) -> AttentionConfig:
    shared = "num_key_value_heads" if fields.has("num_key_value_heads") else "num_attention_heads"
    heads, kv_heads = read_heads(fields, "num_attention_heads", shared)
    is_qwen3 = fields.text("model_type") == "qwen3"
    head_dim = read_head_dim(fields, 128 if is_qwen3 else fields.integer("hidden_size") // heads)
    return AttentionConfig(heads, kv_heads, head_dim, read_inv_freq(fields, head_dim))


def _refuse_sliding_window(fields: Fields, config: LlamaConfig) -> None:
    """Qwen's configs name a window even where no layer has it, or no input could outgrow it."""
    enabled = is_set(fields, "use_sliding_window") and fields.raw.get("sliding_window", 1)
    if fields.has("layer_types"):
        slides = any(kind != "full_attention" for kind in fields.array("layer_types"))
    else:
        full = fields.integer("max_window_layers") if fields.has("max_window_layers") else 28
        slides = bool(enabled) and full < config.num_hidden_layers
    if slides and not enabled:
        fields.refuse("layer_types", 'all "full_attention"')
    if slides and fields.integer("sliding_window") < config.context_length:
        fields.refuse("sliding_window", "unused, or as long as max_position_embeddings")
