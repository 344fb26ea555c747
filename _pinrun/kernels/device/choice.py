"""From the `device` and `dtype` options to the best engine that this machine has."""

import sys
import warnings
from functools import cache

import attrs
import torch

from _pinrun.checks import require_choice
from _pinrun.errors import InputError, UnavailableError
from _pinrun.kernels.device import hardware, selfcheck
from _pinrun.kernels.device.engine import Engine, Matmul, Precision
from _pinrun.kernels.native import variants
from _pinrun.kernels.native.build import VARIANTS
from _pinrun.kernels.native.library import Library
from _pinrun.kernels.native.openmp import thread_pool
from _pinrun.options import DTYPES, Device

_COMPILERS = {
    "win32": "MinGW-w64's GCC or Clang on the PATH (Visual Studio's compiler will not do)",
    "darwin": "Apple's compiler with `xcode-select --install`",
}


def choose_engine(device: Device | None, dtype: object) -> Engine:
    """For `device=None`: CUDA, else MPS, else the CPU; but int8 runs only on the CPU."""
    name = require_choice("dtype", dtype, DTYPES)
    place = hardware.resolve_device("cpu" if device is None and name == "int8" else device)
    if name == "int8" and place.type != "cpu":
        raise InputError(f"dtype 'int8' runs only on the CPU, not on '{place}'")
    best: Precision = "bfloat16" if hardware.has_bfloat16(place) else "float32"
    return best_engine(place, best if name == "auto" else name)


def best_engine(device: torch.device, precision: Precision) -> Engine:
    if device.type != "cpu":
        return Engine(device, precision, bucketed=True)
    library = native_library()
    if precision == "int8" and library is None:
        precision = "float32"  # on torch's operators, int8 would be several times slower
    return Engine(device, precision, library, _cpu_matmul(device, precision, library))


def with_checked_attention(engine: Engine, *, heads: int, kv_heads: int, head_dim: int) -> Engine:
    """The engine for a model of these sizes, once its attention has agreed with the CPU's.

    An accelerator picks its fused kernel by head size, and some of MPS's have been wrong.
    """
    if not engine.bucketed or selfcheck.attention_agrees(engine, heads, kv_heads, head_dim):
        return engine
    fault = f"torch gives wrong attention on '{engine.device}' for heads of {head_dim} dimensions"
    unfused = attrs.evolve(engine, fused_attention=False)
    if not selfcheck.attention_agrees(unfused, heads, kv_heads, head_dim):
        raise UnavailableError(f"{fault}; upgrade torch, or use device='cpu'")
    message = f"{fault}, so a slower form that is right is used; upgrading torch may help"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
    return unfused


def _cpu_matmul(cpu: torch.device, precision: Precision, library: Library | None) -> Matmul:
    if precision == "bfloat16" and hardware.has_bfloat16(cpu):
        return "onednn" if _onednn_works(precision) else "torch"
    if precision == "float32" and sys.platform == "darwin":
        return "torch"  # Accelerate has Apple's matrix unit
    if library:
        return "native"
    if precision == "float32":
        # On AMD processors, it is two to three times as fast as torch's BLAS.
        return "onednn" if hardware.is_x86() and _onednn_works(precision) else "torch"
    return "upcast"


@cache
def _onednn_works(precision: Precision) -> bool:
    """Its operators are private to torch, so they are tried before they are trusted."""
    try:
        return selfcheck.matmul_agrees(Engine(torch.device("cpu"), precision, matmul="onednn"))
    except (AttributeError, RuntimeError, TypeError):
        return False


def native_library() -> Library | None:
    """The kernels, if they were built and pass their self-check. A slower path is announced."""
    variant = variants.chosen_variant()
    if variant == variants.NO_KERNELS:
        return None
    if variant is None:
        compiler = _COMPILERS.get(sys.platform, "GCC or Clang (on Debian: `apt install gcc`)")
        _warn(
            f"pinrun's CPU kernels were not built; install {compiler}, and then pinrun again "
            "with `pip install --force-reinstall --no-deps --no-cache-dir`"
        )
        return None
    library, fault = _checked_library(variant)
    if fault:
        _warn(f"pinrun's {variant} kernel for {fault} gave wrong results; please report it")
        return None
    if thread_pool() is None:
        message = "this build of torch has no OpenMP, so pinrun's CPU kernels use one thread"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return library


@cache
def _checked_library(variant: str) -> tuple[Library, str | None]:
    library = Library(variants.library_file(variant), lanes=VARIANTS[variant][0])
    return library, selfcheck.first_fault(library)


def _warn(cause: str) -> None:
    warnings.warn(
        f"{cause}. Meanwhile torch's slower operators are used, and int8 runs as float32 "
        f"({variants.SETTING}={variants.NO_KERNELS} asks for that without this warning)",
        RuntimeWarning,
        stacklevel=1,
    )
