"""The shape of Qwen3.5's vision tower, and the tensors that such a tower has."""

import math
from typing import Self

import attrs

from _pinrun.strict_json import Fields
from jevstyle._pure.config import Architecture, AttentionShape, Shapes

PATCH = 16  # the pixels along a patch's side
MERGE = 2  # the patches along a token's side
FRAMES = 2  # the tower was made for video, and sees an image as so many equal frames
NORM_EPSILON = 1e-6

_MAX_DEPTH = 1024
_FIXED = {
    "patch_size": PATCH,
    "spatial_merge_size": MERGE,
    "temporal_patch_size": FRAMES,
    "in_channels": 3,
    "hidden_act": "gelu_pytorch_tanh",
}


@attrs.frozen
class ImageTokenIds:
    """The tokens that stand for an image: `start`, one `filler` for each square, and `end`."""

    start: int
    filler: int
    end: int


@attrs.frozen
class Vision:
    """What `config.json` says about the tower, and about images among the text.

    Attributes:
        table_side: The learnt positions are a square of this side.
        axes: What each rotary frequency of the text model counts: 0 tokens, 1 rows, 2 columns.
    """

    depth: int
    width: int
    heads: int
    mlp_size: int
    table_side: int
    rotary_base: float
    output_size: int
    ids: ImageTokenIds
    axes: tuple[int, ...]

    @classmethod
    def from_config(cls, fields: Fields, text: Architecture) -> Self:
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
        rope = tower.child("rope_parameters")
        rope.choice("rope_type", "axial")
        return cls(
            depth=depth,
            width=width,
            heads=heads,
            mlp_size=tower.integer("intermediate_size", minimum=1),
            table_side=math.isqrt(positions),
            rotary_base=rope.number("rope_theta", above=0),
            output_size=tower.choice("out_hidden_size", text.hidden_size),
            ids=_ids(fields, text.vocab_size),
            axes=_axes(fields.child("text_config").child("rope_parameters"), text),
        )

    def tensor_shapes(self) -> Shapes:
        """Every tensor, named without its prefix."""
        width, merged = self.width, MERGE * MERGE * self.width
        block: Shapes = {
            "norm1": (width,),
            "attn.qkv": (3 * width, width),
            "attn.proj": (width, width),
            "norm2": (width,),
            "mlp.linear_fc1": (self.mlp_size, width),
            "mlp.linear_fc2": (width, self.mlp_size),
        }
        layers: Shapes = {
            "patch_embed.proj": (width, 3, FRAMES, PATCH, PATCH),
            **{f"blocks.{i}.{name}": block[name] for i in range(self.depth) for name in block},
            "merger.norm": (width,),
            "merger.linear_fc1": (merged, merged),
            "merger.linear_fc2": (self.output_size, merged),
        }
        shapes: Shapes = {"pos_embed.weight": (self.table_side**2, width)}
        for name, shape in layers.items():
            shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
        return shapes


def _ids(fields: Fields, vocab_size: int) -> ImageTokenIds:
    keys = ("vision_start_token_id", "image_token_id", "vision_end_token_id")
    for key in keys:
        if fields.integer(key) >= vocab_size:
            fields.refuse(key, f"below vocab_size ({vocab_size:,})")
    return ImageTokenIds(*map(fields.integer, keys))


def _axes(rope: Fields, text: Architecture) -> tuple[int, ...]:
    """The axes take turns, until rows and columns have had their shares."""
    rope.choice("mrope_interleaved", True)
    shares = [share for share in rope.array("mrope_section") if type(share) is int]
    if not len(shares) == len(rope.array("mrope_section")) == 3:
        rope.refuse("mrope_section", "three integers")
    sizes = (shape.rotary_size for shape in text.layers if isinstance(shape, AttentionShape))
    return tuple(j % 3 if j < 3 * shares[j % 3] else 0 for j in range(next(sizes, 0) // 2))
