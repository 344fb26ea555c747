"""Replacing all the files of an export at once, by renaming files, which FAT and exFAT can do.

The folder may hold other things, so it cannot be swapped as a whole. Instead:

1. The new files are written to `.dnaexport/new-*/`.
2. The old files move to `.dnaexport/old/`.
3. An empty file, `new-*/ready`, is made. From this instant the new export is the current one.
4. Its files move into the folder.

Wherever a process is killed, the current export is whole: its files are beside `ready` if that
exists, else in `old`, and the rest are in the folder. `locate` reads by that rule. The controller
leaves first and arrives last, so the C runtime, which knows none of this, never sees a mixed set.
A lock keeps a second export out for the whole time.
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from _pinrun.errors import file_access
from _pinrun.files.lock import only_writer
from dnaexport._files.manifest import CODON_TABLE, CONTROLLERS, MANIFEST, PROMPT, TOKENIZER

WORK = ".dnaexport"
NAMES = (CODON_TABLE, PROMPT, TOKENIZER, MANIFEST, *CONTROLLERS.values())  # in the order of arrival


def locate(folder: Path, name: str) -> Path:
    """Where the current export's file of this name is."""
    with file_access("read", folder):
        displaced = _overlay(folder) / name
        return displaced if displaced.exists() else folder / name


@contextmanager
def replacing_export(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, whose files replace the export if the block ends without an error."""
    staged = folder / WORK / f"new-{secrets.token_hex(4)}"
    with file_access("write", folder):
        folder.mkdir(parents=True, exist_ok=True)
        # Inside the folder, which may be the root of a drive.
        with only_writer(folder / MANIFEST):
            _settle(folder)
            try:
                staged.mkdir(parents=True)
                yield staged
                _swap(folder, staged)
            finally:
                with suppress(OSError):  # what cannot be tidied now is still read correctly
                    _settle(folder)


def _overlay(folder: Path) -> Path:
    ready = next((folder / WORK).glob("new-*/ready"), None)
    return ready.parent if ready else folder / WORK / "old"


def _swap(folder: Path, staged: Path) -> None:
    old, ready = staged.with_name("old"), staged / "ready"
    old.mkdir()
    _move(folder, old, NAMES[::-1])
    try:
        ready.write_bytes(b"")
        _flush(staged)
        _move(staged, folder, NAMES)
    except BaseException:
        if ready.exists():  # go back to before step 3, so that a failure means "nothing changed"
            _move(folder, staged, NAMES[::-1])
            ready.unlink()
        raise


def _settle(folder: Path) -> None:
    """Bring the current export's files home, and delete everything else of ours."""
    work = folder / WORK
    if work.exists():
        _move(_overlay(folder), folder, NAMES)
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
