"""An export replaces the previous one as a whole, or not at all."""

import errno
import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

from dnaexport import DnaExporter, FileAccessError
from dnaexport._files.replacement import locate, replacing_export
from tests.dna.support import CHECKPOINT, TOKENIZER, contents, export_state, random_state
from tests.support import run_module

SHARED = ["codons.u8", "prompt.u16", "tokenizer.json", "manifest.json"]
NAMES = [*SHARED, "ctrl_dna.bin", "controller.bin"]
OLD = dict.fromkeys([*SHARED, "ctrl_dna.bin"], b"old")
NEW = dict.fromkeys([*SHARED, "controller.bin"], b"new")


def fill(folder, files):
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


def replace(folder, files):
    with replacing_export(folder) as staged:
        fill(staged, files)


def current(folder):
    files = {name: locate(folder, name) for name in NAMES}
    return {name: file.read_bytes() for name, file in files.items() if file.exists()}


def before_each(patch, operations, action):
    def hooked(real, *arguments, **options):
        action()
        return real(*arguments, **options)

    for name in operations:
        patch.setattr(os, name, partial(hooked, getattr(os, name)))


@pytest.mark.parametrize("old", [OLD, {}], ids=["over an export", "first export"])
@pytest.mark.parametrize("failing_step", [None, 3, 8])
def test_a_kill_at_any_moment_leaves_a_whole_export(tmp_path, monkeypatch, old, failing_step):
    folder, moments, steps = fill(tmp_path / "drive", old), [], itertools.count()

    def what_a_kill_would_leave():
        moments.append(shutil.copytree(folder, tmp_path / str(len(moments))))

    def fail_once():
        if next(steps) == failing_step:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        before_each(patch, ["rename", "replace", "unlink", "rmdir"], what_a_kill_would_leave)
        before_each(patch, ["rename", "replace"], fail_once)
        try:
            replace(folder, NEW)
            assert contents(folder) == NEW
        except KeyboardInterrupt:
            assert contents(folder) == old
    assert len(moments) > 8
    for moment in moments:
        whole = current(moment)
        assert whole in (old, NEW)
        in_sight = {name: data for name, data in contents(moment).items() if name in NAMES}
        if in_sight.keys() & {"ctrl_dna.bin", "controller.bin"}:
            assert in_sight == whole, "the C runtime would start on a mixed set"
        with pytest.raises(ZeroDivisionError), replacing_export(moment):
            raise ZeroDivisionError
        assert contents(moment) == whole, "the next export tidies up, even if it fails"


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.EIO, "I/O error")])
@pytest.mark.parametrize("step", range(10))
def test_a_failure_at_any_rename_changes_nothing(tmp_path, monkeypatch, step, error):
    folder, steps = fill(tmp_path, OLD | {"notes.txt": b"mine"}), itertools.count()

    def fail_once():
        if next(steps) == step:
            raise error

    before_each(monkeypatch, ["rename", "replace"], fail_once)
    with pytest.raises((KeyboardInterrupt, FileAccessError)):
        replace(folder, NEW)
    assert contents(folder) == OLD | {"notes.txt": b"mine"}


@pytest.mark.parametrize("stale", [b"", b"\1" * 4096, b"\1" * 12288])
def test_a_stale_table_is_never_kept(folder, exported, stale):
    (folder / "codons.u8").write_bytes(stale)
    DnaExporter.from_checkpoint(CHECKPOINT).export(folder, tokenizer=TOKENIZER)
    assert contents(folder) == contents(exported)


@pytest.mark.slow
def test_a_full_disk_leaves_the_old_export_whole(folder, exported):
    resource = pytest.importorskip("resource")
    done = run_module(
        *["dnaexport", "export", "demo", "--out", folder],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert done.returncode == 1
    assert f"cannot write {folder}" in done.stderr
    assert contents(folder) == contents(exported)


def test_nothing_that_fat_lacks_is_used(folder, monkeypatch):
    def refuse():
        raise PermissionError("FAT has no links, owners or modes")

    before_each(monkeypatch, {"symlink", "link", "chmod", "chown"} & set(dir(os)), refuse)
    export_state(random_state(), folder, layout="drive")
    assert set(contents(folder)) == set(NEW)


def test_a_second_export_is_refused_and_harms_neither(tmp_path):
    folder = fill(tmp_path, OLD)
    with replacing_export(folder) as staged, ThreadPoolExecutor(1) as other:
        fill(staged, NEW)
        with pytest.raises(FileAccessError, match="another run is writing"):
            other.submit(replace, folder, OLD).result()
    assert contents(folder) == NEW


@pytest.mark.slow
def test_racing_exports_always_leave_one_whole(tmp_path):
    def export(data):
        for _ in range(40):
            with suppress(FileAccessError):
                replace(tmp_path, dict.fromkeys(NEW, data))
                done.append(data)

    done = []
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(export, [b"a", b"b", b"c", b"d"]))
    assert contents(tmp_path) in [dict.fromkeys(NEW, data) for data in done]


@pytest.mark.skipif(os.name == "nt", reason="POSIX modes")
def test_a_private_file_stays_private(folder):
    (folder / "ctrl_dna.bin").chmod(0o600)
    export_state(random_state(), folder)
    assert (folder / "ctrl_dna.bin").stat().st_mode & 0o777 == 0o600
