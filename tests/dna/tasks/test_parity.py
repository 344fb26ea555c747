import json
import os
import shlex
import sys

import pytest

from dnaexport._cli.commands import _command_line
from dnaexport._network.loading import mapped_model
from dnaexport._network.replay import differences
from tests.dna.support import CASES, export_state, vector_state

CASE = CASES[0]

# A runtime that answers with the C runtime's recorded tokens, unless a mishap is scripted.
SCRIPTED = """
import json, os, sys, time
tokens, mishaps = json.loads({script!r})
def on(event, *replies):
    if event in mishaps:
        exec(mishaps[event])
    else:
        print(*replies, sep="\\n", flush=True)
on("start", "READY 400 64 3 96 32 24")
for line in sys.stdin:
    on(line.split()[0], *{{
        "RESET": ["OK"],
        "PROMPT": [f"OK {{tokens[0]}}"],
        "GEN": [*(f"T {{token}}" for token in tokens), "E 1.0 8192 1.0"],
    }}[line.split()[0]])
"""


@pytest.fixture
def parity(command, exported, tmp_path):
    def run(*flags, tokens=CASE["tokens"], folder=exported, prompt=CASE["prompt"], **mishaps):
        file = tmp_path / "runtime.py"
        file.write_text(SCRIPTED.format(script=json.dumps([tokens, mishaps])))
        runtime = shlex.join([sys.executable, "-S", str(file)]).replace("'", '"')
        return command("parity", folder, "--runtime", runtime, "--prompt", prompt, *flags)[:2]

    return run


def test_the_c_runtimes_tokens_are_the_same(parity):
    assert parity() == (0, "same     'The capital of France is': 32 tokens\n")
    status, out = parity(prompt=CASES[8]["prompt"], tokens=CASES[8]["tokens"])
    assert (status, out.split(": ")[-1]) == (0, "14 tokens\n")


def test_the_first_difference_is_named(parity):
    status, out = parity(tokens=[*CASE["tokens"][:4], 9, *CASE["tokens"][5:]])
    assert status == 1
    assert "FAULT" in out
    assert "token 5 is 9, not 395 (logit margin" in out


def test_stopping_early_is_a_difference(parity):
    assert "token 4 is 2, not 80" in parity(tokens=CASE["tokens"][:3])[1]


def test_a_near_tie_is_rounding_but_does_not_hide_a_later_fault(parity, tmp_path):
    state, folder = vector_state(), tmp_path / "tied"
    state["embed.weight"][9] = state["embed.weight"][244] * (1 - 1e-6)
    export_state(state, folder)
    status, out = parity("--max-tokens", 3, folder=folder, tokens=[9, 23, 237])
    assert (status, out.split()[0]) == (0, "rounding")
    status, out = parity("--max-tokens", 3, folder=folder, tokens=[9, 23, 7])
    assert status == 1
    assert "by rounding, but then token 3 is 7, not 237" in out


def test_a_near_tie_in_routing_excuses_only_what_the_other_route_gives(tmp_path):
    """Two half-keys get nearly one score. Their rows differ, and so do the tokens that follow."""
    best = CASE["keys"][0] // 24
    tokens = {}
    for name, factor in [("ours", 1 - 1e-6), ("theirs", 1 + 1e-6)]:
        state = vector_state()
        state["ra.weight"][0] = state["ra.weight"][best] * factor
        state["ca"][0] *= 20
        tokens[name] = export_state(state, tmp_path / name).sample.tokens[0]
    assert tokens["ours"] != tokens["theirs"]
    with mapped_model(tmp_path / "ours/ctrl_dna.bin", tmp_path / "ours/codons.u8") as model:
        (difference,) = differences(model, CASE["ids"], [tokens["theirs"]])
        assert difference.rounding
        assert difference.routing_margin < 1e-4 < 0.1 < difference.logit_margin
        assert not differences(model, CASE["ids"], [9])[0].rounding


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        (
            {"start": "sys.exit('no table')"},
            "exited with status 1 after starting, saying 'no table'",
        ),
        ({"start": "print('READY 1 2 3 4 5 6', flush=True)"}, "not 'READY 400 64 3 96 32 24'"),
        ({"PROMPT": "os._exit(3)"}, "exited with status 3 after PROMPT"),
        ({"PROMPT": "print('OK 400', flush=True)"}, "answered token 400"),
        ({"PROMPT": "print('OK 7', flush=True)"}, "did not begin with 7"),
        ({"GEN": "while True: print('T 244')"}, "went on after the limit"),
        ({"GEN": "while True: print(end='x')"}, "answered 'xxx"),
    ],
    ids=range(7),
)
def test_a_runtime_that_dies_or_babbles(parity, mishap, message):
    status, out = parity(**mishap)
    assert status == 1
    assert message in out


def test_a_runtime_that_hangs_is_ended(parity):
    status, out = parity("--timeout", 1, start="time.sleep(9999)")
    assert status == 1
    assert "hung for 1 s after starting" in out


def test_a_dead_runtime_is_started_again_for_the_next_prompt(parity, tmp_path):
    mark = str(tmp_path / "died")
    once = f"print('OK', flush=True) if os.path.exists({mark!r}) else sys.exit(os.mkdir({mark!r}))"
    status, out = parity("--prompt", CASE["prompt"], RESET=once)
    assert (status, [line.split()[0] for line in out.splitlines()]) == (1, ["FAULT", "same"])


def test_a_program_that_cannot_be_run(command):
    status, _, err = command("parity", "demo", "--runtime", "no-such-runtime")
    assert status == 1
    assert "cannot run no-such-runtime" in err


@pytest.mark.slow
def test_our_own_server_as_a_process(command, exported):
    runtime = f'"{sys.executable}" -m dnaexport serve'
    status, out, _ = command("parity", exported, "--runtime", runtime)
    assert (status, [line.split()[0] for line in out.splitlines()]) == (0, ["same"] * 6)


@pytest.mark.skipif("DNA_RUNTIME" not in os.environ, reason="DNA_RUNTIME names no C runtime")
def test_the_c_runtime_itself(command, exported):
    assert command("parity", exported, "--runtime", os.environ["DNA_RUNTIME"])[0] == 0


def test_a_windows_command_line_keeps_its_backslashes_and_loses_its_quotes(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        words = _command_line(r'"C:\Program Files\python.exe" tools\runtime.py')
    assert words == [r"C:\Program Files\python.exe", r"tools\runtime.py"]
