"""Finding a model's files on the disk, with the digests that a manifest gives them."""

from pathlib import Path

from _pinrun.checks import StrPath, require_bool, require_path, warn
from _pinrun.errors import FormatError, InputError, MissingFileError, file_access
from _pinrun.files.adapters import refuse_adapter
from _pinrun.files.artifacts import Artifact, require_digest
from _pinrun.files.pinned import Demo, PinnedFiles
from _pinrun.files.watched import WatchedFile
from dnaexport._files.manifest import (
    BASE_CONTROLLER,
    CODON_TABLE,
    CONTROLLERS,
    INT8_TABLE,
    MANIFEST,
    MAX_MANIFEST_BYTES,
    SCALE,
    TOKENIZER,
    parse_manifest,
)
from dnaexport._files.model_files import ModelFiles
from dnaexport._files.reader import read_dimensions
from dnaexport._files.replacement import locate

DEMO = "demo"
DEMO_FILES = Demo("dnaexport")
DEMO_MANIFEST_SHA256 = "9f0b901b4e59a9f317e461804fff34430aa404d87d984de7443ae48a0b24cc55"
DEMO_CHECKPOINT_SHA256 = "e730ffb7fee710b912ed32369a3eafa93f62998c1922cf1db550f19ae0274295"


def in_directory(
    directory: StrPath, *, verify: bool = True, manifest_sha256: str | None = None
) -> ModelFiles:
    if manifest_sha256 is not None:
        require_digest("manifest_sha256", manifest_sha256)
    if not require_bool("verify", verify) and manifest_sha256:
        raise InputError("manifest_sha256 cannot be checked with verify=False; drop one of them")
    folder = folder_of(directory)
    refuse_adapter(folder)
    if is_demo := directory == DEMO:
        manifest_sha256 = manifest_sha256 or DEMO_MANIFEST_SHA256
    has_pins = verify and (manifest_sha256 or has_manifest(folder))
    listed = read_manifest(folder, manifest_sha256) if has_pins else {}
    names = list(listed) or _unlisted_names(folder, verify)
    paths = {name: locate(folder, name).relative_to(folder).as_posix() for name in names}
    pins = {paths[name]: artifact for name, artifact in listed.items()}
    pinned = PinnedFiles(DEMO_FILES if is_demo else folder, pins, strict=bool(pins))
    scale = paths.pop(SCALE, None)
    controller, table, tokenizer, *others = paths.values()
    return ModelFiles(pinned, controller, table, tokenizer, scale, tuple(others))


def from_pair(controller: Path, table: Path) -> ModelFiles:
    """Two files named as for the C runtime, held to the manifest beside the controller."""
    if controller.is_symlink() and has_manifest(controller.resolve().parent):
        controller = controller.resolve()
    folder, table_path = controller.parent, str(table.absolute())
    refuse_adapter(folder)
    scale = SCALE if read_dimensions(controller).format == "DCR2" else None
    listed = read_manifest(folder) if has_manifest(folder) else {}
    pins = {name: listed[name] for name in (controller.name, SCALE) if name in listed}
    for name in listed.keys() & {CODON_TABLE, INT8_TABLE}:
        # A listed controller's table may lie elsewhere, but it must be the one listed with it.
        if controller.name in listed or table.resolve() == (folder / name).resolve():
            pins[table_path] = listed[name]
    if controller.name not in listed:
        _warn_unverified(controller)
    pinned = PinnedFiles(folder, pins, strict=False)
    return ModelFiles(pinned, controller.name, table_path, TOKENIZER, scale)


def folder_of(directory: StrPath) -> Path:
    folder = DEMO_FILES.folder if directory == DEMO else require_path("the directory", directory)
    with file_access("read", folder):
        if not folder.is_dir():
            raise MissingFileError(f"{folder} is not a folder; name one that holds a model")
    return folder


def has_manifest(folder: Path) -> bool:
    return locate(folder, MANIFEST).exists()


def read_manifest(folder: Path, sha256: str | None = None) -> dict[str, Artifact]:
    file = locate(folder, MANIFEST)
    return parse_manifest(WatchedFile(file, sha256).read(MAX_MANIFEST_BYTES), str(file))


def _unlisted_names(folder: Path, verify: bool) -> list[str]:
    """Every export has a manifest, so DNA1 needs one. DCR2 is published and used without."""
    name = _controller_name(folder)
    if read_dimensions(locate(folder, name)).format == "DCR2":
        if verify:
            _warn_unverified(folder / name)
        return [name, INT8_TABLE, TOKENIZER, SCALE]
    if verify:
        raise MissingFileError(
            f"{folder / MANIFEST} is missing, so nothing can be verified; to load files that "
            "never had one, such as a download, pass verify=False (--no-verify)"
        )
    return [name, CODON_TABLE, TOKENIZER]


def _controller_name(folder: Path) -> str:
    """The base model is taken only alone: it is published beside the chat model."""
    names = [*CONTROLLERS.values(), BASE_CONTROLLER]
    present = [name for name in names if locate(folder, name).exists()]
    if not present:
        raise MissingFileError(f"{folder} holds neither {' nor '.join(names)}")
    if present[:2] == names[:2]:
        raise FormatError(f"{folder} holds both {' and '.join(names[:2])}; remove the stale one")
    return present[0]


def _warn_unverified(controller: Path) -> None:
    warn(f"no {MANIFEST} lists {controller}, so it is not verified")
