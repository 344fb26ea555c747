"""Finding a model's files, in a folder or on the hub, with the digests that they must have."""

import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import attrs

from _pinrun.checks import StrPath, brief, require_bool, require_path, require_text
from _pinrun.errors import FormatError, InputError, MissingFileError, file_access
from _pinrun.files.artifacts import (
    Artifact,
    check_digest,
    describe,
    read_document,
    require_digest,
    verified,
)
from _pinrun.files.hub import Repository
from dnaexport._files.replacement import locate
from dnaexport._pure.manifest import (
    CONTROLLERS,
    MANIFEST,
    MAX_MANIFEST_BYTES,
    TABLE,
    TOKENIZER,
    parse_manifest,
)

DEMO = "demo"
DEMO_FOLDER = Path(__file__).parents[1] / "_demo"
DEMO_MANIFEST_SHA256 = "9f0b901b4e59a9f317e461804fff34430aa404d87d984de7443ae48a0b24cc55"
DEMO_CHECKPOINT_SHA256 = "e730ffb7fee710b912ed32369a3eafa93f62998c1922cf1db550f19ae0274295"

PUBLISHED = "jaivial/dna-diskchat-2b-v1"
PUBLISHED_CONTROLLERS = {"chat": "controller.bin", "base": "controller_base.bin"}
_PUBLISHED_FOLDER = "c-runtime"


@attrs.frozen
class Release:
    """The files of one model. `pins` are relative to `root`, and empty if nothing is verified."""

    root: Path
    controller: Path
    table: Path
    tokenizer: Path
    pins: tuple[Artifact, ...] = ()

    def verified(self) -> AbstractContextManager[None]:
        """Around reading the files: they are as pinned before, and unchanged after."""
        return verified(self.root, self.pins)


def pin(file: Path, sha256: str) -> Artifact:
    """The artifact of a file that is known by its digest alone."""
    with file_access("read", file):
        return Artifact(file.name, file.stat().st_size, sha256)


def in_directory(
    directory: StrPath, *, verify: bool = True, manifest_sha256: str | None = None
) -> Release:
    if manifest_sha256 is not None:
        require_digest("manifest_sha256", manifest_sha256)
    if not require_bool("verify", verify) and manifest_sha256:
        raise InputError("manifest_sha256 cannot be checked with verify=False; drop one of them")
    if directory == DEMO:
        directory, manifest_sha256 = DEMO_FOLDER, manifest_sha256 or DEMO_MANIFEST_SHA256
    folder = require_path("the directory", directory)
    with file_access("read", folder):
        if not folder.is_dir():
            raise MissingFileError(f"{folder} is not a folder; name one that holds an export")
        listed = _read_manifest(folder, manifest_sha256) if verify else {}
        controller = next(iter(listed)) if listed else _only_controller(folder)
    pins = tuple(
        attrs.evolve(artifact, path=locate(folder, name).relative_to(folder).as_posix())
        for name, artifact in listed.items()
    )
    files = (locate(folder, name) for name in (controller, TABLE, TOKENIZER))
    return Release(folder, next(files), next(files), next(files), pins)


def has_manifest(folder: Path) -> bool:
    return locate(folder, MANIFEST).exists()


def _read_manifest(folder: Path, sha256: str | None) -> dict[str, Artifact]:
    file = locate(folder, MANIFEST)
    if not file.exists():
        raise MissingFileError(
            f"{file} is missing, so nothing can be verified; export again, or load the files "
            "unverified with verify=False (--no-verify)"
        )
    data = read_document(file, MAX_MANIFEST_BYTES)
    if sha256 is not None:
        check_digest(file, data, sha256)
    return parse_manifest(data, str(file))


def _only_controller(folder: Path) -> str:
    names = list(CONTROLLERS.values())
    present = [name for name in names if locate(folder, name).exists()]
    if not present:
        raise MissingFileError(f"{folder} holds neither {' nor '.join(names)}")
    if len(present) > 1:
        raise FormatError(f"{folder} holds both {' and '.join(names)}; remove the stale one")
    return present[0]


def from_pair(controller: Path, table: Path) -> Release:
    """Two files named as for the C runtime, verified if the manifest beside them lists them."""
    folder = controller.parent
    if controller.name in CONTROLLERS.values() and has_manifest(folder):
        listed = _read_manifest(folder, None)
        if controller.name in listed:
            # The table may lie elsewhere, but it must be the one that was exported with them.
            with verified(table.parent, [attrs.evolve(listed[TABLE], path=table.name)]):
                pins = (listed[controller.name],)
            return Release(folder, controller, table, folder / TOKENIZER, pins)
    warnings.warn(f"no {MANIFEST} lists {controller}, so it is not verified", stacklevel=2)
    return Release(folder, controller, table, folder / TOKENIZER)


def on_hub(
    name: str,
    *,
    sha256: Mapping[str, str] | None,
    allow_unverified: bool,
    revision: str,
    cache_dir: StrPath | None,
    offline: bool,
) -> Release:
    names = [PUBLISHED_CONTROLLERS[name], TABLE, TOKENIZER]
    if require_bool("allow_unverified", allow_unverified) == (sha256 is not None):
        raise InputError(
            f"{PUBLISHED} publishes no digests: pass either sha256= with those of "
            f"{', '.join(names)}, or allow_unverified=True to trust this download and be told them"
        )
    if sha256 is not None:
        if not isinstance(sha256, Mapping) or set(sha256) != set(names):
            raise InputError(f"sha256 must map {', '.join(names)} to digests, not {brief(sha256)}")
        for file in names:
            require_digest(f"the digest of {file}", sha256[file])
    snapshot = Repository(PUBLISHED, require_text("revision", revision)).fetch(
        [f"{_PUBLISHED_FOLDER}/{file}" for file in names], cache_dir=cache_dir, offline=offline
    )
    folder = snapshot / _PUBLISHED_FOLDER
    if sha256 is None:
        found = {file: describe(folder, file).sha256 for file in names}
        warnings.warn(
            f"{PUBLISHED} is not verified; to get these same files next time, pass "
            f"revision={snapshot.name!r}, sha256={found}",
            stacklevel=3,
        )
    pins = tuple(pin(folder / file, digest) for file, digest in (sha256 or {}).items())
    return Release(folder, folder / names[0], folder / TABLE, folder / TOKENIZER, pins)
