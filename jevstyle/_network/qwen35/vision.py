"""The config of Qwen3.5's vision tower."""

import math
from typing import Self

import attrs

from _pinrun.strict_json import Fields
from jevstyle._files.tensor_index import Shapes
from jevstyle._network.config import ModelConfig
from jevstyle._network.rope import rope_parameters
from jevstyle._pure.images.tokens import MERGE, PATCH, ImageTokenIds

_FRAMES = 2  # the tower was made for video, and sees an image as so many equal frames
_MAX_DEPTH = 1024
_FIXED = {
    "patch_size": PATCH,
    "spatial_merge_size": MERGE,
    "temporal_patch_size": _FRAMES,
    "in_channels": 3,
    "hidden_act": "gelu_pytorch_tanh",
}


@attrs.frozen
class VisionConfig:
    """`grid_side` is the side of the square of learnt position embeddings."""

    depth: int
    hidden_size: int
    num_heads: int
    intermediate_size: int
    grid_side: int
    rope_theta: float
    out_hidden_size: int
    ids: ImageTokenIds
    mrope_axes: tuple[int, ...]

    @classmethod
    def read(cls, fields: Fields, text: ModelConfig) -> Self:
        """What we cannot run is a `FormatError`."""
        tower = fields.child("vision_config")
        for key, value in _FIXED.items():
            tower.choice(key, value)
        if tower.has("deepstack_visual_indexes") and tower.array("deepstack_visual_indexes"):
            tower.refuse("deepstack_visual_indexes", "empty")
        if (depth := tower.integer("depth", minimum=1)) > _MAX_DEPTH:
            tower.refuse("depth", f"at most {_MAX_DEPTH}")
        width, heads = (tower.integer(key, minimum=1) for key in ("hidden_size", "num_heads"))
        if width % (4 * heads):
            tower.refuse("hidden_size", f"a multiple of four times num_heads ({heads})")
        positions = tower.integer("num_position_embeddings", minimum=1)
        if math.isqrt(positions) ** 2 != positions:
            tower.refuse("num_position_embeddings", "a square")
        rope = rope_parameters(tower)  # Qwen's own configs leave them out
        if rope.has("rope_type"):
            rope.choice("rope_type", "axial", "default")  # which mean the same here
        return cls(
            depth=depth,
            hidden_size=width,
            num_heads=heads,
            intermediate_size=tower.integer("intermediate_size", minimum=1),
            grid_side=math.isqrt(positions),
            rope_theta=rope.number("rope_theta", above=0) if rope.has("rope_theta") else 10_000.0,
            out_hidden_size=tower.choice("out_hidden_size", text.hidden_size),
            ids=_ids(fields, text.vocab_size),
            mrope_axes=_mrope_axes(fields.child("text_config"), len(text.attention.inv_freq)),
        )

    def tensor_shapes(self) -> Shapes:
        """Every tensor, named without its prefix."""
        width, merged = self.hidden_size, MERGE * MERGE * self.hidden_size
        block: Shapes = {
            "norm1": (width,),
            "attn.qkv": (3 * width, width),
            "attn.proj": (width, width),
            "norm2": (width,),
            "mlp.linear_fc1": (self.intermediate_size, width),
            "mlp.linear_fc2": (width, self.intermediate_size),
        }
        layers: Shapes = {
            "patch_embed.proj": (width, 3, _FRAMES, PATCH, PATCH),
            **{f"blocks.{i}.{name}": block[name] for i in range(self.depth) for name in block},
            "merger.norm": (width,),
            "merger.linear_fc1": (merged, merged),
            "merger.linear_fc2": (self.out_hidden_size, merged),
        }
        shapes: Shapes = {"pos_embed.weight": (self.grid_side**2, width)}
        for name, shape in layers.items():
            shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
        return shapes


def _ids(fields: Fields, vocab_size: int) -> ImageTokenIds:
    keys = ("vision_start_token_id", "image_token_id", "vision_end_token_id")
    for key in keys:
        if fields.integer(key) >= vocab_size:
            fields.refuse(key, f"below vocab_size ({vocab_size:,})")
    return ImageTokenIds(*map(fields.integer, keys))


def _mrope_axes(text: Fields, frequencies: int) -> tuple[int, ...]:
    """Interleaved M-RoPE: the axes take turns, until height and width have had their sections."""
    rope = rope_parameters(text)
    rope.choice("mrope_interleaved", True)
    sections = [section for section in rope.array("mrope_section") if type(section) is int]
    if not len(sections) == len(rope.array("mrope_section")) == 3:
        rope.refuse("mrope_section", "three integers")
    return tuple(j % 3 if j < 3 * sections[j % 3] else 0 for j in range(frequencies))
