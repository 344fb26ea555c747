"""The options that every package takes, as types that need no torch until they are used."""

from typing import Literal, Protocol, TypeAlias

from typing_extensions import TypeAliasType


class TorchDevice(Protocol):
    """A `torch.device`."""

    @property
    def type(self) -> str: ...

    @property
    def index(self) -> int | None: ...


# Named, so that resolved signatures show a type that the packages export.
Device = TypeAliasType("Device", str | TorchDevice)
Dtype: TypeAlias = Literal["float32", "bfloat16", "int8", "auto"]

DTYPES: tuple[Dtype, ...] = ("float32", "bfloat16", "int8", "auto")
