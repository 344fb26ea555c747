"""Where tokens lie when there are pictures among them: along the text, in rows and in columns."""

import numpy as np
from numpy.typing import NDArray

from jevstyle._network.backend import ArrayT, Reading


def positions(reading: Reading[ArrayT]) -> NDArray[np.int64]:
    """[tokens, 3], the trunk's first. A word has the same position on all three axes.

    A picture's squares all start from the position that it has reached, and add their row to the
    second axis and their column to the third. What follows goes on from its longer side.
    """
    start, length = reading.past_length - reading.past_lag, len(reading.trunk.tokens)
    trunk = np.arange(start, start + length, dtype=np.int64)[:, None].repeat(3, 1)
    for inset in reading.trunk.insets:
        tokens, squares = inset.overlap(length)
        offsets = np.indices((1, *inset.picture.grid)).reshape(3, -1).T
        trunk[tokens] = start + inset.start + offsets[squares]
        trunk[inset.stop :] -= inset.picture.lag
        start -= inset.picture.lag
    branches = (start + length + np.arange(len(block.tokens)) for block in reading.branches)
    return np.concatenate([trunk, *(each[:, None].repeat(3, 1) for each in branches)])
