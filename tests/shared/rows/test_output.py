import json
import os
import sys

import pytest

from _pinrun.errors import FileAccessError, InputError
from _pinrun.rows.output import check_output, write_report
from tests.support import needs_symlinks


@pytest.fixture
def source(tmp_path):
    (tmp_path / "rows").write_text("rows")
    return tmp_path / "rows"


@pytest.mark.parametrize("link", [os.link, pytest.param(os.symlink, marks=needs_symlinks)])
def test_an_input_is_known_under_another_name(source, link):
    link(source, source.with_name("out"))
    with pytest.raises(InputError, match="also an input"):
        check_output(source.with_name("out"), [None, source])


def test_the_files_behind_standard_streams_count(source, monkeypatch):
    with source.open("a+") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", stream)
        with pytest.raises(InputError, match="rows is also an input"):
            check_output(source, ["-"])
        patch.setattr(sys, "stdout", stream)
        with pytest.raises(InputError, match="standard output is also an input"):
            check_output(None, [source])


def test_two_outputs_cannot_be_one_file(tmp_path):
    with pytest.raises(InputError, match="named twice"):
        check_output(tmp_path / "new", [f"{tmp_path}/./new"])


def test_what_cannot_be_written_is_found_before_the_work(tmp_path, source, monkeypatch):
    for folder in (tmp_path, f"{tmp_path}/new/"):
        with pytest.raises(InputError, match="is a folder"):
            check_output(folder, [])
    with pytest.raises(FileAccessError, match="cannot write"):
        check_output(source / "out", [])
    check_output(tmp_path / "new", [source])
    assert list(tmp_path.iterdir()) == [source]
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write any file
    with pytest.raises(FileAccessError, match="read-only"):
        check_output(source, [])


class Report:
    def __str__(self):
        return "table"

    def to_dict(self):
        return {"accuracy": 1}

    def plot(self, path):
        path.write_text("picture")


@pytest.mark.parametrize("out", ["-", "/dev/stdout"])
def test_figures_on_standard_output_take_the_tables_place(capsys, out):
    write_report(Report(), out)
    assert json.loads(capsys.readouterr().out) == {"accuracy": 1}


def test_a_closed_pipe_does_not_cost_the_files(tmp_path, monkeypatch):
    def closed(*_):
        raise BrokenPipeError

    monkeypatch.setattr(Report, "__str__", closed)
    with pytest.raises(BrokenPipeError):
        write_report(Report(), tmp_path / "out", tmp_path / "plot")
    assert json.loads((tmp_path / "out").read_text()) == {"accuracy": 1}
    assert (tmp_path / "plot").read_text() == "picture"
