import signal
import subprocess
import sys

import pytest

from dnaexport import Sampling, __version__
from tests.dna.support import CASES, CHECKPOINT, TOKENIZER, VECTORS, contents


def test_export_prints_digests_and_tokens(command, tmp_path, exported):
    status, out, err = command("export", CHECKPOINT, "--out", tmp_path, "--tokenizer", TOKENIZER)
    assert (status, err) == (0, "")
    assert contents(tmp_path) == contents(exported)
    assert VECTORS["export"]["files"]["codons.u8"]["sha256"] in out
    assert " ".join(map(str, CASES[0]["tokens"])) in out


def test_help_is_not_a_prompt(command, tmp_path):
    status, out, _ = command("export", "demo", "--out", tmp_path / "out", "--help")
    assert (status, out[:6]) == (0, "usage:")
    assert not (tmp_path / "out").exists()


def test_generate_takes_the_sampling_flags(command, exported, runtime):
    flags = "--temperature 2 --top-k 9 --top-p .9 --repetition-penalty 1.5 --seed 3 --max-tokens 20"
    sampling = Sampling(temperature=2, top_k=9, top_p=0.9, repetition_penalty=1.5, seed=3)
    expected = runtime.generate("a", max_tokens=20, sampling=sampling).text
    assert command("generate", exported, "a", *flags.split()) == (0, expected + "\n", "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_chat_keeps_its_state_until_reset(command, encoding):
    lines = ["My name is Zoë.", "", "What is my name?", "/reset", "My name is Ben."]
    stdin = "\r\n".join([*lines, "What is my name?"]).encode(encoding)
    status, out, _ = command("chat", "demo", "--temperature", 0, stdin=stdin)
    assert (status, out) == (0, "Hello, Zoë.\nYour name is Zoë.\nHello, Ben.\nYour name is Ben.\n")


def test_chat_guesses_no_encoding(command):
    chat, stdin = ["chat", "demo", "--temperature", 0], "My name is Zoë.\n".encode("cp1252")
    status, out, err = command(*chat, stdin=stdin)
    assert (status, out, "--encoding" in err) == (1, "", True)
    assert command(*chat, "--encoding", "cp1252", stdin=stdin) == (0, "Hello, Zoë.\n", "")


def test_chat_goes_on_after_a_bad_line(command):
    stdin = b"Thank you.\n\0\n" + b"a" * 1_000_001 + b"\nThank you.\n"
    status, out, err = command("chat", "demo", "--temperature", 0, stdin=stdin)
    assert (status, out) == (1, "You are welcome.\n" * 2)
    assert "line 2 was not sent" in err
    assert "line 3 was not sent" in err


def test_a_session_goes_on_in_the_next_run(command, tmp_path):
    chat = ["chat", "demo", "--temperature", 0, "--session", tmp_path / "chat.json"]
    assert command(*chat, stdin=b"My name is Ben.\n") == (0, "Hello, Ben.\n", "")
    assert command(*chat, stdin=b"What is my name?\n") == (0, "Your name is Ben.\n", "")
    assert list(contents(tmp_path)) == ["chat.json"]


def test_a_session_that_cannot_be_kept_is_refused_before_the_first_turn(command, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for file, message in [("notes.txt", "not a saved chat"), ("absent/chat.json", "cannot write")]:
        status, out, err = command("chat", "demo", "--session", tmp_path / file, stdin=b"Hello.\n")
        assert (status, out, message in err) == (1, "", True)
    assert contents(tmp_path) == {"notes.txt": b"mine"}


def test_version(command):
    status, out, _ = command("--version")
    assert (status, out.split()[0], __version__ in out) == (0, "dnaexport", True)


@pytest.mark.parametrize("manifest", [b'{"name": "a web app"}', b'{"format": "dnaex', b"\xff"])
def test_inspect_goes_on_after_a_foreign_or_damaged_manifest(command, folder, manifest):
    (folder / "manifest.json").write_bytes(manifest)
    status, out, err = command("inspect", folder)
    assert (status, out.split()[:2]) == (1, ["manifest", "UNUSABLE:"])
    assert "can read this shape" in out
    assert "manifest.json" in err


def test_inspect(command, folder):
    status, out, _ = command("inspect", folder)
    assert status == 0
    for finding in ["4 files match", "V=400 D=64 L=3 FF=96 A=32 B=24", "684,316", "12,288"]:
        assert finding in out
    (folder / "codons.u8").write_bytes(bytes(12288))
    status, out, err = command("inspect", folder)
    assert status == 1
    assert "MISMATCH" in out
    assert "684,316" in out
    assert "codons.u8 has SHA-256" in err
    (folder / "manifest.json").unlink()
    status, out, _ = command("inspect", folder)
    assert (status, out.split()[:2]) == (0, ["manifest", "none"])
    (folder / "tokenizer.json").unlink()
    status, out, _ = command("inspect", folder)
    assert (status, "copy the model's tokenizer.json" in out) == (0, True)
    (folder / "codons.u8").write_bytes(b"")
    assert "codons.u8 has 0 bytes" in command("inspect", folder)[2]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "required"),
        (["generate", "absent", "a"], 1, "absent is not a folder"),
        (["generate", "demo", "a\udcff"], 1, "lone surrogate"),
        (["generate", "demo", "a", "--top-p", "nan"], 1, "top_p"),
        (["generate", "demo", "a", "--top-p", "0.9"], 1, "--temperature"),
        (["serve", "demo", "--top-k", "40"], 1, "--temperature"),
        (["generate", "demo", "a", "--max-tokens", "0"], 2, "positive integer"),
        (["generate", "demo", "a", "--manifest-sha256", "0" * 64], 1, "is pinned"),
        (["export", CHECKPOINT, "--out", "unused"], 1, "--tokenizer"),
        (["export", "demo", "--out", TOKENIZER], 1, "cannot write"),
        (["inspect", TOKENIZER], 1, "is not a folder"),
        (["serve", "controller.bin"], 1, "name the codon table"),
        (["parity", "demo", "--runtime", ""], 1, "must name a program"),
    ],
)
def test_mistakes_get_one_line(command, arguments, status, message):
    found, out, err = command(*arguments)
    assert (found, out) == (status, "")
    assert message in err.splitlines()[-1]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize(("ending", "status"), [("Ctrl-C", 130), ("closed pipe", 141)])
@pytest.mark.slow
def test_a_real_process_ends_cleanly(ending, status):
    with subprocess.Popen(
        [sys.executable, "-m", "dnaexport", "serve", "demo"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell may ignore it
    ) as process:
        assert process.stdout.readline().startswith(b"READY")
        if ending == "Ctrl-C":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
            process.stdin.write(b"PING\n")
        assert process.wait(600) == status
        assert b"Traceback" not in process.stderr.read()
