"""Unfinished runs: one that release 267632e left, and those whose images change."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
from PIL import Image

from jevstyle._api.engine import DecisionEngine
from jevstyle._cli import annotate, decide, main
from jevstyle.testing import scripted
from tests.support import DATA


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_table_of_the_last_release_resumes(capsys):
    stored = DATA / "formats/jevstyle-journal-v2-annotate.partial"
    shutil.copyfile(stored, "o.jsonl.partial")
    Path("t.csv").write_bytes(
        b"id;body;note\r\n1;I was charged twice.; a \r\n2;;=A1\r\n3;My parcel is late.;x\r\n"
    )
    teams = dict.fromkeys(["billing", "shipping"])
    questions = {
        "team": {"type": "choice", "instructions": "Which team?", "criteria": teams},
        "u": {"type": "score", "criteria": ["low", "high"]},
    }
    Path("q.json").write_text(json.dumps(questions))
    flags = "--questions q.json --column state=body --model demo --backend torch --out o.jsonl"
    assert main(["annotate", "t.csv", *flags.split()]) == 0
    assert "resuming after the 2 rows" in capsys.readouterr().err
    *kept, last = Path("o.jsonl").read_bytes().splitlines()
    assert kept == stored.read_bytes().splitlines()[1:]
    assert json.loads(last)["team_answer"] == "shipping"


@pytest.mark.parametrize(("version", "kept"), [(2, 1), (3, 2)])
def test_answers_about_cells_that_were_spelt_otherwise_are_not_kept(
    monkeypatch, capsys, version, kept
):
    Path("t.csv").write_text("body,count\nLate.,many\nLate.,42\nLate.,7\n")
    Path("q.json").write_text('{"late": "Is it late?"}')
    words = [
        "annotate",
        "t.csv",
        "--questions",
        "q.json",
        "--column",
        "state=body,count",
        "--out",
        "o.jsonl",
    ]
    monkeypatch.setattr(annotate, "open_model", lambda _: scripted({"Is it late?": True}))
    with monkeypatch.context() as patch:
        patch.setattr(annotate.TableFile, "save", Mock(side_effect=KeyboardInterrupt))
        main(words)
    header, *rows, _ = map(json.loads, Path("o.jsonl.partial").read_text().splitlines())
    rows = [row[0] if version == 2 and isinstance(row, list) else row for row in rows]
    entries = [header | {"version": version}, *rows]
    journal = "".join(f"{json.dumps(each)}\n" for each in entries)
    Path("o.jsonl.partial").write_text(journal, newline="\n")
    assert main(words) == 0
    assert f"resuming after the {kept} rows" in capsys.readouterr().err
    assert len(Path("o.jsonl").read_text().splitlines()) == 3


@pytest.fixture
def run(monkeypatch):
    """Three rows with an image each, one to a batch."""
    monkeypatch.setattr(decide, "open_model", lambda arguments: scripted({"Red?": True}))
    monkeypatch.setattr(decide, "BATCH_ROWS", 1)
    for n in range(3):
        Image.new("RGB", (64, 64)).save(f"{n}.png")
    rows = ({"state": f"row {n}", "question": "Red?", "images": [f"{n}.png"]} for n in range(3))
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return lambda out: main(["--jsonl", "rows.jsonl", "--out", out])


@pytest.mark.parametrize(("change", "kept"), [(None, 2), ("edit", 1), ("delete", 1), ("add", 1)])
def test_no_answer_about_an_earlier_image_is_kept(run, monkeypatch, capsys, change, kept):
    calls, answer = [], DecisionEngine.answer

    def interrupted_once(engine, jobs):
        calls.append(jobs)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return answer(engine, jobs)

    monkeypatch.setattr(DecisionEngine, "answer", interrupted_once)
    if change == "add":
        Path("1.png").unlink()
    assert run("o.jsonl") == 130
    if change == "delete":
        Path("1.png").unlink()
    elif change:
        Image.new("RGB", (512, 512)).save("1.png")
    assert run("o.jsonl") == 0
    assert f"resuming after the {kept} rows" in capsys.readouterr().err
    run("whole.jsonl")
    assert Path("o.jsonl").read_bytes() == Path("whole.jsonl").read_bytes()


def test_an_image_is_never_replaced(run, capsys):
    before = Path("2.png").read_bytes()
    assert run("2.png") == 2
    assert "also an input" in capsys.readouterr().err and Path("2.png").read_bytes() == before
