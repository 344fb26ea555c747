"""A table with a row for each token."""

import torch.nn.functional as F
from torch import Tensor

from _pinrun.kernels.device.engine import Engine


class Embedding:
    """It stays in the dtype in which it was stored, whatever the engine's."""

    def __init__(self, engine: Engine, weight: Tensor) -> None:
        self._weight = weight.to(engine.device)

    def __call__(self, ids: Tensor) -> Tensor:
        """The rows, in float32."""
        return F.embedding(ids, self._weight).float()
