"""A model's files: asked for by name, fetched when first needed, and held to their pins."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files as package_files
from pathlib import Path
from typing import BinaryIO, Self, TypeAlias

import attrs

from _pinrun.errors import FileAccessError, PinrunError, VerificationError, file_access
from _pinrun.files.artifacts import MAX_DOCUMENT_BYTES, Artifact, Pin, artifact_from
from _pinrun.files.hub import Download, Repository
from _pinrun.files.watched import WatchedFile, raise_together, using
from _pinrun.strict_json import Fields, Json


@attrs.frozen
class Demo:
    """The toy model inside one of our packages, wherever that is installed."""

    package: str

    @property
    def folder(self) -> Path:
        return Path(str(package_files(self.package))) / "_demo"


Origin: TypeAlias = Path | Demo | Download
Pins: TypeAlias = Iterable[Artifact] | Mapping[str, Pin]


class PinnedFiles:
    """The files of a folder, a demo or a hub repository. None is ever found by listing a folder.

    A file that has a pin is always verified. One that has none is refused, or with `strict=False`
    taken as it is at its first use. Either way it must stay the same from then on.

    A pickle holds the origin, and a pin for every file that was used.
    """

    def __init__(self, origin: Origin, pins: Pins = (), *, strict: bool = True) -> None:
        self.origin = origin.absolute() if isinstance(origin, Path) else origin
        self.strict = strict
        self._snapshot: Path | None = None
        self._pins: dict[str, Pin] = {}
        self._used: dict[str, WatchedFile] = {}
        self.pin(pins)

    def pin(self, pins: Pins) -> None:
        """Add pins, such as those of a verified manifest. The first pin of a path stands."""
        named = pins if isinstance(pins, Mapping) else {pin.path: pin for pin in pins}
        self._pins = {**named, **self._pins}

    def is_pinned(self, path: str) -> bool:
        return path in self._pins

    def has(self, path: str) -> bool:
        """Whether the model has this file. If strict, only a pinned one counts."""
        if self.is_pinned(path) or self.strict:
            return self.is_pinned(path)
        with file_access("read", self.root / path):
            return (self.root / path).exists()

    @property
    def root(self) -> Path:
        """The folder under which the files lie. That of a download is known after one fetch."""
        if isinstance(self.origin, Download):
            return self._snapshot or self._fetch(self.origin, next(iter(self._pins)))
        return self.origin.folder if isinstance(self.origin, Demo) else self.origin

    @property
    def revision(self) -> str | None:
        """The commit of a download."""
        return self.root.name if isinstance(self.origin, Download) else None

    def locate(self, path: str) -> Path:
        """Where a file lies, fetched if need be. This verifies nothing."""
        if isinstance(self.origin, Download) and path not in self._used:
            self._fetch(self.origin, path)
        return self.root / path

    def read(self, path: str, limit: int = MAX_DOCUMENT_BYTES) -> bytes:
        """The content of a small file: the very bytes that were hashed."""
        return self.watch(path).read(limit)

    def fields(self, path: str) -> Fields:
        return Fields.parse(self.read(path), str(self.root / path))

    @contextmanager
    def open(self, path: str) -> Iterator[BinaryIO]:
        """A handle on a large file, which is verified before the block and unchanged after it."""
        with self.watch(path).open() as handle:
            yield handle

    @contextmanager
    def using(self, paths: Iterable[str], *, overlap: bool = False) -> Iterator[list[Path]]:
        """The same for files that are opened by name or mapped. A second use hashes nothing."""
        watched = self._watch_all(paths)
        with using(watched, overlap=overlap):
            yield [each.file for each in watched]

    def verify(self, paths: Iterable[str]) -> None:
        """Fetch and verify files without loading them."""
        with self.using(paths):
            pass

    def watch(self, path: str) -> WatchedFile:
        """Begin to use a file. It is verified when it is read."""
        if path not in self._used:
            if self.strict and not self.is_pinned(path):
                raise VerificationError(f"{self.root / path} is needed, but it is not pinned")
            self._used.setdefault(path, WatchedFile(self.locate(path), self._pins.get(path)))
        return self._used[path]

    def artifact(self, path: str) -> Artifact:
        """The size and digest of a file as it was at its first use. Without a pin, this hashes."""
        if isinstance(pin := self._pins.get(path), Artifact):
            return attrs.evolve(pin, path=path)
        watched = self.watch(path)
        return Artifact(path, watched.size, pin or watched.sha256)

    @property
    def used(self) -> tuple[str, ...]:
        """The paths that have been used, in order."""
        return tuple(self._used)

    def description(self) -> dict[str, Json]:
        """Plain data from which the same files can be opened again, in any later release."""
        pins = self._pins | {path: self.artifact(path) for path in self.used}
        return {
            "version": 1,
            "origin": _describe(self.origin),
            "pins": {k: pin if isinstance(pin, str) else pin.to_dict() for k, pin in pins.items()},
            "strict": self.strict,
        }

    @classmethod
    def from_description(cls, description: Mapping[str, Json]) -> Self:
        files = object.__new__(cls)
        files.__setstate__(description)
        return files

    def __getstate__(self) -> dict[str, Json]:
        return self.description()

    def __setstate__(self, description: Mapping[str, Json]) -> None:
        fields = Fields(description, "a pickled model")
        fields.choice("version", 1)
        listed = fields.child("pins")
        pins = {
            path: pin if isinstance(pin, str) else artifact_from(listed.child(path))
            for path, pin in listed.raw.items()
        }
        origin = _origin(fields.child("origin"))
        PinnedFiles.__init__(self, origin, pins, strict=fields.flag("strict"))

    def _fetch(self, download: Download, path: str) -> Path:
        self._snapshot = download.fetch(path)
        self.origin = download.at(self._snapshot.name)  # a branch may move between two files
        return self._snapshot

    def _watch_all(self, paths: Iterable[str]) -> list[WatchedFile]:
        watched: list[WatchedFile] = []
        faults: list[PinrunError] = []
        for path in paths:
            try:
                watched.append(self.watch(path))
            except (FileAccessError, VerificationError) as error:
                faults.append(error)
        if faults:
            try:
                with using(watched):
                    pass
            except PinrunError as error:
                faults.insert(0, error)
        raise_together(faults)
        return watched


def _describe(origin: Origin) -> dict[str, Json]:
    match origin:
        case Demo(package):
            return {"demo": package}
        case Download(Repository(name, revision), cache_dir, offline):
            cache = None if cache_dir is None else str(cache_dir)
            return {"hub": name, "revision": revision, "cache_dir": cache, "offline": offline}
    return {"folder": str(origin)}


def _origin(fields: Fields) -> Origin:
    if fields.has("demo"):
        return Demo(fields.text("demo"))
    if fields.has("folder"):
        return Path(fields.text("folder"))
    cache_dir = fields.text("cache_dir") if fields.has("cache_dir") else None
    repository = Repository(fields.text("hub"), fields.text("revision"))
    return Download(repository, cache_dir, fields.flag("offline"))
