"""What an export refuses to replace, before it writes anything."""

import os
import shutil

import pytest

from dnaexport import DnaExporter, FileAccessError, InputError
from dnaexport._files.replacement import NAMES
from tests.dna.support import CHECKPOINT, TOKENIZER, contents


@pytest.mark.parametrize("layout", ["export", "drive"])
@pytest.mark.parametrize("name", [*NAMES, "controller_base.bin", "mem.i8"])
def test_a_file_that_no_export_wrote_is_left_alone(tmp_path, name, layout):
    notes = b'{"notes": "on the dnaexport-manifest, ctrl_dna.bin and controller.bin"}'
    (tmp_path / name).write_bytes(notes)
    with pytest.raises(InputError, match=f"{name} is no part of an earlier export"):
        DnaExporter.from_checkpoint("demo").export(tmp_path, layout=layout)
    assert contents(tmp_path) == {name: notes}


def test_the_original_exporters_files_are_replaced_but_not_a_download(folder, exported):
    exporter = DnaExporter.from_checkpoint(CHECKPOINT)
    (folder / "manifest.json").unlink()
    (folder / "codons.u8").write_bytes(b"stale")
    exporter.export(folder, tokenizer=TOKENIZER)
    assert contents(folder) == contents(exported)
    for name in ("manifest.json", "prompt.u16"):
        (folder / name).unlink()
    (folder / "ctrl_dna.bin").rename(folder / "controller.bin")
    with pytest.raises(InputError, match="controller.bin is no part"):
        exporter.export(folder, tokenizer=TOKENIZER, layout="drive")


def test_a_folder_in_the_place_of_a_file_is_left_alone(tmp_path):
    (tmp_path / "prompt.u16" / "mine").mkdir(parents=True)
    with pytest.raises(FileAccessError, match="it is a folder"):
        DnaExporter.from_checkpoint("demo").export(tmp_path)
    assert (tmp_path / "prompt.u16" / "mine").exists()


@pytest.mark.parametrize(
    ("role", "name"),
    [
        ("checkpoint", "ctrl_dna.bin"),
        ("checkpoint", "tokenizer.json"),
        ("checkpoint", ".dnaexport/c.pt"),
        ("tokenizer", "prompt.u16"),
    ],
)
def test_an_input_is_never_replaced(tmp_path, role, name):
    inputs = {"checkpoint": CHECKPOINT, "tokenizer": TOKENIZER}
    original = inputs[role].read_bytes()
    file = inputs[role] = tmp_path / name
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(original)
    exporter = DnaExporter.from_checkpoint(inputs["checkpoint"])
    with pytest.raises(InputError, match=f"would replace the {role}"):
        exporter.export(tmp_path, tokenizer=inputs["tokenizer"])
    assert file.read_bytes() == original


def test_the_tokenizer_may_already_lie_in_the_folder(tmp_path, exported):
    tokenizer = shutil.copyfile(TOKENIZER, tmp_path / "tokenizer.json")
    DnaExporter.from_checkpoint(CHECKPOINT).export(tmp_path, tokenizer=tokenizer)
    assert contents(tmp_path) == contents(exported)


def test_a_disk_without_room(tmp_path, monkeypatch):
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=800_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: nearly_full)
    with pytest.raises(FileAccessError, match="needs 820,508 bytes.*800,000 are free"):
        DnaExporter.from_checkpoint("demo").export(tmp_path / "out")
    assert not contents(tmp_path)


def test_the_command_looks_at_the_destination_before_the_checkpoint(command, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # as for any user but root
    not_a_checkpoint = TOKENIZER
    status, _, err = command(
        "export", not_a_checkpoint, "--tokenizer", TOKENIZER, "--out", tmp_path / "a" / "b"
    )
    assert (status, f"{tmp_path} is read-only" in err) == (1, True)
