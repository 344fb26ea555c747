import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from _pinrun.errors import FileAccessError
from _pinrun.files.atomic import atomic_write
from _pinrun.files.lock import only_writer
from tests.support import needs_symlinks

POSIX = pytest.mark.skipif(os.name != "posix", reason="needs modes, devices and descriptors")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "out").write_bytes(b"old")
    return tmp_path / "out"


def write(file, data=b"new"):
    with atomic_write(file) as handle:
        handle.write(data)


def contents(folder):
    return {item.name: item.read_bytes() for item in folder.iterdir()}


def test_the_name_holds_the_old_content_until_the_end(file):
    with atomic_write(file) as handle:
        handle.write(b"new")
        handle.flush()
        assert file.read_bytes() == b"old"
    assert contents(file.parent) == {"out": b"new"}


@needs_symlinks
def test_a_link_is_followed(file):
    file.with_name("link").symlink_to(file)
    write(file.with_name("link"))
    assert file.read_bytes() == b"new"


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), FileAccessError)],
)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(file, fault, raised):
    with pytest.raises(raised), atomic_write(file) as handle:
        handle.write(b"new")
        raise fault
    assert contents(file.parent) == {"out": b"old"}


@POSIX
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_the_mode_is_kept_from_the_first_byte(file, mode):
    file.chmod(mode)
    with atomic_write(file) as handle:
        assert stat.S_IMODE(os.fstat(handle.fileno()).st_mode) == mode
    assert stat.S_IMODE(file.stat().st_mode) == mode


@POSIX
def test_a_new_file_gets_the_usual_mode_even_with_the_longest_name(file):
    write(new := file.with_name("é" * 127))
    assert new.stat().st_mode == file.stat().st_mode


@POSIX
def test_a_descriptor_is_appended_to_and_a_pipe_is_not_replaced(file):
    with file.open("ab") as redirected:
        write(Path(f"/dev/fd/{redirected.fileno()}"))
    assert file.read_bytes() == b"oldnew"
    os.mkfifo(pipe := file.with_name("pipe"))
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe)
        assert (reader.read(), pipe.is_fifo()) == (b"new", True)


@pytest.mark.skipif(os.name != "nt", reason="other systems replace an open file")
def test_a_file_that_another_program_has_open_is_kept_and_the_cause_named(file):
    with file.open("rb"), pytest.raises(FileAccessError, match="open in a program"):
        write(file)
    assert contents(file.parent) == {"out": b"old"}


def test_a_missing_folder_is_named_and_not_made(tmp_path):
    with pytest.raises(FileNotFoundError, match="cannot write .*absent"):
        write(tmp_path / "absent" / "out")
    assert contents(tmp_path) == {}


@pytest.mark.slow
def test_the_next_writer_clears_what_a_killed_one_left(file):
    code = "import os, pathlib, sys; from _pinrun.files.atomic import atomic_write\n"
    code += "with atomic_write(pathlib.Path(sys.argv[1])): os._exit(9)"
    assert subprocess.run([sys.executable, "-c", code, file]).returncode == 9
    assert len(contents(file.parent)) == 3 and file.read_bytes() == b"old"
    write(file)
    assert contents(file.parent) == {"out": b"new"}


@pytest.mark.parametrize("name", ["out", pytest.param("link", marks=needs_symlinks)])
def test_a_second_writer_is_refused_by_any_name_but_the_holder_may_write(file, name):
    def take():
        with only_writer(file.with_name(name)):
            pass

    if name == "link":
        file.with_name(name).symlink_to(file)
    with only_writer(file), ThreadPoolExecutor(1) as pool:
        write(file)
        with pytest.raises(FileAccessError, match="another run is writing it"):
            pool.submit(take).result()
    take()


def test_writers_that_wait_take_turns(file):
    file.write_text("0")

    def count(_):
        with only_writer(file, wait=60):
            write(file, b"%d" % (int(file.read_text()) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(40)))
    assert contents(file.parent) == {"out": b"40"}
