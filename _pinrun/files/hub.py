"""Downloads from Hugging Face: the only code in pinrun that uses the network."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import attrs

from _pinrun.checks import StrPath, require_bool, require_path
from _pinrun.errors import FileAccessError, MissingFileError
from _pinrun.files.artifacts import require_relative_path


@attrs.frozen
class Repository:
    """A model repository at one revision: a full commit hash wherever one is published."""

    name: str
    revision: str

    def fetch(
        self, paths: Iterable[str], *, cache_dir: StrPath | None = None, offline: bool = False
    ) -> Path:
        """Bring these files into the cache and return the folder under which they lie.

        At a commit hash, a cached file costs no request. The hub's client hashes nothing, so the
        caller verifies whatever it reads.
        """
        cache = None if cache_dir is None else require_path("cache_dir", cache_dir)
        require_bool("offline", offline)
        snapshots = {self._fetch(path, cache, offline) for path in paths}
        if len(snapshots) != 1:
            raise FileAccessError(f"{self.name} changed during the download; try again")
        return snapshots.pop()

    def _fetch(self, path: str, cache: Path | None, offline: bool) -> Path:
        # Imported late: it reads its environment variables at import, and takes 0.3 s.
        from huggingface_hub import hf_hub_download

        require_relative_path("a file to download", path)
        try:
            file = hf_hub_download(
                self.name, path, revision=self.revision, cache_dir=cache, local_files_only=offline
            )
        except Exception as error:  # its HTTP library, and so its errors, vary with its version
            command = f"hf download {self.name} {path} --revision {self.revision}"
            if offline:
                raise MissingFileError(
                    f"{path} of {self.name} is not in the cache; fetch it with `{command}`"
                ) from error
            cause = " ".join(str(error.__cause__ or error).split())
            raise FileAccessError(
                f"cannot download {path} of {self.name} at {self.revision}: {cause}"
            ) from error
        return Path(file).parents[len(PurePosixPath(path).parts) - 1]


def _cache_dir(value: StrPath | None) -> Path | None:
    return None if value is None else require_path("cache_dir", value).expanduser().absolute()


@attrs.frozen
class Download:
    """A repository, and how its files are to be fetched."""

    repository: Repository
    cache_dir: Path | None = attrs.field(default=None, converter=_cache_dir)
    offline: bool = False

    def fetch(self, path: str) -> Path:
        """Bring one file into the cache, and return the folder of its revision."""
        return self.repository.fetch([path], cache_dir=self.cache_dir, offline=self.offline)

    def at(self, revision: str) -> "Download":
        return attrs.evolve(self, repository=Repository(self.repository.name, revision))
