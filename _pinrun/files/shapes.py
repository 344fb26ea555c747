"""Holding a checkpoint's tensors to the names and shapes that a model needs."""

from collections.abc import Mapping, Sequence

from _pinrun.errors import FormatError

_SHOWN = 5


def check_shapes(
    found: Mapping[str, Sequence[int]], wanted: Mapping[str, Sequence[int]], name: str
) -> None:
    """Refuse missing, unexpected and misshapen tensors, all in one message."""
    faults = [f"{key} is missing" for key in wanted if key not in found]
    faults += [f"{key} is not part of this model" for key in found if key not in wanted]
    faults += [
        f"{key} has shape {list(found[key])}, not {list(shape)}"
        for key, shape in wanted.items()
        if key in found and tuple(found[key]) != tuple(shape)
    ]
    if faults:
        more = f"; and {len(faults) - _SHOWN} more" if len(faults) > _SHOWN else ""
        raise FormatError(f"{name}: {'; '.join(faults[:_SHOWN])}{more}")
