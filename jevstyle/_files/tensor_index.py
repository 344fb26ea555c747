"""Which file holds which tensor, held to the architecture before any tensor is read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import attrs
from safetensors import SafetensorError, safe_open

from _pinrun.errors import FormatError, file_access
from _pinrun.files.artifacts import open_regular
from _pinrun.files.shapes import check_shapes
from jevstyle._pure.config import Architecture, Shapes
from jevstyle._pure.vision import Vision

TOWER_PREFIX = "model.visual."

_MLX_PREFIX = "language_model.model."
_PREFIXES = ("model.language_model.", _MLX_PREFIX, "model.")
_UNUSED_PARTS = frozenset({"mtp", "visual", "vision_tower"})
_FLOATS = ("BF16", "F16", "F32")
_WORD_BITS = 32


@attrs.frozen
class Stored:
    """One entry of a safetensors header."""

    file: Path
    key: str
    shape: tuple[int, ...]
    dtype: str


@attrs.frozen
class TensorIndex:
    """The tensors of the text model or of the tower, by the names of its `tensor_shapes`.

    Attributes:
        mlx_layout: Whether the files were converted for MLX. Then the shifted norms already hold
            `1 + w`, and the convolution's last two axes are swapped. The names alone decide this.
    """

    tensors: Mapping[str, Stored]
    mlx_layout: bool


@contextmanager
def reading(file: Path) -> Iterator[None]:
    """Around the reading of a safetensors file: name it in whatever goes wrong."""
    open_regular(file).close()
    try:
        with file_access("read", file):
            yield
    except SafetensorError as error:
        raise FormatError(f"{file} is damaged, or is not a safetensors file: {error}") from None


def read_header(file: Path) -> tuple[list[Stored], Mapping[str, str]]:
    """A file's entries and its metadata."""
    with reading(file), safe_open(file, "numpy", backend="pread") as handle:
        views = {key: handle.get_slice(key) for key in handle.keys()}  # noqa: SIM118
        entries = [
            Stored(file, key, tuple(view.get_shape()), view.get_dtype())
            for key, view in views.items()
        ]
        return entries, handle.metadata() or {}


def index_tensors(architecture: Architecture, files: Sequence[Path]) -> TensorIndex:
    """Refuse files whose text tensors are not exactly those of the architecture."""
    found = _entries(files, lambda key: _UNUSED_PARTS.isdisjoint(key.split(".")))
    used = (prefix for prefix in _PREFIXES if any(key.startswith(prefix) for key in found))
    prefix = next(used, _PREFIXES[0])
    mlx_layout = prefix == _MLX_PREFIX
    shapes = stored_shapes(architecture, mlx_layout=mlx_layout)
    return TensorIndex(_held_to(shapes, prefix, found, files), mlx_layout)


def index_tower(vision: Vision, files: Sequence[Path]) -> TensorIndex:
    """The same for the vision tower."""
    found = _entries(files, lambda key: key.startswith(TOWER_PREFIX))
    tensors = _held_to(vision.tensor_shapes(), TOWER_PREFIX, found, files)
    return TensorIndex(tensors, mlx_layout=False)


def _entries(files: Sequence[Path], wanted: Callable[[str], bool]) -> dict[str, Stored]:
    found: dict[str, Stored] = {}
    for file in files:
        for entry in read_header(file)[0]:
            if entry.key in found:
                raise FormatError(f"{entry.key} is in both {found[entry.key].file} and {file}")
            if wanted(entry.key):
                found[entry.key] = entry
    return found


def _held_to(
    shapes: Shapes, prefix: str, found: Mapping[str, Stored], files: Sequence[Path]
) -> dict[str, Stored]:
    check_shapes(
        {key: entry.shape for key, entry in found.items()},
        {prefix + name: shape for name, shape in shapes.items()},
        f"the weights in {', '.join(map(str, files))} do not fit config.json",
    )

    tensors = {name: found[prefix + name] for name in shapes}
    for name, entry in tensors.items():
        packed = name.endswith(".weight") and name.removesuffix("weight") + "scales" in shapes
        if entry.dtype not in (allowed := ("U32",) if packed else _FLOATS):
            raise FormatError(
                f"{entry.file}: {entry.key} is stored as {entry.dtype}, not {' or '.join(allowed)}"
            )
    return tensors


def stored_shapes(architecture: Architecture, *, mlx_layout: bool) -> Shapes:
    """The tensors as they lie on disk. Quantization makes three of each matrix."""
    scheme = architecture.quantization
    shapes: Shapes = {}
    for name, shape in architecture.tensor_shapes().items():
        match shape:
            case (channels, 1, width) if mlx_layout:
                shapes[name] = channels, width, 1
            case (rows, columns) if scheme:
                if columns % scheme.group_size:
                    raise FormatError(
                        f"config.json: quantization in groups of {scheme.group_size} does not fit "
                        f"{name}, whose rows have {columns} weights"
                    )
                shapes[name] = rows, columns * scheme.bits // _WORD_BITS
                for part in ("scales", "biases"):
                    shapes[name.removesuffix("weight") + part] = rows, columns // scheme.group_size
            case _:
                shapes[name] = shape
    return shapes
