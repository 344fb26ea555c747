"""What an export may replace, found out before the work begins."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from _pinrun.errors import FileAccessError, FormatError, InputError, file_access
from _pinrun.files.artifacts import read_document
from dnaexport._files.manifest import CONTROLLERS, FORMAT, MANIFEST, TOKENIZER
from dnaexport._files.reader import refuse_other_family
from dnaexport._files.replacement import NAMES, WORK, locate


def check_destination(
    folder: Path, controller: str, checkpoint: Path | None, tokenizer: Path, *, size: int = 0
) -> None:
    """Refuse a folder that cannot take `size` bytes, or where they would destroy something."""
    with file_access("write", folder):
        _require_room(folder, size)
        for name in NAMES:
            if (folder / name).is_dir():
                raise FileAccessError(f"cannot write {folder / name}: it is a folder")
        _protect_inputs(folder, {"the checkpoint": checkpoint, "the tokenizer": tokenizer})
        _protect_other_files(folder, controller, tokenizer)


def _require_room(folder: Path, size: int) -> None:
    absolute = folder.absolute()
    existing = next(path for path in (absolute, *absolute.parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise FileAccessError(f"cannot write {folder}: {existing} is not a folder")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise FileAccessError(f"cannot write {folder}: {existing} is read-only")
    disk = shutil.disk_usage(existing)
    # Some network drives report no size, and a killed export's files are about to be deleted.
    if disk.total and disk.free < size and not (folder / WORK).exists():
        raise FileAccessError(
            f"cannot write {folder}: the export needs {size:,} bytes beside any previous one, "
            f"and {disk.free:,} are free"
        )


def _protect_inputs(folder: Path, inputs: Mapping[str, Path | None]) -> None:
    for role, file in inputs.items():
        if file is None:
            continue
        # The tokenizer is written back byte for byte, so it may be the export's own.
        names = [name for name in NAMES if (role, name) != ("the tokenizer", TOKENIZER)]
        replaced = any(_same_file(file, folder / name) for name in names)
        if replaced or file.resolve().is_relative_to((folder / WORK).resolve()):
            raise InputError(f"the export would replace {role}, {file}; export elsewhere")


def _protect_other_files(folder: Path, controller: str, tokenizer: Path) -> None:
    """A file may have one of an export's names and yet belong to something else."""
    file = locate(folder, MANIFEST)
    manifest = read_document(file) if file.is_file() else b""
    if manifest and FORMAT.encode() not in manifest:
        raise InputError(f"{file} is not the manifest of an export; move it, or export elsewhere")
    present = {key: name for key, name in CONTROLLERS.items() if locate(folder, name).exists()}
    for layout, name in present.items():
        try:
            refuse_other_family(locate(folder, name))
        except FormatError as error:
            raise InputError(f"{error}. Export to a folder of its own") from None
        if name != controller and name.encode() not in manifest:
            raise InputError(
                f"{folder / name} would not fit the new table; move it, or replace it with "
                f"layout={layout!r} (--layout {layout})"
            )
    other = locate(folder, TOKENIZER)
    alone = other.is_file() and not manifest and not present
    if alone and read_document(other) != read_document(tokenizer):
        raise InputError(
            f"{other} is another tokenizer, and no part of an export; move it, or export elsewhere"
        )


def _same_file(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)
