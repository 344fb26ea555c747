"""Setting users' text in the reports that are printed."""

from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]], *, left: Sequence[int] = (0,)) -> list[str]:
    """The lines of an indented table, whose columns are set to the right unless in `left`."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    justify = [str.ljust if index in left else str.rjust for index in range(len(widths))]
    cells = (zip(justify, row, widths, strict=True) for row in rows)
    return ["  " + "  ".join(pad(cell, n) for pad, cell, n in row).rstrip() for row in cells]


def one_line(text: str, length: int = 48) -> str:
    """On one line, and with nothing that a terminal would act on."""
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return text if len(text) <= length else f"{text[: length - 3]}..."
