"""Where a release's files come from, and how far each can be trusted."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import MappingProxyType
from typing import Literal, Self, TypeAlias

import attrs

from _pinrun.checks import StrPath
from _pinrun.errors import MissingFileError, PinrunError, VerificationError
from _pinrun.files.artifacts import (
    Artifact,
    artifact_from,
    file_digest,
    read_document,
    read_verified,
    verified,
)
from _pinrun.strict_json import Fields, Json
from jevstyle._files.pins import PUBLISHED, Build

Trust: TypeAlias = Literal["digest", "revision", "manifest", "none"]

_MANIFEST = "manifest.json"


@attrs.frozen
class LoadReport:
    """The files that a model was loaded from, and what vouches for each.

    A file that is missing or fails its check stops the load, so none is listed here.

    Attributes:
        folder: The root of the release.
        revision: The commit that it was downloaded at; `None` for a local folder.
        trust: For each path under `folder`, one of: `"digest"`, its SHA-256 ships with pinrun;
            `"revision"`, it matches the manifest of the pinned commit; `"manifest"`, it matches
            the folder's own manifest, which shows damage but not forgery; `"none"`, not checked.

    Examples:
        >>> import jevstyle
        >>> report = jevstyle.load("demo").load_report
        >>> report.ok, report.trust["tokenizer.json"]
        (True, 'digest')
    """

    folder: Path
    revision: str | None
    trust: Mapping[str, Trust] = attrs.field(hash=False)

    @property
    def checked(self) -> int:
        """The number of files whose size and digest were checked."""
        return sum(kind != "none" for kind in self.trust.values())

    @property
    def ok(self) -> bool:
        """Whether every file was checked."""
        return 0 < self.checked == len(self.trust)

    def to_dict(self) -> dict[str, Json]:
        """The report, ready for JSON."""
        return {
            "ok": self.ok,
            "checked": self.checked,
            "folder": str(self.folder),
            "revision": self.revision,
            "trust": dict(self.trust),
        }


class Source:
    """The files under one root, each asked for by name. Nothing is ever found by listing a folder.

    It is path-like, so that `load` can hand it to the public constructors as their `model_dir`.
    """

    def __init__(
        self,
        root: Path,
        *,
        verify: bool,
        pins: Sequence[Artifact] = (),
        revision: str | None = None,
        fetch: Callable[[str], object] | None = None,
    ) -> None:
        self.root = root
        self._verify = verify
        self._pins = {artifact.path: artifact for artifact in pins}
        self._revision = revision
        self._fetch = fetch
        self._trust: dict[str, Trust] = {}
        self._digests: dict[str, str] = {}
        self._manifest = self._read_manifest() if verify else Fields({}, _MANIFEST)

    @classmethod
    def demo(cls) -> Self:
        from jevstyle._files.demo_pins import ARTIFACTS

        return cls(Path(__file__).parents[1] / "_demo", verify=True, pins=ARTIFACTS)

    @classmethod
    def download(cls, build: Build, cache_dir: StrPath | None, offline: bool) -> Self:
        def fetch(path: str) -> Path:
            return build.repository.fetch([path], cache_dir=cache_dir, offline=offline)

        revision = build.repository.revision
        root = fetch(_MANIFEST)
        return cls(root, verify=True, pins=build.artifacts, revision=revision, fetch=fetch)

    def __fspath__(self) -> str:
        return str(self.root)

    def has(self, path: str) -> bool:
        """Whether the release has this file. When verifying, a file added later does not count."""
        if self._verify:
            return path in self._pins or self._manifest.has(path)
        return (self.root / path).exists()

    def read(self, path: str) -> bytes:
        """The bytes of a small file: when verifying, the very bytes that were hashed."""
        pin, file = self._admit(path), self.root / path
        data = read_verified(file, pin) if pin else read_document(file)
        self._digests.setdefault(path, hashlib.sha256(data).hexdigest())
        return data

    def fields(self, path: str) -> Fields:
        return Fields.parse(self.read(path), str(self.root / path))

    @contextmanager
    def opening(self, paths: Sequence[str]) -> Iterator[None]:
        """Around a loader that opens these large files by name."""
        pins = [pin for path in paths if (pin := self._admit(path))]
        with verified(self.root, pins):
            yield

    def digest(self, path: str) -> str:
        """A file's SHA-256. A large file that has no pin is hashed now."""
        if path not in self._digests:
            pin = self._admit(path)
            self._digests[path] = pin.sha256 if pin else file_digest(self.root / path)
        return self._digests[path]

    def report(self) -> LoadReport:
        return LoadReport(self.root, self._revision, MappingProxyType(dict(self._trust)))

    def _admit(self, path: str) -> Artifact | None:
        """Make sure that a file is here, record the trust in it, and return its pin."""
        pin = self._pins.get(path)
        self._trust[path] = "digest" if pin else "none"
        if pin is None and self._manifest.has(path):
            pin = artifact_from(self._manifest.child(path), path)
            listed: Trust = "revision" if self._revision else "manifest"
            self._trust[path] = "digest" if pin in PUBLISHED else listed
        if pin and self._fetch:
            self._fetch(path)
        if not (self.root / path).exists():
            raise MissingFileError(f"{self.root / path} is missing; {self._how_to_get(path)}")
        if self._verify and pin is None:
            raise VerificationError(f"{self.root / path} is not listed in {_MANIFEST}")
        return pin

    def _read_manifest(self) -> Fields:
        """Its entries are checked as they are used: one published manifest has a stray entry."""
        file = self.root / _MANIFEST
        if not file.exists():
            raise MissingFileError(
                f"{file} is missing, so nothing can be verified; {self._how_to_get(_MANIFEST)}, or "
                "load the folder unverified, with a constructor or --model-dir"
            )
        manifest = Fields.parse(read_document(file), str(file))
        manifest.choice("format", "jev-style-manifest-v1")
        return manifest.child("files")

    def _how_to_get(self, path: str) -> str:
        repository = "REPOSITORY"
        for name in (_MANIFEST, "release_config.json"):
            with suppress(PinrunError):
                found = Fields.parse(read_document(self.root / name), name).text("repo")
                if re.fullmatch(r"\w[\w.-]*/[\w.-]+", found):
                    repository = found
        return f'fetch it with `hf download {repository} {path} --local-dir "{self.root}"`'
