"""A model's files, pinned by the digests that ship with pinrun, a `manifest.json` or the hub."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, cast

from _pinrun.errors import FormatError, MissingFileError, PinrunError, VerificationError
from _pinrun.files.artifacts import Artifact, artifact_from, read_document, require_digest
from _pinrun.files.hub import Download
from _pinrun.files.listing import Listing
from _pinrun.files.pinned import Origin, PinnedFiles
from _pinrun.files.watched import WatchedFile
from _pinrun.strict_json import Fields, Json
from jevstyle._files.pins import PUBLISHED
from jevstyle._files.report import LoadReport, Trust
from jevstyle._pure.protocols.jev_style_config import PROVENANCE, READOUT

MANIFEST = "manifest.json"
_FORMAT = "jev-style-manifest-v1"


class VouchedFiles(PinnedFiles):
    """Pinned files that know what vouches for each, and how to get one that is missing."""

    def __init__(self, origin: Origin, *, strict: bool) -> None:
        super().__init__(origin, strict=strict)
        self._trust: dict[str, Trust] = {}
        self._malformed: dict[str, str] = {}
        self._listing: Listing | None = None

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

    @classmethod
    def on_hub(cls, download: Download) -> Self:
        """Any repository, at the commit that its revision names now."""
        listing = Listing.of(download)
        files = cls(download.at(listing.commit), strict=True)
        files._listing = listing
        files._vouch([pin for pin in listing.large if pin in PUBLISHED], "digest")
        files._vouch(listing.large, "hub")
        return files

    def report(self) -> LoadReport:
        trust = {path: self._trust.get(path, "none") for path in self.used}
        return LoadReport(self.root, self.revision, trust)

    def has(self, path: str) -> bool:
        if self._listing is not None:
            return path in self._listing
        return super().has(path) or path in self._malformed

    def holds(self, path: str) -> bool:
        """`has`, or the file lies in the folder though the manifest does not list it."""
        return self.has(path) or (isinstance(self.origin, Path) and (self.root / path).exists())

    def watch(self, path: str) -> WatchedFile:
        if self._listing is not None and not self.is_pinned(path):
            self._vouch([self._listing.pin(path, self.locate)], "hub")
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
        self._malformed, self._listing = {}, None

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
            return MissingFileError(f"{error}, or the whole model with `jevstyle download`")
        message = f"{self.root / path} is missing"
        if repository := self._repository():
            command = f'hf download {repository} {path} --local-dir "{self.root}"'
            message += f"; fetch it with `{command}`"
        return MissingFileError(message)

    def _repository(self) -> str | None:
        """For a message only, so it is not verified."""
        for name in (PROVENANCE, MANIFEST):
            with suppress(PinrunError):
                found = Fields.parse(read_document(self.root / name), name).text("repo")
                if re.fullmatch(r"\w[\w.-]*/[\w.-]+", found):
                    return found
        return None


def has_manifest(folder: Path) -> bool:
    """Other tools write a `manifest.json` too. Beside a Jev-Style release, it is always ours."""
    if not (folder / MANIFEST).exists():
        return False
    return (folder / READOUT).exists() or _FORMAT.encode() in read_document(folder / MANIFEST)


def _read_manifest(origin: Origin, shipped: Sequence[Artifact], sha256: str | None) -> Fields:
    files = VouchedFiles(origin, strict=False)
    if sha256 is not None:
        files.pin({MANIFEST: require_digest("manifest_sha256", sha256)})
    files.pin(shipped)
    manifest = files.fields(MANIFEST)
    manifest.choice("format", _FORMAT)
    return manifest.child("files")
