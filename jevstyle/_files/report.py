"""What vouches for each file of a model."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Literal, TypeAlias

import attrs

from _pinrun.strict_json import Json

Trust: TypeAlias = Literal["digest", "revision", "hub", "manifest", "none"]


def _read_only(trust: Mapping[str, Trust]) -> Mapping[str, Trust]:
    return MappingProxyType(dict(trust))


@attrs.frozen
class LoadReport:
    """The files that a model was loaded from, and what vouches for each.

    A file that is missing or fails its check stops the load, so none is listed here.

    Attributes:
        folder: The model's folder.
        revision: The commit that it was downloaded at; `None` for a local folder.
        trust: For each path under `folder`, one of: `"digest"`, its SHA-256 ships with pinrun
            or is in a manifest that `manifest_sha256` pins; `"revision"`, it matches the manifest
            of the pinned commit; `"hub"`, it matches the hub's digest for that commit;
            `"manifest"`, it matches the folder's own manifest, which shows damage but not
            forgery; `"none"`, nothing vouches for it.

    Examples:
        >>> import jevstyle
        >>> report = jevstyle.load("demo").load_report
        >>> report.ok, report.trust["tokenizer.json"]
        (True, 'digest')
    """

    folder: Path
    revision: str | None
    trust: Mapping[str, Trust] = attrs.field(converter=_read_only, hash=False)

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

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.folder, self.revision, dict(self.trust))
