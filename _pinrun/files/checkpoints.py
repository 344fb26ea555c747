"""Reading `torch.save` files without running code from them."""

import pickle
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import torch

from _pinrun.checks import brief
from _pinrun.errors import FormatError
from _pinrun.files.artifacts import open_regular


def load_checkpoint(handle: BinaryIO, name: str) -> Mapping[object, object]:
    """Load through the handle that was hashed."""
    _refuse_old_format(handle, name)
    return _load(handle, name, mmap=False)


def map_checkpoint(file: Path) -> Mapping[object, object]:
    """Load with the tensors left on disk. They follow later writes to the file."""
    with open_regular(file) as handle:
        _refuse_old_format(handle, str(file))
    return _load(file, str(file), mmap=True)


def _refuse_old_format(handle: BinaryIO, name: str) -> None:
    """A bare pickle cannot be mapped, and newer releases of torch load it only unrestricted."""
    if handle.read(1) == pickle.PROTO:
        raise FormatError(
            f"{name} is a bare pickle, as torch wrote before 1.6; if you trust it, "
            "load it yourself and save it again with torch.save"
        )
    handle.seek(0)


def _load(source: BinaryIO | Path, name: str, *, mmap: bool) -> Mapping[object, object]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # its advice is to turn the restriction off
            # Explicit, because an environment variable overrides `weights_only` where omitted.
            payload = torch.load(source, map_location="cpu", weights_only=True, mmap=mmap)
    except Exception as error:  # a damaged pickle can raise nearly anything
        wanted = re.search(r"GLOBAL (\S+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and wanted:
            raise FormatError(
                f"{name} needs {wanted[1]} to load, and a checkpoint may not run code; "
                "save it again with only tensors and plain values"
            ) from None
        raise FormatError(f"{name} is damaged, or is not a file that torch.save wrote") from error
    if not isinstance(payload, Mapping):
        raise FormatError(f"{name} must hold a dict, not {type(payload).__name__}")
    return payload


def require_tensors(state: object, name: str) -> dict[str, torch.Tensor]:
    """A state dict of dense tensors: torch does not validate the indices of sparse ones."""
    if not isinstance(state, Mapping) or not state:
        raise FormatError(f"{name} must hold a dict of tensors, not {brief(state)}")
    for key, value in state.items():
        if not (
            isinstance(key, str)
            and isinstance(value, torch.Tensor)
            and value.layout == torch.strided
            and value.device.type == "cpu"
            and not (value.is_quantized or value.is_nested)
        ):
            raise FormatError(f"{name}: {brief(key)} is not a named dense tensor")
    return {key: value.detach() for key, value in state.items()}


def is_finite(tensor: torch.Tensor) -> bool:
    """In one pass, with no tensor of flags: the extremes carry any NaN or infinity."""
    return tensor.numel() == 0 or all(bound.isfinite() for bound in torch.aminmax(tensor))
