"""Files pinned by size and SHA-256, and the ways to read one only once it has been verified."""

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, TypeAlias

import attrs

from _pinrun.checks import brief, require_int, require_text
from _pinrun.errors import (
    FileAccessError,
    FormatError,
    InputError,
    PinrunError,
    VerificationError,
    file_access,
)
from _pinrun.strict_json import Fields, Json

MAX_DOCUMENT_BYTES = 64 << 20

_CHUNK = 1 << 20


def require_digest(name: str, value: object) -> str:
    digest = require_text(name, value)
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise InputError(f"{name} must be 64 lower-case hexadecimal digits, not {brief(digest)}")
    return digest


def require_relative_path(name: str, value: object) -> str:
    """A path that stays under its root on every system.

    The rule is about the text alone. Resolving links would refuse a healthy Hugging Face cache,
    whose files all point outside their snapshot; size and digest judge what a link leads to.
    """
    path = require_text(name, value)
    if re.search(r"[\\:\0]", path) or not {"", ".", ".."}.isdisjoint(path.split("/")):
        raise InputError(
            f"{name} must be a relative path separated by '/', with no backslash, colon, "
            f"or empty, '.' or '..' part, not {brief(path)}"
        )
    return path


@attrs.frozen
class Artifact:
    """One file, pinned by its size and digest.

    Attributes:
        path: Where the file lies under the root of its release, separated by `/`.
        bytes: Its size.
        sha256: Its SHA-256, as 64 lower-case hexadecimal digits.
    """

    path: str
    bytes: int
    sha256: str

    def __attrs_post_init__(self) -> None:
        require_relative_path("an artifact's path", self.path)
        require_int(f"the size of {self.path}", self.bytes)
        require_digest(f"the digest of {self.path}", self.sha256)

    def to_dict(self) -> dict[str, Json]:
        """The three fields, ready for JSON."""
        return {"path": self.path, "bytes": self.bytes, "sha256": self.sha256}


Pin: TypeAlias = Artifact | str  # the string is a SHA-256, where no size is known


def artifact_from(fields: Fields, path: str | None = None) -> Artifact:
    """The artifact of a catalog or manifest entry; pass `path` where it is the entry's key."""
    try:
        path = fields.text("path") if path is None else path
        return Artifact(path, fields.integer("bytes"), fields.text("sha256"))
    except InputError as error:
        raise FormatError(f"{fields.where}: {error}") from None


def open_regular(file: Path) -> BufferedReader:
    """Open for reading, following links. A pipe or a device could block or never end."""
    with file_access("read", file):
        if not stat.S_ISREG(file.stat().st_mode):
            raise FileAccessError(f"cannot read {file}: it is not a regular file")
        return file.open("rb")


def read_document(file: Path, limit: int = MAX_DOCUMENT_BYTES) -> bytes:
    """The bytes of a small file that has no pin, such as a manifest."""
    with open_regular(file) as handle, file_access("read", file):
        if (size := os.fstat(handle.fileno()).st_size) > limit:
            raise FormatError(f"{file} has {size:,} bytes; the limit is {limit:,}")
        data = handle.read()
    refuse_pointer(data, file)
    return data


def refuse_pointer(start: bytes, name: Path | str) -> None:
    """Without Git LFS, a clone has a short note in the place of each large file."""
    if start.startswith(b"version https://git-lfs.github.com/spec/"):
        raise FormatError(
            f"{name} is a Git LFS pointer, not the file that it stands for; "
            "run `git lfs pull` in its repository, or download the file itself"
        )


def _digest(handle: BinaryIO) -> str:
    digest = hashlib.sha256()
    while chunk := handle.read(_CHUNK):
        digest.update(chunk)
    return digest.hexdigest()


def file_digest(file: Path) -> str:
    with open_regular(file) as handle, file_access("read", file):
        return _digest(handle)


def describe(root: Path, path: str) -> Artifact:
    """Pin a file as it is now."""
    digest = file_digest(root / path)
    return Artifact(path, (root / path).stat().st_size, digest)


def _check_size(file: Path, artifact: Artifact, size: int) -> None:
    if size != artifact.bytes:
        raise VerificationError(f"{file} has {size:,} bytes, but {artifact.bytes:,} are pinned")


def _check_digest(file: Path | str, pinned: str, found: str) -> None:
    if found != pinned:
        raise VerificationError(f"{file} has SHA-256 {found}, but {pinned} is pinned")


def check_digest(file: Path | str, data: bytes, pinned: str) -> None:
    """For a small file that is known by its digest alone."""
    _check_digest(file, pinned, hashlib.sha256(data).hexdigest())


def read_verified(file: Path, artifact: Artifact) -> bytes:
    """The bytes of a small pinned file: the very bytes that were hashed."""
    with open_regular(file) as handle, file_access("read", file):
        _check_size(file, artifact, os.fstat(handle.fileno()).st_size)
        data = handle.read()
    check_digest(file, data, artifact.sha256)
    return data


@contextmanager
def open_verified(file: Path, artifact: Artifact) -> Iterator[BinaryIO]:
    """Hash a file and yield the same handle, rewound, so that no other file can take its name."""
    with open_regular(file) as handle:
        with file_access("read", file):
            _check_size(file, artifact, os.fstat(handle.fileno()).st_size)
            _check_digest(file, artifact.sha256, _digest(handle))
            handle.seek(0)
        yield handle


def verify_all(root: Path, artifacts: Iterable[Artifact]) -> None:
    """Hash the files side by side, and name every one that is missing or changed in one error."""

    def fault(artifact: Artifact) -> PinrunError | None:
        try:
            with open_verified(root / artifact.path, artifact):
                return None
        except (VerificationError, FileAccessError) as error:
            return error

    with ThreadPoolExecutor(max_workers=4) as pool:
        faults = [error for error in pool.map(fault, artifacts) if error is not None]
    if faults:
        kinds = {type(error) for error in faults}
        kind = kinds.pop() if len(kinds) == 1 else VerificationError
        raise kind("; ".join(map(str, faults)))


def _identity(file: Path) -> tuple[int, ...] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def verified(root: Path, artifacts: Iterable[Artifact]) -> Iterator[None]:
    """Verify files for a loader that opens them by name; fail if one changes while it reads."""
    artifacts = list(artifacts)
    before = {root / item.path: _identity(root / item.path) for item in artifacts}
    verify_all(root, artifacts)
    yield
    for file, identity in before.items():
        if _identity(file) != identity:
            raise VerificationError(f"{file} changed while it was being loaded")
