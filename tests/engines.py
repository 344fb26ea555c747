"""Engines that take each hardware-dependent path, on any CPU, and a host's settings."""

from contextlib import contextmanager

import pytest
import torch

from _pinrun.kernels.device.choice import native_library
from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.native.variants import chosen_variant

KINDS = ("native", "torch", "accelerator")
CPU = torch.device("cpu")


def make_engine(kind, precision="float32"):
    """`native`: the C kernels. `torch`: a CPU without them. `accelerator`: what a GPU runs.

    `mixed`: the C kernels around torch's products, as on a CPU with bfloat16 instructions.
    """
    if kind == "accelerator":
        return Engine(CPU, precision, bucketed=True)
    if kind in ("native", "mixed") and chosen_variant() not in (None, "torch"):
        library = native_library() or pytest.fail("the kernels failed their self-check")
        return Engine(CPU, precision, library, "native" if kind == "native" else "torch")
    return Engine(CPU, precision, matmul="upcast")


@contextmanager
def changed(read, write, value):
    before = read()
    write(value)
    try:
        yield
    finally:
        write(before)


HOST_SETTINGS = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "default device": lambda: torch.device("meta"),
    "default dtype": lambda: changed(torch.get_default_dtype, torch.set_default_dtype, torch.half),
    "matmul precision": lambda: changed(
        torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "medium"
    ),
    "threads": lambda: changed(torch.get_num_threads, torch.set_num_threads, 3),
    "deterministic": lambda: changed(
        torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms, True
    ),
}
