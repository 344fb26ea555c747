"""What every architecture's config says, under the names of `config.json`."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, Protocol

import attrs

from _pinrun.errors import InputError
from _pinrun.strict_json import Fields
from jevstyle._files.tensor_index import Shapes
from jevstyle._network.backend import Footprint
from jevstyle._pure.images.tokens import ImageTokenIds

_MAX_LAYERS = 1024
_MAX_HEAD_DIM = 4096


@attrs.frozen
class Quantization:
    """MLX's affine scheme: each group of a row's weights shares a scale and a bias."""

    bits: int
    group_size: int


@attrs.frozen
class AttentionConfig:
    """`inv_freq` has RoPE's angle per position, for each pair of a head's rotated dimensions."""

    num_heads: int
    num_kv_heads: int
    head_dim: int
    inv_freq: tuple[float, ...] = attrs.field(repr=False)

    def cache_bytes(self, itemsize: int) -> int:
        """Of one token's key and value in one layer."""
        return 2 * self.num_kv_heads * self.head_dim * itemsize


class Vision(Protocol):
    """What is needed of a vision tower's config outside its architecture."""

    @property
    def ids(self) -> ImageTokenIds: ...

    @property
    def mrope_axes(self) -> tuple[int, ...]:
        """The position that each RoPE frequency reads: 0 is time, 1 height and 2 width."""

    def tensor_shapes(self) -> Shapes: ...


@attrs.frozen(kw_only=True)
class ModelConfig(ABC):
    """A decoder of pre-norm layers, each a token mixer and a SwiGLU MLP.

    Attributes:
        context_length: `max_position_embeddings`.
        UNUSED: A checkpoint's tensor is skipped if a part of its dotted name is among these.
    """

    UNUSED: ClassVar[frozenset[str]]

    model_type: str
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    rms_norm_eps: float
    context_length: int
    tie_word_embeddings: bool
    attention: AttentionConfig
    quantization: Quantization | None

    @abstractmethod
    def mixer_shapes(self, index: int) -> Shapes:
        """The tensors of a layer's attention, or of what takes its place."""

    @abstractmethod
    def footprint(self, itemsize: int) -> Footprint:
        """The size of the KV cache, if keys and values take `itemsize` bytes a number."""

    def zero_centered_norms(self) -> list[str]:
        """The weights `w` of the norms that scale by `1 + w`."""
        return []

    @property
    def vision(self) -> Vision:
        """Read at the first image, so that a fault in it does not stand in the way of text."""
        raise InputError(f"a model of type {self.model_type} has no vision tower")

    def tensor_shapes(self) -> Shapes:
        """Every tensor but the output head, as transformers' base model names and shapes it."""
        hidden, intermediate = self.hidden_size, self.intermediate_size
        shapes: Shapes = {"embed_tokens.weight": (self.vocab_size, hidden)}
        for index in range(self.num_hidden_layers):
            layer: Shapes = {
                "input_layernorm.weight": (hidden,),
                **self.mixer_shapes(index),
                "post_attention_layernorm.weight": (hidden,),
                "mlp.gate_proj.weight": (intermediate, hidden),
                "mlp.up_proj.weight": (intermediate, hidden),
                "mlp.down_proj.weight": (hidden, intermediate),
            }
            shapes |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
        return shapes | {"norm.weight": (hidden,)}

    @property
    def parameters(self) -> int:
        head = 0 if self.tie_word_embeddings else self.vocab_size * self.hidden_size
        return head + sum(map(math.prod, self.tensor_shapes().values()))


def require_defaults(fields: Fields, **defaults: object) -> None:
    """Refuse other values of the options that we compute one way only."""
    for key, value in defaults.items():
        if fields.has(key):
            fields.choice(key, value)


def is_set(fields: Fields, key: str) -> bool:
    return fields.has(key) and fields.flag(key)


def read_layer_count(fields: Fields) -> int:
    return _at_most(fields, "num_hidden_layers", _MAX_LAYERS)


def read_head_dim(fields: Fields, default: int) -> int:
    if not fields.has("head_dim") and default in range(2, _MAX_HEAD_DIM, 2):
        return default
    head_dim = _at_most(fields, "head_dim", _MAX_HEAD_DIM)
    return fields.refuse("head_dim", "even") if head_dim % 2 else head_dim


def _at_most(fields: Fields, key: str, limit: int) -> int:
    value = fields.integer(key, minimum=1)
    return value if value <= limit else fields.refuse(key, f"at most {limit}")


def read_heads(fields: Fields, key: str, shared_key: str) -> tuple[int, int]:
    """The number of heads, and that of the heads that they share in equal groups."""
    many, few = fields.integer(key, minimum=1), fields.integer(shared_key, minimum=1)
    return fields.refuse(key, f"a multiple of {shared_key} ({few})") if many % few else (many, few)


def read_quantization(fields: Fields) -> Quantization | None:
    key = "quantization" if fields.has("quantization") else "quantization_config"
    if not fields.has(key):
        return None
    scheme = fields.child(key)
    if scheme.has("quant_method"):
        scheme.refuse("quant_method", "absent (load the unquantized model with dtype='int8')")
    scheme.only(("bits", "group_size", "mode"))  # any other key is an exception for one module
    require_defaults(scheme, mode="affine")
    return Quantization(scheme.choice("bits", 8), scheme.choice("group_size", 32, 64, 128))
