"""A release's files, pinned by the digests that ship with pinrun and by its `manifest.json`."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self, cast

from _pinrun.errors import FormatError, MissingFileError, PinrunError, VerificationError
from _pinrun.files.artifacts import Artifact, artifact_from, read_document, require_digest
from _pinrun.files.hub import Download
from _pinrun.files.pinned import Origin, PinnedFiles
from _pinrun.files.watched import WatchedFile
from _pinrun.strict_json import Fields, Json
from jevstyle._files.pins import PUBLISHED
from jevstyle._files.report import LoadReport, Trust

MANIFEST = "manifest.json"


class ReleaseFiles(PinnedFiles):
    """Pinned files that know what vouches for each, and how to get one that is missing."""

    def __init__(self, origin: Origin, *, strict: bool) -> None:
        super().__init__(origin, strict=strict)
        self._trust: dict[str, Trust] = {}
        self._malformed: dict[str, str] = {}

    @classmethod
    def verified(
        cls, origin: Origin, shipped: Sequence[Artifact] = (), manifest_sha256: str | None = None
    ) -> Self:
        """The manifest vouches only for files whose digests are not among those `shipped`."""
        files = cls(origin, strict=True)
        files._vouch(shipped, "digest")
        listed = files._well_formed(_read_manifest(origin, shipped, manifest_sha256))
        files._vouch([pin for pin in listed if manifest_sha256 or pin in PUBLISHED], "digest")
        files._vouch(listed, "revision" if isinstance(origin, Download) else "manifest")
        return files

    def report(self) -> LoadReport:
        trust = {path: self._trust.get(path, "none") for path in self.used}
        return LoadReport(self.root, self.revision, trust)

    def has(self, path: str) -> bool:
        return super().has(path) or path in self._malformed

    def watch(self, path: str) -> WatchedFile:
        if self.strict and not self.is_pinned(path):
            if path in self._malformed:
                raise FormatError(self._malformed[path])
            if (self.root / path).exists():
                raise VerificationError(f"{self.root / path} is not listed in {MANIFEST}")
        try:
            return super().watch(path)
        except (MissingFileError, VerificationError) as error:
            raise self._missing(path, error) from None

    def description(self) -> dict[str, Json]:
        return super().description() | {"trust": dict(self._trust)}

    def __setstate__(self, description: Mapping[str, Json]) -> None:
        super().__setstate__(description)
        self._trust = dict(cast("Mapping[str, Trust]", description["trust"]))
        self._malformed = {}

    def _vouch(self, pins: Sequence[Artifact], trust: Trust) -> None:
        self.pin(pins)
        self._trust = {pin.path: trust for pin in pins} | self._trust

    def _well_formed(self, entries: Fields) -> list[Artifact]:
        """A bad entry counts only if its file is needed: one published manifest has a stray one."""
        pins = []
        for path in filter(entries.has, entries.raw):
            try:
                pins.append(artifact_from(entries.child(path), path))
            except FormatError as error:
                self._malformed[path] = str(error)
        return pins

    def _missing(self, path: str, error: PinrunError) -> MissingFileError:
        if isinstance(self.origin, Download) and isinstance(error, MissingFileError):
            return MissingFileError(f"{error}, or the whole release with `jevstyle download`")
        command = f'hf download {self._repository()} {path} --local-dir "{self.root}"'
        message = f"{self.root / path} is missing; fetch it with `{command}`"
        if path == MANIFEST:
            message += ", or load the folder unverified, with a constructor or --model-dir"
        return MissingFileError(message)

    def _repository(self) -> str:
        """For a message only, so it is not verified."""
        for name in ("release_config.json", MANIFEST):
            with suppress(PinrunError):
                found = Fields.parse(read_document(self.root / name), name).text("repo")
                if re.fullmatch(r"\w[\w.-]*/[\w.-]+", found):
                    return found
        return "REPOSITORY"


def _read_manifest(origin: Origin, shipped: Sequence[Artifact], sha256: str | None) -> Fields:
    files = ReleaseFiles(origin, strict=False)
    if sha256 is not None:
        files.pin({MANIFEST: require_digest("manifest_sha256", sha256)})
    files.pin(shipped)
    manifest = files.fields(MANIFEST)
    manifest.choice("format", "jev-style-manifest-v1")
    return manifest.child("files")
