"""One file, held to what it was when first seen: what was verified or recorded is what is used."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from threading import Thread
from typing import BinaryIO, NamedTuple, NoReturn, Self

from _pinrun.errors import FileAccessError, FormatError, PinrunError, VerificationError, file_access
from _pinrun.files.artifacts import MAX_DOCUMENT_BYTES, Artifact, Pin, open_regular, refuse_pointer


class _Stamp(NamedTuple):
    """`cp -p` and `rsync -t` put the time of writing back. Nothing puts `touched` back.

    It is that of an open file: on Windows, a path's `st_ctime` is when it was created.
    """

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
        with suppress(OSError):  # a cheaper look first, since this is called for every row
            if os.name != "nt" and _Stamp.of(self._absolute.stat()) == self._stamp:
                return
        with self._open():
            pass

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
        try:
            handle = open_regular(self._absolute)
        except FileNotFoundError:
            self._refuse("was moved or deleted")
        with handle, file_access("read", self.file):
            self._compare(handle)
            yield handle
            self._compare(handle)

    def _compare(self, handle: BinaryIO) -> None:
        stamp = _Stamp.of(os.fstat(handle.fileno()))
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
def using(files: Iterable[WatchedFile], *, overlap: bool = False) -> Iterator[None]:
    """Around work that opens a model's files by name: verified before, and unchanged after.

    With `overlap`, they are hashed while the block runs, and verified before it is left. That is
    for a block that only reads data, and whose results nothing uses until then.
    """
    files = list(files)
    # Daemons, so that Ctrl-C need not wait for gigabytes to be hashed.
    hashers = [Thread(target=_hash_ahead, args=[file], daemon=True) for file in files]
    for hasher in hashers:
        hasher.start()

    def verify() -> None:
        for hasher in hashers:
            hasher.join()
        raise_together([fault for file in files if (fault := _fault(file))])

    if not overlap:
        verify()
    try:
        yield
    except Exception:  # a wrong or changed file explains whatever else went wrong
        verify()
        raise
    verify()


def _hash_ahead(file: WatchedFile) -> None:
    with suppress(PinrunError):  # `_fault` meets it again, and reports it
        file.verify()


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
