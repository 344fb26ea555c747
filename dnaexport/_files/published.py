"""The models on Hugging Face. Their publisher gives no digests, so the caller does."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from _pinrun.checks import StrPath, require_bool, require_text, short_repr, warn
from _pinrun.errors import InputError
from _pinrun.files.artifacts import require_digest
from _pinrun.files.hub import Download, Repository
from _pinrun.files.pinned import PinnedFiles
from dnaexport._files.model_files import ModelFiles

_DNA1 = "jaivial/dna-diskchat-2b-v1"
_DNA1_SHARED = ("c-runtime/codons.u8", "c-runtime/tokenizer.json")

# For each name: the repository, and its paths in the order of `ModelFiles`.
PUBLISHED: dict[str, tuple[str, tuple[str, ...]]] = {
    "chat": (_DNA1, ("c-runtime/controller.bin", *_DNA1_SHARED)),
    "base": (_DNA1, ("c-runtime/controller_base.bin", *_DNA1_SHARED)),
    "0.5b-v2": (
        "jaivial/disk-routed-chat-0.5b-v2",
        ("runtime/controller.bin", "runtime/mem.i8", "fineweb-tokenizer.json", "runtime/scale.txt"),
    ),
}


def on_hub(
    name: str,
    *,
    sha256: Mapping[str, str] | None,
    allow_unverified: bool,
    revision: str,
    cache_dir: StrPath | None,
    offline: bool,
) -> ModelFiles:
    repository, listed = PUBLISHED[name]
    paths = {PurePosixPath(path).name: path for path in listed}
    if require_bool("allow_unverified", allow_unverified) == (sha256 is not None):
        raise InputError(
            f"{repository} publishes no digests: pass either sha256= with those of "
            f"{', '.join(paths)}, or allow_unverified=True to trust this download and be told them"
        )
    if sha256 is not None and (not isinstance(sha256, Mapping) or set(sha256) != set(paths)):
        raise InputError(f"sha256 must map {', '.join(paths)} to digests, not {short_repr(sha256)}")
    pins = {
        paths[file]: require_digest(f"the digest of {file}", digest)
        for file, digest in (sha256 or {}).items()
    }
    source = Repository(repository, require_text("revision", revision))
    pinned = PinnedFiles(Download(source, cache_dir, offline), pins, strict=bool(pins))
    if not pins:
        found = {file: pinned.artifact(path).sha256 for file, path in paths.items()}
        warn(
            f"{repository} is not verified; to get these same files next time, pass "
            f"revision={pinned.revision!r}, sha256={found}"
        )
    controller, table, tokenizer, *scale = listed
    return ModelFiles(pinned, controller, table, tokenizer, next(iter(scale), None))
