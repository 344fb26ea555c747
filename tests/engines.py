"""Engines that take each hardware-dependent path, on the CPU of any machine."""

import pytest
import torch

from _pinrun.kernels.choice import native_library
from _pinrun.kernels.engine import Engine
from _pinrun.kernels.variants import chosen_variant

KINDS = ("native", "torch", "accelerator")
CPU = torch.device("cpu")


def make_engine(kind, precision="float32"):
    """`native`: the C kernels. `torch`: a CPU without them. `accelerator`: what a GPU runs."""
    if kind == "accelerator":
        return Engine(CPU, precision, few_shapes=True)
    if kind == "native" and chosen_variant() not in (None, "torch"):
        library = native_library() or pytest.fail("the kernels failed their self-check")
        return Engine(CPU, precision, library, "native")
    return Engine(CPU, precision, products="widened")
