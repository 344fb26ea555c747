"""All that a decoder needs to go on with a text."""

import random
from typing import TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

State: TypeAlias = NDArray[np.float32]
"""The recurrent state, a row for each layer. It is never changed in place, so it can be shared."""

_RNG_VERSION = 3  # of `random.Random.getstate`, since Python 2.6


@attrs.frozen(eq=False)
class DecoderState:
    """How far a text has come.

    Attributes:
        state: The model's recurrent state.
        pending: Tokens that were generated but not yet fed to the model.
        rng_state: The state of the random number generator; `None` without a seed.
    """

    state: State
    pending: tuple[int, ...]
    rng_state: tuple[int, ...] | None


def rng_from(rng_state: tuple[int, ...]) -> random.Random:
    rng = random.Random()
    rng.setstate((_RNG_VERSION, rng_state, None))
    return rng
