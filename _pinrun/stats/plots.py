"""Drawing to a file without `pyplot`, whose backend and open figures belong to the caller."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from _pinrun.checks import StrPath, require_choice, require_path
from _pinrun.errors import file_access, needs_extra
from _pinrun.files.atomic import atomic_write

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def check_plot(path: StrPath) -> Path:
    """Refuse now, before a long run, a picture that could not be drawn after it."""
    file = require_path("the picture's path", path)
    require_choice("the picture's suffix", file.suffix.lower(), (".png", ".svg", ".pdf"))
    with file_access("write", file):
        file.parent.stat()
    with needs_extra("plot"):
        import matplotlib  # noqa: F401
    return file


@contextmanager
def canvas(path: StrPath, width: float, height: float) -> "Iterator[Figure]":
    """Yield a figure of this many inches, and save it in the format that the suffix names."""
    file = check_plot(path)
    from matplotlib.figure import Figure

    drawing = Figure(figsize=(width, height), layout="constrained")
    yield drawing
    for panel in drawing.axes:
        panel.spines[["top", "right"]].set_visible(False)
    with atomic_write(file) as handle:
        drawing.savefig(handle, format=file.suffix[1:].lower(), dpi=130)


@contextmanager
def figure(path: StrPath, panels: int = 1) -> "Iterator[list[Axes]]":
    """Yield panels side by side, and save them."""
    with canvas(path, 5.5 * panels, 5) as drawing:
        yield [drawing.add_subplot(1, panels, index + 1) for index in range(panels)]
