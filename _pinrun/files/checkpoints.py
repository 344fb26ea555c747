"""Reading `torch.save` files as trainers write them, without running code from them."""

import pickle
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import BinaryIO

import torch

from _pinrun.checks import short_repr
from _pinrun.errors import FormatError, file_access
from _pinrun.files.artifacts import refuse_pointer
from _pinrun.files.pickles import Skipped
from _pinrun.files.torch_archive import REBUILD, TorchArchive

_STATE_KEYS = ("model", "state_dict", "model_state_dict", "model_state", "module")
# What DistributedDataParallel, torch.compile, FSDP and activation checkpointing add to names.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_(fsdp|checkpoint)_wrapped_module)\.")


def load_checkpoint(
    handle: BinaryIO, name: str, *, mapped: bool = False
) -> Mapping[object, object]:
    """Tensors and plain values. Any other object, such as a trainer's arguments, is `Skipped`.

    With `mapped`, the tensors stay on disk and follow later writes to the file.
    """
    with file_access("read", name):
        _refuse_other_formats(handle.read(64), name)
    try:
        payload = TorchArchive(handle, mapped=mapped).payload()
    except MemoryError:
        raise
    except Exception as error:  # `zipfile` alone has a dozen ways to refuse
        raise FormatError(
            f"{name} is damaged, or is not a file that torch.save wrote: {error}"
        ) from error
    if not isinstance(payload, Mapping):
        raise FormatError(_not_a_state_dict(payload, name))
    return payload


def _refuse_other_formats(start: bytes, name: str) -> None:
    refuse_pointer(start, name)
    if start[8:10] == b'{"':
        raise FormatError(f"{name} is a safetensors file, not one that torch.save wrote")
    if start.startswith(pickle.PROTO) and len(start) > 1:
        raise FormatError(
            f"{name} is a bare pickle of protocol {start[1]}, as pickle.dump writes and torch did "
            "before 1.6; if you trust it, load it yourself and save it again with torch.save"
        )


def _not_a_state_dict(value: object, name: str) -> str:
    if isinstance(value, Skipped):
        return (
            f"{name} needs {value.name} to load, and a checkpoint may not run code; "
            "save the model's state_dict() instead"
        )
    return f"{name} must hold a dict of tensors, not {short_repr(value)}"


def require_tensors(state: object, name: str) -> dict[str, torch.Tensor]:
    """A state dict that holds nothing but dense tensors."""
    if not isinstance(state, Mapping) or not state:
        raise FormatError(_not_a_state_dict(state, name))
    for key, value in state.items():
        if not (isinstance(key, str) and isinstance(value, torch.Tensor)):
            raise FormatError(f"{name}: {short_repr(key)} is not a named dense tensor")
    return dict(state)


def find_state_dict(
    payload: Mapping[object, object], name: str, *, anchor: str
) -> dict[str, torch.Tensor]:
    """A model's tensors wherever a trainer put them, by the names that the bare model gives.

    `anchor` is the name of any one of them, by which they are told from the trainer's own.
    """
    usual = (_tensors_in(payload.get(key)) for key in _STATE_KEYS)
    state = next(filter(None, usual), None) or _elsewhere(payload, name, anchor)
    return with_bare_names(require_tensors(state, name), name, anchor=anchor)


def _elsewhere(payload: Mapping[object, object], name: str, anchor: str) -> dict[object, object]:
    places: dict[object, object] = {"the top level": payload, **payload}
    for key, value in payload.items():
        if isinstance(value, Mapping):
            places |= {f"{key}/{inner}": value.get(inner) for inner in _STATE_KEYS}
    states = {key: _tensors_in(place) for key, place in places.items()}
    found = [key for key, state in states.items() if _holders(map(_unwrapped, state), anchor)]
    if len(found) > 1:
        raise _several(name, found)
    if state := states[found[0]] if found else _tensors_in(payload):
        return state
    for key in _STATE_KEYS:
        if isinstance(payload.get(key), Skipped):
            raise FormatError(_not_a_state_dict(payload[key], f"{name}: {key!r}"))
    raise FormatError(f"{name} has no state dict with {anchor}, only {short_repr(list(payload))}")


def with_bare_names(
    state: Mapping[str, torch.Tensor], name: str, *, anchor: str
) -> dict[str, torch.Tensor]:
    """Without what wrappers add, or a module that holds the model, as Lightning's does."""
    holders = _holders(map(_unwrapped, state), anchor)
    if len(holders) > 1 and "" not in holders:
        raise _several(name, holders)
    holder = min(holders, default="")
    tensors: dict[str, torch.Tensor] = {}
    for stored, tensor in state.items():
        if (key := _unwrapped(stored).removeprefix(holder)) in tensors:
            raise FormatError(f"{name} holds {key} twice, once as {stored}")
        tensors[key] = tensor
    return tensors


def _unwrapped(key: object) -> str:
    return _WRAPPERS.sub("", str(key))


def _holders(keys: Iterable[str], anchor: str) -> list[str]:
    """What stands before `anchor` in each name that ends with it."""
    return sorted({key.removesuffix(anchor) for key in keys if f".{key}".endswith(f".{anchor}")})


def _several(name: str, places: Sequence[object]) -> FormatError:
    return FormatError(
        f"{name} holds several models, under {short_repr(places)}; "
        "save the state_dict() of one alone"
    )


def _tensors_in(place: object) -> dict[object, object]:
    """Sparse and quantized tensors too, so that they are refused by name and not as missing."""
    return {
        key: value
        for key, value in (place.items() if isinstance(place, Mapping) else ())
        if isinstance(value, torch.Tensor)
        or (isinstance(value, Skipped) and value.name.startswith(REBUILD))
    }


def is_finite(tensor: torch.Tensor) -> bool:
    """In one pass, with no tensor of flags: the extremes carry any NaN or infinity."""
    return tensor.numel() == 0 or all(bound.isfinite() for bound in torch.aminmax(tensor))
