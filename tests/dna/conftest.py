import io
import sys

import pytest

from dnaexport import DnaExporter, DnaRuntime
from dnaexport._cli import main
from tests.dna.support import CHECKPOINT, TOKENIZER
from tests.support import writable_copy


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """The export of the vectors' checkpoint. Tests that change it use `folder`."""
    folder = tmp_path_factory.mktemp("exported")
    DnaExporter.from_checkpoint(CHECKPOINT).export(folder, tokenizer=TOKENIZER)
    return folder


@pytest.fixture
def folder(exported, tmp_path):
    return writable_copy(exported, tmp_path / "model")


@pytest.fixture(scope="session")
def runtime(exported):
    with DnaRuntime.from_directory(exported) as runtime:
        yield runtime


@pytest.fixture
def command(capsys, monkeypatch):
    """Run `dnaexport` in this process; gives its exit status, output and errors."""

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run
