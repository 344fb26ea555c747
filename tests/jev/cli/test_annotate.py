import csv
import io
import json
import sys
import weakref
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import parquet

import jevstyle
from jevstyle._api.engine import DecisionEngine
from jevstyle._cli import annotate as command
from jevstyle._cli import main
from jevstyle._tasks import annotate as task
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
    assert [row[:4] for row in rows] == list(csv.reader(SHEET.splitlines(keepends=True)))[1:]
    team, late = model.score_many("two\r\nlines", QUESTIONS.values())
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
    alive, counts, answer = [], [], task.Annotator.answer

    def counted(self, model, records):
        alive.extend(map(weakref.ref, records))
        counts.append(sum(each() is not None for each in alive))
        return answer(self, model, records)

    monkeypatch.setattr(task.Annotator, "answer", counted)
    assert "1,000 of 1,000 rows failed" in run("t.csv", "--out", "o.csv")[2]
    assert max(counts) <= 2 * task.BATCH_ROWS


@pytest.mark.parametrize(
    ("words", "state", "status", "message"),
    [
        (["t.csv"], None, 2, "--column state=HEADER"),
        (["t.csv"], "bdy", 2, "did you mean 'body'"),
        (["t.csv"], "body,nots", 2, "no column 'nots'"),
        (["t.csv", "--out", "o.xlsx"], "body", 2, "must end in one of .csv"),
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
