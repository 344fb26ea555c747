import hashlib
import os

import attrs
import pytest

from _pinrun.errors import FileAccessError, FormatError, InputError
from _pinrun.files.artifacts import (
    Artifact,
    describe,
    read_document,
)
from tests.shared.files.samples import ABC, LFS_POINTER


@pytest.fixture
def file(tmp_path):
    (tmp_path / "abc").write_bytes(b"abc")
    return tmp_path / "abc"


def test_describes_a_file(file):
    assert describe(file.parent, "abc") == ABC
    assert Artifact(**ABC.to_dict()) == ABC


@pytest.mark.parametrize(
    "path", ["", "/a", "a/", "a//b", "./a", "a/../b", "..", "a\\b", "C:a", "a\0", "\ud800", 3]
)
def test_refuses_paths_that_are_not_canonical(path):
    with pytest.raises(InputError):
        attrs.evolve(ABC, path=path)


@pytest.mark.parametrize(
    "change",
    [{"bytes": -1}, {"bytes": True}, {"sha256": ABC.sha256.upper()}, {"sha256": ABC.sha256 + "\n"}],
)
def test_refuses_malformed_pins(change):
    with pytest.raises(InputError):
        attrs.evolve(ABC, **change)


def test_hashes_files_longer_than_a_chunk(tmp_path):
    data = bytes(range(251)) * 10_000
    (tmp_path / "long").write_bytes(data)
    assert describe(tmp_path, "long").sha256 == hashlib.sha256(data).hexdigest()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting_for_it(tmp_path):
    os.mkfifo(tmp_path / "abc")
    with pytest.raises(FileAccessError, match="not a regular file"):
        read_document(tmp_path / "abc")


def test_an_unpinned_document_has_a_size_limit(file):
    assert read_document(file, 3) == b"abc"
    with pytest.raises(FormatError, match="limit is 2"):
        read_document(file, 2)


def test_an_unpinned_document_may_be_a_git_lfs_pointer(file):
    file.write_bytes(LFS_POINTER)
    with pytest.raises(FormatError, match="abc is a Git LFS pointer"):
        read_document(file)
