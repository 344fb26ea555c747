"""Text from a file or standard input, whatever encoding and line ends it was saved with."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import attrs

from _pinrun.checks import StrPath, require_path, warn
from _pinrun.errors import InputError, file_access
from _pinrun.files.artifacts import refuse_pointer
from _pinrun.rows.sources import Watch

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_ROW_CHARACTERS = 8 << 20

_BINARY_FORMATS = {
    b"PK\x03": "an Excel or zip file; save it as CSV",
    b"\xd0\xcf\x11": "an old Excel file; save it as CSV",
    b"\x28\xb5\x2f": "compressed with Zstandard; unpack it, or use gzip",
    b"\xfd7z": "compressed with xz; unpack it, or use gzip",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_DECODED = re.compile("[^\0-\x7f\udc80-\udcff]")
# Western text has an accent here and there; Cyrillic, Greek or Asian code pages have runs.
_NOT_WESTERN = re.compile("[\udc80-\udcff]{4}")


@attrs.frozen
class Line:
    """A line, or a piece of one that is longer than a row may be.

    In `text` every line end reads as `\\n`; `end` is the one that the file has.
    """

    number: int
    text: str
    fault: str | None = None
    end: str = "\n"

    @property
    def is_cut(self) -> bool:
        return len(self.text) > MAX_ROW_CHARACTERS and not self.text.endswith("\n")


def source_name(source: StrPath) -> str:
    return "standard input" if source == "-" else str(require_path("the input", source))


def read_lines(source: StrPath) -> Iterator[str]:
    """Each line with its end, for formats in which one bad line spoils what follows."""
    for line in whole_lines(scan(source)):
        if line.fault:
            raise InputError(f"{source_name(source)}, line {line.number}: {line.fault}")
        yield line.text


def too_long() -> str:
    return f"it is longer than the limit of {MAX_ROW_CHARACTERS:,} characters"


def whole_lines(pieces: Iterator[Line]) -> Iterator[Line]:
    """Replace the pieces of an over-long line with one fault, without ever holding them all."""
    skipped = 0
    for piece in pieces:
        if piece.is_cut and piece.number != skipped:
            skipped = piece.number
            yield Line(piece.number, piece.text[:1], too_long())
        elif piece.number != skipped:
            yield piece


def scan(source: StrPath) -> Iterator[Line]:
    """Stream a file, or standard input for `-`, without waiting for more than the next line."""
    name = source_name(source)
    number = 1
    with file_access("read", name), _open_text(source, name) as text:
        repair = _LegacyText(name, is_utf8=text.encoding == "utf-8-sig")
        try:
            while piece := text.readline(MAX_ROW_CHARACTERS + 1):
                body = piece.rstrip("\r\n")
                end = piece[len(body) :]
                # Joined files have byte-order marks inside.
                line = Line(number, body.lstrip("\ufeff") + (end and "\n"), end=end)
                if number == 1:
                    _refuse_other_formats(piece, name)
                if "\0" in piece:
                    line = attrs.evolve(line, fault="it has a NUL byte, so it is not text")
                elif text.errors == "surrogateescape" and not piece.isascii():
                    line = repair(line)
                yield line
                number += bool(end)
        except UnicodeError:
            raise InputError(f"{name} is not valid {text.encoding} after line {number}") from None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise InputError(f"{name} is a damaged gzip file, from line {number} on") from None


def _refuse_other_formats(first_line: str, name: str) -> None:
    refuse_pointer(first_line[:64].encode(errors="replace"), name)
    if re.match(r"BZh\d1AY&SY", first_line):
        raise InputError(f"{name} is compressed with bzip2; unpack it, or use gzip")
    if first_line.startswith("SQLite format 3\0"):
        raise InputError(f"{name} is an SQLite database; export a table of it as CSV")
    if first_line.startswith(("PAR1\x15", "ARROW1\0", "\udcff" * 4)):
        raise InputError(f"{name} is Parquet or Arrow, which is read only as a plain file of rows")


class _LegacyText:
    """Reads a line that is not UTF-8 as Windows-1252, unless the file shows that it is not that."""

    def __init__(self, name: str, *, is_utf8: bool) -> None:
        self._name = name
        self._is_utf8 = is_utf8
        self._warned = False

    def __call__(self, line: Line) -> Line:
        stray = _UNDECODED.search(line.text)
        if stray is None:
            self._is_utf8 = True
            return line
        byte = f"byte 0x{ord(stray[0]) - 0xDC00:02X}"
        raw = line.text.encode(errors="surrogateescape")
        text = raw.decode("cp1252", errors="replace")
        saved, line = line.text, attrs.evolve(line, text=text)
        if self._is_utf8 or _DECODED.search(saved):
            return attrs.evolve(line, fault=f"{byte} is not UTF-8, though the text around it is")
        if _NOT_WESTERN.search(saved) or "\ufffd" in text:
            return attrs.evolve(line, fault=f"{byte} is of an unknown encoding; save it as UTF-8")
        if not self._warned:
            self._warned = True
            warn(f"{self._name}, line {line.number}: not UTF-8, so read as Windows-1252")
        return line


@contextmanager
def _open_text(source: StrPath, name: str) -> Iterator[io.TextIOWrapper]:
    watch = Watch([source])
    with ExitStack() as stack:
        if source != "-":
            stream: object = stack.enter_context(require_path("the input", source).open("rb"))
        else:
            stream = getattr(sys.stdin, "buffer", None)
        if not isinstance(stream, io.BufferedIOBase):
            raise InputError(f"{name} is closed")
        peeked = _Peeked(stream, watch)
        if peeked.head.startswith(b"\x1f\x8b"):
            try:
                peeked = _Peeked(
                    stack.enter_context(gzip.GzipFile(fileobj=peeked, mode="rb")), watch
                )
            except (EOFError, zlib.error, gzip.BadGzipFile):
                raise InputError(f"{name} is a damaged gzip file") from None
        if kind := _BINARY_FORMATS.get(peeked.head[:3]):
            raise InputError(f"{name} is {kind}")
        encoding = _encoding(peeked.head)
        errors = "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
        yield stack.enter_context(
            io.TextIOWrapper(io.BufferedReader(peeked), encoding, errors, newline="")
        )


def _encoding(head: bytes) -> str:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if head.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    # Every format that we read starts with an ASCII character, which UTF-16 pads with a zero.
    if head[:2].count(0) == 1:
        return "utf-16-be" if head[0] == 0 else "utf-16-le"
    return "utf-8"


class _Peeked(io.RawIOBase):
    """A stream whose first bytes can be looked at, even if it is a pipe."""

    def __init__(self, stream: io.BufferedIOBase, watch: Watch) -> None:
        self._stream = stream
        self._watch = watch
        self.head = stream.read(3)  # no more, or a pipe that sent only "{}\n" would wait
        if b"\0" in self.head:
            self.head += stream.read(1)
        self._unread = self.head

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        view = memoryview(buffer)
        data = self._unread[: len(view)] or self._stream.read1(len(view))
        self._watch.check()
        self._unread = self._unread[len(data) :]
        view[: len(data)] = data
        return len(data)
