"""What the hub says that a repository holds: one commit, and a digest for each of its files."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self
from urllib.parse import quote

import attrs

from _pinrun.errors import FileAccessError, MissingFileError, PinrunError, VerificationError
from _pinrun.files.artifacts import Artifact, artifact_from, read_document
from _pinrun.files.atomic import atomic_write
from _pinrun.files.hub import Download
from _pinrun.strict_json import Fields, Json

_FORMAT = "pinrun-hub-listing"


@attrs.frozen
class Listing:
    """A repository's files at one commit.

    Attributes:
        large: The files in Git LFS, whose SHA-256 the hub knows.
        small: The others, each with its Git object id.
    """

    repository: str
    commit: str
    large: tuple[Artifact, ...]
    small: Mapping[str, str]

    @classmethod
    def of(cls, download: Download) -> Self:
        """A listing is kept beside the downloads, for a commit and for when there is no hub."""
        name, revision = download.repository.name, download.repository.revision
        kept = _kept_file(download, revision)
        if kept.exists() and (download.offline or re.fullmatch("[0-9a-f]{40}", revision)):
            return cls._read(kept, name)
        if download.offline:
            raise MissingFileError(
                f"{name} at {revision} is not in the cache; fetch it with "
                f"`jevstyle download {name} --revision {revision}`"
            )
        try:
            content = _ask_the_hub(name, revision)
        except Exception as error:  # its HTTP library, and so its errors, vary with its version
            status = getattr(getattr(error, "response", None), "status_code", None)
            if kept.exists() and (status is None or status == 429 or status >= 500):  # no refusal
                return cls._read(kept, name)
            cause = " ".join(str(error).split())
            raise FileAccessError(
                f"cannot find {name} at {revision} on the hub: {cause}"
            ) from error
        fields = Fields(content, f"the hub's listing of {name}")
        if any(file.text("sha256").startswith("*") for file in fields.children("large")):
            raise FileAccessError(
                f"{name} is gated, so the hub hides its digests; accept its terms on its page, "
                "and log in with `hf auth login`"
            )
        listing = cls._from(fields, name)
        for file in {kept, _kept_file(download, listing.commit)}:
            with suppress(OSError, PinrunError):  # a read-only cache may hold all that is needed
                file.parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(file) as handle:
                    handle.write(json.dumps(content).encode())
        return listing

    def __contains__(self, path: str) -> bool:
        return path in self.small or any(path == each.path for each in self.large)

    def pin(self, path: str, fetch: Callable[[str], Path]) -> Artifact:
        """Fetch a small file, check its Git object id, and give the SHA-256 of those bytes."""
        if path not in self.small:
            raise MissingFileError(f"{self.repository} has no {path} at {self.commit}")
        data = read_document(file := fetch(path))
        found = hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()
        if found != self.small[path]:
            raise VerificationError(
                f"{file} has the Git object id {found}, but the hub lists {self.small[path]}"
            )
        return Artifact(path, len(data), hashlib.sha256(data).hexdigest())

    @classmethod
    def _read(cls, file: Path, name: str) -> Self:
        return cls._from(Fields.parse(read_document(file), str(file)), name)

    @classmethod
    def _from(cls, fields: Fields, name: str) -> Self:
        fields.choice("format", _FORMAT)
        fields.choice("version", 1)
        if not re.fullmatch("[0-9a-f]{40}", commit := fields.text("commit")):
            fields.refuse("commit", "a commit hash")
        small = fields.child("small")
        large = tuple(map(artifact_from, fields.children("large")))
        return cls(name, commit, large, {path: small.text(path) for path in small.raw})


def _ask_the_hub(name: str, revision: str) -> dict[str, Json]:
    from huggingface_hub import HfApi
    from huggingface_hub.hf_api import RepoFile

    hub = HfApi()
    commit = hub.model_info(name, revision=revision).sha
    tree = hub.list_repo_tree(name, revision=commit, recursive=True)
    files = [each for each in tree if isinstance(each, RepoFile)]
    return {
        "format": _FORMAT,
        "version": 1,
        "commit": commit,
        "large": [
            {"path": f.path, "bytes": f.size, "sha256": f.lfs.sha256} for f in files if f.lfs
        ],
        "small": {f.path: f.blob_id for f in files if not f.lfs},
    }


def _kept_file(download: Download, revision: str) -> Path:
    """In the repository's own folder of the cache, so that it is copied and deleted with it."""
    from huggingface_hub import constants

    cache = download.cache_dir or Path(constants.HF_HUB_CACHE)
    folder = "--".join(["models", *download.repository.name.split("/")])
    return cache / folder / "pinrun" / f"{quote(revision, safe='')}.json"
