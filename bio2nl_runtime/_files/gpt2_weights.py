"""What every loader returns."""

import attrs
from torch import Tensor

from bio2nl_runtime._pure.config import Gpt2Config


@attrs.frozen
class Gpt2Weights:
    """Float32 tensors that have passed every check, and a head of shape [outputs, width]."""

    config: Gpt2Config
    backbone: dict[str, Tensor]
    head: Tensor
    multi_label: bool = False
    regression: bool = False
