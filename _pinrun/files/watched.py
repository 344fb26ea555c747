"""One file, held to what it was when first seen: what was verified or recorded is what is used."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, NamedTuple, NoReturn, Self

from _pinrun.errors import FileAccessError, FormatError, PinrunError, VerificationError, file_access
from _pinrun.files.artifacts import MAX_DOCUMENT_BYTES, Artifact, Pin, open_regular, refuse_pointer


class _Stamp(NamedTuple):
    """`cp -p` and `rsync -t` put the time of writing back. Nothing puts `touched` back."""

    content: tuple[int, ...]
    touched: int

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        content = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
        return cls(content, status.st_ctime_ns)


class WatchedFile:
    """A regular file that must stay as it is now and, if it has a pin, be the pinned one.

    It is hashed at most once while it stays the same, and without a pin only on request.
    """

    def __init__(self, file: Path, pin: Pin | None = None) -> None:
        self.file = file
        self._absolute = file.absolute()  # the program may change its folder
        self._pin = pin
        self._sha256: str | None = None
        with open_regular(file) as handle:
            status = os.fstat(handle.fileno())
        self._stamp = _Stamp.of(status)
        self.size = status.st_size

    @property
    def sha256(self) -> str:
        """The digest of what the file held when it was first seen."""
        if self._sha256 is None:
            with self._open() as handle:
                found = hashlib.file_digest(handle, "sha256").hexdigest()
            self._sha256 = found
        return self._sha256

    def verify(self) -> None:
        """Refuse a file that is not the pinned one, or that has changed."""
        self.check()
        self._check_size()
        if self._pin is not None:
            self._check_digest(self.sha256)

    def check(self) -> None:
        """Refuse a file that has changed. Call it after the work, and before publishing that."""
        try:
            self._compare(self._absolute.stat())
        except OSError:
            self._refuse("was moved or deleted")

    def read(self, limit: int = MAX_DOCUMENT_BYTES) -> bytes:
        """The content of a small file: the very bytes that were hashed."""
        self._check_size()
        if self.size > limit:
            raise FormatError(f"{self.file} has {self.size:,} bytes; the limit is {limit:,}")
        with self._open() as handle:
            data = handle.read()
        self._sha256 = hashlib.sha256(data).hexdigest()
        self._check_digest(self._sha256)
        refuse_pointer(data, self.file)
        return data

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """A handle on the verified file, which must not change before the block ends."""
        with using([self]), self._open() as handle:
            yield handle

    def refuse_pointer(self) -> None:
        with open_regular(self._absolute) as handle, file_access("read", self.file):
            refuse_pointer(handle.read(64), self.file)

    @contextmanager
    def _open(self) -> Iterator[BufferedReader]:
        self.check()
        with open_regular(self._absolute) as handle, file_access("read", self.file):
            self._compare(os.fstat(handle.fileno()))
            yield handle
            self._compare(os.fstat(handle.fileno()))

    def _compare(self, status: os.stat_result) -> None:
        stamp = _Stamp.of(status)
        if stamp == self._stamp:
            return
        # A new mode or hard link touches a file too. Only a known digest can tell that apart.
        if stamp.content != self._stamp.content or not self._has_same_digest():
            self._refuse("changed")
        self._stamp = stamp

    def _has_same_digest(self) -> bool:
        return self._sha256 is not None and WatchedFile(self._absolute).sha256 == self._sha256

    def _check_size(self) -> None:
        if isinstance(self._pin, Artifact) and self.size != self._pin.bytes:
            self._differs(f"has {self.size:,} bytes, but {self._pin.bytes:,} are pinned")

    def _check_digest(self, found: str) -> None:
        pinned = self._pin.sha256 if isinstance(self._pin, Artifact) else self._pin
        if pinned not in (None, found):
            self._differs(f"has SHA-256 {found}, but {pinned} is pinned")

    def _differs(self, how: str) -> NoReturn:
        try:
            self.refuse_pointer()
        except FormatError as error:
            raise VerificationError(str(error)) from None
        raise VerificationError(f"{self.file} {how}")

    def _refuse(self, what: str) -> NoReturn:
        raise VerificationError(
            f"{self.file} {what} while it was in use; start again when nothing is writing it"
        ) from None


@contextmanager
def using(files: Iterable[WatchedFile]) -> Iterator[None]:
    """Around work that opens a model's files by name: verified before, and unchanged after."""
    files = list(files)
    with ThreadPoolExecutor(max_workers=4) as pool:
        raise_together([fault for fault in pool.map(_fault, files) if fault])
    try:
        yield
    except Exception:  # a change explains whatever else went wrong
        for file in files:
            file.check()
        raise
    for file in files:
        file.check()


def _fault(file: WatchedFile) -> PinrunError | None:
    try:
        file.verify()
        file.refuse_pointer()
    except (VerificationError, FileAccessError, FormatError) as error:
        return error
    return None


def raise_together(faults: list[PinrunError]) -> None:
    """Name every bad file in one error."""
    if faults:
        kinds = {type(fault) for fault in faults}
        kind = kinds.pop() if len(kinds) == 1 else VerificationError
        raise kind("; ".join(map(str, faults)))
