"""Building a model from its files."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import attrs
import torch
from torch import Tensor

from _pinrun.errors import FormatError
from _pinrun.kernels.device.choice import choose_engine
from _pinrun.kernels.device.engine import Engine
from _pinrun.options import Device
from dnaexport._files.reader import ControllerFile, TableFile
from dnaexport._network.builder import ModuleBuilder
from dnaexport._network.diskchat import DiskChat
from dnaexport._network.memory import Table
from dnaexport._pure.formats import Dimensions


def engine_for(device: Device, dtype: str) -> Engine:
    """Decoding is many small matmuls, which only our own kernels can join into one call."""
    engine = choose_engine(device, dtype)
    return attrs.evolve(engine, matmul="native") if engine.library else engine


def load_model(
    controller: Path,
    table: Path,
    engine: Engine,
    table_sha256: str | None = None,
    scale: float | None = None,
) -> tuple[DiskChat, TableFile]:
    """Read the controller a tensor at a time into its fastest form; the caller closes the table."""
    with closing(ControllerFile(controller)) as file:
        wanted = "DNA1" if scale is None else "DCR2"
        if (found := file.dimensions.format) != wanted:
            raise FormatError(
                f"{controller} is {found}, but it is listed with the files of {wanted}"
            )
        rows = TableFile(table, file.dimensions, table_sha256)
        build = ModuleBuilder(engine, lambda key: torch.from_numpy(file.read(key)))
        return DiskChat(file.dimensions, build, rows, scale), rows


def unpacked_model(dimensions: Dimensions, read: Callable[[str], Tensor], table: Table) -> DiskChat:
    """A slower float32 model on the CPU, which leaves its tensors where they are."""
    return DiskChat(
        dimensions, ModuleBuilder(engine_for("cpu", "float32"), read, packed=False), table
    )


@contextmanager
def mapped_model(controller: Path, table: Path) -> Iterator[DiskChat]:
    """A model that leaves the controller on disk too, and so needs next to no heap."""
    with (
        closing(ControllerFile(controller)) as file,
        closing(TableFile(table, file.dimensions)) as rows,
    ):
        arrays = file.map()
        yield unpacked_model(file.dimensions, lambda key: torch.from_numpy(arrays[key]), rows)
