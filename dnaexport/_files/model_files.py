"""Finding a model's files, in a folder or on the hub, with the digests that they must have."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import attrs

from _pinrun.checks import StrPath, require_bool, require_path, require_text, short_repr, warn
from _pinrun.errors import FormatError, InputError, MissingFileError, file_access
from _pinrun.files.artifacts import Artifact, require_digest
from _pinrun.files.hub import Download, Repository
from _pinrun.files.pinned import Demo, PinnedFiles
from _pinrun.files.watched import WatchedFile
from dnaexport._files.manifest import (
    CONTROLLERS,
    MANIFEST,
    MAX_MANIFEST_BYTES,
    TABLE,
    TOKENIZER,
    parse_manifest,
)
from dnaexport._files.reader import refuse_other_family
from dnaexport._files.replacement import locate
from dnaexport._pure.tokenizer import DnaTokenizer

DEMO = "demo"
DEMO_FILES = Demo("dnaexport")
DEMO_MANIFEST_SHA256 = "9f0b901b4e59a9f317e461804fff34430aa404d87d984de7443ae48a0b24cc55"
DEMO_CHECKPOINT_SHA256 = "e730ffb7fee710b912ed32369a3eafa93f62998c1922cf1db550f19ae0274295"

PUBLISHED = "jaivial/dna-diskchat-2b-v1"
PUBLISHED_CONTROLLERS = {"chat": "controller.bin", "base": "controller_base.bin"}
_PUBLISHED_FOLDER = "c-runtime"


@attrs.frozen
class ModelFiles:
    """The files of one model, and which of them is which. `others` are verified but not read."""

    pinned: PinnedFiles
    controller: str
    table: str
    tokenizer: str
    others: tuple[str, ...] = ()

    @contextmanager
    def weights(self) -> Iterator[tuple[Path, Path]]:
        """The controller and the table, which are as pinned before the block and unchanged after.

        Every other pinned file is verified beside them, so that one error names all the bad ones.
        """
        rest = filter(self.pinned.is_pinned, (self.tokenizer, *self.others))
        with self.pinned.using([self.controller, self.table, *rest]) as (controller, table, *_):
            yield controller, table

    def load_tokenizer(self, vocabulary: int) -> DnaTokenizer:
        name = str(self.pinned.locate(self.tokenizer))
        return DnaTokenizer(self.pinned.read(self.tokenizer), name, vocabulary)

    def sha256(self, path: str) -> str:
        """The digest of a file as it was loaded. Without a pin, this reads the file again."""
        return self.pinned.watch(path).sha256

    def unpinned(self) -> "ModelFiles":
        return attrs.evolve(self, pinned=PinnedFiles(self.pinned.origin, strict=False))


def in_directory(
    directory: StrPath, *, verify: bool = True, manifest_sha256: str | None = None
) -> ModelFiles:
    if manifest_sha256 is not None:
        require_digest("manifest_sha256", manifest_sha256)
    if not require_bool("verify", verify) and manifest_sha256:
        raise InputError("manifest_sha256 cannot be checked with verify=False; drop one of them")
    folder = folder_of(directory)
    if is_demo := directory == DEMO:
        manifest_sha256 = manifest_sha256 or DEMO_MANIFEST_SHA256
    listed = _read_manifest(folder, manifest_sha256) if verify else {}

    def current(name: str) -> str:
        return locate(folder, name).relative_to(folder).as_posix()

    pins = {current(name): artifact for name, artifact in listed.items()}
    files = PinnedFiles(DEMO_FILES if is_demo else folder, pins, strict=verify)
    names = list(listed) or [_only_controller(folder), TABLE, TOKENIZER]
    controller, table, tokenizer, *others = map(current, names)
    return ModelFiles(files, controller, table, tokenizer, tuple(others))


def folder_of(directory: StrPath) -> Path:
    folder = DEMO_FILES.folder if directory == DEMO else require_path("the directory", directory)
    with file_access("read", folder):
        if not folder.is_dir():
            raise MissingFileError(f"{folder} is not a folder; name one that holds an export")
    return folder


def has_manifest(folder: Path) -> bool:
    return locate(folder, MANIFEST).exists()


def _read_manifest(folder: Path, sha256: str | None) -> dict[str, Artifact]:
    file = locate(folder, MANIFEST)
    if not file.exists():
        for name in CONTROLLERS.values():  # turning verification off would not help
            refuse_other_family(locate(folder, name))
        raise MissingFileError(
            f"{file} is missing, so nothing can be verified; export again, or load the files "
            "unverified with verify=False (--no-verify)"
        )
    return parse_manifest(WatchedFile(file, sha256).read(MAX_MANIFEST_BYTES), str(file))


def _only_controller(folder: Path) -> str:
    names = list(CONTROLLERS.values())
    present = [name for name in names if locate(folder, name).exists()]
    if not present:
        raise MissingFileError(f"{folder} holds neither {' nor '.join(names)}")
    if len(present) > 1:
        raise FormatError(f"{folder} holds both {' and '.join(names)}; remove the stale one")
    refuse_other_family(locate(folder, present[0]))  # its table has another name, and is missed
    return present[0]


def from_pair(controller: Path, table: Path) -> ModelFiles:
    """Two files named as for the C runtime, verified if the manifest beside them lists them."""
    refuse_other_family(controller)
    folder, table_path = controller.parent, str(table.absolute())
    pins: dict[str, Artifact] = {}
    if controller.name in CONTROLLERS.values() and has_manifest(folder):
        listed = _read_manifest(folder, None)
        if controller.name in listed:
            # The table may lie elsewhere, but it must be the one that was exported with them.
            pins = {controller.name: listed[controller.name], table_path: listed[TABLE]}
    if not pins:
        warn(f"no {MANIFEST} lists {controller}, so it is not verified")
    return ModelFiles(
        PinnedFiles(folder, pins, strict=False), controller.name, table_path, TOKENIZER
    )


def on_hub(
    name: str,
    *,
    sha256: Mapping[str, str] | None,
    allow_unverified: bool,
    revision: str,
    cache_dir: StrPath | None,
    offline: bool,
) -> ModelFiles:
    names = PUBLISHED_CONTROLLERS[name], TABLE, TOKENIZER
    if require_bool("allow_unverified", allow_unverified) == (sha256 is not None):
        raise InputError(
            f"{PUBLISHED} publishes no digests: pass either sha256= with those of "
            f"{', '.join(names)}, or allow_unverified=True to trust this download and be told them"
        )
    if sha256 is not None and (not isinstance(sha256, Mapping) or set(sha256) != set(names)):
        raise InputError(f"sha256 must map {', '.join(names)} to digests, not {short_repr(sha256)}")
    paths = {file: f"{_PUBLISHED_FOLDER}/{file}" for file in names}
    pins = {
        paths[file]: require_digest(f"the digest of {file}", digest)
        for file, digest in (sha256 or {}).items()
    }
    repository = Repository(PUBLISHED, require_text("revision", revision))
    files = PinnedFiles(Download(repository, cache_dir, offline), pins, strict=bool(pins))
    if not pins:
        found = {file: files.artifact(path).sha256 for file, path in paths.items()}
        warn(
            f"{PUBLISHED} is not verified; to get these same files next time, pass "
            f"revision={files.revision!r}, sha256={found}"
        )
    controller, table, tokenizer = paths.values()
    return ModelFiles(files, controller, table, tokenizer)
