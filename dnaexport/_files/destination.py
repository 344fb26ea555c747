"""What an export may replace, found out before the work begins."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from _pinrun.errors import FileAccessError, FormatError, InputError, file_access
from _pinrun.files.artifacts import read_document
from dnaexport._files.folder import read_manifest
from dnaexport._files.manifest import (
    BASE_CONTROLLER,
    CODON_TABLE,
    CONTROLLERS,
    INT8_TABLE,
    MANIFEST,
    PROMPT,
    TOKENIZER,
)
from dnaexport._files.reader import has_content, read_dimensions
from dnaexport._files.replacement import NAMES, WORK, locate


def check_destination(
    folder: Path, controller: str, checkpoint: Path | None, tokenizer: Path, *, size: int = 0
) -> None:
    """Refuse a folder that cannot take `size` bytes, or where they would destroy something."""
    with file_access("write", folder):
        _require_space(folder, size)
        for name in NAMES:
            if (folder / name).is_dir():
                raise FileAccessError(f"cannot write {folder / name}: it is a folder")
        _protect_inputs(folder, {"the checkpoint": checkpoint, "the tokenizer": tokenizer})
        _protect_other_files(folder, controller, tokenizer)


def _require_space(folder: Path, size: int) -> None:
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
    """A file may have one of an export's names, or need one of them, and yet be no export's."""
    exported = _previous_export(folder, controller)
    for name in (MANIFEST, *CONTROLLERS.values(), BASE_CONTROLLER, INT8_TABLE, *NAMES):
        file = locate(folder, name)
        if name in exported or not has_content(file):
            continue
        if name != TOKENIZER or read_document(file) != read_document(tokenizer):
            raise InputError(
                f"{file} is no part of an earlier export, and this one would replace it or the "
                "files that it needs; move it, or export to another folder"
            )


def _previous_export(folder: Path, controller: str) -> set[str]:
    """What a manifest of ours lists. The original exporter wrote none, but a prompt too."""
    with suppress(FormatError):
        if has_content(locate(folder, MANIFEST)):
            listed = read_manifest(folder)
            return {MANIFEST, *listed} if PROMPT in listed else set()
        file = locate(folder, controller)
        has_both = file.exists() and locate(folder, PROMPT).exists()
        if has_both and read_dimensions(file).format == "DNA1":
            return {controller, CODON_TABLE, PROMPT}
    return set()


def _same_file(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)
