import fnmatch
import io
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnaexport import Sampling
from dnaexport._cli import serve as serve_executable
from dnaexport._tasks.line_server import MAX_LINE_BYTES
from tests.dna.support import CASES, VECTORS

FIRST_HALF = b"PROMPT 1 57\n"
SECOND_HALF = b"PROMPT 304 273 70 85 270 274 301 226 43 87 70 83 72 74 291\n"


@pytest.fixture
def serve(command, exported):
    def replies(stdin, *flags):
        files = exported / "ctrl_dna.bin", exported / "codons.u8"
        status, out, err = command("serve", *files, "scale", 1, *flags, stdin=stdin)
        assert (status, err) == (0, "")
        return out.removesuffix("\n").split("\n")

    return replies


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_the_c_runtimes_transcript(serve, end):
    transcript = VECTORS["transcript"]
    replies = serve("".join(step["send"] + end for step in transcript[1:]).encode())
    expected = [line for step in transcript for line in step["expect"]]
    for reply, pattern in zip(replies, expected, strict=True):
        assert fnmatch.fnmatch(reply, pattern)
        assert len(reply.split()) == len(pattern.split())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"PROMPT 7 400\n", "400 is not a token id"),
        (b"PROMPT -1\n", "-1 is not a token id"),
        (b"PROMPT 5000\n", "5000 is not"),
        (b"PROMPT 65535\n", "65535 is not"),
        (b"PROMPT 4294967297\n", "4294967297 is not"),
        (b"PROMPT " + b"9" * 5000 + b"\n", "not an integer"),
        (b"PROMPT 1,57\n", "use spaces"),
        (b"PROMPT 1 word 57\n", "'word' is not an integer"),
        ("PROMPT \u0663\n".encode(), "not an integer"),
        (b"GEN 2 400\n", "400 is not a token id"),
        (b"GEN 2 7 7\n", "too many"),
        (b"RESET 1\n", "too many"),
        (b"reset\n", "did you mean 'RESET'?"),
        (b"RESETTING\n", "unknown command"),
        (b"\n", "unknown command"),
        (b"\xff\n", "unknown command"),
        ("RESET\r\n".encode("utf-16"), "not UTF-16"),
        ("RESET\n".encode("utf-16-be"), "not UTF-16"),
        (b"PROMPT" + b" 1" * MAX_LINE_BYTES + b"\n", "longer than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_gets_one_error_and_the_state_is_kept(serve, line, message):
    _, _, error, answer = serve(FIRST_HALF + line + SECOND_HALF)
    assert error.startswith("ERR ")
    assert message in error
    assert answer == "OK 244"


def test_tabs_a_byte_order_mark_and_no_last_line_end(serve):
    stdin = b"\xef\xbb\xbf" + FIRST_HALF + SECOND_HALF.replace(b" ", b"\t").strip()
    assert serve(stdin)[1:] == ["OK 16", "OK 244"]


def test_a_line_of_over_64_kib_is_read_to_its_end(serve):
    ids = [100 + n % 300 for n in range(17000)] + CASES[3]["ids"]
    lines = [" ".join(map(str, ["PROMPT", *part])) for part in (ids, ids[:9000], ids[9000:])]
    assert len(lines[0]) > 1 << 16
    _, whole, _, _, in_parts = serve("\n".join([lines[0], "RESET", *lines[1:]]).encode())
    assert whole == in_parts


@given(st.lists(st.sampled_from([b"PROMPT ", b"GEN 2 ", b"7 ", b"-", b"\n"]) | st.binary()))
@pytest.mark.slow
def test_fuzzed_input_never_stops_the_server(serve, parts):
    replies = serve(b"".join(parts).replace(b"GEN 2 ", b"\nGEN 2 ") + b"\nPING\n")
    assert replies[-1] == "PONG"
    assert {reply.split()[0] for reply in replies} <= {"READY", "OK", "T", "E", "ERR", "PONG"}


def test_sampling_flags_give_the_tokens_of_generate(serve, runtime):
    flags = "--temperature 0.5 --top-k 9 --top-p .9 --repetition-penalty 1.5 --seed 3"
    sampling = Sampling(temperature=0.5, top_k=9, top_p=0.9, repetition_penalty=1.5, seed=3)
    expected = runtime.generate(CASES[0]["prompt"], sampling=sampling).tokens
    assert list(expected) != CASES[0]["tokens"]
    turn = FIRST_HALF.strip() + SECOND_HALF.removeprefix(b"PROMPT") + b"GEN 32 %d\n" % expected[0]
    replies = serve(turn + b"RESET\n" + turn, *flags.split())
    assert replies[1] == f"OK {expected[0]}"
    assert [int(reply[2:]) for reply in replies if reply[0] == "T"] == [*expected, *expected]


def test_the_executable_takes_the_c_runtimes_arguments_and_flags_from_the_environment(
    exported, monkeypatch, capsys
):
    def tokens(flags):
        monkeypatch.setenv("DNAEXPORT_SERVE_FLAGS", flags)
        stdin = FIRST_HALF + SECOND_HALF + b"GEN 32 244\n"
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        files = [str(exported / name) for name in ("ctrl_dna.bin", "codons.u8")]
        assert serve_executable([*files, "0.0078125", "1"]) == 0
        return [int(line[2:]) for line in capsys.readouterr().out.splitlines() if line[0] == "T"]

    assert tokens("") == CASES[0]["tokens"]
    varied = tokens("--repetition-penalty '100'")
    assert len(set(varied)) == len(varied) > 6
    for mistake in ("--top-k 'x", "--no-such-flag"):
        with pytest.raises(SystemExit, match="2"):
            tokens(mistake)


def test_a_flag_overrides_the_environment(monkeypatch):
    monkeypatch.setenv("DNAEXPORT_SERVE_FLAGS", "--temperature -1")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"PING\n")))
    assert serve_executable(["demo"]) == 1
    assert serve_executable(["demo", "--temperature", "1"]) == 0


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
def test_a_link_or_a_copy_of_the_controller_does_not_escape_the_manifest(command, folder):
    (folder / "codons.u8").write_bytes(bytes(12288))
    (folder / "copy.bin").write_bytes((folder / "ctrl_dna.bin").read_bytes())
    (folder.parent / "link.bin").symlink_to(folder / "ctrl_dna.bin")
    for controller in (folder / "copy.bin", folder.parent / "link.bin"):
        status, _, err = command("serve", controller, folder / "codons.u8")
        assert (status, "codons.u8 has SHA-256" in err) == (1, True)


def test_files_are_verified_if_a_manifest_lists_them(command, folder):
    controller, other = (
        folder / "ctrl_dna.bin",
        folder / ("other.u8" if sys.platform == "win32" else "12:00 other.u8"),
    )
    other.write_bytes(bytes(12288))
    status, out, err = command("serve", controller, other)
    assert (status, out) == (1, "")
    assert "other.u8 has SHA-256" in err
    (folder / "manifest.json").unlink()
    status, out, err = command("serve", controller, other)
    assert (status, out) == (0, "READY 400 64 3 96 32 24\n")
    assert "not verified" in err
    other.write_bytes(bytes(16384))
    assert "belongs to another model" in command("serve", controller, other)[2]
