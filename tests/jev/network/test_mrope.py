"""Images in a pass: their positions, however blocks cut them, and states that share passes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevstyle._api.model import engine_of
from jevstyle._network.backend import Block, CacheBlock, SequenceGroup
from jevstyle._network.rope import mrope_positions
from jevstyle._pure.images.pixels import ImageSpan, ResizedImage
from jevstyle._pure.prompts import chunked
from tests.jev.pictures import PLAIN, TALL, WIDE, open_seeing

SIDE = st.integers(1, 4)


@given(st.lists(st.tuples(st.integers(1, 5), SIDE, SIDE), max_size=3), st.integers(1, 9))
def test_positions_do_not_depend_on_where_blocks_are_cut(stretches, block_size):
    expected, image_spans, p = [], [], 0
    for words, rows, columns in stretches:
        expected += [[p + i] * 3 for i in range(words)]
        p += words
        image_spans.append(
            ImageSpan(ResizedImage(np.zeros((32 * rows, 32 * columns, 3), "u1")), len(expected))
        )
        expected += [[p, p + r, p + c] for r in range(rows) for c in range(columns)]
        p += max(rows, columns)
    expected.append([p] * 3)

    *leading, last = chunked((0,) * len(expected), size=block_size, image_spans=image_spans)
    found, past = [], ()
    for block in leading:
        found += mrope_positions(SequenceGroup(block, past=past, cache_prefix=True)).tolist()
        past += (CacheBlock(len(block.tokens), (), block.rope_delta),)
    found += mrope_positions(SequenceGroup(last, (Block((0, 0)), Block((0,))), past=past)).tolist()
    assert found == [*expected, [p + 1] * 3, [p + 2] * 3, [p + 1] * 3]


def test_states_with_and_without_images_share_a_pass(engine_kind):
    model = open_seeing(state_cache_bytes=0)
    asked = [("a", [WIDE]), ("text only", None), ("a", [TALL]), ("b", [PLAIN, WIDE, PLAIN])]
    batch = [engine_of(model).prepare(state, ["q", "r"], images=images) for state, images in asked]
    for job, together in zip(batch, engine_of(model).answer(batch), strict=True):
        for ours, alone in zip(together, engine_of(model).answer([job])[0], strict=True):
            assert ours.scores == pytest.approx(alone.scores, abs=5e-5)
