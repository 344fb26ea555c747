"""Damaged, tampered and unpinned files."""

import ast
import json
import os
import shutil
import struct
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnaexport import (
    DnaExporter,
    DnaRuntime,
    FileAccessError,
    FormatError,
    InputError,
    PinrunError,
    VerificationError,
)
from dnaexport._files.folder import DEMO_FILES
from dnaexport._files.manifest import parse_manifest
from dnaexport._files.reader import ControllerFile, TableFile
from dnaexport._network import loading
from tests.dna.support import (
    CASES,
    VERSION_1,
    contents,
    controller_bytes,
    export_state,
    overwrite,
    pinned,
    random_state,
)
from tests.shared.files.samples import LFS_POINTER
from tests.support import tamperings, writable_copy

FILES = ["ctrl_dna.bin", "codons.u8", "prompt.u16", "tokenizer.json", "manifest.json"]
SMALL = controller_bytes(random_state(3, 4, 1, 1, 2, 2), 3, 4, 1, 1, 2, 2)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from(FILES),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.text(), values, max_size=3),
    max_leaves=4,
)


def works(runtime):
    return list(runtime.generate(CASES[0]["prompt"]).tokens) == CASES[0]["tokens"]


@pytest.mark.parametrize("name", FILES)
def test_a_tampered_file_is_named(folder, name):
    digest = pinned(VERSION_1.read_bytes())["sha256"]
    for _ in tamperings(folder / name):
        with pytest.raises(PinrunError, match=name):
            DnaRuntime.from_directory(folder, manifest_sha256=digest)
        if name != "manifest.json":
            with pytest.raises(PinrunError, match=name):
                DnaRuntime.from_directory(folder)
    assert works(DnaRuntime.from_directory(folder, manifest_sha256=digest))


@pytest.mark.parametrize("name", [*FILES, "checkpoint.pt"])
def test_the_demo_is_pinned_by_the_package(tmp_path, monkeypatch, name):
    copy = writable_copy(DEMO_FILES.folder, tmp_path / "copy")
    monkeypatch.setattr(type(DEMO_FILES), "folder", copy)
    load = DnaExporter.from_checkpoint if name == "checkpoint.pt" else DnaRuntime.from_pretrained
    for _ in tamperings(copy / name):
        with pytest.raises(PinrunError, match=name):
            load("demo")


def test_the_demos_files_are_its_checkpoints_export(tmp_path):
    DnaExporter.from_checkpoint("demo").export(tmp_path)
    shipped = contents(DEMO_FILES.folder)
    assert contents(tmp_path).items() < shipped.items()
    assert sum(map(len, shipped.values())) < 2_000_000


def test_an_added_file_is_not_used(folder):
    (folder / "controller.bin").write_bytes(SMALL)
    assert works(DnaRuntime.from_directory(folder))
    with pytest.raises(FormatError, match="holds both"):
        DnaRuntime.from_directory(folder, verify=False)


def test_files_displaced_by_a_killed_export_are_found_and_verified(folder):
    old = folder / ".dnaexport" / "old"
    old.mkdir(parents=True)
    (folder / "ctrl_dna.bin").rename(old / "ctrl_dna.bin")
    assert works(DnaRuntime.from_directory(folder))
    (old / "codons.u8").write_bytes(bytes(12288))
    with pytest.raises(VerificationError, match="codons.u8"):
        DnaRuntime.from_directory(folder)


def test_files_without_a_manifest_need_an_opt_out(folder):
    (folder / "manifest.json").unlink()
    with pytest.raises(FileAccessError, match="verify=False"):
        DnaRuntime.from_directory(folder)
    assert works(DnaRuntime.from_directory(folder, verify=False))
    with pytest.raises(InputError, match="drop one"):
        DnaRuntime.from_directory(folder, verify=False, manifest_sha256="0" * 64)


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("ctrl_dna.bin", lambda data: data[:-1], "cut short"),
        ("ctrl_dna.bin", lambda data: data + bytes(4), "extended"),
        ("ctrl_dna.bin", lambda data: data[:27], "too few"),
        ("ctrl_dna.bin", lambda data: b"DNA2" + data[4:], "not a DNA1 controller"),
        ("ctrl_dna.bin", lambda data: data[:4] + b"\xff" * 4 + data[8:], "V must be"),
        ("ctrl_dna.bin", lambda data: data[:-4] + b"\xff" * 4, "codebook holds NaN"),
        ("codons.u8", lambda data: b"", "cut short"),
        ("codons.u8", lambda data: data * 2, "another model"),
        ("tokenizer.json", lambda data: data[:-9], "not a usable tokenizer"),
    ],
)
def test_damage_is_refused_even_without_verification(folder, name, edit, message):
    (folder / name).write_bytes(edit((folder / name).read_bytes()))
    with pytest.raises(FormatError, match=f"{name}.*{message}"):
        DnaRuntime.from_directory(folder, verify=False)


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("name", ["ctrl_dna.bin", "codons.u8", "tokenizer.json"])
def test_a_git_lfs_pointer_is_named(folder, name, verify):
    (folder / name).write_bytes(LFS_POINTER)
    with pytest.raises(PinrunError, match=f"{name} is a Git LFS pointer"):
        DnaRuntime.from_directory(folder, verify=verify)


@pytest.mark.parametrize("beside", [None, "controller.bin", "ctrl_dna.bin"])
def test_the_base_model_loads_unless_it_lies_beside_another(folder, beside):
    (folder / "manifest.json").unlink()
    (folder / "ctrl_dna.bin").rename(folder / (beside or "controller_base.bin"))
    if beside:
        (folder / "controller_base.bin").write_bytes(SMALL)
    assert works(DnaRuntime.from_directory(folder, verify=False))


@pytest.mark.parametrize("time", ["new", "put back"])
def test_a_table_that_is_written_to_after_loading(folder, time):
    runtime = DnaRuntime.from_directory(folder, verify=time == "put back")
    overwrite(folder / "codons.u8", bytes(12288), keep_time=time == "put back")
    with pytest.raises(VerificationError, match="codons.u8 has changed"):
        runtime.generate("a")


def test_a_runtime_outlives_the_replacement_of_its_export(folder):
    runtime, before = DnaRuntime.from_directory(folder), contents(folder)
    try:
        export_state(random_state(), folder)
    except FileAccessError:  # Windows moves no open file
        assert (os.name, contents(folder)) == ("nt", before)
    assert works(runtime)


@pytest.mark.parametrize("name", ["ctrl_dna.bin", "codons.u8", "tokenizer.json"])
def test_a_file_that_changes_between_its_hashing_and_its_use(folder, monkeypatch, name):
    load_model, original = loading.load_model, (folder / name).read_bytes()

    def change_then_load(*arguments):
        overwrite(folder / name, original[:-1] + b" ", keep_time=True)
        return load_model(*arguments)

    monkeypatch.setattr(loading, "load_model", change_then_load)
    with pytest.raises(VerificationError, match=name):
        DnaRuntime.from_directory(folder)


@given(
    header=st.dictionaries(st.integers(0, 5), st.integers(-(2**31), 2**31 - 1) | st.integers(0, 9)),
    splice=st.none() | st.tuples(st.integers(0, len(SMALL)), st.integers(0, 9), st.binary()),
)
def test_fuzzed_controllers_load_or_are_refused_without_allocating(tmp_path, header, splice):
    data = bytearray(SMALL)
    for field, value in header.items():
        struct.pack_into("<i", data, 4 + 4 * field, value)
    if splice:
        data[splice[0] : splice[0] + splice[1]] = splice[2]
    (tmp_path / "c.bin").write_bytes(data)
    tracemalloc.start()
    try:
        with suppress(FormatError):
            controller = ControllerFile(tmp_path / "c.bin")
            assert 28 + sum(controller.read(key).nbytes for key in controller.map()) == len(data)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


@given(
    entry=st.none() | st.integers(0, 3),
    key=st.sampled_from(["format", "version", "files", "path", "bytes", "sha256", "extra"]),
    value=JSON_VALUES,
    cut=st.none() | st.integers(0, 500),
)
def test_fuzzed_manifests_list_the_four_files_or_are_refused(entry, key, value, cut):
    manifest = json.loads(VERSION_1.read_bytes())
    (manifest if entry is None else manifest["files"][entry])[key] = value
    with suppress(FormatError):
        assert set(parse_manifest(json.dumps(manifest).encode()[:cut], "m")) == set(FILES[:4])
        assert manifest["version"] == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version must be 1"),
        ('"version": 1', '"version": 1, "version": 1', "appears twice"),
        ('"codons.u8"', '"../codons.u8"', "relative path"),
        ('"codons.u8"', '"prompt.u16"', "once each"),
        ('"sha256"', '"sha265"', "did you mean 'sha256'"),
        ("{", " " * 70_000 + "{", "the limit is 65,536"),
    ],
    ids=range(6),
)
def test_a_bad_manifest_is_explained(folder, old, new, message):
    (folder / "manifest.json").write_text(VERSION_1.read_text().replace(old, new))
    with pytest.raises(FormatError, match=message):
        DnaRuntime.from_directory(folder)


@pytest.fixture
def digests(hub, exported, tmp_path):
    """Publishes the vectors' model as the chat model, and a tiny one as the base model."""
    files = writable_copy(exported, tmp_path / "repository" / "c-runtime")
    shutil.move(files / "ctrl_dna.bin", files / "controller.bin")
    (files / "controller_base.bin").write_bytes(SMALL)
    hub.publish("jaivial/dna-diskchat-2b-v1", "main", files.parent)
    names = ["controller.bin", "codons.u8", "tokenizer.json"]
    return {name: pinned((files / name).read_bytes())["sha256"] for name in names}


def test_from_pretrained_needs_digests_or_an_opt_out(hub, digests):
    for options in [{}, {"sha256": digests, "allow_unverified": True}, {"sha256": {}}]:
        with pytest.raises(InputError, match="controller.bin, codons.u8, tokenizer.json"):
            DnaRuntime.from_pretrained("chat", **options)
    assert not hub.requests


def test_an_unverified_download_tells_what_to_pin(hub, digests):
    with pytest.warns(UserWarning, match="not verified") as told:
        assert works(DnaRuntime.from_pretrained("chat", allow_unverified=True))
    advice = ast.parse(f"f({str(told[-1].message).partition('pass ')[2]})").body[0].value
    options = {item.arg: ast.literal_eval(item.value) for item in advice.keywords}
    assert options["sha256"] == digests
    hub.requests.clear()
    assert works(DnaRuntime.from_pretrained("chat", **options))
    assert works(DnaRuntime.from_pretrained("chat", sha256=digests, offline=True))
    assert not hub.requests


def test_a_download_with_another_digest_is_refused(digests):
    for name in digests:
        with pytest.raises(VerificationError, match=name):
            DnaRuntime.from_pretrained("chat", sha256=digests | {name: "0" * 64})
    digests["controller_base.bin"] = digests.pop("controller.bin")
    with pytest.raises(VerificationError, match="controller_base.bin"):
        DnaRuntime.from_pretrained("base", sha256=digests)


@pytest.mark.parametrize("has_pread", [True, False])
def test_rows_do_not_depend_on_the_position_that_forked_workers_share(
    tmp_path, monkeypatch, has_pread
):
    if not has_pread:
        monkeypatch.delattr(os, "pread", raising=False)
    state = random_state(a=128, b=128)
    report = export_state(state, tmp_path / "model")
    table = TableFile(tmp_path / "model/codons.u8", report.dimensions)
    for key in (0, 9000, 16383):
        assert table.row(key).tolist() == state["codons"][key].tolist()
    assert (table._handle.raw.tell() == 0) == hasattr(os, "pread")
