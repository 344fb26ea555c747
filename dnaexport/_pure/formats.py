"""The DNA1 and DCR2 formats, described once for the writer, the reader and the checks.

They share the header, the layers and the router. A row of DNA1's table is codons, which its
controller decodes; a row of DCR2's is int8, with one scale for the whole table.
"""

import math
import struct
from contextlib import suppress
from typing import Literal, TypeAlias, get_args

import attrs
import numpy as np

from _pinrun.checks import require_choice, require_int, short_repr
from _pinrun.errors import FormatError, InputError
from _pinrun.strict_json import Json

Shapes: TypeAlias = dict[str, tuple[int, ...]]
Format: TypeAlias = Literal["DNA1", "DCR2"]

HEADER = struct.Struct("<4s6i")
FLOAT = "<f4"
FLOAT_BYTES = 4
PAGE_BYTES = 4096
NUMBERS_PER_CODON = 4
FRAMES = 4
END_TOKEN = 2

_LETTERS = ("V", "D", "L", "FF", "A", "B")
_SMALLEST = (END_TOKEN + 1, NUMBERS_PER_CODON, 1, 1, 2, 2)
_FLOAT32 = np.finfo(np.float32)


@attrs.frozen
class Dimensions:
    """A controller's header, which fixes the size of the controller and of the table.

    Attributes:
        vocabulary: `V`, the number of tokens.
        width: `D`, the size of a layer's input and of its state; a multiple of 4.
        layers: `L`.
        feed_forward: `FF`, the inner size of a layer's feed-forward part.
        keys_a: `A`, the number of first half-keys of the memory.
        keys_b: `B`, the number of second half-keys. The table has `A * B` rows.
        format: `"DNA1"` or `"DCR2"`. Equality, `str` and `to_dict` are of the six numbers alone.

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
    format: Format = attrs.field(default="DNA1", kw_only=True, eq=False)

    def __attrs_post_init__(self) -> None:
        for name, letter, smallest in zip(self.to_dict(), _LETTERS, _SMALLEST, strict=True):
            size = require_int(letter, getattr(self, name), minimum=smallest, maximum=2**31 - 1)
            object.__setattr__(self, name, size)  # NumPy's integers would overflow in the sums
        require_choice("format", self.format, get_args(Format))
        if self.width % NUMBERS_PER_CODON:
            raise InputError(f"D must be a multiple of {NUMBERS_PER_CODON}, not {self.width}")

    def __str__(self) -> str:
        pairs = zip(_LETTERS, header_numbers(self), strict=True)
        return " ".join(f"{letter}={value}" for letter, value in pairs)

    @property
    def controller_bytes(self) -> int:
        """The size of the controller file."""
        # By arithmetic, since a damaged header may claim two billion layers.
        first, layer, last = (sum(map(math.prod, part.values())) for part in _sections(self))
        return HEADER.size + FLOAT_BYTES * (first + self.layers * layer + last)

    @property
    def table_bytes(self) -> int:
        """The size of the table."""
        return math.prod(table_shape(self))

    def to_dict(self) -> dict[str, Json]:
        """The six numbers, ready for JSON."""
        return attrs.asdict(self, filter=attrs.filters.exclude("format"))


def header_numbers(dimensions: Dimensions) -> tuple[int, ...]:
    return attrs.astuple(dimensions, filter=attrs.filters.exclude("format"))


def _sections(dimensions: Dimensions) -> tuple[Shapes, Shapes, Shapes]:
    """The controller's tensors in file order: before the layers, in each layer, after them."""
    v, d, _, ff, a, b = header_numbers(dimensions)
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
    }
    codon_decoder: Shapes = {
        "expand.weight": (2 * d, d),
        "contract.weight": (d, 2 * d),
        "codebook": (FRAMES, 256, NUMBERS_PER_CODON),
    }
    return first, layer, last | codon_decoder if dimensions.format == "DNA1" else last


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
    """The number of rows, and the bytes in each."""
    numbers_per_byte = NUMBERS_PER_CODON if dimensions.format == "DNA1" else 1
    return dimensions.keys_a * dimensions.keys_b, dimensions.width // numbers_per_byte


def pack_header(dimensions: Dimensions) -> bytes:
    return HEADER.pack(dimensions.format.encode(), *header_numbers(dimensions))


def parse_header(header: bytes, file_bytes: int, name: str) -> Dimensions:
    """The dimensions of a controller, once they account for every byte of the file."""
    if len(header) < HEADER.size:
        raise FormatError(f"{name} has {len(header)} bytes, too few for a controller's header")
    magic, *numbers = HEADER.unpack(header)
    if (found := magic.decode("latin-1")) not in get_args(Format):
        raise FormatError(
            f"{name} is not a DNA1 controller, nor a DCR2 one: it starts with {short_repr(magic)}"
        )
    try:
        dimensions = Dimensions(*numbers, format=found)
    except InputError as error:
        raise FormatError(f"{name} has a damaged header: {error}") from None
    check_size(name, file_bytes, dimensions.controller_bytes, dimensions)
    return dimensions


def parse_scale(text: str, name: str) -> float:
    """What a DCR2 table's int8 values are multiplied by."""
    with suppress(ValueError):
        if float(_FLOAT32.tiny) <= (scale := float(text)) <= float(_FLOAT32.max):
            return scale
    raise FormatError(f"{name} must be one positive number, such as 0.0173, not {short_repr(text)}")


def check_size(name: str, found: int, wanted: int, dimensions: Dimensions) -> None:
    if found != wanted:
        raise FormatError(
            f"{name} has {found:,} bytes, but {dimensions.format} with {dimensions} needs "
            f"{wanted:,}: it was {'cut short' if found < wanted else 'extended'}, or belongs to "
            "another model"
        )


def c_runtime_fault(dimensions: Dimensions) -> str | None:
    """Why the C runtime, which reads one whole page for each row, cannot read this table."""
    _, row_bytes = table_shape(dimensions)
    row = "D / 4" if dimensions.format == "DNA1" else "D"
    if PAGE_BYTES % row_bytes:
        return f"rows of {row_bytes} bytes would cross its 4 KiB pages; {row} must divide 4096"
    if dimensions.table_bytes % PAGE_BYTES:
        return (
            f"a table of {dimensions.table_bytes:,} bytes ends inside a 4 KiB page; "
            f"A * B * {row} must be a multiple of 4096"
        )
    return None
