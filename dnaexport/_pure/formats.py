"""The DNA1 format, described once for the writer, the reader and the checkpoint's checks."""

import math
import struct
from typing import TypeAlias

import attrs

from _pinrun.checks import require_int, short_repr
from _pinrun.errors import FormatError, InputError
from _pinrun.strict_json import Json

Shapes: TypeAlias = dict[str, tuple[int, ...]]

MAGIC = b"DNA1"
HEADER = struct.Struct("<4s6i")
FLOAT = "<f4"
FLOAT_BYTES = 4
PAGE_BYTES = 4096
NUMBERS_PER_CODON = 4
FRAMES = 4
END_TOKEN = 2

_LETTERS = ("V", "D", "L", "FF", "A", "B")
_SMALLEST = (END_TOKEN + 1, NUMBERS_PER_CODON, 1, 1, 2, 2)


@attrs.frozen
class Dimensions:
    """The six numbers of a DNA1 header, which fix the size of every file.

    Attributes:
        vocabulary: `V`, the number of tokens.
        width: `D`, the size of a layer's input and of its state; a multiple of 4.
        layers: `L`.
        feed_forward: `FF`, the inner size of a layer's feed-forward part.
        keys_a: `A`, the number of first half-keys of the memory.
        keys_b: `B`, the number of second half-keys. The codon table has `A * B` rows.

    Examples:
        >>> from dnaexport import Dimensions
        >>> published = Dimensions(32000, 512, 16, 1536, 2048, 2048)
        >>> published.controller_bytes, published.table_bytes
        (321572892, 536870912)
    """

    vocabulary: int
    width: int
    layers: int
    feed_forward: int
    keys_a: int
    keys_b: int

    def __attrs_post_init__(self) -> None:
        for name, letter, smallest in zip(attrs.asdict(self), _LETTERS, _SMALLEST, strict=True):
            size = require_int(letter, getattr(self, name), minimum=smallest, maximum=2**31 - 1)
            object.__setattr__(self, name, size)  # NumPy's integers would overflow in the sums
        if self.width % NUMBERS_PER_CODON:
            raise InputError(f"D must be a multiple of {NUMBERS_PER_CODON}, not {self.width}")

    def __str__(self) -> str:
        pairs = zip(_LETTERS, attrs.astuple(self), strict=True)
        return " ".join(f"{letter}={value}" for letter, value in pairs)

    @property
    def controller_bytes(self) -> int:
        """The size of the controller file."""
        # By arithmetic, since a damaged header may claim two billion layers.
        first, layer, last = (sum(map(math.prod, part.values())) for part in _sections(self))
        return HEADER.size + FLOAT_BYTES * (first + self.layers * layer + last)

    @property
    def table_bytes(self) -> int:
        """The size of the codon table."""
        return math.prod(table_shape(self))

    def to_dict(self) -> dict[str, Json]:
        """The six fields, ready for JSON."""
        return attrs.asdict(self)


def _sections(dimensions: Dimensions) -> tuple[Shapes, Shapes, Shapes]:
    """The controller's tensors in file order: before the layers, in each layer, after them."""
    v, d, _, ff, a, b = attrs.astuple(dimensions)
    first: Shapes = {"embed.weight": (v, d)}
    layer: Shapes = {
        "n1.weight": (d,),
        "n1.bias": (d,),
        "proj.weight": (4 * d, d),
        "o.weight": (d, d),
        "n2.weight": (d,),
        "n2.bias": (d,),
        "up.weight": (2 * ff, d),
        "down.weight": (d, ff),
        "decay": (d,),
    }
    last: Shapes = {
        "norm.weight": (d,),
        "norm.bias": (d,),
        "ra.weight": (a, d),
        "rb.weight": (b, d),
        "ca": (a, d),
        "cb": (b, d),
        "expand.weight": (2 * d, d),
        "contract.weight": (d, 2 * d),
        "codebook": (FRAMES, 256, NUMBERS_PER_CODON),
    }
    return first, layer, last


def tensor_shapes(dimensions: Dimensions) -> Shapes:
    """Every tensor of the controller, by its key in a checkpoint, in file order."""
    first, layer, last = _sections(dimensions)
    layers = {
        f"blocks.{index}.{key}": shape
        for index in range(dimensions.layers)
        for key, shape in layer.items()
    }
    return first | layers | last


def table_shape(dimensions: Dimensions) -> tuple[int, int]:
    return dimensions.keys_a * dimensions.keys_b, dimensions.width // NUMBERS_PER_CODON


def pack_header(dimensions: Dimensions) -> bytes:
    return HEADER.pack(MAGIC, *attrs.astuple(dimensions))


def parse_header(header: bytes, file_bytes: int, name: str) -> Dimensions:
    """The dimensions of a controller, once they account for every byte of the file."""
    check_family(header, name)
    if len(header) < HEADER.size:
        raise FormatError(f"{name} has {len(header)} bytes, too few for a DNA1 header")
    magic, *numbers = HEADER.unpack(header)
    if magic != MAGIC:
        raise FormatError(f"{name} is not a DNA1 controller: it starts with {short_repr(magic)}")
    try:
        dimensions = Dimensions(*numbers)
    except InputError as error:
        raise FormatError(f"{name} has a damaged header: {error}") from None
    check_size(name, file_bytes, dimensions.controller_bytes, dimensions)
    return dimensions


def check_family(start: bytes, name: str) -> None:
    if start.startswith(b"DCR2"):
        raise FormatError(
            f"{name} is a DCR2 controller, as MONKE's default 0.5B model has. That is another "
            "model family: dnaexport runs DNA-DiskChat, whose controllers start with DNA1"
        )


def check_size(name: str, found: int, wanted: int, dimensions: Dimensions) -> None:
    if found != wanted:
        raise FormatError(
            f"{name} has {found:,} bytes, but {dimensions} needs {wanted:,}: it was "
            f"{'cut short' if found < wanted else 'extended'}, or belongs to another model"
        )


def c_runtime_fault(dimensions: Dimensions) -> str | None:
    """Why the C runtime, which reads one whole page for each row, cannot read this table."""
    _, row_bytes = table_shape(dimensions)
    if PAGE_BYTES % row_bytes:
        return f"rows of {row_bytes} bytes would cross its 4 KiB pages; D / 4 must divide 4096"
    if dimensions.table_bytes % PAGE_BYTES:
        return (
            f"a table of {dimensions.table_bytes:,} bytes ends inside a 4 KiB page; "
            "A * B * D / 4 must be a multiple of 4096"
        )
    return None
