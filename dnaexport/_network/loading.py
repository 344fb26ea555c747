"""Building a model from its files."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import attrs
import torch

from _pinrun.checks import require_choice
from _pinrun.errors import InputError
from _pinrun.kernels.allocator import return_freed_memory
from _pinrun.kernels.hardware import dtype_name, resolve_device, resolve_dtype
from _pinrun.options import Device
from dnaexport._files.reader import ControllerFile, TableFile
from dnaexport._files.release import Release
from dnaexport._network import matrices as _matrices
from dnaexport._network.diskchat import Model
from dnaexport._network.head import Head, ScreenedHead
from dnaexport._pure.text import Codec, read_codec


@attrs.frozen
class Placement:
    """The `device` and `dtype` options, resolved."""

    device: torch.device
    dtype: str


def place(device: Device, dtype: str) -> Placement:
    require_choice("dtype", dtype, ("float32", "bfloat16", "int8", "auto"))
    resolved = resolve_device(device)
    if dtype != "int8":
        return Placement(resolved, dtype_name(resolve_dtype(dtype, resolved)))
    if resolved.type != "cpu":
        raise InputError(f"dtype 'int8' runs only on the CPU, not on '{resolved}'")
    return Placement(resolved, dtype)


def load_release(release: Release, placement: Placement) -> tuple[Model, TableFile, Codec]:
    with release.verified():
        # The tokenizer first, so that a wrong one is refused before the weights are read.
        with closing(ControllerFile(release.controller)) as file:
            codec = read_codec(release.tokenizer, file.dimensions.vocabulary)
        return *load_model(release.controller, release.table, placement), codec


def load_model(controller: Path, table: Path, placement: Placement) -> tuple[Model, TableFile]:
    """Read the controller a tensor at a time into its fastest form; the caller closes the table."""
    device = placement.device
    with closing(ControllerFile(controller)) as file:
        rows = TableFile(table, file.dimensions)
        model = Model(
            file.dimensions,
            lambda key: torch.from_numpy(file.read(key)).to(device),
            rows,
            layer_kernel=_matrices.choose_kernel(placement.dtype, device),
            memory_kernel=_matrices.choose_kernel("float32", device),
            head=ScreenedHead if device.type == "cpu" and _matrices.int8_works() else Head,
        )
    return_freed_memory()
    return model, rows


@contextmanager
def mapped_model(controller: Path, table: Path) -> Iterator[Model]:
    """A slower model that leaves the controller on disk too, and so needs next to no heap."""
    with (
        closing(ControllerFile(controller)) as file,
        closing(TableFile(table, file.dimensions)) as rows,
    ):
        arrays = file.map()
        yield Model(file.dimensions, lambda key: torch.from_numpy(arrays[key]), rows)
