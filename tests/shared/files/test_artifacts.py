import hashlib
import os

import attrs
import pytest

from _pinrun.errors import FileAccessError, FormatError, InputError, VerificationError
from _pinrun.files.artifacts import (
    Artifact,
    describe,
    open_verified,
    read_document,
    read_verified,
    verified,
    verify_all,
)
from _pinrun.files.atomic import atomic_write
from tests.support import tamperings

# The digest of "abc" is the first example of FIPS 180.
ABC = Artifact("abc", 3, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "abc").write_bytes(b"abc")
    return tmp_path / "abc"


def through_handle(file, artifact):
    with open_verified(file, artifact) as handle:
        return handle.read()


def by_name(file, artifact):
    with verified(file.parent, [artifact]):
        return file.read_bytes()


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


@pytest.mark.parametrize("read", [read_verified, through_handle, by_name])
def test_every_way_of_reading_names_a_changed_file(file, read):
    assert read(file, ABC) == b"abc"
    for how in tamperings(file):
        with pytest.raises(FileNotFoundError if how == "removed" else VerificationError) as caught:
            read(file, ABC)
        assert str(file) in str(caught.value)


def test_one_error_names_every_bad_file(file):
    file.write_bytes(b"abd")
    with pytest.raises(VerificationError, match=r"abc has SHA-256 .*gone"):
        verify_all(file.parent, [ABC, attrs.evolve(ABC, path="gone")])


def test_a_file_replaced_while_it_loads_is_refused(file):
    with pytest.raises(VerificationError, match="changed while"), verified(file.parent, [ABC]):
        file.with_name("other").write_bytes(b"abd")
        file.with_name("other").replace(file)


def test_hashes_files_longer_than_a_chunk(tmp_path):
    data = bytes(range(251)) * 10_000
    (tmp_path / "long").write_bytes(data)
    assert describe(tmp_path, "long").sha256 == hashlib.sha256(data).hexdigest()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting_for_it(tmp_path):
    os.mkfifo(tmp_path / "abc")
    with pytest.raises(FileAccessError, match="not a regular file"):
        read_verified(tmp_path / "abc", ABC)


def test_an_unpinned_document_has_a_size_limit(file):
    assert read_document(file, 3) == b"abc"
    with pytest.raises(FormatError, match="limit is 2"):
        read_document(file, 2)


def test_atomic_write_follows_a_link(file):
    file.with_name("link").symlink_to(file)
    with atomic_write(file.with_name("link")) as handle:
        handle.write(b"new")
    assert file.read_bytes() == b"new"


def test_atomic_write_replaces_the_file(file):
    with atomic_write(file) as handle:
        handle.write(b"new")
        assert file.read_bytes() == b"abc"
    assert file.read_bytes() == b"new"


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), FileAccessError)],
)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(file, fault, raised):
    with pytest.raises(raised), atomic_write(file) as handle:
        handle.write(b"new")
        raise fault
    assert [(item.name, item.read_bytes()) for item in file.parent.iterdir()] == [("abc", b"abc")]
