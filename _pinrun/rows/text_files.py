"""Lines of a text file or of standard input, plain or gzip. No encoding is ever guessed."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import webencodings

from _pinrun.checks import StrPath, require_path, require_text, short_repr
from _pinrun.errors import InputError, file_access
from _pinrun.files.artifacts import refuse_pointer
from _pinrun.rows.sources import Watch

MAX_ROW_CHARACTERS = 8 << 20

_HOW_TO_DECODE = (
    "save the file as UTF-8, or name its encoding, as in --encoding cp1252 or encoding='cp1252'"
)
_OTHER_FORMATS = {
    (b"PK\x03\x04",): "a workbook or a zip file; a workbook is read only as a table, by its path",
    (b"\xd0\xcf\x11",): "an old or password-protected Excel file; save it as .xlsx or CSV",
    (b"\x28\xb5\x2f", b"\xfd7z", b"BZh91AY"): "compressed with zstd, xz or bzip2; use gzip",
    (b"SQLite format 3\0",): "an SQLite database; export a table of it as CSV",
    (b"PAR1\x15", b"ARROW1\0", b"\xff" * 4): "Parquet or Arrow, which is read only as a plain file",
}
_UNDECODED = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of a stray byte


class Line(NamedTuple):
    """A line with its own line end, and what is wrong with it."""

    number: int
    text: str
    fault: str | None = None
    is_undecodable: bool = False


class TextFile:
    """An open file. Iterating never waits for more than the next line.

    Attributes:
        encoding: That of its byte-order mark; without one, what the caller named, or UTF-8.
    """

    def __init__(self, stream: Any, name: str, encoding: str, watch: Watch) -> None:
        head = stream.peek(64)[:64]
        refuse_pointer(head, name)
        for marks, kind in _OTHER_FORMATS.items():
            if head.startswith(marks):
                raise InputError(f"{name} is {kind}")
        unmarked = webencodings.Encoding(encoding, codecs.lookup(encoding))
        found = webencodings.decode(head, unmarked)[1]
        self.name = name
        self.encoding: str = found.codec_info.name
        self.has_mark = found is not unmarked
        self.number = 0
        self.text = io.TextIOWrapper(stream, self.encoding, "surrogateescape", newline="")
        self._watch = watch

    def __iter__(self) -> Iterator[Line]:
        while piece := self.text.readline(MAX_ROW_CHARACTERS + 1):
            self._watch.check()
            self.number += 1
            yield self._checked(piece)
            while len(piece) > MAX_ROW_CHARACTERS and piece[-1] not in "\r\n":
                piece = self.text.readline(MAX_ROW_CHARACTERS + 1)  # skipped, and never held whole
        self._watch.check()

    def rest(self, limit: int) -> str:
        """Up to `limit` characters of what has not been read."""
        text = self.text.read(limit)
        self._watch.check()
        return text

    def undecodable(self, text: str) -> str | None:
        if text.isascii() or not (stray := _UNDECODED.search(text)):
            return None
        return f"byte 0x{ord(stray[0]) - 0xDC00:02X} is not {self.encoding}; {_HOW_TO_DECODE}"

    def _checked(self, piece: str) -> Line:
        text = piece.lstrip("\ufeff")  # joined files have byte-order marks inside
        if "\0" in text and self.number == 1:
            raise InputError(f"{self.name}, line 1: it has a NUL byte; {_HOW_TO_DECODE}")
        if fault := self.undecodable(text):
            return Line(self.number, text, fault, is_undecodable=True)
        if len(piece) > MAX_ROW_CHARACTERS:
            fault = f"it is longer than the limit of {MAX_ROW_CHARACTERS:,} characters"
        elif "\0" in text:
            fault = "it has a NUL byte, so it is not text"
        return Line(self.number, text, fault)


def source_name(source: StrPath) -> str:
    return "standard input" if source == "-" else str(require_path("the input", source))


def require_encoding(encoding: object) -> str:
    name = "utf-8" if encoding is None else require_text("encoding", encoding)
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise InputError(
            f"encoding must be one that Python knows, such as 'cp1252', not {short_repr(name)}"
        ) from None
    return name


@contextmanager
def open_text(source: StrPath, encoding: str | None = None) -> Iterator[TextFile]:
    """A file, or standard input for `-`."""
    name, encoding, watch = source_name(source), require_encoding(encoding), Watch([source])
    file = None
    with file_access("read", name), ExitStack() as stack:
        stream: Any = getattr(sys.stdin, "buffer", None)
        if source != "-":
            stream = stack.enter_context(require_path("the input", source).open("rb"))
        elif not isinstance(stream, io.BufferedIOBase) or stream.closed:
            raise InputError(f"{name} is closed")
        elif not hasattr(stream, "peek"):
            stream = io.BufferedReader(stream)
        try:
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream, mode="rb"))
            file = TextFile(stream, name, encoding, watch)
            stack.callback(file.text.detach)  # or it would close standard input
            yield file
        except UnicodeError:
            place = f"{file.encoding} after line {file.number}" if file else encoding
            raise InputError(f"{name} is not valid {place}; {_HOW_TO_DECODE}") from None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            place = f", after line {file.number}" if file else ""
            raise InputError(f"{name} is a damaged gzip file{place}") from None


def numbered_lines(source: StrPath, encoding: str | None = None) -> Iterator[Line]:
    """Each line, good or bad."""
    with open_text(source, encoding) as file:
        yield from file


def read_lines(source: StrPath, encoding: str | None = None) -> Iterator[str]:
    """Each line, ending in `\\n`, for formats in which one bad line spoils what follows."""
    for line in numbered_lines(source, encoding):
        if line.fault:
            raise InputError(f"{source_name(source)}, line {line.number}: {line.fault}")
        yield line.text.rstrip("\r\n") + "\n"
