"""The command without a subcommand, and `selftest`."""

import csv
import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import attrs
import pytest

import jevstyle
from jevstyle._api.engine import DecisionEngine
from jevstyle._cli import decide, main
from jevstyle._tasks.rows import decide_records, row_schema
from jevstyle._tasks.selftest import EXAMPLES, Example
from tests.jev.tiny import JEV, STATE, VECTORS, StubBackend, assert_same_result, stubbed
from tests.support import DATA, writable_copy

TORCH = ["--model-dir", str(JEV / "torch"), "--device", "cpu"]
ROW = '{"id": "é", "state": "café", "question": "q", "options": ["a", "b"]}'


@pytest.fixture
def run(capsys):
    def run(*words):
        return main(list(map(str, words))), *capsys.readouterr()

    return run


@pytest.fixture
def answer(run, tmp_path):
    def answer(data, *words):
        file = tmp_path / "rows"
        file.write_bytes(data if isinstance(data, bytes) else data.encode())
        status, out, _ = run(*TORCH, "--jsonl", file, *words)
        assert status == 0
        return [json.loads(line) for line in out.splitlines()]

    return answer


@pytest.mark.parametrize("backend", ["torch", "mlx"])
@pytest.mark.parametrize("case", VECTORS["cli"], ids=lambda case: case["name"])
def test_the_original_runs(case, backend, run, monkeypatch):
    if backend == "mlx":
        pytest.importorskip("mlx.core")
    monkeypatch.chdir(JEV)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(case.get("stdin", "").encode())))
    status, out, _ = run(*(case["args"] if backend == "mlx" else TORCH + case["args"][4:]))
    expected = (
        case["stdout"] if "stdout" in case else (JEV / case["stdout_file"]).read_text("utf-8")
    )
    assert (status, out.count("\n")) == (case["exit_status"], expected.count("\n"))
    texts = str.splitlines if "--jsonl" in case["args"] else lambda text: filter(None, [text])
    for ours, theirs in zip(*(map(json.loads, texts(t)) for t in (out, expected)), strict=True):
        if "error" in theirs:
            kind = theirs["error"].partition(":")[0]
            assert ours["id"] == theirs["id"]
            assert ours["error"].startswith(kind if hasattr(jevstyle, kind) else "InputError")
        else:
            assert_same_result(ours, theirs)


@pytest.mark.parametrize(
    "data",
    [
        f"\ufeff{ROW}\n",
        f"{ROW}\r\n",
        f"[{ROW}]",
        ROW.encode("utf-16"),
        gzip.compress(ROW.encode(), mtime=0),
        ROW.replace('"state"', '"State"'),
        'ID;State;Question;Options;Temperature;Max Len\né;café;q;"[""a"", ""b""]";;400.0\n',
        'id\tstate\tquestion\né\tcafé\t{"t": "choice", "ins": "q", "crit": {"a": "", "b": ""}}\n',
    ],
    ids=lambda data: ascii(data[:24]),
)
def test_a_file_as_people_save_it(answer, data):
    (clean,) = answer(ROW)
    assert answer(data) == [clean] and "answer" in clean


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('{"question": "q", "options": {"a": "x", "a": "y", "b": null}}', "'a' appears twice"),
        ('{"State": "s", "question": "q", "option": ["a", "b"]}', "did you mean 'options'"),
        ('{"question": "q", "max_len": 1}', "InputBudgetError"),
        ('{"id": Infinity, "question": "q"}', "not a finite number"),
        ('{"body": "It is late.", "question": "q"}', "no 'state', and 'body' is not used"),
        (r'{"id": "\ud800", "question": "q"}', "lone surrogate"),
        (r'{"state": "cut off \ud83d", "question": "q"}', "lone surrogate"),
        ('{"question": "q", "state": ' + "[" * 2000 + "]" * 2000 + "}", "nested"),
        ('{"question": "q", "temperature": 1' + "0" * 400 + "}", "finite"),
        ('{"question": "q", "temperature": true}', "must be a number"),
        ('{"question": "q", "temperature": "warm"}', "must be a number"),
        ('{"question": "q", "category": ["a"]}', "must be a string"),
        ('{"question": "q", "images": ["receipt.png"]}', "text only"),
        ('{"question": "' + "7" * 26_000 + '"}', "InputBudgetError"),
        ('{"question": "q", "state": "' + "word " * 1_000_000 + '"}', "InputBudgetError"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_row_fails_alone(answer, row, message):
    good = '{"question": "q"}'
    before, bad, after = answer(f"{good}\n{row}\n{good}\n")
    assert bad["id"] == 1 and message in bad["error"]
    assert_same_result(after, before | {"id": 2})


def test_a_misspelt_subcommand_is_named(run, capsys):
    with pytest.raises(SystemExit, match="2"):
        run("anotate", "rows.csv")
    assert "did you mean 'annotate'?" in capsys.readouterr().err


def test_rows_that_share_a_state_share_its_reading():
    stub, schema = StubBackend(), row_schema()
    rows = [{"state": state, "question": "q", "options": [i]} for i, state in enumerate("ABABA")]
    records = [schema.record(row, index, "here") for index, row in enumerate(rows)]
    results = list(decide_records(stubbed(stub, state_cache_bytes=0), records))
    assert [(row["id"], row["answer"]) for row in results] == [(i, str(i)) for i in range(5)]
    assert len(stub.blocks_read) == 2


def test_rows_before_the_damage_in_a_file_are_answered(run, tmp_path):
    (tmp_path / "rows.gz").write_bytes(gzip.compress(f"{ROW}\n".encode() * 3)[:-4])
    status, out, err = run(*TORCH, "--jsonl", tmp_path / "rows.gz")
    assert (status, out.count('"answer"')) == (2, 3) and "damaged gzip" in err


@pytest.fixture
def batch_sizes(monkeypatch):
    """The size of each batch that reaches the model. The second is interrupted."""
    sizes, answer = [], DecisionEngine.answer

    def interrupted_once(model, batch):
        sizes.append(len(batch))
        if len(sizes) == 2:
            raise KeyboardInterrupt
        return answer(model, batch)

    monkeypatch.setattr(decide, "BATCH_ROWS", 3)
    monkeypatch.setattr(DecisionEngine, "answer", interrupted_once)
    return sizes


def test_an_interrupted_run_resumes_with_no_row_lost_or_doubled(run, tmp_path, batch_sizes):
    rows, out = tmp_path / "rows.jsonl", tmp_path / "out.jsonl"
    rows.write_text("".join(f'{{"state": "{i}", "question": "q"}}\n' for i in range(5)))
    release = writable_copy(JEV / "torch", tmp_path / "release")
    command = ["--model-dir", release, "--no-verify", "--device", "cpu", "--jsonl", rows]
    assert (run(*command, "--out", out)[0], out.exists()) == (130, False)
    assert "other input or options" in run(*command, "--out", out, "--temperature", 2)[2]

    readout = release / "readout_config.json"
    original = readout.read_bytes()
    config = json.loads(original)
    config["temperatures"]["global"] *= 2
    readout.write_text(json.dumps(config))
    assert "other input or options" in run(*command, "--out", out)[2]
    readout.write_bytes(original)

    assert (run(*command, "--out", out)[0], batch_sizes) == (0, [3, 2, 2])
    assert out.read_text() == run(*command)[1]


@pytest.mark.parametrize("journal", ["jevstyle-journal-v1", "jevstyle-journal-v1-calibrated"])
def test_a_journal_of_the_first_release_resumes(run, tmp_path, journal):
    rows, out = tmp_path / "rows.jsonl", tmp_path / "out.jsonl"
    rows.write_bytes(b"".join(b'{"state": "%d", "question": "q"}\n' % i for i in range(3)))
    kept = (DATA / f"formats/{journal}.partial").read_bytes()
    Path(f"{out}.partial").write_bytes(kept)
    flags = ["--calibration", DATA / f"formats/{journal}.json"] if "calibrated" in journal else []
    status, _, err = run(*TORCH, "--jsonl", rows, "--out", out, *flags)
    assert (status, "resuming after the 2 rows" in err) == (0, True)
    *old, new = out.read_bytes().splitlines()
    assert (old, json.loads(new)["id"]) == (kept.splitlines()[1:], 2)


def test_marks_for_missing_values_in_a_table(answer):
    (clean,) = answer('{"state": "s", "question": "q"}')
    assert answer("state,question,options,qtype,temperature\ns,q,NA,\\N,NULL\n") == [clean]


def test_columns_are_named_and_lists_may_be_pythons(answer):
    (clean,) = answer(ROW)
    table = ",id,Body,ask,options\n0,é,café,q,\"['a', 'b']\"\n"
    assert answer(table, "--column", "state=body", "--column", "question=ask") == [clean]


def test_the_output_replaces_no_file_that_was_read(run, tmp_path):
    release = writable_copy(JEV / "torch", tmp_path / "release")
    calibration = tmp_path / "calibration.json"
    calibration.write_bytes((DATA / "formats/jevstyle-journal-v1-calibrated.json").read_bytes())
    (rows := tmp_path / "rows").write_text(ROW, "utf-8")
    command = [
        "--model-dir",
        release,
        "--no-verify",
        "--device",
        "cpu",
        "--calibration",
        calibration,
    ]
    for out in (rows, calibration, release / "config.json"):
        before = out.read_bytes()
        status, _, err = run(*command, "--jsonl", rows, "--out", out)
        assert (status, "also an input" in err, out.read_bytes()) == (2, True, before)


def test_csv_output(answer, tmp_path):
    rows = '{"id": "=1+1", "question": "q", "options": ["a"]}\n{"id": "bad"}\n'
    answer(rows, "--out", tmp_path / "out.csv", "--order-free")
    good, bad = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert (good["id"], good["answer"], good["order_flips"]) == ("'=1+1", "a", "0.0")
    assert (bad["answer"], bad["error"][:13]) == ("", "QuestionError")


@pytest.mark.slow
def test_standard_input_is_answered_row_by_row():
    command = [sys.executable, "-m", "jevstyle", *TORCH, "--jsonl", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for index in range(2):
            process.stdin.write(b'{"question": "q"}\n')
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["id"] == index
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--jsonl", "missing.jsonl"], 1, "cannot read missing.jsonl"),
        (["--jsonl", "-", "--state", "s"], 2, "--state is for one question"),
        (["--question", "q", "--out", "out.json"], 2, "--out goes with --jsonl"),
        (["--question", "q", "--options", "a,b"], 2, "--options is not JSON"),
        (["--question", "{'t': noul}"], 2, "--question is not JSON"),
        (["--question", "q", "--state-json", "NaN"], 2, "--state-json"),
        (["--question", "q", "--max-len", "5"], 2, "the limit is 5"),
        (["--question", "q", "--temperature", "1e-320"], 3, "overflow"),
        (["--question", "q", "--precision", "8bit"], 2, "--precision is for the mlx backend"),
        (["--question", "q", "--image", "a.png"], 2, "text only"),
        (["--question", "q", "--sheet", "March"], 2, "go with --jsonl"),
    ],
    ids=str,
)
def test_a_failure_is_one_line(run, words, status, message):
    actual, out, err = run(*TORCH, *words)
    assert (actual, out, err.count("\n")) == (status, "", 1) and message in err


def test_a_model_must_be_named(run):
    status, _, err = run("--question", "q")
    assert status == 2 and "--model: org/name on the hub, a folder, 0.8b-v3" in err


def test_a_question_may_be_json_or_merely_start_with_a_brace(run):
    wire = '{"t": "choice", "ins": "q", "crit": {"only": null}}'
    assert json.loads(run(*TORCH, "--question", wire)[1])["answer"] == "only"
    assert list(json.loads(run(*TORCH, "--question", "{x} holds")[1])["scores"]) == [
        "false",
        "true",
    ]


def test_selftest_compares_with_what_was_published(run, monkeypatch):
    assert "no examples for 'tiny-random-a'" in run("selftest", *TORCH)[2]
    question = jevstyle.Choice("Which action?", ["refund", "retry", "wait"])
    right = Example(STATE, question, {"refund": 0.017, "retry": 0.965})
    wrong = attrs.evolve(right, published={"refund": 0.017, "retry": 0.96})
    for examples, status, verdict in [((right,), 0, "1 of 1"), ((right, wrong), 1, "1 of 2")]:
        monkeypatch.setitem(EXAMPLES, "tiny-random-a", examples)
        actual, out, _ = run("selftest", *TORCH)
        assert actual == status and verdict in out and ("DIFFERS" in out) == bool(status)
    assert run("selftest", *TORCH, "--dtype", "bfloat16")[1].count("0.037") == 4


def test_the_demo_passes_its_selftest(run):
    status, out, _ = run("selftest", "--model", "demo")
    assert status == 0 and "3 of 3 examples agree" in out
