"""Rotary position embedding: its frequencies, and the positions of tokens among images (M-RoPE)."""

import numpy as np
from numpy.typing import NDArray

from _pinrun.strict_json import Fields
from jevstyle._network.backend import ArrayT, SequenceGroup

_DEFAULT_THETA = 10_000.0


def rope_parameters(config: Fields) -> Fields:
    """Before transformers 5 these were `rope_scaling`, which still comes first."""
    for key in ("rope_scaling", "rope_parameters"):
        if config.raw.get(key):
            return config.child(key)
    return Fields({}, config.where, "rope_parameters.")


def read_inv_freq(config: Fields, head_dim: int, *, default_share: float = 1) -> tuple[float, ...]:
    """RoPE's frequencies, rounded to float32 where transformers rounds them."""
    rope = rope_parameters(config)
    if rope.has("full_attention"):
        rope.refuse("full_attention", "absent: all layers take the same parameters")

    def holder(key: str) -> Fields:
        return rope if rope.has(key) else config

    def number(key: str, default: float) -> float:
        return holder(key).number(key, above=0) if holder(key).has(key) else default

    share = number("partial_rotary_factor", default_share)
    if share > 1 or (dims := int(head_dim * share)) % 2 or not dims:
        wanted = f"such that an even number of the {head_dim} dimensions of a head rotate"
        holder("partial_rotary_factor").refuse("partial_rotary_factor", wanted)
    exponents = np.arange(0, dims, 2, dtype=np.float32) / np.float32(dims)
    if not 1 <= (theta := number("rope_theta", _DEFAULT_THETA)) < 1e30:
        holder("rope_theta").refuse("rope_theta", "from 1 to 1e30")
    inv_freq = 1 / (theta ** exponents.astype(np.float64)).astype(np.float32)
    return tuple(_scaled(inv_freq, rope, config).astype(np.float32).tolist())


def _scaled(inv_freq: NDArray[np.floating], rope: Fields, config: Fields) -> NDArray[np.floating]:
    key = "rope_type" if rope.has("rope_type") else "type"
    kind = rope.choice(key, "default", "linear", "llama3") if rope.has(key) else "default"
    if kind == "default":
        return inv_freq
    slowed = inv_freq.astype(np.float64) / rope.number("factor", above=1e-3)
    if kind == "linear":
        return slowed
    # Llama 3 keeps the waves that repeat often within the original context, and slows the others.
    key = "original_max_position_embeddings"
    context = (config if config.has(key) else rope).number(key, above=0)
    low = rope.number("low_freq_factor", above=0)
    high = rope.number("high_freq_factor", above=low)
    kept = np.interp(context / (2 * np.pi) * inv_freq.astype(np.float64), [low, high], [0, 1])
    scaled: NDArray[np.float64] = kept * inv_freq + (1 - kept) * slowed
    return scaled


def mrope_positions(group: SequenceGroup[ArrayT]) -> NDArray[np.int64]:
    """[tokens, 3]: time, height and width, the prefix's first. Text has the same on all three.

    An image's tokens all start from the position that it has reached, and add their row to the
    height and their column to the width. What follows goes on from its longer side.
    """
    start, length = group.past_length - group.past_rope_delta, len(group.prefix.tokens)
    prefix = np.arange(start, start + length, dtype=np.int64)[:, None].repeat(3, 1)
    for span in group.prefix.image_spans:
        in_block, in_image = span.overlap(length)
        offsets = np.indices((1, *span.image.grid)).reshape(3, -1).T
        prefix[in_block] = start + span.start + offsets[in_image]
        prefix[span.stop :] -= span.image.rope_delta
        start -= span.image.rope_delta
    suffixes = (start + length + np.arange(len(block.tokens)) for block in group.suffixes)
    return np.concatenate([prefix, *(each[:, None].repeat(3, 1) for each in suffixes)])
