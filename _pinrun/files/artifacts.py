"""What pins a file, its size and SHA-256, and how any of a model's files is opened."""

import hashlib
import os
import re
import stat
from io import BufferedReader
from pathlib import Path
from typing import TypeAlias

import attrs

from _pinrun.checks import require_int, require_text, short_repr
from _pinrun.errors import (
    FileAccessError,
    FormatError,
    InputError,
    file_access,
)
from _pinrun.strict_json import Fields, Json

MAX_DOCUMENT_BYTES = 64 << 20


def require_digest(name: str, value: object) -> str:
    digest = require_text(name, value)
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise InputError(
            f"{name} must be 64 lower-case hexadecimal digits, not {short_repr(digest)}"
        )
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
            f"or empty, '.' or '..' part, not {short_repr(path)}"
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
        if not stat.S_ISREG(mode := file.stat().st_mode):
            kind = "a folder, " if stat.S_ISDIR(mode) else ""
            raise FileAccessError(f"cannot read {file}: it is {kind}not a regular file")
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


def file_digest(file: Path) -> str:
    with open_regular(file) as handle, file_access("read", file):
        return hashlib.file_digest(handle, "sha256").hexdigest()


def describe(root: Path, path: str) -> Artifact:
    """Pin a file as it is now, for a manifest or a catalog that is being written."""
    digest = file_digest(root / path)
    return Artifact(path, (root / path).stat().st_size, digest)
