"""Turning the `device` and `dtype` options into what this machine has."""

import warnings

import torch

from _pinrun.checks import require_int, short_repr
from _pinrun.errors import InputError, UnavailableError
from _pinrun.options import Device


def resolve_device(device: Device | None) -> torch.device:
    """The device named, which must work; for `None`, the first of CUDA, MPS and the CPU."""
    if device is None:
        return _default_device()
    try:
        resolved = torch.device(device)  # type: ignore[arg-type]
    except (RuntimeError, TypeError):
        raise InputError(
            f"device must be one that torch knows, such as 'cpu' or 'cuda:0', "
            f"not {short_repr(device)}"
        ) from None
    if fault := _fault_of(resolved):
        raise UnavailableError(
            f"device '{resolved}' is not available to this build of torch; try 'cpu'"
        ) from fault
    return resolved


def _default_device() -> torch.device:
    offered = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    for device in (torch.device(name) for name, is_there in offered.items() if is_there):
        if not (fault := _fault_of(device)):
            return device
        message = f"torch offers '{device}', but it does not work here, so it is not used: {fault}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return torch.device("cpu")


def _fault_of(device: torch.device) -> Exception | None:
    """Virtual machines offer devices that fail at their first product."""
    try:
        ones = torch.ones(2, 2, dtype=torch.float32, device=device)
        (ones @ ones).sum().item()
    except Exception as error:  # each kind of device fails in its own way
        return error
    return None


def is_x86() -> bool:
    return torch.backends.cpu.get_cpu_capability().startswith("AVX")


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulation is several times slower."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type != "cpu":
        return False
    if hasattr(torch.cpu, "get_capabilities"):
        features = torch.cpu.get_capabilities()
        return any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
    probe = getattr(torch.cpu, "_is_avx512_bf16_supported", None)  # older releases
    return bool(probe and probe())


def use_threads(count: int | None) -> None:
    """Set torch's CPU threads, for the whole process."""
    if count is not None:
        torch.set_num_threads(require_int("threads", count, minimum=1, maximum=1024))
