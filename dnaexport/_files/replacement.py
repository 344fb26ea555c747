"""Replacing all the files of an export at once, by renaming files, which FAT and exFAT can do.

The folder may hold other things, so it cannot be swapped as a whole. Instead:

1. The new files are written to `.dnaexport/new-*/`.
2. The old files move to `.dnaexport/old/`.
3. An empty file, `new-*/ready`, is made. From this instant the new export is the current one.
4. Its files move into the folder.

Wherever a process is killed, the current export is whole: its files are beside `ready` if that
exists, else in `old`, and the rest are in the folder. `locate` reads by that rule. The controller
leaves first and arrives last, so the C runtime, which knows none of this, never sees a mixed set.
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from _pinrun.errors import FileAccessError, InputError, file_access
from _pinrun.files.artifacts import read_document
from dnaexport._pure.manifest import CONTROLLERS, FORMAT, MANIFEST, PROMPT, TABLE, TOKENIZER

_WORK = ".dnaexport"
_ARRIVAL_ORDER = (TABLE, PROMPT, TOKENIZER, MANIFEST, *CONTROLLERS.values())


def locate(folder: Path, name: str) -> Path:
    """Where the current export's file of this name is."""
    with file_access("read", folder):
        displaced = _overlay(folder) / name
        return displaced if displaced.exists() else folder / name


def refuse_to_destroy(folder: Path, controller: str) -> None:
    """Refuse to remove a file that has one of an export's names, but that no export replaces."""
    file = locate(folder, MANIFEST)
    manifest = read_document(file) if file.is_file() else b""
    if manifest and FORMAT.encode() not in manifest:
        raise InputError(f"{file} is not the manifest of an export; move it, or export elsewhere")
    for layout, name in CONTROLLERS.items():
        if name != controller and locate(folder, name).exists() and name.encode() not in manifest:
            raise InputError(
                f"{folder / name} would not fit the new table; move it, or replace it with "
                f"layout={layout!r} (--layout {layout})"
            )


@contextmanager
def replacing_export(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, whose files replace the export if the block ends without an error."""
    staged = folder / _WORK / f"new-{secrets.token_hex(4)}"
    with file_access("write", folder):
        for name in _ARRIVAL_ORDER:
            if (folder / name).is_dir():
                raise FileAccessError(f"cannot write {folder / name}: it is a folder")
        _settle(folder)
        try:
            staged.mkdir(parents=True)
            yield staged
            _swap(folder, staged)
        finally:
            with suppress(OSError):  # what cannot be tidied now is still read correctly
                _settle(folder)


def _overlay(folder: Path) -> Path:
    ready = next((folder / _WORK).glob("new-*/ready"), None)
    return ready.parent if ready else folder / _WORK / "old"


def _swap(folder: Path, staged: Path) -> None:
    old, ready = staged.with_name("old"), staged / "ready"
    old.mkdir()
    _move(folder, old, _ARRIVAL_ORDER[::-1])
    try:
        ready.write_bytes(b"")
        _flush(staged)
        _move(staged, folder, _ARRIVAL_ORDER)
    except BaseException:
        if ready.exists():  # go back to before step 3, so that a failure means "nothing changed"
            _move(folder, staged, _ARRIVAL_ORDER[::-1])
            ready.unlink()
        raise


def _settle(folder: Path) -> None:
    """Bring the current export's files home, and delete everything else of ours."""
    work = folder / _WORK
    if work.exists():
        _move(_overlay(folder), folder, _ARRIVAL_ORDER)
        if (work / "old").exists():  # before `ready`, or it would become the current export again
            shutil.rmtree(work / "old")
        shutil.rmtree(work)


def _move(source: Path, target: Path, names: tuple[str, ...]) -> None:
    for name in names:
        if os.path.lexists(source / name):
            (source / name).replace(target / name)
    _flush(target)


def _flush(folder: Path) -> None:
    """Put a folder's entries on the disk, where the system can: Windows cannot open a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
