"""Where tokens lie when there are images among them: along the text, in rows and in columns."""

import numpy as np
from numpy.typing import NDArray

from jevstyle._network.backend import ArrayT, SequenceGroup


def positions(reading: SequenceGroup[ArrayT]) -> NDArray[np.int64]:
    """[tokens, 3], the prefix's first. A word has the same position on all three axes.

    An image's squares all start from the position that it has reached, and add their row to the
    second axis and their column to the third. What follows goes on from its longer side.
    """
    start, length = reading.past_length - reading.past_rope_delta, len(reading.prefix.tokens)
    prefix = np.arange(start, start + length, dtype=np.int64)[:, None].repeat(3, 1)
    for span in reading.prefix.image_spans:
        tokens, squares = span.overlap(length)
        offsets = np.indices((1, *span.image.grid)).reshape(3, -1).T
        prefix[tokens] = start + span.start + offsets[squares]
        prefix[span.stop :] -= span.image.rope_delta
        start -= span.image.rope_delta
    suffixes = (start + length + np.arange(len(block.tokens)) for block in reading.suffixes)
    return np.concatenate([prefix, *(each[:, None].repeat(3, 1) for each in suffixes)])
