"""DCR2, from its files to each command."""

import fnmatch
import json
import os
import pickle
import shutil
import sys

import numpy as np
import pytest
import torch

from dnaexport import DnaRuntime, FormatError, InputError, PinrunError, Sampling, VerificationError
from dnaexport._network.loading import engine_for, load_model
from tests.dna.support import (
    DCR2,
    TOKENIZER,
    Twin,
    contents,
    controller_bytes,
    pinned,
    random_state,
)
from tests.shared.files.samples import LFS_POINTER
from tests.support import tamperings, writable_copy

pytestmark = pytest.mark.filterwarnings("ignore:no manifest.json lists")

FILES = ["controller.bin", "mem.i8", "scale.txt", "tokenizer.json"]
TRANSCRIPT = json.loads((DCR2 / "cases.json").read_bytes())["transcript"]
REQUESTS = "".join(f"{step['send']}\n" for step in TRANSCRIPT[1:]).encode()
REPLIES = "".join(f"{line}\n" for step in TRANSCRIPT for line in step["expect"])
# As MONKE's native/monke_runtime.c (commit 6551ba8) continues it.
PROMPT = "The capital of France is"
TOKENS = (111,) * 9 + (232, 76, 76) + (69,) * 12


@pytest.fixture
def folder(tmp_path):
    """As the app keeps it."""
    folder = writable_copy(DCR2, tmp_path / "model")
    shutil.copyfile(TOKENIZER, folder / "tokenizer.json")
    return folder


def works(runtime):
    return runtime.generate(PROMPT, max_tokens=24).tokens == TOKENS


def write_manifest(folder):
    files = [{"path": name, **pinned((folder / name).read_bytes())} for name in FILES]
    manifest = {"format": "dnaexport-manifest", "version": 1, "files": files}
    (folder / "manifest.json").write_text(json.dumps(manifest))


def serving(folder, *rest):
    return "serve", folder / "controller.bin", folder / "mem.i8", *rest


@pytest.mark.parametrize("arguments", [["0.0173", "1"], []], ids=["the app's", "no scale"])
def test_the_c_runtimes_transcript(command, folder, engine_kind, arguments):
    if arguments:
        (folder / "scale.txt").unlink()
    status, out, _ = command(*serving(folder, *arguments), stdin=REQUESTS)
    assert status == 0
    for reply, pattern in zip(out.splitlines(), REPLIES.splitlines(), strict=True):
        assert fnmatch.fnmatch(reply, pattern)


@pytest.mark.parametrize(("dtype", "atol"), [("float32", 2e-4), ("bfloat16", 0.2), ("int8", 0.2)])
def test_logits_against_the_twin(tmp_path, engine_kind, dtype, atol):
    """Its rows cross pages, and its table ends inside one."""
    dimensions = 400, 96, 2, 130, 5, 77
    state = dict(list(random_state(*dimensions).items())[:-4])
    (tmp_path / "c").write_bytes(b"DCR2" + controller_bytes(state, *dimensions)[4:])
    table = np.random.default_rng(0).integers(-128, 128, (5 * 77, 96), np.int8)
    table.tofile(tmp_path / "t")
    model, _ = load_model(tmp_path / "c", tmp_path / "t", engine_for("cpu", dtype), scale=0.02)
    twin, past, gaps = Twin(state | {"mem": torch.from_numpy(table)}, 0.02), model.initial_state, []
    for ids in [list(range(9)), *([token] for token in range(20))]:
        past, logits = model.step(past, ids, None)
        gaps.append(abs(logits - twin.feed(ids)).max())
    # A reduced precision may route the odd token to other rows.
    assert np.quantile(gaps, 1 if dtype == "float32" else 0.75) < atol


def test_a_folder_loads_and_says_that_it_is_not_verified(folder, recwarn):
    assert works(DnaRuntime.from_directory(folder, verify=False))
    assert not recwarn
    with pytest.warns(UserWarning, match="controller.bin, so it is not verified"):
        dimensions = DnaRuntime.from_directory(folder).dimensions
    sizes = [(folder / name).stat().st_size for name in FILES[:2]]
    assert [dimensions.controller_bytes, dimensions.table_bytes] == sizes
    assert dimensions.format == "DCR2"
    with pytest.raises(PinrunError, match="manifest.json"):
        DnaRuntime.from_directory(folder, manifest_sha256="0" * 64)


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_a_reduced_precision_starts_the_same_text(folder, dtype):
    runtime = DnaRuntime.from_directory(folder, dtype=dtype)
    assert (runtime.dtype, runtime.generate(PROMPT, max_tokens=4).tokens) == (dtype, TOKENS[:4])


def test_a_pickle_pins_the_scale_too(folder):
    pickled = pickle.dumps(DnaRuntime.from_directory(folder))
    assert works(pickle.loads(pickled))
    (folder / "scale.txt").write_text("0.0174\n")
    with pytest.raises(VerificationError, match="scale.txt"):
        pickle.loads(pickled)


def test_generate_chat_and_inspect(command, folder, tmp_path):
    runtime = DnaRuntime.from_directory(folder)
    text = runtime.generate(PROMPT, max_tokens=24).text
    assert command("generate", folder, PROMPT, "--max-tokens", 24)[:2] == (0, f"{text}\n")
    chat = runtime.chat(sampling=Sampling())
    flags = "--temperature", 0, "--max-tokens", 5, "--session", tmp_path / "chat.json"
    for _ in range(2):
        reply = chat.send("Hello.", max_tokens=5).text
        assert command("chat", folder, *flags, stdin=b"Hello.\n")[:2] == (0, f"{reply}\n")
    status, out, _ = command("inspect", folder)
    assert status == 0
    for finding in [
        "V=400 D=64 L=2 FF=96 A=16 B=12",
        "DCR2",
        "mem.i8, 12,288",
        "0.0173",
        "can read",
    ]:
        assert finding in out


def test_parity_passes_the_scale(command, folder, tmp_path):
    lines = [TRANSCRIPT[0]["expect"][0], "OK", f"OK {TOKENS[0]}"]
    lines += [*(f"T {token}" for token in TOKENS), "E 1 1 1"]
    script = (
        f"import sys; assert sys.argv[3:] == ['0.0173']; print(*{lines}, sep='\\n', flush=True)"
    )
    (tmp_path / "replay.py").write_text(f"{script}; sys.stdin.read()")
    runtime = f'"{sys.executable}" -S "{tmp_path / "replay.py"}"'
    flags = "--runtime", runtime, "--prompt", PROMPT, "--max-tokens", 24
    status, out, _ = command("parity", folder, *flags)
    assert (status, out.split()[0]) == (0, "same")


@pytest.mark.skipif("DCR2_RUNTIME" not in os.environ, reason="DCR2_RUNTIME names no C runtime")
def test_the_c_runtime_itself(command, folder):
    assert command("parity", folder, "--runtime", os.environ["DCR2_RUNTIME"])[0] == 0


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("controller.bin", lambda data: data[:-1], "cut short"),
        ("controller.bin", lambda data: b"DNA1" + data[4:], "DNA1 with V=400"),
        ("controller.bin", lambda data: b"DCR1" + data[4:], "nor a DCR2 one"),
        ("controller.bin", lambda data: data[:-4] + b"\xff" * 4, "cb holds NaN"),
        ("controller.bin", lambda data: LFS_POINTER, "Git LFS"),
        ("mem.i8", lambda data: data[: len(data) // 4], "cut short, or belongs to another model"),
        ("mem.i8", lambda data: data + b"\0", "extended"),
        ("scale.txt", lambda data: LFS_POINTER, "Git LFS"),
        *(
            ("scale.txt", lambda data, text=text: text, "one positive number")
            for text in [b"", b"0,0173", b"nan", b"0", b"-1", b"1e99", b"1 2", b"0.01\xff"]
        ),
    ],
)
def test_damage_is_named(command, folder, name, edit, message):
    (folder / name).write_bytes(edit((folder / name).read_bytes()))
    with pytest.raises(FormatError, match=f"{name}.*{message}"):
        DnaRuntime.from_directory(folder)
    for arguments in [("inspect", folder), serving(folder)]:
        status, _, err = command(*arguments)
        assert (status, message in err) == (1, True)


@pytest.mark.parametrize("name", FILES)
def test_a_missing_file_is_named(folder, name):
    (folder / name).unlink()
    with pytest.raises(FileNotFoundError, match=name):
        DnaRuntime.from_directory(folder)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_scale_as_windows_saves_it(folder, encoding):
    (folder / "scale.txt").write_bytes(" 1.73e-2\r\n".encode(encoding))
    assert works(DnaRuntime.from_directory(folder))


def test_serve_refuses_a_scale_that_is_no_number(command, folder):
    status, out, err = command(*serving(folder, "scale.txt"))
    assert (status, out, "SCALE must be one positive number" in err) == (1, "", True)


@pytest.mark.parametrize("name", FILES)
def test_a_manifest_pins_it(command, folder, name):
    write_manifest(folder)
    for _ in tamperings(folder / name):
        with pytest.raises(PinrunError, match=name):
            DnaRuntime.from_directory(folder)
        if name != "tokenizer.json":
            assert name in command(*serving(folder, "0.0173"))[2].splitlines()[-1]
    assert command("inspect", folder)[1].startswith("manifest    4 files match")


def test_a_manifest_of_the_other_format_is_refused(folder, exported):
    shutil.copyfile(exported / "ctrl_dna.bin", folder / "controller.bin")
    write_manifest(folder)
    with pytest.raises(FormatError, match="controller.bin is DNA1, but"):
        DnaRuntime.from_directory(folder)


@pytest.mark.parametrize("has_manifest", [False, True])
def test_an_export_does_not_replace_it(command, folder, has_manifest):
    if has_manifest:
        write_manifest(folder)
    before = contents(folder)
    assert command("export", "demo", "--out", folder, "--layout", "drive")[0] == 1
    assert contents(folder) == before


def test_it_downloads_by_name(hub, folder, tmp_path):
    root = tmp_path / "repository"
    root.mkdir()
    (folder / "tokenizer.json").rename(root / "fineweb-tokenizer.json")
    (folder / "cases.json").unlink()
    folder.rename(root / "runtime")
    hub.publish("jaivial/disk-routed-chat-0.5b-v2", "main", root)
    digests = {file.name: pinned(file.read_bytes())["sha256"] for file in root.rglob("*.*")}
    with pytest.raises(InputError, match="publishes no digests"):
        DnaRuntime.from_pretrained("0.5b-v2")
    with pytest.warns(UserWarning, match=digests["scale.txt"]):
        assert works(DnaRuntime.from_pretrained("0.5b-v2", allow_unverified=True))
    assert works(DnaRuntime.from_pretrained("0.5b-v2", sha256=digests, offline=True))
    for name in digests:
        with pytest.raises(VerificationError, match=name):
            DnaRuntime.from_pretrained("0.5b-v2", sha256=digests | {name: "0" * 64})
