"""From a name, a repository or a folder to a model's files, with whatever vouches for them."""

from pathlib import Path

import attrs

from _pinrun.checks import StrPath, require_bool, require_choice, require_text, warn
from _pinrun.errors import InputError
from _pinrun.files.hub import Download, Repository
from _pinrun.files.pinned import Demo
from jevstyle._files import demo_pins
from jevstyle._files.folder import Folder
from jevstyle._files.layout import (
    BACKENDS,
    DEMO,
    NAMES,
    PRECISIONS,
    BackendName,
    Precision,
    layout_of,
    prefix_of,
    root_and_prefix,
)
from jevstyle._files.manifest import MANIFEST, VouchedFiles, has_manifest
from jevstyle._files.pins import RELEASES
from jevstyle._pure.protocols.base import ProtocolName
from jevstyle._pure.protocols.table import PROTOCOLS

_BUILDS = {
    builds[layout].repository.name: (layout, builds[layout])
    for builds in RELEASES.values()
    for layout in BACKENDS
}


@attrs.frozen(kw_only=True)
class Source:
    """Where a model comes from. `load` says what each field means.

    Attributes:
        model: A string is a release's name or a repository, and is always verified.
        verify: For a folder. `None` verifies it if it has a manifest.
    """

    model: str | Path
    revision: str | None = None
    protocol: ProtocolName | None = None
    precision: Precision | None = None
    verify: bool | None = None
    manifest_sha256: str | None = None
    cache_dir: StrPath | None = None
    offline: bool = False

    def __attrs_post_init__(self) -> None:
        if self.verify is not None:
            require_bool("verify", self.verify)
        if self.precision is not None:
            require_choice("precision", self.precision, PRECISIONS)
        if self.protocol is not None:
            require_choice("protocol", self.protocol, tuple(PROTOCOLS))
        if self.revision is not None:
            require_text("revision", self.revision)
            if isinstance(self.model, Path) or "/" not in self.model:
                raise InputError(f"revision is for a repository's org/name, not for {self.model}")

    @property
    def layout(self) -> BackendName | None:
        """The backend that its files were built for, if they are a build of a Jev-Style release."""
        if isinstance(self.model, Path):
            return layout_of(self.model)
        return _BUILDS[self.model][0] if self.model in _BUILDS else None

    def open(self, backend: BackendName) -> Folder:
        """The files that `backend` can run, with the small ones read and checked."""
        layout = self.layout or (backend if self.model in RELEASES else "torch")
        if (layout, backend) == ("mlx", "torch"):
            raise InputError(
                f"{self.model} is a build for MLX; jevstyle.load picks the backend that fits"
            )
        if isinstance(self.model, Path):
            root, prefix = root_and_prefix(self.model, layout, self.precision)
            files = self._local(root)
        else:
            files, prefix = self._remote(self.model, layout), prefix_of(layout, self.precision)
        is_release = self.layout is not None or self.model in NAMES
        folder = Folder(
            files, layout, prefix, self.protocol or ("jev-style" if is_release else None)
        )
        folder.require_precision(self.precision or prefix.rstrip("/"))
        if self.verify is not False:
            folder.require_own_tokenizer()
            if not files.strict:
                warn(f"nothing vouches for the files of {files.root}, since it has no {MANIFEST}")
        return folder

    def _local(self, root: Path) -> VouchedFiles:
        asked = self.verify or self.manifest_sha256 is not None
        if asked or (self.verify is None and has_manifest(root)):
            return VouchedFiles.verified(root, (), self.manifest_sha256)
        return VouchedFiles(root, strict=False)

    def _remote(self, name: str, layout: BackendName) -> VouchedFiles:
        if name == DEMO:
            demo = Demo("jevstyle")
            return VouchedFiles.verified(demo, demo_pins.ARTIFACTS, self.manifest_sha256)
        build = RELEASES[name][layout] if name in RELEASES else _BUILDS.get(name, (layout, None))[1]
        if build is not None and self.revision in (None, build.repository.revision):
            download = Download(build.repository, self.cache_dir, self.offline)
            return VouchedFiles.verified(download, build.artifacts, self.manifest_sha256)
        download = Download(Repository(name, self.revision or "main"), self.cache_dir, self.offline)
        if self.manifest_sha256 is not None:
            return VouchedFiles.verified(download, (), self.manifest_sha256)
        return VouchedFiles.on_hub(download)
