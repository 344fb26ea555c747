import csv
import io
import json
import shutil
import sys
import weakref
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

import jevstyle
from jevstyle._api.engine import DecisionEngine
from jevstyle._cli import annotate as command
from jevstyle._cli import main
from jevstyle._tasks import answers as task
from tests.jev.tiny import JEV

QUESTIONS = {
    "team": {"type": "choice", "instructions": "Which?", "criteria": {"x": None, "y": None}},
    "late": {"type": "noul", "instructions": "Is it late?"},
}
NEW = ["team_answer", "team_probability", "late_answer", "late_probability", "error"]
SHEET = ',note,note,body\r\n007, +44 20 ,=A1,"two\r\nlines"\r\n8,NA,,\r\n9,a,b,Où?\r\n'


@pytest.fixture(scope="module")
def model():
    return jevstyle.load(JEV / "torch", device="cpu")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, model):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "open_model", lambda arguments: model)
    monkeypatch.setattr(type(model), "close", lambda self: None)
    (tmp_path / "q.json").write_text(json.dumps(QUESTIONS))
    (tmp_path / "t.csv").write_bytes(SHEET.encode())

    def run(table, *words, state="body"):
        flags = ["--questions", "q.json", *(["--column", f"state={state}"] if state else [])]
        return main(["annotate", table, *flags, *words]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(("out", "delimiter"), [("o.csv", ","), ("o.TSV", "\t")])
def test_a_sheet_keeps_its_cells(run, tmp_path, model, out, delimiter):
    status, _, err = run("t.csv", "--out", out)
    assert (status, err) == (0, "1 of 3 rows failed; each has an error row in the output\n")
    with (tmp_path / out).open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file, delimiter=delimiter)
    assert header == ["", "note", "note.1", "body", *NEW]
    assert [row[:4] for row in rows] == [
        ["007", "' +44 20 ", "'=A1", "two\r\nlines"],
        ["8", "NA", "", ""],
        ["9", "a", "b", "Où?"],
    ]
    team, late = model.score_many("two\nlines", QUESTIONS.values())
    assert (rows[0][4], rows[0][6]) == (team.answer, late.answer)
    assert float(rows[0][5]) == pytest.approx(team.top_probability, abs=1e-5)
    assert rows[1][4:8] == [""] * 4 and "t.csv, line 4" in rows[1][8]


def test_every_format_holds_the_same_rows(run, tmp_path):
    rows = [{"body": "a", "n": 1, "tags": ["x"]}, {"n": 2.5, "body": "b", "more": True}]
    (tmp_path / "t.jsonl").write_text("\n".join([*map(json.dumps, rows), "{broken"]))
    printed = [json.loads(line) for line in run("t.jsonl")[1].splitlines()]
    assert [list(row.items())[:3] for row in printed[:2]] == [list(row.items()) for row in rows]
    for out in ("o.json", "o.jsonl", "o.parquet"):
        assert run("t.jsonl", "--out", out)[0] == 0
    assert json.loads((tmp_path / "o.json").read_bytes()) == printed
    assert list(map(json.loads, (tmp_path / "o.jsonl").read_bytes().splitlines())) == printed
    stored = parquet.read_table(tmp_path / "o.parquet")
    assert stored.select(NEW).to_pylist() == [{n: row[n] for n in NEW} for row in printed]
    assert stored.drop_columns(NEW).to_pydict() == {
        "body": ["a", "b", None],
        "n": [1.0, 2.5, None],
        "tags": ['["x"]', None, None],
        "more": [None, True, None],
        "unparsed": [None, None, "{broken"],
    }


def test_parquet_keeps_its_types(run, tmp_path):
    table = pa.table(
        {
            "body": pa.array(["a", None]).dictionary_encode(),
            "price": [Decimal("1.10"), None],
            "blob": [b"\xff", b""],
            "at": pa.array([0, 1], pa.timestamp("ns", "UTC")),
            "far": [float("inf"), 0.5],
        }
    )
    parquet.write_table(table, tmp_path / "t.parquet")
    assert run("t.parquet", "--out", "o.parquet")[0] == 0
    stored = parquet.read_table(tmp_path / "o.parquet")
    assert stored.drop_columns(NEW).equals(parquet.read_table(tmp_path / "t.parquet"))
    assert stored["late_answer"].is_null().to_pylist() == [False, True]
    first = json.loads(run("t.parquet")[1].splitlines()[0])
    assert list(first.values())[:5] == ["a", "1.10", "/w==", "1970-01-01T00:00:00+00:00", "inf"]


def test_a_killed_run_resumes_unless_the_questions_changed(run, tmp_path, monkeypatch):
    monkeypatch.setattr(task, "BATCH_ROWS", 2)
    run("t.csv", "--out", "whole.csv")
    calls, answer = [], DecisionEngine.answer

    def interrupted_once(model, batch):
        calls.append(len(batch))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return answer(model, batch)

    monkeypatch.setattr(DecisionEngine, "answer", interrupted_once)
    assert run("t.csv", "--out", "o.csv")[0] == 130
    assert "other input or options" in run("t.csv", "--out", "o.csv", "--quoting", "csv")[2]
    reordered = QUESTIONS | {"team": QUESTIONS["team"] | {"criteria": {"y": None, "x": None}}}
    (tmp_path / "q.json").write_text(json.dumps(reordered))
    assert "other input or options" in run("t.csv", "--out", "o.csv")[2]
    (tmp_path / "q.json").write_text(json.dumps(QUESTIONS, indent=2))
    assert (run("t.csv", "--out", "o.csv")[0], len(calls)) == (0, 3)
    assert (tmp_path / "o.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()


def test_a_terminal_is_shown_how_far_the_run_is(run, monkeypatch):
    assert "3/3" not in run("t.csv", "--out", "o.csv")[2]
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "3/3" in run("t.csv", "--out", "o.csv")[2]


def test_no_more_than_two_batches_are_held(run, tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text("n,body\n" + "1,\n" * 1000)
    alive, counts, answer = [], [], task.Answerer.answer

    def counted(self, records):
        alive.extend(map(weakref.ref, records))
        counts.append(sum(each() is not None for each in alive))
        return answer(self, records)

    monkeypatch.setattr(task.Answerer, "answer", counted)
    assert "1,000 of 1,000 rows failed" in run("t.csv", "--out", "o.csv")[2]
    assert max(counts) <= 2 * task.BATCH_ROWS


@pytest.mark.parametrize(
    ("words", "state", "status", "message"),
    [
        (["t.csv"], None, 2, "--column state=HEADER"),
        (["t.csv"], "bdy", 2, "did you mean 'body'"),
        (["t.csv"], "body,nots", 2, "no column 'nots'"),
        (["t.csv", "--out", "o.ods"], "body", 2, "must end in one of .csv"),
        (["t.csv", "--out", "t.csv"], "body", 2, "also an input"),
        (["t.csv", "--out", "q.json"], "body", 2, "also an input"),
        (["t.csv", "--out", "typo/o.csv"], "body", 1, "cannot write"),
        (["absent.csv"], "body", 1, "cannot read absent.csv"),
    ],
)
def test_a_mistake_is_named_before_the_model_loads(run, monkeypatch, words, state, status, message):
    monkeypatch.setattr(command, "open_model", None)
    found, out, err = run(*words, state=state)
    assert (found, out, err.count("\n")) == (status, "", 1) and message in err


@pytest.mark.parametrize("table", ["t.json", "t.jsonl", "-"])
@pytest.mark.parametrize(
    ("state", "message"),
    [(None, "--column state=HEADER"), ("bdy", "did you mean 'body'"), ("body,x", "no column 'x'")],
)
def test_json_without_the_state_fails_as_a_sheet_does(
    run, tmp_path, monkeypatch, table, state, message
):
    rows = [{"body": "a"}, {"body": "b"}]
    lines = "\n".join(map(json.dumps, rows))
    (tmp_path / "t.json").write_text(json.dumps(rows))
    (tmp_path / "t.jsonl").write_text(lines)
    (tmp_path / "o.csv").write_text("kept")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
    monkeypatch.setattr(command, "open_model", None)
    status, _, err = run(table, "--out", "o.csv", state=state)
    assert status == 2 and message in err
    assert [file.read_text() for file in tmp_path.glob("o.*")] == ["kept"]


@pytest.mark.parametrize("table", ["t.jsonl", "-"])
def test_rows_above_the_first_state_fail_alone(run, tmp_path, monkeypatch, table):
    lines = '{"n": 1}\n' * 100 + '{"Body": "a"}\n'
    (tmp_path / "t.jsonl").write_text(lines)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
    status, _, err = run(table)
    assert status == 0 and "100 of 101 rows failed" in err


def test_a_resumed_run_asks_no_state_again_and_no_other_sample(run, tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text("n,body\n" + "".join(f"{n},{n % 3}x\n" for n in range(9)))
    monkeypatch.setattr(task, "BATCH_ROWS", 2)
    words = "t.csv", "--sample", "8", "--probabilities", "--out"
    run(*words, "whole.csv")
    asked, answer = [], DecisionEngine.answer

    def interrupted_once(model, batch):
        asked.append([job.text for job in batch])
        if len(asked) == 2:
            raise KeyboardInterrupt
        return answer(model, batch)

    monkeypatch.setattr(DecisionEngine, "answer", interrupted_once)
    assert run(*words, "o.csv")[0] == 130
    assert "other input or options" in run(*words, "o.csv", "--seed", "1")[2]
    assert run(*words, "o.csv")[0] == 0
    assert sorted(asked[0] + [text for batch in asked[2:] for text in batch]) == ["0x", "1x", "2x"]
    assert (tmp_path / "o.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()


def test_a_sample_of_parquet_has_the_rows_that_were_answered(run, tmp_path):
    parquet.write_table(pa.table({"body": list("abcdef")}), tmp_path / "t.parquet")
    printed = list(map(json.loads, run("t.parquet", "--sample", "2")[1].splitlines()))
    run("t.parquet", "--sample", "2", "--out", "o.parquet")
    assert parquet.read_table(tmp_path / "o.parquet").to_pylist() == printed and len(printed) == 2


@pytest.mark.parametrize("out", ["o.csv", "o.jsonl", "o.xlsx"])
@pytest.mark.parametrize(
    ("name", "text", "kept"),
    [
        ("t.csv", "id,body,email\n1,Late, very late,a@example.org\n2,Fine.,b@\n", "a@example.org"),
        ("t.jsonl", '{"body": "Charged twice.", "note": "cut \\ud83d"}\n', "Charged twice."),
        ("t.jsonl", '{"body": "a"}\n{"body": "cut off\n', "cut off"),
    ],
)
def test_a_bad_row_keeps_its_cells(run, tmp_path, name, text, kept, out):
    (tmp_path / name).write_text(text)
    assert run(name, "--out", out)[0] == 0
    if out == "o.xlsx":
        assert kept in str(list(openpyxl.load_workbook(out).active.values))
    else:
        assert kept in (tmp_path / out).read_text()


@pytest.mark.parametrize("name", ["manifest.json", "config.json", "generation_config.json"])
def test_no_file_of_the_model_is_replaced(tmp_path, capsys, name):
    folder = shutil.copytree(Path(jevstyle.__file__).parent / "_demo", tmp_path / "model")
    (folder / "generation_config.json").write_text("{}")
    (questions := tmp_path / "q.json").write_text(json.dumps(QUESTIONS))
    (table := tmp_path / "t.csv").write_text("state\nLate.\n")
    before = (folder / name).read_bytes()
    words = ["annotate", table, "--questions", questions, "--model-dir", folder, "--out"]
    assert main([*map(str, words), str(folder / name)]) == 2
    assert "also an input" in capsys.readouterr().err and (folder / name).read_bytes() == before
    assert [main([*map(str, words), str(folder / "own.json")]) for _ in range(2)] == [0, 0]
