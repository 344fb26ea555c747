import hashlib
import os
import shutil
import threading
from pathlib import Path

import pytest

from _pinrun.errors import FileAccessError, FormatError, VerificationError
from _pinrun.files.watched import WatchedFile, using
from tests.shared.files.samples import ABC, LFS_POINTER
from tests.support import after_a_tick, tamperings


@pytest.fixture
def file(tmp_path):
    (tmp_path / "abc").write_bytes(b"abc")
    return tmp_path / "abc"


def whole(watched):
    return watched.read()


def through_handle(watched):
    with watched.open() as handle:
        return handle.read()


def by_name(watched):
    with using([watched]):
        return watched.file.read_bytes()


READERS = pytest.mark.parametrize("read", [whole, through_handle, by_name])


def overwrite(file):
    after_a_tick(file, lambda: file.write_bytes(b"abd"))


def overwrite_and_put_the_time_back(file):
    status = file.stat()
    overwrite(file)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


def overwrite_and_put_the_content_back(file):
    overwrite(file)
    file.write_bytes(b"abc")


def replace(file):
    """With its twin, so that only the inode shows that a reader may have met another file."""
    shutil.copy2(file, file.with_name("other"))
    file.with_name("other").replace(file)


CHANGES = pytest.mark.parametrize(
    "change",
    [overwrite, overwrite_and_put_the_time_back, overwrite_and_put_the_content_back, replace],
)


@READERS
@pytest.mark.parametrize("pin", [ABC, ABC.sha256])
def test_every_way_of_reading_names_a_file_that_is_not_the_pinned_one(file, read, pin):
    assert read(WatchedFile(file, pin)) == b"abc"
    for how in tamperings(file):
        with pytest.raises(FileNotFoundError if how == "removed" else VerificationError) as caught:
            read(WatchedFile(file, pin))
        assert str(file) in str(caught.value)


@CHANGES
@pytest.mark.parametrize("pin", [ABC, None])
def test_a_change_during_use_stops_the_job(file, change, pin):
    with pytest.raises(VerificationError, match="changed while"), using([WatchedFile(file, pin)]):
        change(file)


@CHANGES
def test_a_late_digest_is_never_that_of_other_content(file, change):
    watched = WatchedFile(file)
    change(file)
    with pytest.raises(VerificationError, match="changed while"):
        assert watched.sha256


@READERS
def test_a_change_between_two_uses_is_refused(file, read):
    read(watched := WatchedFile(file, ABC))
    overwrite_and_put_the_time_back(file)
    with pytest.raises(VerificationError, match="changed while"):
        read(watched)


def test_a_change_explains_the_error_that_it_causes(file):
    with pytest.raises(VerificationError, match="moved or deleted"), using([WatchedFile(file)]):
        file.unlink()
        file.read_bytes()


def test_a_new_mode_or_working_folder_is_no_change(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    with using([watched := WatchedFile(file.relative_to(file.parent), ABC)]):
        after_a_tick(file, lambda: file.chmod(0o400))
        monkeypatch.chdir(file.parent.parent)
    assert watched.read() == b"abc"


@READERS
def test_a_path_and_a_handle_may_disagree_about_ctime_as_on_windows(file, read, monkeypatch):
    def created_long_ago(path, stat=Path.stat):
        status = stat(path)
        return os.stat_result(status, {"st_mtime_ns": status.st_mtime_ns, "st_ctime_ns": 1})

    monkeypatch.setattr(Path, "stat", created_long_ago)
    assert read(WatchedFile(file, ABC)) == read(WatchedFile(file)) == b"abc"


def test_hashing_can_overlap_the_work(file, monkeypatch):
    working, file_digest = threading.Event(), hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *a: working.wait(60) and file_digest(*a))
    with using([watched := WatchedFile(file, ABC)], overlap=True):
        working.set()
    assert watched.sha256 == ABC.sha256


@pytest.mark.parametrize("work", [bytes, int], ids=["ends", "fails"])
def test_overlapped_work_on_a_wrong_file_is_refused(file, work):
    file.write_bytes(b"abd")
    refused = pytest.raises(VerificationError, match="has SHA-256")
    with refused, using([WatchedFile(file, ABC)], overlap=True):
        work(file.read_bytes())


def test_a_file_is_hashed_once_and_without_a_pin_only_on_request(file, monkeypatch):
    hashed, file_digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *a: hashed.append(a) or file_digest(*a))
    by_name(WatchedFile(file))
    assert not hashed
    pinned = WatchedFile(file, ABC)
    assert (by_name(pinned), by_name(pinned), len(hashed)) == (b"abc", b"abc", 1)


@READERS
@pytest.mark.parametrize("pin", [ABC, ABC.sha256, None])
def test_a_git_lfs_pointer_is_named(file, read, pin):
    file.write_bytes(LFS_POINTER)
    with pytest.raises(VerificationError if pin else FormatError, match="abc is a Git LFS pointer"):
        read(WatchedFile(file, pin))


def test_a_small_file_has_a_limit(file):
    with pytest.raises(FormatError, match="limit is 2"):
        WatchedFile(file).read(2)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting_for_it(tmp_path):
    os.mkfifo(tmp_path / "abc")
    with pytest.raises(FileAccessError, match="not a regular file"):
        WatchedFile(tmp_path / "abc", ABC)
