"""Scaled dot-product attention on torch's operators, fused wherever that gives right results."""

import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.kernels.device.engine import Engine


def sdpa(engine: Engine, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """All are [batch, heads, rows, head_dim], and the queries are already scaled."""
    if engine.fused_attention:
        return F.scaled_dot_product_attention(queries, keys, values, mask, scale=1)
    return torch.where(mask, queries @ keys.mT, -torch.inf).softmax(3) @ values
