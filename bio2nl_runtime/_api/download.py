"""Fetching and verifying models without loading them."""

from collections.abc import Iterable
from pathlib import Path

from _pinrun.checks import StrPath, require_bool, require_text
from _pinrun.errors import InputError
from _pinrun.files.artifacts import Artifact
from _pinrun.files.hub import Download, Repository
from _pinrun.files.pinned import PinnedFiles
from bio2nl_runtime._files.catalog_files import CatalogFiles
from bio2nl_runtime._files.transformers_folder import require_artifacts


def download(
    model_id: str,
    *,
    revision: str | None = None,
    artifacts: Iterable[Artifact] | None = None,
    cache_dir: StrPath | None = None,
    offline: bool = False,
) -> Path:
    """Fetch and verify models without loading them, and return the folder where they lie.

    Args:
        model_id: An id or a pattern of the published release, such as `EP-*`, which then loads
            with `offline=True`. Or any repository on Hugging Face, as `owner/name`, whose folder
            then loads with `from_directory`.
        revision: The commit of that repository.
        artifacts: The files to fetch from it, with their sizes and digests: the `artifacts` of
            the model as its publisher loaded it.
        cache_dir: The Hugging Face cache, if not the usual one.
        offline: Only verify what is in the cache.

    Examples:
        >>> import bio2nl_runtime
        >>> (bio2nl_runtime.download("demo") / "tokenizer.json").exists()
        True
    """
    if "/" not in require_text("model_id", model_id):
        if revision is not None or artifacts is not None:
            raise InputError(
                f"the revision and digests of {model_id} are built in; "
                "revision and artifacts are for a repository, named as owner/name"
            )
        release = CatalogFiles.built_in(model_id, cache_dir=cache_dir, offline=offline)
        return release.fetch(release.select(model_id))
    pins = [] if artifacts is None else require_artifacts(artifacts)
    if revision is None or not pins:
        raise InputError(
            f"{model_id} has no pins built in: download() needs its revision and its artifacts. "
            f"To take it on trust, run `hf download {model_id}`, and load that folder"
        )
    repository = Repository(model_id, require_text("revision", revision))
    files = PinnedFiles(Download(repository, cache_dir, require_bool("offline", offline)), pins)
    files.verify(pin.path for pin in pins)
    return files.root
